"""The thermal noise of a scan: a map, a level for each volume, its floor and its correlation."""

from dataclasses import replace

import numpy as np

from ivim_bnnet.arrays import single
from ivim_bnnet.corrections import MeasuredNoise
from ivim_bnnet.numerics.free_curve import Modes, project, signal_modes
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.noise import Noise, falloff
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.anisotropy import corrector, without_directions
from ivim_bnnet.stages.noise import floor as floors
from ivim_bnnet.stages.noise.air import Air, find_air
from ivim_bnnet.stages.noise.denoising import is_denoised
from ivim_bnnet.stages.noise.tiles import (
    FREEDOM,
    Tiles,
    cut_tiles,
    detail,
    pool_levels,
    semivariance,
)
from ivim_bnnet.stages.planes import apply, as_planes, axes_of, blur, interpolation, spacing_of

_FEWEST_TILES = 8
_MAP_MM = 18.0  # the std of the map's smoothing: coil sensitivities change over several centimetres
# Thermal noise alone puts a tile's volume this far above its variance once in a thousand times.
# The edge of a dropout or of a moving organ does so often.
_OUTLYING = 3.0
_NO_NOISE = 1e-6  # of the peak: float32's rounding


def measure_noise(scan: Scan, magnitudes: bool) -> Scan:
    """`scan` with its `noise`, but for the shared errors. It gets none if it is too small, or has
    too few volumes, to show any."""
    tiles = cut_tiles(scan)
    if tiles is None or tiles.cells.size < _FEWEST_TILES:
        return scan
    missing = scan.corrections.missing
    # A threshold leaves only the brightest samples of air.
    whole_air = missing is None or not missing.thresholded
    air = find_air(tiles, scan.acquisition.bvals, signed=not magnitudes) if whole_air else None
    if (correction := corrector(scan.acquisition)) is not None:
        values = tiles.values.reshape(len(tiles.values), -1)
        weights = (
            np.ones_like(values) if tiles.weights is None else tiles.weights.reshape(values.shape)
        )
        tiles = tiles._replace(
            values=(values + correction(values, weights)).reshape(tiles.values.shape)
        )
    found = _Variances(tiles, without_directions(scan.acquisition), air, magnitudes)
    for turn in range(3 if air else 6):
        found.update()
        if air is None and 0 < turn < 5:
            found.update_levels()
        if magnitudes and turn == (1 if air else 3):
            found.update_floor()
    tiles, floor, weight = found.tiles, found.floor, found.weight * found.detail.clean
    freedom = FREEDOM * weight.sum(axis=0)
    if np.count_nonzero(freedom > 3) < _FEWEST_TILES:
        return scan

    tissue = ~found.in_air & (found.signal.max(axis=0) > (floor.ratio + 2) * np.sqrt(found.sigma2))
    tissue &= freedom > 3
    tissue = tissue if tissue.sum() >= _FEWEST_TILES else freedom > 3
    scale = np.sqrt(
        weight / (found.expected() * found.sigma2 * np.maximum(found.detail.kept, 1e-3))
    )
    white = found.detail.residuals * (scale * tissue)[:, None, None]
    correlation, plateau = _correlation(tiles, white)
    sigma, at_tiles = _map(scan, tiles, found.sigma2 * plateau, freedom)
    by_axis = np.empty(3)
    by_axis[axes_of(scan)] = correlation
    noise = Noise(
        sigma, found.levels, sigma * np.float32(floor.ratio), found.floor_levels, floor.coils,
        floor.doubt, np.zeros_like(sigma), np.zeros_like(sigma), 0.0, tuple(by_axis.tolist()),
    )  # fmt: skip
    measured = MeasuredNoise(
        sigma=float(np.median(at_tiles[tissue])),
        levels=found.levels.tolist(),
        floor=floor.ratio,
        coils=floor.coils,
        floor_from=floor.source,
        shared=0.0,
        correlation=by_axis.tolist(),
        drift=0.0,
        denoised=is_denoised(
            tiles.choose(tissue), found.modes, white[..., tissue], weight[:, tissue]
        ),
    )
    return replace(scan, noise=noise, corrections=replace(scan.corrections, noise=measured))


