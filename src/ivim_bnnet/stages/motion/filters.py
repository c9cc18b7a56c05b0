"""In-plane filters of arrays (..., y, x), in units of their pixels."""

import functools

import numpy as np

from ivim_bnnet.stages import planes


def _centres(new: int, old: int) -> np.ndarray:
    """Where `new` pixels lie among `old` ones that span the same length."""
    return (np.arange(new) + 0.5) * old / new - 0.5


@functools.lru_cache(64)
def _gaussian(new: int, old: int, width: float) -> np.ndarray:
    return planes.blur(_centres(new, old), np.arange(old), width * old / new)


def blur(images: np.ndarray, width: float, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A Gaussian mean, on a coarser `shape` if one is given; its std is `width` new pixels."""
    sizes = zip(shape or images.shape[-2:], images.shape[-2:], strict=True)
    return planes.apply([_gaussian(new, old, width) for new, old in sizes], images)


def enlarge(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """By linear interpolation."""
    sizes = zip(shape, images.shape[-2:], strict=True)
    return planes.apply(
        [planes.interpolation(new, _centres(old, new)) for new, old in sizes], images
    )


def gradient(images: np.ndarray, through: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """(..., 3, y, x): central differences, 0 at the border, and the slope `through`."""
    result = np.zeros((*images.shape[:-2], 3, *images.shape[-2:]), np.float32)
    result[..., 0, :, 1:-1] = (images[..., 2:] - images[..., :-2]) * (0.5 / spacing[0])
    result[..., 1, 1:-1, :] = (images[..., 2:, :] - images[..., :-2, :]) * (0.5 / spacing[1])
    result[..., 2, :, :] = through
    return result
