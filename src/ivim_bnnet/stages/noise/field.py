"""From the tiles' variances to a map of the noise, and its correlation between voxels."""

import numpy as np

from ivim_bnnet.arrays import TINY, single
from ivim_bnnet.physics.noise import falloff
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.noise.tiles import FEWEST_TILES, Tiles, semivariance
from ivim_bnnet.stages.planes import apply, as_planes, blur, interpolation, spacing_of

_WIDTH = 0.05  # of the field of view: the std of the map's smoothing. A coil is some times as wide
_TILE_ERROR = 0.1  # in the logarithm of the variance, from all that the model of a tile leaves out
_SMOOTHED = 0.45  # from this correlation on, the noise has not lost it after two voxels
_MOST_CORRELATED = 0.95


def correlation(tiles: Tiles, white: np.ndarray) -> tuple[list[float], float]:
    """That of neighbours along each axis of `as_planes`, and the variance over that at lag 2."""
    seen = np.array(
        [[semivariance(white, lag, axis).sum() for lag in (1, 2, 3)] for axis in (1, 2)]
    )
    near, middle, far = (seen.T + TINY) / (seen[:, 1].mean() + TINY)
    # Some correlation is left two voxels apart. Strongly interpolated images show how much.
    plateau = float(1 / (1 - falloff(max(0.0, 1 - near.mean()), 2)))
    plateau = float(max(1.0, far.mean())) if near.mean() < 1 - _SMOOTHED else plateau
    in_plane = np.clip(1 - near / np.maximum(middle, plateau), 0, _MOST_CORRELATED).tolist()
    per_slice = len(tiles.places[1]) * len(tiles.places[2])
    _, below, above = np.intersect1d(tiles.cells + per_slice, tiles.cells, return_indices=True)
    both = white[..., below].any(axis=(0, 1, 2)) & white[..., above].any(axis=(0, 1, 2))
    through = 0.0
    if both.sum() >= FEWEST_TILES and np.diff(tiles.places[0]).max() == 1:
        one, two = white[..., below[both]], white[..., above[both]]
        through = np.vdot(one, two) / np.sqrt(np.vdot(one, one)) / np.sqrt(np.vdot(two, two))
    return [float(np.clip(through, 0, _MOST_CORRELATED)), *in_plane], plateau


def noise_map(
    scan: Scan, tiles: Tiles, sigma2: np.ndarray, freedom: np.ndarray, in_air: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The noise of every voxel, and of each tile, in the data's units.

    Air may have been scaled down, so it has no say in the body unless there is hardly any body.
    """
    spacing, grid = spacing_of(scan), tuple(map(len, tiles.places))
    view = np.prod(as_planes(scan, scan.data).shape[2:] * spacing[1:]) ** 0.5
    least = [0.5, *(1.5 * np.ptp(p[:2]) + 1 for p in tiles.places[1:])]
    widths = np.maximum(_WIDTH * view / spacing, least)
    smooth = [blur(p, p, width) for p, width in zip(tiles.places, widths, strict=True)]

    def spread(values: np.ndarray) -> np.ndarray:
        whole = np.zeros(grid, np.float32)
        whole.flat[tiles.cells] = values
        return apply(smooth, whole)

    # In logarithms, less their bias.
    logs = np.log(sigma2) + 1 / np.maximum(freedom, 2)
    error = np.sqrt(2 / (freedom + TINY) + _TILE_ERROR**2)

    def surface(used: np.ndarray) -> np.ndarray:
        weight, overall = used / error**2, np.average(logs, weights=used / error**2)
        for _ in range(4):
            level = np.full(grid, overall)
            for _ in range(2):  # the second pass takes back what the first flattened
                change = spread(weight * (logs - level.flat[tiles.cells]))
                level += change / (spread(weight) + weight.max() * _TILE_ERROR**3)
            # Tiles on moving edges only ever scatter too much.
            above = np.maximum(logs - level.flat[tiles.cells], 0) / (3 * error)
            weight = used / error**2 / (1 + above**4)
        return level

    body = ~in_air & (freedom > 3)
    level = surface(body if body.sum() >= FEWEST_TILES else freedom > 0)
    if in_air.any():  # where air is the noisier, it must still not pass for tissue
        air = tiles.cells[in_air]
        level.flat[air] = np.maximum(level, surface(freedom > 0)).flat[air]
    sigma = np.empty(scan.shape, np.float32, order="F" if np.isfortran(scan.data) else "C")
    planes = as_planes(scan, sigma)
    coarse = single(np.exp(level / 2) * tiles.unit)
    planes[:] = apply([*map(interpolation, planes.shape, tiles.places, strict=True)], coarse)
    return sigma, coarse.flat[tiles.cells]
