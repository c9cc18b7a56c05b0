"""Small tiles of a scan, in which thermal noise shows as what differs between neighbours.

Dropouts, drift and shared errors are smooth, so they hardly touch those differences.
"""

import math
from typing import NamedTuple

import numpy as np

from ivim_bnnet.arrays import TINY
from ivim_bnnet.numerics.free_curve import Modes, project
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.planes import as_planes

SIDE = 4
FREEDOM = 10  # about the degrees of freedom of the variance that one tile shows in one volume
FEWEST_TILES = 8
_GENEROUS = 20  # a tile may vary in D or f alone, and so far more along a mode than most do
_NEEDED = 0.2  # of the noise's variance: a mode along which tissue varies less is not fitted
_SAME_LEVEL = 0.08  # in the logarithm; one average more in five is 0.09
_QUIETEST = 0.03  # a level, from about a thousand averages
_SAMPLES = 1_500_000  # enough for any noise map; larger scans leave gaps between their tiles


class Tiles(NamedTuple):
    """T tiles on a grid of `places`. Arrays have tiles on their last axis."""

    values: np.ndarray  # (volumes, SIDE, SIDE, T), with a peak of 1
    weights: np.ndarray | None  # as `values`
    unit: float  # of `values`
    places: list[np.ndarray]  # of the grid's centres on each axis of `as_planes`, in voxels
    cells: np.ndarray  # (T,): on that grid

    @property
    def means(self) -> np.ndarray:
        """(volumes, T)."""
        return self.values.mean(axis=(1, 2))

    @property
    def slices(self) -> np.ndarray:
        """(T,): the same number for the tiles of one slice."""
        return self.cells // (len(self.places[1]) * len(self.places[2]))

    def choose(self, which: np.ndarray) -> Tiles:
        """Some of the tiles."""
        weights = None if self.weights is None else self.weights[..., which]
        return self._replace(
            values=self.values[..., which], weights=weights, cells=self.cells[which]
        )


def cut_tiles(scan: Scan) -> Tiles | None:
    """The tiles in which every voxel has data, or None if there are too few."""
    planes = as_planes(scan, scan.data)
    if min(planes.shape[2:]) < SIDE:
        return None
    stride = SIDE * min(max(1, math.isqrt(planes.size // _SAMPLES)), 3)
    starts = [np.arange((n - SIDE) % stride // 2, n - SIDE + 1, stride) for n in planes.shape[2:]]
    slices = np.arange(len(planes))[:: 1 + planes.size // (40 * _SAMPLES)]
    rows, columns = (start + np.arange(SIDE)[:, None] for start in starts)

    def gather(planes: np.ndarray) -> np.ndarray:
        parts = [planes[z][:, rows][..., columns].transpose(0, 1, 3, 2, 4) for z in slices]
        return np.stack(parts, 3, dtype=np.float32).reshape(len(planes[0]), SIDE, SIDE, -1)

    values = gather(planes)
    weights = None if scan.weights is None else gather(as_planes(scan, scan.weights))
    unit = float(np.abs(values).max()) or 1.0
    values /= unit
    places = [slices, *(start + (SIDE - 1) / 2 for start in starts)]
    tiles = Tiles(values, weights, unit, places, np.arange(values.shape[-1]))
    whole = (values.max(axis=0) > values.min(axis=0)).all(axis=(0, 1))
    if whole.sum() < FEWEST_TILES:
        return None
    return tiles if whole.all() else tiles.choose(whole)


class Detail(NamedTuple):
    """What is left of each sample without its tile's mean and its voxel's curve."""

    residuals: np.ndarray  # (volumes, SIDE, SIDE, T)
    kept: np.ndarray  # (volumes, T): the share of the noise's variance that these keep
    clean: np.ndarray  # (T,): False where too few volumes keep tissue out of them


def detail(tiles: Tiles, modes: Modes, variance: np.ndarray, trust: np.ndarray) -> Detail:
    """Both arrays are (volumes, T): the noise's variance, and 0 for a volume that is left out."""
    values = tiles.values - tiles.means[:, None, None]
    # Tissue varies along a mode in proportion to how much the tile varies at all.
    excess = np.einsum("vyxt,vyxt->vt", values, values) / SIDE**2 - variance
    varies = np.maximum((trust * excess).sum(axis=0), 0) * _GENEROUS * modes.spectrum[:, None]
    varies *= (1 / variance).mean(axis=0)
    room = np.arange(len(varies))[:, None] < trust.sum(axis=0) - 1
    free = (varies > _NEEDED) & room
    used = max(1, free.any(axis=1).sum())
    precision = trust / variance
    ridge = np.where(free[:used], 1e-6, 1e4) * (precision.max(axis=0) + 1)
    fitted, spread = project(modes.basis[:, :used], values, precision, ridge)
    return Detail(
        values - fitted,
        np.clip(1 - precision * spread, 0, 1),
        (room | (varies <= _NEEDED)).all(axis=0),
    )


def pool_levels(measured: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Each volume's noise over that of the noisiest. Those within their `error` share a level."""
    logs, levels = np.log(measured + TINY), np.zeros_like(measured)
    reach = np.maximum(4 * error, _SAME_LEVEL)
    while (left := levels == 0).any():
        near = left & (np.abs(logs - np.quantile(logs[left], 0.5, method="nearest")) <= reach)
        levels[near] = np.sqrt(np.mean(measured[near] ** 2)) + TINY
    return np.maximum(levels / levels.max(), _QUIETEST)


def semivariance(residuals: np.ndarray, lag: int, axis: int) -> np.ndarray:
    """(volumes, T): half the mean square of the differences at `lag` along axis 1 or 2."""
    along = np.swapaxes(residuals, 1, axis)
    steps = along[:, lag:] - along[:, :-lag]
    return np.einsum("vyxt,vyxt->vt", steps, steps) / (2 * SIDE * (SIDE - lag))
