"""Motion as a few displacement fields, each times a number for every slice of every volume."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import gaussian_filter1d

from ivim_bnnet.arrays import TINY

# Of the best-determined motion's precision. Noise gives this much to a shift along a cylinder.
_UNSEEN = 0.02
_LAGS = (1, 2)  # the slice acquired next is the neighbour or, if interleaved, the one after
_LEAST_STEP = 0.003  # the least variance between such slices, for amplitudes of variance 1


class Patterns(NamedTuple):
    """A voxel shows the tissue whose mean position is the voxel's own plus the displacement."""

    amplitudes: np.ndarray  # (z, volumes, patterns)
    fields: np.ndarray  # (z, patterns, 3, y, x), in voxels

    def shifts(self, z: int, spacing: np.ndarray, volumes: slice = slice(None)) -> np.ndarray:
        """The displacement of slice `z` in voxels, (volumes, 3, y, x)."""
        fields = self.fields[z] / spacing[:, None, None].astype(np.float32)
        return np.tensordot(self.amplitudes[z, volumes], fields, 1)

    def mixed(self, matrix: np.ndarray) -> Patterns:
        """The same motion, with the amplitudes multiplied by `matrix`."""
        flat = self.fields.reshape(*self.fields.shape[:2], -1)
        fields = (np.linalg.inv(matrix).astype(np.float32) @ flat).reshape(self.fields.shape)
        return Patterns((self.amplitudes @ matrix).astype(np.float32), fields)

    def whitened(self) -> Patterns:
        """The same motion, with amplitudes that are uncorrelated and have a variance of 1."""
        flat = self.amplitudes.reshape(-1, self.fields.shape[1]).astype(float)
        variances, axes = np.linalg.eigh(flat.T @ flat / len(flat))
        return self.mixed(axes / np.sqrt(np.maximum(variances, 1e-4)))


def by_volume(old: np.ndarray, precision: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """As `by_slice`, for volumes that move as a whole."""
    precision = precision.sum(axis=0, dtype=float)
    right = pull.sum(axis=0)[..., None] + precision @ old[0, ..., None]
    values, axes = np.linalg.eigh(precision)
    inverse = values / (values**2 + (_UNSEEN * values[:, -1:]) ** 2 + TINY)
    new = (axes * inverse[:, None] @ axes.mT @ right)[..., 0]
    return np.broadcast_to(new - new.mean(axis=0), old.shape).astype(np.float32)


def by_slice(old: np.ndarray, precision: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """One Gauss-Newton step, given each slice's equations, (z, volumes, patterns[, patterns]).

    Slices are tied as closely as they have agreed so far. So a volume that moved as a whole is
    estimated as a whole, and slices that were caught at different phases stay free.
    """
    depth, volumes, count = old.shape
    right = pull + (precision @ old[..., None])[..., 0]
    # By slice and volume: its block of the diagonal, with those of the next slices below it.
    blocks = np.zeros((depth, volumes, (max(_LAGS) + 2) * count, count))
    blocks[:, :, :count] = precision + np.eye(count) / depth
    for lag in _LAGS[: depth - 1]:
        steps = (old[lag:] - old[:-lag]).reshape(-1, count).astype(float)
        variance = steps.T @ steps / len(steps) + np.eye(count) * (_LEAST_STEP if old.any() else 1)
        tie = np.linalg.inv(variance) / len(_LAGS)
        blocks[lag:, :, :count] += tie
        blocks[:-lag, :, :count] += tie
        blocks[:-lag, :, lag * count : (lag + 1) * count] = -tie
    column = np.arange(count)
    bands = blocks[:, :, np.arange((max(_LAGS) + 1) * count)[:, None] + column, column]
    bands = bands.transpose(2, 1, 0, 3).reshape(-1, old.size)
    new = solveh_banded(bands, right.swapaxes(0, 1).ravel(), lower=True)
    new = new.reshape(volumes, depth, count).swapaxes(0, 1)
    # The template could drift with all volumes. This holds it at their mean position.
    return (new - gaussian_filter1d(new.mean(1), 1.5, axis=0)[:, None]).astype(np.float32)
