"""Fit the voxels of a scan in chunks, on all cores. What cannot be fitted is set aside."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from ivim_bnnet.methods.contract import Solver, Voxels
from ivim_bnnet.numerics.sums import Samples
from ivim_bnnet.physics.noise import Edges, Noise
from ivim_bnnet.physics.status import Status
from ivim_bnnet.runtime import cores, on_all_cores
from ivim_bnnet.scan import Scan

CHUNK = 65536
_TINY = np.finfo(np.float32).tiny


class VoxelTable(NamedTuple):
    """A scan with a row for each voxel, numbered in the data's own order, which saves a copy."""

    scan: Scan
    order: Literal["C", "F"]
    data: np.ndarray
    weights: np.ndarray | None
    noise: Noise | None
    edges: Edges | None
    b_scale: np.ndarray | None

    @classmethod
    def of(cls, scan: Scan) -> VoxelTable:
        order: Literal["C", "F"] = "F" if np.isfortran(scan.data) else "C"

        def flat(array: Any) -> Any:
            rest = () if array is None else array.shape[len(scan.shape) :]
            return None if array is None else array.reshape((-1, *rest), order=order)

        noise, edges = scan.noise and scan.noise.where(flat), scan.edges and scan.edges.where(flat)
        return cls(
            scan, order, flat(scan.data), flat(scan.weights), noise, edges, flat(scan.b_scale)
        )

    def take(self, rows: np.ndarray) -> Samples:
        """The samples of rising `rows`. One that is not finite has the value and the weight 0."""
        take = partial(_rows, rows=rows)
        samples = Samples(self.data, self.weights, self.noise, None, self.b_scale).where(take)
        with np.errstate(over="ignore", invalid="ignore"):
            signals, weights = samples.signals.astype(np.float32, copy=False), samples.weights
            complete = np.isfinite(np.einsum("nv->n", signals)).all()
        if self.edges is not None and weights is not None:
            samples = samples._replace(resampling=self.edges.where(take).resampling_error(weights))
        if not complete:
            finite = np.isfinite(signals)
            weights = finite * (np.float32(1) if weights is None else weights)
            signals = np.where(weights > 0, signals, 0)
        averages = self.scan.acquisition.averages
        if self.noise is None and averages is not None:  # measured noise has them in its levels
            weights = np.float32(averages) * (np.ones_like(signals) if weights is None else weights)
        return samples._replace(signals=signals, weights=weights)


def fit_in_chunks(
    solver: Solver,
    table: VoxelTable,
    inside: np.ndarray,
    sizes: tuple[int, int],
    chunk: int,
    done: Callable[[float], object],
    keep: str = "",
) -> tuple[Voxels, np.ndarray]:
    """The results, and the share of samples that count. `sizes` are the number of the model's
    quantities, and of the distinct volumes that a voxel needs. `keep` names one of the
    optional fields."""
    quantities, needed = sizes
    out, kept = _empty(quantities, len(inside), keep), np.empty(len(inside), np.float32)
    repeats = table.scan.acquisition.repeats
    distinct = np.eye(repeats.max() + 1, dtype=np.float32)[repeats]

    def work(start: int, stop: int) -> None:
        for whole in (*out[:6], kept):
            whole[..., start:stop] = np.nan
        out.status[start:stop] = np.where(inside[start:stop], Status.INVALID, Status.OUTSIDE_MASK)
        rows = start + np.flatnonzero(inside[start:stop])
        if not rows.size:
            return
        signals, weights, *_ = samples = table.take(rows)
        valid = np.abs(signals[:, 0]) >= _TINY
        valid[~valid] = np.abs(signals[~valid]).max(axis=1) >= _TINY
        kept[rows] = 1
        if weights is not None:
            kept[rows] = np.count_nonzero(weights, axis=1) / len(repeats)
            valid &= np.count_nonzero(weights @ distinct, axis=1) >= min(needed, distinct.shape[1])
        # Voxels with a gap go apart, so that the others' arithmetic is the same as without them.
        gap = (
            np.zeros_like(valid) if weights is None or table.weights is not None else kept[rows] < 1
        )
        for some in filter(np.any, (valid & ~gap, valid & gap)):
            results = solver.solve(samples if some.all() else table.take(rows[some]))
            where = _compact(rows[some])
            for whole, part in zip(out, results, strict=True):
                if whole is not None and part is not None:
                    whole[..., where] = part

    cuts = _cuts(inside, chunk)
    done(0.0)
    on_all_cores(work, cuts, cuts[1:], done=done)
    return out, kept


def _cuts(inside: np.ndarray, chunk: int) -> list[int]:
    """Where to cut the voxels so that every core gets as many, in chunks of at most `chunk`."""
    indices, count = np.flatnonzero(inside), cores()
    turns = max(1, math.ceil(len(indices) / (chunk * count)))
    size = min(chunk, max(1024, math.ceil(len(indices) / (turns * count))))
    return [0, *indices[size::size].tolist(), len(inside)]


def _compact(indices: np.ndarray) -> slice | np.ndarray:
    """Rising indices as a slice where they have no gap: that copies nothing."""
    gapless = indices[-1] - indices[0] == len(indices) - 1
    return slice(indices[0], indices[-1] + 1) if gapless else indices


def _rows(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`table[rows]`, read along the table's own memory order."""
    where = _compact(rows)
    if isinstance(where, slice) or table.ndim == 1 or table.strides[0] >= table.strides[1]:
        return table[where]
    return table.T.take(rows, axis=1).T


def _empty(quantities: int, voxels: int, keep: str) -> Voxels:
    estimate, std, low, high = (np.empty((quantities, voxels), np.float32) for _ in range(4))
    pairs = np.empty((math.comb(quantities, 2), voxels), np.float32)
    sigma, status = np.empty(voxels, np.float32), np.empty(voxels, np.uint8)
    return Voxels(
        estimate,
        std,
        low,
        high,
        pairs,
        sigma,
        status,
        np.zeros(std.shape, np.float32) if keep == "common" else None,
        np.full(voxels, np.nan, np.float32) if keep == "evidence" else None,
    )
