"""The thermal noise of a scan: a map, a level for each volume, its floor and its correlation."""

from dataclasses import replace

import numpy as np

from ivim_bnnet.corrections import MeasuredNoise
from ivim_bnnet.numerics.free_curve import Modes, project, signal_modes
from ivim_bnnet.physics.noise import Noise
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.noise import floor as floors
from ivim_bnnet.stages.noise.denoising import is_denoised
from ivim_bnnet.stages.noise.tiles import Tiles, cut_tiles, detail, semivariance
from ivim_bnnet.stages.planes import apply, as_planes, axes_of, blur, interpolation, spacing_of

_FEWEST_TILES = 8
_MAP_MM = 18.0  # the std of the map's smoothing: coil sensitivities change over several centimetres
# Thermal noise alone puts a tile's volume this far above its variance once in a thousand times.
# The edge of a dropout or of a moving organ does so often.
_OUTLYING = 3.0
_NO_NOISE = 1e-5  # of the peak: float32's rounding


def measure_noise(scan: Scan, magnitudes: bool) -> Scan:
    """`scan` with its `noise`, but for the shared errors. A tiny or noise-free one gets none."""
    tiles = cut_tiles(scan)
    if tiles is None or tiles.index.size < _FEWEST_TILES:
        return scan
    acquisition, modes = scan.acquisition, signal_modes(scan.acquisition)
    air = floors.find_air(tiles, acquisition, signed=not magnitudes)
    tiles, present = _fill_gaps(tiles, modes)
    averages, ones = acquisition.averages, np.ones(len(acquisition))
    levels = air.levels if air else ones if averages is None else np.sqrt(averages.min() / averages)
    floor_levels = air.floor_levels if air else ones
    choices = floors.candidates(air, None if averages is None else averages.min())
    floor = choices[0][0] if magnitudes else floors.NO_FLOOR
    signal = np.abs(tiles.means)

    def expected(sigma2: np.ndarray) -> np.ndarray:
        """The variance of each tile's volumes, over `sigma2`."""
        factor = np.float32(levels[:, None] ** 2) * np.maximum(present, 1e-3)
        if not floor.ratio:
            return factor
        level = np.float32(floor.ratio * floor_levels[:, None]) * np.sqrt(sigma2)
        # Two halves stand for a tile's voxels, in case it mixes bright ones and dark ones.
        return (
            factor
            * sum(floors.relative_variance(signal * x, level, floor.coils) for x in halves)
            / 2
        )

    halves = _halves(tiles)
    trust = np.float32(present > 0.3)
    # From below: tissue is first allowed every freedom, and then only what the noise leaves.
    sigma2 = np.full(len(tiles.index), _NO_NOISE**2, np.float32)
    for turn in range(3 if air else 5):
        residuals, kept = detail(tiles, modes, expected(sigma2) * sigma2, trust)
        scatter = (semivariance(residuals, 2, 1) + semivariance(residuals, 2, 2)) / 2
        scatter /= np.maximum(kept, 1e-3)
        weight = kept**2 * (present > 0.3)
        for _ in range(3):
            ratios = scatter / expected(sigma2)
            typical = _mean(ratios, weight * trust, axis=0)
            trust = np.float32((ratios < _OUTLYING * typical) & (present > 0.3))
            sigma2 = typical + _NO_NOISE**2
        weight *= trust
        if air is None and turn < 4:
            change = _mean(
                ratios / sigma2, kept**2 * (ratios < 30 * sigma2) * (present > 0.3), 1, 1.0
            )
            error = 0.1 + 2 / np.sqrt(weight.sum(axis=1) * 10 + 1e-3)
            levels = floors.pool_levels(levels * np.sqrt(change), error / 2)
        if magnitudes and turn == (1 if air else 3):
            # The darkest tiles bound the floor, and those that sink towards it show its shape.
            nearness = (
                1 / (1 + signal**2 / (sigma2 * max(floor.ratio, 3) ** 2)) * ~_among(air, sigma2)
            )
            dark = np.union1d(*np.argsort([-nearness.max(axis=0), -nearness.std(axis=0)])[:, :300])
            at_level = scatter / (np.float32(levels[:, None] ** 2) * np.maximum(present, 1e-3))
            cells = (x[:, dark] for x in (signal, at_level, weight + 1e-6))
            floor = floors.choose_floor(choices, *cells, floor_levels)
    freedom = 10 * weight.sum(axis=0)
    if np.median(sigma2) < 4 * _NO_NOISE**2 or freedom.mean() < 5:
        return scan

    tissue = ~_among(air, sigma2) & (signal.max(axis=0) > (floor.ratio + 2) * np.sqrt(sigma2))
    tissue = tissue if tissue.sum() >= _FEWEST_TILES else np.ones_like(tissue)
    units = expected(sigma2) * sigma2 * np.maximum(kept, 1e-3)
    correlation, plateau = _correlation(tiles, residuals, units, weight * tissue)
    sigma, at_tiles = _map(scan, tiles, sigma2 * plateau, freedom)
    by_axis = np.empty(3)
    by_axis[axes_of(scan)] = correlation
    noise = Noise(
        sigma, levels, sigma * np.float32(floor.ratio), floor_levels, floor.coils, floor.doubt,
        np.zeros_like(sigma), np.zeros_like(sigma), 0.0, tuple(by_axis.tolist()),
    )  # fmt: skip
    measured = MeasuredNoise(
        sigma=float(np.median(at_tiles[tissue])),
        levels=levels.tolist(),
        floor=floor.ratio,
        coils=floor.coils,
        floor_from=floor.source,
        shared=0.0,
        correlation=by_axis.tolist(),
        drift=0.0,
        denoised=is_denoised(*(x[..., tissue] for x in (residuals, units, weight))),
    )
    return replace(scan, noise=noise, corrections=replace(scan.corrections, noise=measured))


