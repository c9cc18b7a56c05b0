"""Motion as a few displacement fields, each times a number for every slice of every volume."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import gaussian_filter1d

_COUNT = 6  # three ways to breathe, and a shift of the body along each axis
_START_MM = 3.0
_LAGS = (1, 2)  # the slice acquired next is the neighbour or, if interleaved, the one after
_LEAST_STEP = 0.003  # the least variance between such slices, for amplitudes of variance 1


class Patterns(NamedTuple):
    """A voxel shows the tissue whose mean position is the voxel's own plus the displacement."""

    amplitudes: np.ndarray  # (z, volumes, patterns)
    fields: np.ndarray  # (z, patterns, 3, y, x), in mm

    @classmethod
    def still(cls, depth: int, volumes: int, shape: tuple[int, int]) -> "Patterns":
        """No motion yet, and fields from which any can grow: shifts of the whole and the middle."""
        y, x = np.meshgrid(*(np.linspace(-1, 1, length) for length in shape), indexing="ij")
        fields = np.zeros((depth, _COUNT, 3, *shape), np.float32)
        for k in range(_COUNT):
            fields[:, k, k % 3] = 1 if k < 3 else np.exp(-2 * (x**2 + y**2))
        if depth == 1:  # in place of motion through the slice: a turn and a stretch
            fields[0, 2], fields[0, 5] = (y, -x, 0 * x), (x, y, 0 * x)
        return cls(np.zeros((depth, volumes, _COUNT), np.float32), _START_MM * fields)

    def shifts(self, z: int, spacing: np.ndarray, volumes: slice = slice(None)) -> np.ndarray:
        """The displacement of slice `z` in voxels, (volumes, 3, y, x)."""
        fields = self.fields[z] / spacing[:, None, None].astype(np.float32)
        return np.tensordot(self.amplitudes[z, volumes], fields, 1)

    def mixed(self, matrix: np.ndarray) -> "Patterns":
        """The same motion, with the amplitudes multiplied by `matrix`."""
        flat = self.fields.reshape(*self.fields.shape[:2], -1)
        fields = (np.linalg.inv(matrix).astype(np.float32) @ flat).reshape(self.fields.shape)
        return Patterns((self.amplitudes @ matrix).astype(np.float32), fields)

    def whitened(self) -> "Patterns":
        """The same motion, with amplitudes that are uncorrelated and have a variance of 1."""
        flat = self.amplitudes.reshape(-1, _COUNT).astype(float)
        variances, axes = np.linalg.eigh(flat.T @ flat / len(flat))
        return self.mixed(axes / np.sqrt(np.maximum(variances, 1e-4)))


def next_amplitudes(old: np.ndarray, precision: np.ndarray, pull: np.ndarray) -> np.ndarray:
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
