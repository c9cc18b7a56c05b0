"""In-plane filters of arrays (..., y, x), as matrix products, which BLAS does fastest."""

import functools

import numpy as np


def separable(images: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`rows` applied along y and `columns` along x; each is (new length, old length)."""
    narrow = images.reshape(-1, images.shape[-1]) @ columns.T
    return rows @ narrow.reshape(*images.shape[:-1], -1)


def _centres(new: int, old: int) -> np.ndarray:
    """Where `new` pixels lie among `old` ones that span the same length."""
    return (np.arange(new) + 0.5) * old / new - 0.5


@functools.lru_cache(64)
def _gaussian(new: int, old: int, width: float) -> np.ndarray:
    distance = (_centres(new, old)[:, None] - np.arange(old)) / (width * old / new)
    weights = np.exp(-0.5 * np.minimum(distance**2, 50)) * (abs(distance) < 4)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def blur(images: np.ndarray, width: float, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A Gaussian mean, on a coarser `shape` if one is given; its std is `width` new pixels."""
    old = images.shape[-2:]
    return separable(
        images, *(_gaussian(n, o, width) for n, o in zip(shape or old, old, strict=True))
    )


def enlarge(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """By linear interpolation."""

    def linear(new: int, old: int) -> np.ndarray:
        distance = np.clip(_centres(new, old), 0, old - 1)[:, None] - np.arange(old)
        return np.maximum(1 - abs(distance), 0).astype(np.float32)

    return separable(images, *map(linear, shape, images.shape[-2:]))


def slopes(images: np.ndarray, axis: int) -> np.ndarray:
    """Central differences, and 0 at both ends."""
    result = np.zeros_like(images)
    values, out = images.swapaxes(axis, -1), result.swapaxes(axis, -1)
    np.subtract(values[..., 2:], values[..., :-2], out=out[..., 1:-1])
    result *= 0.5
    return result