def _among(air: floors.Air | None, tiles: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(len(tiles)), air.tiles if air else [])


def _mean(values: np.ndarray, weight: np.ndarray, axis: int, otherwise: float = 0.0) -> np.ndarray:
    return ((values * weight).sum(axis=axis) + 1e-9 * otherwise) / (weight.sum(axis=axis) + 1e-9)


def _halves(tiles: Tiles) -> np.ndarray:
    """(2, T): the mean brightness of each tile's darker and brighter voxels, over that of all."""
    voxels = np.sort(np.abs(tiles.values.mean(axis=0)).reshape(-1, len(tiles.index)), axis=0)
    return voxels.reshape(2, -1, voxels.shape[1]).mean(axis=1) / (voxels.mean(axis=0) + 1e-20)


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
            modes.basis[:, used], some, np.float32(have), 1e-4 / modes.spectrum[used, None]
        )
        values[:, gaps] = np.where(have, some, fitted)
    present = ((tiles.weights > 0) / np.maximum(tiles.weights, 0.1)).mean(axis=(1, 2))
    present *= np.count_nonzero(tiles.weights, axis=(1, 2)) > 0.6 * tiles.weights[0, ..., 0].size
    return tiles._replace(values=values.reshape(tiles.values.shape)), np.float32(present)


def _correlation(
    tiles: Tiles, residuals: np.ndarray, units: np.ndarray, weight: np.ndarray
) -> tuple[list[float], float]:
    """Between neighbours along each axis of `as_planes`, and the variance over its value at lag 2."""
    seen = np.array(
        [
            [np.sum(weight * semivariance(residuals, lag, axis) / units) for lag in (1, 2, 3)]
            for axis in (1, 2)
        ]
    )
    near, middle, far = seen.T / seen[:, 1].mean()
    # Strongly interpolated images are still correlated two voxels apart.
    plateau = float(max(1.0, far.mean())) if near.mean() < 0.55 else 1.0
    in_plane = np.clip(1 - near / np.maximum(middle, plateau), 0, 0.95).tolist()
    per_slice = len(tiles.places[1]) * len(tiles.places[2])
    _, below, above = np.intersect1d(tiles.index + per_slice, tiles.index, return_indices=True)
    through = 0.0
    if below.size >= _FEWEST_TILES and np.diff(tiles.places[0]).max() == 1:
        one, two = (
            residuals[..., i] * np.sqrt(weight / units)[:, None, None, i] for i in (below, above)
        )
        through = float(np.vdot(one, two) / np.sqrt(np.vdot(one, one) * np.vdot(two, two) + 1e-20))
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
        whole.flat[tiles.index] = values
        return apply(smooth, whole)

    # In logarithms, less their bias. Tiles on moving edges only ever scatter too much.
    freedom = np.maximum(freedom, 1e-2)
    logs, error = np.log(sigma2) + 1 / np.maximum(freedom, 2), np.sqrt(2 / freedom + 0.01)
    weight, overall = error**-2, np.median(logs)
    for _ in range(4):
        level = overall + spread(weight * (logs - overall)) / (spread(weight) + 1e-3)
        above = np.maximum(logs - level.flat[tiles.index], 0) / (3 * error)
        weight = error**-2 / (1 + above**4)
    sigma = np.empty(scan.shape, np.float32, order="F" if np.isfortran(scan.data) else "C")
    planes = as_planes(scan, sigma)
    coarse = np.float32(np.exp(level / 2) * tiles.unit)
    planes[:] = apply([*map(interpolation, planes.shape, tiles.places)], coarse)
    return sigma, coarse.flat[tiles.index]