class _Variances:
    """The variance in a tile's volume is its sigma², times that volume's level², times what the
    floor leaves of it. Each is estimated in turn from the others. Arrays are (volumes, T)."""

    def __init__(
        self, tiles: Tiles, acquisition: Acquisition, air: Air | None, magnitudes: bool
    ) -> None:
        self.modes, self.bvals, averages = (
            signal_modes(acquisition),
            acquisition.bvals,
            acquisition.averages,
        )
        self.tiles, self.present = _fill_gaps(tiles, self.modes)
        self.in_air = np.isin(np.arange(len(tiles.cells)), air.tiles if air else [])
        self.levels = self.floor_levels = np.ones(len(acquisition))
        if air is not None:
            self.levels, self.floor_levels = air.levels, air.floor_levels
        elif averages is not None:
            self.levels = np.sqrt(averages.min() / averages)
        self.given, self.uneven = self.levels, floors.chance_of_averaging(acquisition)
        self.choices = floors.candidates(air, acquisition)
        self.floor = self.choices[0][0] if magnitudes else floors.NO_FLOOR
        self.signal = np.abs(self.tiles.means) * ~self.in_air
        self.parts, self.dark_share = _parts(self.tiles)
        self.parts *= ~self.in_air
        self.trust = single(self.present > 0)
        # From below: tissue is first allowed every freedom, and then only what the noise leaves.
        self.sigma2 = np.full(len(tiles.cells), _NO_NOISE**2, np.float32)

    def _by_level(self) -> np.ndarray:
        return single(self.levels[:, None] ** 2) * np.maximum(self.present, 1e-3)

    def expected(self) -> np.ndarray:
        """The variance over sigma²."""
        if not self.floor.ratio:
            return self._by_level()
        level = single(self.floor.ratio * self.floor_levels[:, None]) * np.sqrt(self.sigma2)
        # Two parts stand for a tile's voxels, in case it mixes bright ones and dark ones.
        dark, bright = floors.relative_variance(self.parts, level, self.floor.coils)
        return self._by_level() * (bright + self.dark_share * (dark - bright))

    def update(self) -> None:
        """Take the curves out, and find each tile's sigma²."""
        self.detail = detail(self.tiles, self.modes, self.expected() * self.sigma2, self.trust)
        residuals, kept, _ = self.detail
        self.scatter = (semivariance(residuals, 2, 1) + semivariance(residuals, 2, 2)) / 2
        self.scatter /= np.maximum(kept, 1e-3)
        for _ in range(3):
            ratios, weight = self.scatter / self.expected(), kept**2 * self.trust
            self.sigma2 = (ratios * weight).sum(axis=0) / (weight.sum(axis=0) + 1e-9) + _NO_NOISE**2
            self.trust = single((ratios < _OUTLYING * self.sigma2) & (self.present > 0))
        self.weight = kept**2 * self.trust

    def update_levels(self) -> None:
        """From the median over the tiles, which dropouts and ghosts in some of them do not move."""
        seen = (self.present > 0) & self.detail.clean
        ratios = np.sort(np.where(seen, self.scatter / (self.expected() * self.sigma2), np.inf))
        count = seen.sum(axis=1)
        middle = np.where(count > 0, ratios[np.arange(len(count)), count // 2], 1)
        logs = np.log(self.levels) + np.log(np.clip(middle, 0.1, 10)) / 2
        # A volume that the curve follows closely shows little of its own noise. There the
        # neighbouring b-values decide, as averages are set by b.
        own = (self.detail.kept * seen).sum(axis=1) / np.maximum(count, 1)
        rank = np.unique(self.bvals, return_inverse=True)[1]
        near = np.exp(-np.abs(rank[:, None] - rank) * 2.0) * (own**2 + 1e-6)
        trust = np.clip(2.5 * own - 0.5, 0, 1)
        logs = trust * logs + (1 - trust) * (near @ logs) / near.sum(axis=1)
        self.levels = pool_levels(np.exp(logs), 0.025 + 0.3 / np.sqrt(count + 1e-3))

    def update_floor(self) -> None:
        """The darkest tiles bound the floor, and those that sink towards it show its shape."""
        nearness = ~self.in_air / (
            1 + self.signal**2 / (self.sigma2 * max(self.floor.ratio, 3) ** 2)
        )
        dark = np.union1d(*np.argsort([-nearness.max(axis=0), -nearness.std(axis=0)])[:, :300])
        weight = self.weight * self.detail.clean * ~self.in_air + 1e-6
        # Levels that were measured in tissue have taken up what a floor does to its scatter.
        measured = self.levels / self.given
        scatter = self.scatter / self._by_level() * single(measured[:, None] ** 2)
        cells = floors.Cells(
            self.signal[:, dark], scatter[:, dark], weight[:, dark], self.floor_levels
        )
        uneven = 0.0 if self.in_air.any() else self.uneven
        self.floor = floors.choose_floor(self.choices, cells, measured, uneven)


def _parts(tiles: Tiles) -> tuple[np.ndarray, np.ndarray]:
    """The means of a tile's dark and bright voxels, (2, volumes, T), and the first's share."""
    brightness = tiles.values.mean(axis=0)
    dark = single(brightness <= brightness.mean(axis=(0, 1)))
    parts = (
        np.einsum("vyxt,yxt->vt", tiles.values, x) / (x.sum(axis=(0, 1)) + 1e-6)
        for x in (dark, 1 - dark)
    )
    return np.abs(np.stack(list(parts))), dark.mean(axis=(0, 1))


def _fill_gaps(tiles: Tiles, modes: Modes) -> tuple[Tiles, np.ndarray]:
    """Tiles with likely values for missing samples, and the noise's variance in each volume over
    that of ordinary samples, (volumes, T)."""
    if tiles.weights is None:
        return tiles, np.ones_like(tiles.values[:, 0, 0])
    values, known = (x.reshape(len(x), -1) for x in (tiles.values.copy(), tiles.weights > 0))
    gaps = np.flatnonzero(~known.all(axis=0))
    if gaps.size:
        used = modes.spectrum > 1e-6
        some, have = values[:, gaps], known[:, gaps]
        fitted, _ = project(
            modes.basis[:, used], some, single(have), 1e-4 / modes.spectrum[used, None]
        )
        values[:, gaps] = np.where(have, some, fitted)
    present = ((tiles.weights > 0) / np.maximum(tiles.weights, 0.1)).mean(axis=(1, 2))
    present *= np.count_nonzero(tiles.weights, axis=(1, 2)) > 0.6 * tiles.weights[0, ..., 0].size
    return tiles._replace(values=values.reshape(tiles.values.shape)), single(present)


def _correlation(tiles: Tiles, white: np.ndarray) -> tuple[list[float], float]:
    """That of neighbours along each axis of `as_planes`, and the variance over that at lag 2."""
    seen = np.array(
        [[semivariance(white, lag, axis).sum() for lag in (1, 2, 3)] for axis in (1, 2)]
    )
    near, middle, far = (seen.T + 1e-20) / (seen[:, 1].mean() + 1e-20)
    # Some correlation is left two voxels apart. Strongly interpolated images show how much.
    plateau = float(1 / (1 - falloff(max(0.0, 1 - near.mean()), 2)))
    plateau = float(max(1.0, far.mean())) if near.mean() < 0.55 else plateau
    in_plane = np.clip(1 - near / np.maximum(middle, plateau), 0, 0.95).tolist()
    per_slice = len(tiles.places[1]) * len(tiles.places[2])
    _, below, above = np.intersect1d(tiles.cells + per_slice, tiles.cells, return_indices=True)
    both = white[..., below].any(axis=(0, 1, 2)) & white[..., above].any(axis=(0, 1, 2))
    through = 0.0
    if both.sum() >= _FEWEST_TILES and np.diff(tiles.places[0]).max() == 1:
        one, two = white[..., below[both]], white[..., above[both]]
        through = np.vdot(one, two) / np.sqrt(np.vdot(one, one)) / np.sqrt(np.vdot(two, two))
    return [float(np.clip(through, 0, 0.95)), *in_plane], plateau


def _map(
    scan: Scan, tiles: Tiles, sigma2: np.ndarray, freedom: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The noise of every voxel, and of each tile, in the data's units."""
    grid = tuple(map(len, tiles.places))
    widths = np.maximum(
        _MAP_MM / spacing_of(scan), [0.5, *(np.ptp(p[:2]) / 2 + 1 for p in tiles.places[1:])]
    )
    smooth = [blur(p, p, width) for p, width in zip(tiles.places, widths, strict=True)]

    def spread(values: np.ndarray) -> np.ndarray:
        whole = np.zeros(grid, np.float32)
        whole.flat[tiles.cells] = values
        return apply(smooth, whole)

    # In logarithms, less their bias. Tiles on moving edges only ever scatter too much.
    freedom = np.maximum(freedom, 1e-2)
    logs, error = np.log(sigma2) + 1 / np.maximum(freedom, 2), np.sqrt(2 / freedom + 0.01)
    weight, overall = error**-2, np.median(logs[freedom > 3])
    for _ in range(4):
        level = overall + spread(weight * (logs - overall)) / (spread(weight) + 1e-3)
        above = np.maximum(logs - level.flat[tiles.cells], 0) / (3 * error)
        weight = error**-2 / (1 + above**4)
    sigma = np.empty(scan.shape, np.float32, order="F" if np.isfortran(scan.data) else "C")
    planes = as_planes(scan, sigma)
    coarse = single(np.exp(level / 2) * tiles.unit)
    planes[:] = apply([*map(interpolation, planes.shape, tiles.places)], coarse)
    return sigma, coarse.flat[tiles.cells]
