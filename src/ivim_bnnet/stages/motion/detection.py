"""What a scan's own residuals say about motion, without registering anything.

Each voxel's samples are a smooth curve in b, the prediction, plus a residual. Under thermal noise
the two are independent. A volume that has moved leaves a residual in the shape of its prediction's
gradient, which contrast that changes with b cannot do.
"""

from typing import NamedTuple

import numpy as np

from ivim_bnnet.arrays import TINY, single
from ivim_bnnet.numerics.free_curve import MISFIT, project
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.stages import planes
from ivim_bnnet.stages.motion.stack import Stack

_SIDE = 64  # pixels across a slice at most. Coarser pixels hold less noise and see larger shifts
_BLOCK = 8  # pixels across a block, which moves as a whole
_SLAB, _SLABS = 4, 2  # neighbouring slices, and how many such groups stand for a thick stack
# Anisotropy and the edges of dropouts leave simulated still scans a share of up to 0.035.
LEAST_SHARE = 0.05
_SLICE_BLUR = 0.8  # slices: enough that interpolation between them changes the noise by under 2%
_SIGNIFICANT = 4.0  # standard errors


class Signs(NamedTuple):
    """How much of the residuals' energy shifts explain beyond chance."""

    share: float = 0.0
    error: float = 0.0  # its standard error, from the scatter between blocks
    energy: float = 0.0  # the same in the data's units, to compare corrections of one scan

    @property
    def needed(self) -> float:
        """The share from which a scan has moved, surely and by enough to matter."""
        return max(LEAST_SHARE, _SIGNIFICANT * self.error)

    @property
    def positive(self) -> bool:
        """Whether it has."""
        return self.share > self.needed


def look_for_motion(stack: Stack) -> Signs:
    """From a few slices. A scan without spare volumes or without structure shows nothing."""
    shape = stack.grid(_SIDE)[0]
    if min(shape) < _BLOCK or not stack.curves.size:
        return Signs()
    parts = on_all_cores(lambda slab: _energies(stack, slab, shape), _slabs(stack))
    explained, total = np.concatenate(parts, axis=1)
    if not total.sum() > 0:
        return Signs()
    share = explained.sum() / total.sum()
    error = np.linalg.norm(explained - share * total) / total.sum()
    return Signs(float(share), float(error), float(explained.sum()))


def residual_ratio(before: Stack, after: Stack) -> float:
    """The residuals' energy after resampling, over that before it.

    Interpolation takes away noise, but only its finest detail. So both are blurred first.
    """
    shape = before.grid(min(_SIDE, np.prod(before.data.shape[2:]) ** 0.5 / 2))[0]

    def energies(slab: np.ndarray) -> np.ndarray:
        residuals = []
        for z in slab:
            images, masks = zip(*(each.coarse(z, shape) for each in (before, after)), strict=True)
            known = np.prod([np.ones_like(images[0]), *(x for x in masks if x is not None)], axis=0)
            residuals.append([_split(before.curves, each, known)[1] for each in images])
        through = planes.blur(slab, slab, _SLICE_BLUR)
        return (np.tensordot(through, np.array(residuals, float), 1) ** 2).sum(axis=(0, 2, 3, 4))

    first, second = sum(on_all_cores(energies, _slabs(before)), np.zeros(2))
    return float(second / first) if first else 1.0


def coefficients(stack: Stack, z: int) -> np.ndarray:
    """(modes, y, x): the smooth curve of each voxel in a slice, along `stack.curves`."""
    return np.tensordot(stack.curves.T, _split(stack.curves, *stack.measured(z))[0], 1)


def _slabs(stack: Stack) -> list[np.ndarray]:
    depth = len(stack.data)
    parts = np.array_split(np.arange(depth), min(_SLABS, -(-depth // _SLAB)))
    return [part[max(len(part) - _SLAB, 0) // 2 :][:_SLAB] for part in parts]


def _split(
    curves: np.ndarray, images: np.ndarray, known: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The prediction of `images`, (volumes, y, x), and the residual, which is 0 where unknown."""
    values = images.reshape(len(images), -1)
    fitted = curves @ (curves.T @ values)
    if known is None:
        return fitted.reshape(images.shape), images - fitted.reshape(images.shape)
    precision = single(known).reshape(values.shape)
    if (gaps := np.flatnonzero(~precision.all(axis=0))).size:
        ridge = np.full((1, 1), MISFIT**2)
        fitted[:, gaps] = project(curves, values[:, gaps], precision[:, gaps], ridge)[0]
    return fitted.reshape(images.shape), ((values - fitted) * precision).reshape(images.shape)


def _energies(stack: Stack, slab: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """(2, blocks × volumes): the residuals' energy that shifts explain, and all of it."""
    slices = [_split(stack.curves, *stack.coarse(z, shape)) for z in slab]
    fitted, residual = map(np.stack, zip(*slices, strict=True))
    unit = np.abs(fitted).max() + TINY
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
    return np.array([own - chance, total], float).reshape(2, -1) * float(unit) ** 2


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
        axes.append(vector / np.sqrt(_dot(vector, vector) + TINY)[..., None])
    return axes


def _blocks(images: np.ndarray) -> np.ndarray:
    """(z, volumes, y, x) as (blocks, volumes, pixels)."""
    depth, volumes, *sizes = images.shape
    rows, columns = (n // _BLOCK for n in sizes)
    top, left = (n % _BLOCK // 2 for n in sizes)
    whole = images[..., top : top + rows * _BLOCK, left : left + columns * _BLOCK]
    blocks = whole.reshape(depth, volumes, rows, _BLOCK, columns, _BLOCK)
    return blocks.transpose(0, 2, 4, 1, 3, 5).reshape(-1, volumes, _BLOCK**2)
