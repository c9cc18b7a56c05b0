"""The samples of chosen voxels."""

import numpy as np

from ivim_bnnet.regions import Coordinates
from ivim_bnnet.scan import Scan


def samples_at(scan: Scan, at: Coordinates) -> tuple[np.ndarray, np.ndarray]:
    """Data and weights, (volumes, voxels). What was left out or is missing has the weight 0."""
    with np.errstate(over="ignore"):
        data = _take(scan.data, at).astype(np.float32, copy=False)
    known = np.isfinite(data)
    return data, known.astype(np.float32) if scan.weights is None else _take(
        scan.weights, at
    ) * known


def _take(array: np.ndarray, at: Coordinates) -> np.ndarray:
    if not np.isfortran(array):
        return np.atleast_2d(array[at]).T.copy()
    # Volume by volume, as a NIfTI file is stored, this is several times quicker.
    voxels = np.ravel_multi_index(at, array.shape[:-1], order="F")
    return array.T.reshape(array.shape[-1], -1).take(voxels, axis=1)


def some(at: Coordinates, most: int) -> Coordinates:
    """Up to `most` of the voxels, the same on every run."""
    if at[0].size <= most:
        return at
    chosen = np.sort(np.random.default_rng(0).choice(at[0].size, most, replace=False))
    return tuple(axis[chosen] for axis in at)
