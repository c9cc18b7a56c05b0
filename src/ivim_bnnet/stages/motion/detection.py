"""Whether a scan shows motion, from a few slices and without registering anything.

Each small block of each volume is regressed on the mean image and its gradients, which gives a
shift. Noise, dropouts and changing contrast push blocks in random directions; motion pushes the
blocks of a region the same way.
"""

import numpy as np

from ivim_bnnet.stages.motion.filters import gradient
from ivim_bnnet.stages.motion.stack import Stack

# In-plane voxels. Changing contrast alone can pass for a third of one, so less is left alone.
LEAST_SHIFT = 0.5
_SLICES = 5
_SIDE = 96  # pixels across a single slice; several need fewer
_BLOCK = 4  # pixels across a block
_FEWEST_BLOCKS = 2  # across a quarter of a slice
_TREND = 10.0  # high, since blocks are coarse enough for contrast to pass for motion
_SIGNIFICANT = 6.0  # standard deviations, which no volume of a long still scan reaches


def shows_motion(stack: Stack) -> bool:
    """True if some volume is shifted against the others, surely and by enough to matter."""
    shift, significance = _evidence(stack)
    # Blocks understate a shift, in a single slice by as much as four times.
    large = 4 * shift > LEAST_SHIFT * stack.spacing[:2].min()
    return bool((large & (significance > _SIGNIFICANT)).any())


def _evidence(stack: Stack) -> tuple[np.ndarray, np.ndarray]:
    """By volume: a rough shift in mm, and its significance in standard deviations."""
    depth, volumes = stack.data.shape[:2]
    slices = np.unique(((np.arange(_SLICES) + 0.5) * depth / _SLICES).astype(int))
    side = _SIDE / len(slices) ** 0.25
    if min(stack.grid(side)[0]) < 2 * _FEWEST_BLOCKS * _BLOCK:
        return np.zeros(volumes), np.zeros(volumes)
    parts = [_blocks(stack, z, side) for z in slices]
    pushes, precisions = (np.concatenate(part) for part in zip(*parts, strict=True))

    push = pushes.sum(1)  # (regions, volumes, 3)
    scatter = np.einsum("rbvi,rbvj->rvij", pushes, pushes, optimize=True)
    agreement = np.einsum("rvi,rvi->rv", push, _solve(scatter, push))
    freedom = np.einsum("rvii->v", np.linalg.solve(_damped(scatter), scatter))
    significance = (agreement.sum(0) - freedom) / np.sqrt(2 * freedom + 1e-9)
    shifts = (_solve(precisions, push) ** 2).sum(-1)
    shift = np.sqrt((agreement * shifts).sum(0) / (agreement.sum(0) + 1e-9))
    return shift, significance


def _damped(matrices: np.ndarray) -> np.ndarray:
    size = np.einsum("...ii->...", matrices)[..., None, None]
    return matrices + (1e-3 * size + 1e-20) * np.eye(3)


def _solve(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.linalg.solve(_damped(matrices), vectors[..., None])[..., 0]


def _blocks(stack: Stack, z: int, side: float) -> tuple[np.ndarray, np.ndarray]:
    """The least-squares equations for a shift of each quarter of slice `z`.

    Their right sides by block, (4, blocks, volumes, 3), and their matrices, (4, volumes, 3, 3).
    """
    (rows, columns), spacing = stack.grid(side)
    shape = rows - rows % (2 * _BLOCK), columns - columns % (2 * _BLOCK)
    spacing = spacing * [columns / shape[1], rows / shape[0], 1]
    images, there = stack.coarse(z, shape)
    scale = np.abs(images).mean() + np.float32(1e-30)
    images /= scale
    mean = _mean(images, there)
    some = slice(None, None, max(1, len(images) // 8))
    low, high = max(z - 1, 0), min(z + 1, len(stack.data) - 1)
    through = np.zeros_like(mean)
    if high > low:
        below, above = (_mean(*stack.coarse(k, shape, some)) for k in (low, high))
        through = (above - below) / (scale * (high - low) * spacing[2])
    slopes = gradient(mean, through, spacing)

    values, pattern, slopes = map(_centred_blocks, (images, mean[None], slopes))
    energy = (pattern**2).sum(-1, keepdims=True) + 1e-12
    gain = values @ pattern.mT / energy
    slopes = slopes - slopes @ pattern.mT / energy * pattern
    misfit = np.maximum(
        np.einsum("...p,...p->...", values, values)[..., None] - gain**2 * energy, 0
    )
    weight = 1 / (misfit + misfit.mean((0, 1)) + 1e-9)
    if there is not None:
        weight *= _in_blocks(there).all(-1, keepdims=True)
    gain = np.maximum(gain, 0)
    pushes = values @ slopes.mT * (weight * gain)
    precision = (weight * gain**2)[..., 0].astype(float)
    share = (precision + 1e-9) / (precision + 1e-9).mean(-1, keepdims=True)
    pushes = share[..., None] * stack.detrend(pushes / share[..., None], share, _TREND)
    return pushes, np.einsum("rbv,rbij->rvij", precision, slopes @ slopes.mT, optimize=True)


def _mean(images: np.ndarray, there: np.ndarray | None) -> np.ndarray:
    return (
        images.mean(0)
        if there is None
        else (images * there).sum(0) / there.sum(0).clip(1).astype(np.float32)
    )


def _in_blocks(images: np.ndarray) -> np.ndarray:
    """(n, y, x) as (quarters, blocks, n, pixels)."""
    count, rows, columns = images.shape
    tiles = images.reshape(count, 2, rows // 2 // _BLOCK, _BLOCK, 2, columns // 2 // _BLOCK, _BLOCK)
    return tiles.transpose(1, 4, 2, 5, 0, 3, 6).reshape(4, -1, count, _BLOCK**2)


def _centred_blocks(images: np.ndarray) -> np.ndarray:
    centring = np.eye(_BLOCK**2, dtype=np.float32) - np.float32(_BLOCK**-2)
    return _in_blocks(images.astype(np.float32, copy=False)) @ centring
