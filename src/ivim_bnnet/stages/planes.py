"""An image slice by slice, and smoothing between grids as products with small matrices."""

import numpy as np

from ivim_bnnet.arrays import single
from ivim_bnnet.scan import Grid, Scan


def axes_of(scan: Scan) -> list[int]:
    """The slice axis, then the two within a slice. Slices are the third axis, unless an image was
    turned so that another is clearly the thickest or has just one."""
    spacing, shape = (scan.grid or Grid()).spacing, np.array(scan.shape)
    thickness = np.where(shape == 1, 1e6, spacing) * [1, 1, 1.3]
    through = int(thickness.argmax())
    return [through, *(axis for axis in (2, 1, 0) if axis != through)]


def as_planes(scan: Scan, array: np.ndarray) -> np.ndarray:
    """A view of a map as (slices, rows, columns); samples have their volumes second."""
    through, *within = axes_of(scan)
    return array.transpose(through, *[3] * (array.ndim == 4), *within)


def from_planes(scan: Scan, planes: np.ndarray) -> np.ndarray:
    """A view of (slices, rows, columns, ...) with the scan's own axes."""
    return np.moveaxis(planes, range(3), axes_of(scan))


def spacing_of(scan: Scan) -> np.ndarray:
    """In mm, in the order of `as_planes`."""
    return np.maximum((scan.grid or Grid()).spacing[axes_of(scan)], 1e-3)


def blur(targets: np.ndarray, sources: np.ndarray, width: float) -> np.ndarray:
    """(targets, sources): Gaussian weights between positions on an axis. Rows sum to 1."""
    distance = ((targets[:, None] - sources) / width) ** 2 / 2
    # The limit keeps products out of float32's subnormal range, where arithmetic is slow.
    weights = np.exp(distance.min(axis=1, keepdims=True) - distance)
    weights[weights < 1e-5] = 0
    return single(weights / weights.sum(axis=1, keepdims=True))


def interpolation(count: int, sources: np.ndarray) -> np.ndarray:
    """(count, sources): linear interpolation at 0, 1, ... from rising positions."""
    return single([np.interp(np.arange(count), sources, one) for one in np.eye(len(sources))]).T


def apply(matrices: list[np.ndarray], values: np.ndarray) -> np.ndarray:
    """One matrix along each of the last two or three axes."""
    *through, rows, columns = matrices
    flat = values.reshape(-1, values.shape[-1]) @ columns.T
    values = rows @ flat.reshape(*values.shape[:-1], len(columns))
    for matrix in through:
        values = np.moveaxis(np.tensordot(matrix, values, (1, -3)), 0, -3)
    return values
