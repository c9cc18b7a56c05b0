"""Random numbers and smooth random images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Rng = np.random.Generator


def log_uniform(rng: Rng, low: float, high: float, size: Any = None) -> Any:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def smooth_field(rng: Rng, shape: Sequence[int], widths: Any) -> np.ndarray:
    """Standard normal values, smoothed by a Gaussian of this std in voxels along each axis."""
    bases = [_basis(length, width) for length, width in zip(shape, widths, strict=True)]
    lengths = [
        n if basis is None else basis.shape[1] for n, basis in zip(shape, bases, strict=True)
    ]
    values = rng.standard_normal(lengths, np.float32)
    for axis, basis in enumerate(bases):
        if basis is not None:
            values = np.moveaxis(np.tensordot(basis, values, (1, axis)), 0, axis)
    return values


def _basis(length: int, width: float) -> np.ndarray | None:
    if width < 0.25:
        return None
    step, reach = max(1, width), np.ceil(2 * width)
    centres = np.arange(-reach, length + reach, step)
    basis = np.exp(-0.5 * ((np.arange(length)[:, None] - centres) / width) ** 2)
    basis[basis < 1e-6] = 0
    return (basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32)


def share_above(field: np.ndarray, level: float) -> np.ndarray:
    """The share of each voxel in which a smooth `field` exceeds `level`."""
    slopes = [np.gradient(field, axis=axis) for axis in range(3) if field.shape[axis] > 1]
    return np.clip(0.5 + (field - level) / (1.15 * np.linalg.norm(slopes, axis=0) + 1e-6), 0, 1)
