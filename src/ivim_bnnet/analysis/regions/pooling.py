"""Pool the voxels of each region into one curve, under the weights and noise of the voxel fit."""

from typing import NamedTuple

import numpy as np

from ivim_bnnet.methods.chunks import VoxelTable
from ivim_bnnet.numerics.curves import pooled_floor
from ivim_bnnet.numerics.nodes import Nodes
from ivim_bnnet.stages.planes import axes_of

_AT_ONCE = 2048  # voxels whose samples stay in the processor's cache
# A volume with less of the region left says more about that part than about the whole.
_FEWEST = 0.1
_PATCH = 300  # about the voxels that share an error; the curve's own residuals correct this
_BLOCKS, _SIDE = 96, 8  # of the blocks that stand for the whole scan, and their voxels across


class MeanCurve(NamedTuple):
    """Of one region, or with a first axis for several."""

    signal: np.ndarray  # (volumes,), floor included; 0 where `kept` is
    kept: np.ndarray  # (volumes,): the share of the region's samples that count
    thermal: np.ndarray  # (volumes,): the thermal variance of `signal`, up to a factor
    shared: np.ndarray  # (2,): that of shared errors at low and high b, over the signal's square
    floor: np.ndarray  # ()
    resampling: np.ndarray  # (volumes,): the mean of that error, which has one sign throughout
    b_scale: np.ndarray  # ()


def mean_curve(table: VoxelTable, rows: np.ndarray, nodes: Nodes | None) -> MeanCurve:
    """Of rising `rows`. `nodes` measure a floor that the scan has not; None if there is none."""
    parts = np.array_split(rows, -(-len(rows) // _AT_ONCE))
    signal = None
    for _ in range(3):
        sums = [_sums(table, part, signal) for part in parts]
        total, exposure, count, resampling, brightness = (
            np.sum(each, axis=0) for each in zip(*sums, strict=True)
        )
        signal = total / np.maximum(exposure, 1e-20) * brightness / len(rows)
        if (count == len(rows)).all():
            break
    assert signal is not None
    kept = np.where(count >= _FEWEST * len(rows), count / len(rows), 0)
    thermal = np.where(count > 0, brightness / len(rows) / np.maximum(exposure, 1e-20), 1)
    b_scale = 1.0 if table.b_scale is None else table.b_scale[rows].mean(dtype=float)
    common = resampling / np.maximum(count, 1), np.array(b_scale)
    if table.noise is None:
        some = table.take(rows[:: 1 + len(rows) // _AT_ONCE])
        floor = 0.0 if nodes is None else pooled_floor(nodes, some)
        return MeanCurve(signal * (kept > 0), kept, thermal, np.zeros(2), np.array(floor), *common)
    noise = table.noise.where(lambda x: np.sqrt(np.mean(np.square(x[rows], dtype=float))))
    together = min(np.prod([1 + 2 * rho for rho in noise.correlation]), len(rows))
    thermal = thermal * together * (noise.sigma * noise.levels) ** 2
    shared = np.array([noise.shared, noise.shared_high]) ** 2 / (1 + len(rows) / _PATCH)
    return MeanCurve(signal * (kept > 0), kept, thermal, shared, noise.floor, *common)


def block_curves(table: VoxelTable) -> list[MeanCurve]:
    """Of blocks in tissue all over an image whose noise is known. No mask or region moves them."""
    scan, noise = table.scan, table.noise
    if noise is None:
        return []
    through = axes_of(scan)[0]
    sides = [1 if axis == through else min(n, _SIDE) for axis, n in enumerate(scan.shape)]
    room = np.subtract(scan.shape, sides) + 1
    corners = np.random.default_rng(0).integers(room, size=(5 * _BLOCKS, 3))
    at = np.unique(corners, axis=0).T[..., None] + np.indices(sides).reshape(3, 1, -1)
    rows = np.sort(np.ravel_multi_index(tuple(at), scan.shape, order=table.order))
    brightest = table.data[rows, scan.acquisition.bvals.argmin()]
    tissue = rows[(brightest > noise.where(lambda x: x[rows]).faint).mean(axis=1) > 0.9]
    return [mean_curve(table, each, None) for each in tissue[:: 1 + len(tissue) // _BLOCKS]]


def _sums(table: VoxelTable, rows: np.ndarray, signal: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """By volume: the weighted samples, the weighted brightness of their voxels, their number and
    their errors from resampling. Then the brightness of all voxels.

    Each voxel is taken to be `signal` times its brightness, so that a region does not darken
    where its bright part is left out.
    """
    signals, weights, _, errors, _ = table.take(rows)
    signals = signals.astype(float)
    if weights is None:
        count = np.full(signals.shape[1], len(rows))
        return signals.sum(axis=0), count, count, 0 * count, np.array(len(rows))
    bright = np.ones(len(rows))
    if signal is not None:
        bright = np.maximum((weights * signals) @ signal / (weights @ signal**2 + 1e-300), 1e-3)
    return (
        (weights * signals).sum(axis=0),
        bright @ weights,
        np.count_nonzero(weights, axis=0),
        np.zeros(signals.shape[1]) if errors is None else errors.sum(axis=0, dtype=float),
        np.array(bright.sum()),
    )
