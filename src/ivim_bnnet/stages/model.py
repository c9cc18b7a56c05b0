"""All that the stages know of a scan whose samples are in place. Each part is computed once."""

from functools import cached_property

import numpy as np

from ivim_bnnet.arrays import TINY, single
from ivim_bnnet.corrections import Evidence
from ivim_bnnet.numerics.free_curve import Modes, log_modes, signal_modes
from ivim_bnnet.physics.noise import Noise
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.anisotropy import Anisotropy, find_anisotropy, of_directions
from ivim_bnnet.stages.drift import find_drift, steadying
from ivim_bnnet.stages.noise.air import Air, find_air
from ivim_bnnet.stages.noise.floor import NOTHING_GIVEN, Given
from ivim_bnnet.stages.noise.thermal import Thermal, measure_noise
from ivim_bnnet.stages.noise.tiles import Tiles, cut_tiles
from ivim_bnnet.stages.planes import as_planes


class ScanModel:
    """Of an image with finite data. Maps are (slices, rows, columns), as from `as_planes`."""

    def __init__(self, scan: Scan, magnitudes: bool = True, given: Given = NOTHING_GIVEN) -> None:
        self.scan, self.magnitudes, self.given = scan, magnitudes, given
        self.data = as_planes(scan, scan.data)
        self.weights = None if scan.weights is None else as_planes(scan, scan.weights)
        self.acquisition = scan.acquisition.without_directions

    @property
    def modes(self) -> Modes:
        """The smooth curves that a voxel may follow. Its residuals are what they leave."""
        return signal_modes(self.acquisition)

    @property
    def log_modes(self) -> Modes:
        """The logarithms of those curves."""
        return log_modes(self.acquisition)

    @cached_property
    def tiles(self) -> Tiles | None:
        """Small squares from all over the scan. None if it is too small to measure anything."""
        return cut_tiles(self.scan)

    @cached_property
    def air(self) -> Air | None:
        """The tiles without signal, if there are enough."""
        missing = self.scan.corrections.missing
        if self.tiles is None or (missing and missing.thresholded):  # only bright air is left
            return None
        return find_air(self.tiles, self.acquisition.bvals, signed=not self.magnitudes)

    @cached_property
    def drift(self) -> tuple[float, Evidence | None]:
        """See `find_drift`."""
        return (0.0, None) if self.tiles is None else find_drift(self.scan, self.tiles)

    @cached_property
    def steady_tiles(self) -> Tiles | None:
        """`tiles` without the drift, which would pass for anisotropy where repeats take turns."""
        if self.tiles is None or not self.drift[0]:
            return self.tiles
        gains = steadying(self.scan, self.drift[0])[:, None, None, None]
        return self.tiles._replace(values=self.tiles.values * gains)

    @cached_property
    def anisotropy(self) -> tuple[Anisotropy | None, Evidence | None]:
        """From the directions, or from the residuals where those are unknown."""
        if self.scan.acquisition.directions.any() or self.steady_tiles is None:
            return of_directions(self.scan.acquisition), None
        return find_anisotropy(self.steady_tiles, self.acquisition)

    @cached_property
    def thermal(self) -> Thermal | None:
        """The thermal noise and the floor. None if the scan has too few voxels or volumes."""
        if (tiles := self.steady_tiles) is None:
            return None
        air = self.air
        if (anisotropy := self.anisotropy[0]) and anisotropy.removable:
            tiles = anisotropy.out_of_tiles(tiles)
        return measure_noise(self.scan, tiles, self.modes, air, self.magnitudes, self.given)

    @property
    def noise(self) -> Noise | None:
        """That of `thermal`, which has no shared errors yet."""
        return self.thermal and self.thermal.noise

    @cached_property
    def brightness(self) -> np.ndarray:
        """Each voxel's mean over the third of the volumes that has the lowest b."""
        bvals = self.acquisition.bvals
        low = np.flatnonzero(bvals <= np.quantile(bvals, 1 / 3))

        def mean(z: int) -> np.ndarray:
            values = single(self.data[z][low]) / len(low)
            if self.weights is None:
                return np.abs(values.sum(axis=0))
            have = self.weights[z][low] > 0
            return np.abs((values * have).sum(axis=0)) / (single(have).mean(axis=0) + TINY)

        return np.array(on_all_cores(mean, range(len(self.data))))

    @cached_property
    def tissue(self) -> np.ndarray:
        """The voxels that rise above the noise. Where that is unknown, all that are not zero."""
        return self.brightness > (as_planes(self.scan, self.noise.faint) if self.noise else 0)
