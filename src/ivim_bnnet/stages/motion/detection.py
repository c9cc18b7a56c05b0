"""Whether a scan shows motion, from a few slices and without registering anything.

Each small block of each volume is regressed on the mean image and its gradients, which gives a
shift. Noise, dropouts and changing contrast push blocks in random directions; motion pushes the
blocks of a region the same way.
"""

import numpy as np

from ivim_bnnet.stages.motion.filters import gradient
from ivim_bnnet.stages.motion.stack import Stack

# How much of a trend in b to take out first, and the least shift that then counts, in voxels.
# Blocks understate a shift up to four times. Contrast can pass for a small one that follows b.
_TESTS = ((10.0, 0.125), (0.0, 0.35))
_SLICES = 5
_PIXELS = 20_000  # in a volume: more slices are looked at while they hold fewer
_SIDE = 96  # pixels across a single slice; several need fewer
_BLOCK = 4  # pixels across a block
_FEWEST_BLOCKS = 2  # across a quarter of a slice
_SIGNIFICANT = 6.0  # standard deviations, which no volume of a long still scan reaches


def shows_motion(stack: Stack) -> bool:
    """True if some volume is shifted against the others, surely and by enough to matter."""
    depth, _, rows, columns = stack.data.shape
    count = min(depth, max(_SLICES, _PIXELS // (rows * columns)))
    side = _SIDE / min(count, _SLICES) ** 0.25
    if min(stack.grid(side)[0]) < 2 * _FEWEST_BLOCKS * _BLOCK:
        return False
    parts = [_blocks(stack, int((n + 0.5) * depth / count), side) for n in range(count)]
    pushes, share, precisions = (np.concatenate(part) for part in zip(*parts, strict=True))
    for trend, least in _TESTS:
        left = share[..., None] * stack.detrend(pushes / share[..., None], share, trend)
        shift, significance = _evidence(left, precisions)
        if (significance[shift > least * stack.spacing[:2].min()] > _SIGNIFICANT).any():
            return True
    return False


def _evidence(pushes: np.ndarray, precisions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By volume: a rough shift in mm, and its significance in standard deviations."""
    push = pushes.sum(1)  # (regions, volumes, 3)
    scatter = pushes.transpose(0, 2, 3, 1) @ pushes.swapaxes(1, 2)
    agreement = (push * _solve(scatter, push)).sum(-1)
    freedom = np.einsum("rvii->v", np.linalg.solve(_damped(scatter), scatter))
    significance = (agreement.sum(0) - freedom) / np.sqrt(2 * freedom + 1e-9)
    shifts = (_solve(precisions, push) ** 2).sum(-1)
    return np.sqrt((agreement * shifts).sum(0) / (agreement.sum(0) + 1e-9)), significance


def _damped(matrices: np.ndarray) -> np.ndarray:
    size = np.einsum("...ii->...", matrices)[..., None, None]
    return matrices + (1e-3 * size + 1e-20) * np.eye(3)


def _solve(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.linalg.solve(_damped(matrices), vectors[..., None])[..., 0]


def _blocks(stack: Stack, z: int, side: float) -> tuple[np.ndarray, ...]:
    """The least-squares equations for a shift of each quarter of slice `z`.

    Their right sides by block, (4, blocks, volumes, 3), each volume's share in the block's
    precision, and their matrices, (4, volumes, 3, 3).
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
    squares = np.einsum("...p,...p->...", values, values)[..., None]
    misfit = np.maximum(squares - gain**2 * energy, 0)
    weight = 1 / (misfit + misfit.mean((0, 1)) + 1e-9)
    if there is not None:
        weight *= _in_blocks(there).all(-1, keepdims=True)
    gain = np.maximum(gain, 0)
    pushes = values @ slopes.mT * (weight * gain)
    precision = (weight * gain**2)[..., 0].astype(float)
    share = (precision + 1e-9) / (precision + 1e-9).mean(-1, keepdims=True)
    return pushes, share, np.einsum("rbv,rbij->rvij", precision, slopes @ slopes.mT, optimize=True)


def _mean(images: np.ndarray, there: np.ndarray | None) -> np.ndarray:
    if there is None:
        return images.mean(0)
    return (images * there).sum(0) / there.sum(0, np.float32).clip(1)


def _in_blocks(images: np.ndarray) -> np.ndarray:
    """(n, y, x) as (quarters, blocks, n, pixels)."""
    count, rows, columns = images.shape
    tiles = images.reshape(count, 2, rows // 2 // _BLOCK, _BLOCK, 2, columns // 2 // _BLOCK, _BLOCK)
    return tiles.transpose(1, 4, 2, 5, 0, 3, 6).reshape(4, -1, count, _BLOCK**2)


def _centred_blocks(images: np.ndarray) -> np.ndarray:
    centring = np.eye(_BLOCK**2, dtype=np.float32) - np.float32(_BLOCK**-2)
    return _in_blocks(images.astype(np.float32, copy=False)) @ centring
