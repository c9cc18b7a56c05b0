"""What a scan's own residuals say about motion, without registering anything.

Each voxel's samples are a smooth curve in b, the prediction, plus a residual. Under thermal noise
the two are independent. A volume that has moved leaves a residual in the shape of its prediction's
gradient, which contrast that changes with b cannot do.
"""

from typing import NamedTuple

import numpy as np

from ivim_bnnet.numerics.free_curve import MISFIT, project
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.stages.motion.stack import Stack

_SIDE = 64  # pixels across a slice at most. Coarser pixels hold less noise and see larger shifts
_BLOCK = 8  # pixels across a block, which moves as a whole
_SLAB, _SLABS = 4, 2  # neighbouring slices, and how many such groups stand for a thick stack
# Anisotropy and the edges of dropouts leave simulated still scans a share of up to 0.035.
_LEAST_SHARE = 0.05
_SIGNIFICANT = 4.0  # standard errors


class Signs(NamedTuple):
    """The share of the residuals' energy that shifts explain beyond chance."""

    share: float
    error: float  # its standard error, from the scatter between blocks

    @property
    def positive(self) -> bool:
        """Whether the scan moved, surely and by enough to matter."""
        return self.share > max(_LEAST_SHARE, _SIGNIFICANT * self.error)


def look_for_motion(stack: Stack) -> Signs:
    """From a few slices. A scan without spare volumes or without structure shows nothing."""
    depth, shape = len(stack.data), stack.grid(_SIDE)[0]
    if min(shape) < _BLOCK or not stack.curves.size:
        return Signs(0.0, 0.0)
    slabs = np.array_split(np.arange(depth), min(_SLABS, -(-depth // _SLAB)))
    slabs = [slab[max(len(slab) - _SLAB, 0) // 2 :][:_SLAB] for slab in slabs]
    parts = on_all_cores(lambda slab: _energies(stack, slab, shape), slabs)
    explained, total = np.concatenate(parts, axis=1, dtype=float)
    if not total.sum() > 0:
        return Signs(0.0, 0.0)
    share = explained.sum() / total.sum()
    return Signs(float(share), float(np.linalg.norm(explained - share * total) / total.sum()))


def split(
    curves: np.ndarray, images: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The prediction of `images`, (volumes, y, x), and the residual at a weight of 1."""
    values = images.reshape(len(images), -1)
    if weights is None:
        fitted = (curves @ (curves.T @ values)).reshape(images.shape)
        return fitted, images - fitted
    precision = np.ascontiguousarray(weights, np.float32).reshape(values.shape)
    fitted = project(curves, values, precision, np.full((1, 1), 1e-4))[0].reshape(images.shape)
    return fitted, (images - fitted) * np.sqrt(weights)


def _energies(stack: Stack, slab: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """(2, blocks × volumes): the residuals' energy that shifts explain, and all of it."""
    slices = [split(stack.curves, *stack.coarse(z, shape)) for z in slab]
    fitted, residual = map(np.stack, zip(*slices, strict=True))
    unit = np.abs(fitted).max() + np.finfo(np.float32).tiny
    fitted, residual = fitted / unit, residual / unit
    slopes = [np.gradient(fitted, axis=axis) for axis in (0, 2, 3) if fitted.shape[axis] > 1]
    # Gains that slope across a block, and an offset, take up dropouts and most anisotropy.
    y, x = np.indices(shape, np.float32)
    fitted, residual, *slopes = map(_blocks, (fitted, residual, *slopes))
    ramps = [_centred(_blocks(ramp[None, None])[0]) for ramp in (x, y)]
    residual, pattern = _centred(residual), _centred(fitted)
    # Air has no structure beyond its noise, and would only dilute the share.
    counts = _dot(pattern, pattern).sum(axis=1) > _dot(residual, residual).sum(axis=1)
    nuisance = [fitted[counts] * ramp for ramp in (1, *ramps)]
    axes = _orthonormal([*map(_centred, nuisance + [slope[counts] for slope in slopes])])
    residual, gains, shifts = residual[counts], axes[: len(nuisance)], axes[len(nuisance) :]
    for axis in gains:
        residual -= _dot(residual, axis)[..., None] * axis
    # Chance is what the gradients of another block explain, however smooth the noise is.
    others = [np.roll(axis, len(axis) // 2 + 1, axis=0) for axis in shifts]
    own, chance = (sum(_dot(residual, x) ** 2 for x in each) for each in (shifts, others))
    # At a very high SNR the residual is the smooth curve's own misfit, which follows the anatomy.
    total = _dot(residual, residual) + MISFIT**2 * _dot(nuisance[0], nuisance[0])
    return np.array([own - chance, total]).reshape(2, -1)


def _centred(blocks: np.ndarray) -> np.ndarray:
    return blocks - blocks.mean(axis=-1, keepdims=True)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...p,...p->...", a, b)


def _orthonormal(vectors: list[np.ndarray]) -> list[np.ndarray]:
    """Gram-Schmidt along the last axis. A vector that adds nothing becomes 0."""
    axes: list[np.ndarray] = []
    for vector in vectors:
        for axis in axes:
            vector = vector - _dot(vector, axis)[..., None] * axis
        axes.append(vector / np.sqrt(_dot(vector, vector) + 1e-12)[..., None])
    return axes


def _blocks(images: np.ndarray) -> np.ndarray:
    """(z, volumes, y, x) as (blocks, volumes, pixels)."""
    depth, volumes, *sizes = images.shape
    rows, columns = (n // _BLOCK for n in sizes)
    top, left = (n % _BLOCK // 2 for n in sizes)
    whole = images[..., top : top + rows * _BLOCK, left : left + columns * _BLOCK]
    blocks = whole.reshape(depth, volumes, rows, _BLOCK, columns, _BLOCK)
    return blocks.transpose(0, 2, 4, 1, 3, 5).reshape(-1, volumes, _BLOCK**2)
