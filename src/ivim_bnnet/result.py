"""What a fit has found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.corrections import Corrections
from ivim_bnnet.errors import InputError
from ivim_bnnet.methods.contract import Voxels
from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.physics import magnitude
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.priors import Prior
from ivim_bnnet.physics.status import Status
from ivim_bnnet.scan import Grid, Scan

Maps = dict[str, np.ndarray]


class VoxelFit(NamedTuple):
    """A fit in the making. Its arrays have the scan's axes first, and the quantities last."""

    scan: Scan
    model: Model
    prior: Prior
    noise: str  # rician or gaussian
    maps: Voxels
    kept: np.ndarray

    def expected(self, inputs: np.ndarray, estimate: np.ndarray, at: Any) -> np.ndarray:
        """(voxels, n): what the samples of the voxels `at` scatter about, if `estimate` is true."""
        values = dict(zip(self.model.names, estimate, strict=True))
        signal = self.model.signal_at(inputs, values, _b_scale(self.scan, at))
        floor = self.noise == "rician"
        return _with_floor(signal, self.scan, self.maps.sigma, at) if floor else signal


def _b_scale(scan: Scan | None, at: Any) -> np.ndarray | None:
    return None if scan is None or scan.b_scale is None else scan.b_scale[at]


def _with_floor(signal: np.ndarray, scan: Scan | None, sigma: np.ndarray, at: Any) -> np.ndarray:
    noise = None if scan is None else scan.noise
    shape = magnitude.coils(1.0 if noise is None else noise.coils)
    floor = sigma[at] * shape.power**-0.5 if noise is None else noise.floor[at]
    return magnitude.mean(np, signal, np.nan_to_num(floor)[..., None], shape)


@dataclass(frozen=True, eq=False, repr=False)
class FitData:
    """Maps of shape (...), the data's without its volume axis. Dictionaries go by parameter."""

    estimate: Maps
    std: Maps
    low: Maps
    high: Maps
    pairs: np.ndarray  # (..., pairs): the correlations named by `pair_names`
    sigma: np.ndarray
    status: np.ndarray
    kept: np.ndarray  # the share of each voxel's samples that count

    # What was fitted: the used volumes after every stage. None for results loaded without it.
    scan: Scan | None
    acquisition: Acquisition  # of every volume that was given
    used: np.ndarray  # (volumes,), False for those that were left out
    settings: Settings  # with the stages on or off
    model: Model
    prior: Prior
    noise: str  # rician or gaussian
    interval: str  # what `low` and `high` mean for this method
    calibrated: bool
    corrections: Corrections = Corrections()
    details: Mapping[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Fit of {self.model.name} by {self.settings.method}, shape {self.status.shape}>"

    @property
    def bvals(self) -> np.ndarray:
        """Of every volume that was given."""
        return self.acquisition.bvals

    @property
    def samples(self) -> Scan:
        """`scan`, for work that cannot do without it."""
        if self.scan is None:
            raise InputError("This needs the scan. Load with load_fit(folder, scan=scan).")
        return self.scan

    @property
    def image_grid(self) -> Grid:
        """Where the maps lie, for work that needs an image."""
        if (grid := self._grid) is None:
            raise InputError("This needs the fit of an image, not of independent curves.")
        return grid

    @property
    def _grid(self) -> Grid | None:
        return None if self.scan is None else self.scan.grid

    def expected(self, signal: np.ndarray, at: Any = ...) -> np.ndarray:
        """What the samples of the voxels `at` scatter about, if `signal`, (..., n), is true."""
        if not (self.settings.definition.posterior and self.noise == "rician"):
            return signal
        return _with_floor(signal, self.scan, self.sigma, at)

    def signal_at(
        self, inputs: np.ndarray, values: Mapping[str, ArrayLike], at: Any = ...
    ) -> np.ndarray:
        """The model's noise-free signal in the voxels `at`, whose b-values may be scaled."""
        return self.model.signal_at(inputs, values, _b_scale(self.scan, at))

    @cached_property
    def vectors(self) -> Maps:
        """Maps of (..., components) from the estimates, such as a tensor's `direction`."""
        tissue = (self.estimate[p.name] for p in self.model.parameters)
        return self.model.vectors(*tissue) if self.model.vectors else {}

    @property
    def pair_names(self) -> list[tuple[str, str]]:
        """The two parameters behind each entry of `pairs`."""
        return list(combinations(self.model.names, 2))

    @cached_property
    def correlation(self) -> np.ndarray:
        """(..., P, P) in the order of `model.names`: D, f, Dstar, S0 for the default model."""
        size = len(self.model.names)
        matrix = np.empty((*self.status.shape, size, size), np.float32)
        rows, columns = np.triu_indices(size, 1)
        matrix[..., rows, columns] = matrix[..., columns, rows] = self.pairs
        for i, name in enumerate(self.model.names):
            matrix[..., i, i] = np.where(np.isnan(self.std[name]), np.nan, 1)
        return matrix

    @property
    def has_signal(self) -> np.ndarray:
        """Voxels that were fitted and rise above the noise."""
        return self.status & int(Status.OUTSIDE_MASK | Status.INVALID | Status.NO_SIGNAL) == 0

    @cached_property
    def relative_std(self) -> np.ndarray:
        """std / estimate, averaged over the tissue parameters that have one."""
        total, ratio = np.zeros_like(self.sigma), np.empty_like(self.sigma)
        count = np.zeros_like(self.status)
        # In place: this runs while the data and all the maps are held, so it sets the peak memory.
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            for name, *_ in self.model.shown[:-1]:
                np.divide(self.std[name], self.estimate[name], out=ratio)
                known = np.isfinite(ratio)
                np.add(total, np.abs(ratio, out=ratio), out=total, where=known)
                count += known
            return np.divide(total, count, out=total)

    @cached_property
    def uncertain(self) -> np.ndarray:
        """Voxels whose `relative_std` is above the chosen percentile of those with signal."""
        ranked = self.has_signal & np.isfinite(self.relative_std)
        if not ranked.any():
            return ranked
        limit = np.percentile(self.relative_std[ranked], self.settings.uncertain_percentile)
        return ranked & (self.relative_std > limit)

    def predict(self, bvals: ArrayLike | Acquisition | None = None) -> np.ndarray:
        """The noise-free signal of the estimates, (..., volumes), at `bvals` or the data's."""
        if bvals is None:
            return self.signal_at(self.model.inputs(self.acquisition), self.estimate)
        return self.model.signal(bvals, self.estimate)
