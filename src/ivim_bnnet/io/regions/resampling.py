"""Brings labels onto the scan's grid, holding little more than the label image in memory."""

from collections.abc import Callable

import numpy as np
from nibabel.affines import apply_affine, from_matvec
lazy from scipy.ndimage import affine_transform

from ivim_bnnet.io.images.geometry import corners, turned

_MOST_POINTS = 5  # along each axis of a voxel: its cover is then known to a tenth
_BLOCK = 1 << 20

Relabel = Callable[[np.ndarray], np.ndarray]


def distinct_values(data: np.ndarray, most: int, tidy: Relabel = np.asarray) -> np.ndarray:
    """The values other than NaN, after `tidy`, in rising order. It stops at over `most`."""
    found = np.zeros(0, data.dtype)
    for block in np.nditer(data, ("external_loop", "buffered"), buffersize=_BLOCK):
        values = np.asarray(block)
        # Labels come in long runs, and only the start of each needs sorting.
        starts = np.append(values[:1], values[1:][values[1:] != values[:-1]])
        found = np.union1d(found, tidy(starts[~np.isnan(starts)]))
        if found.size > most:
            break
    return found


def resample(
    data: np.ndarray,
    mapping: np.ndarray,
    shape: tuple[int, ...],
    to_labels: Relabel,
) -> np.ndarray:
    """The label that covers most of each voxel of the scan. `mapping` leads from `data` to these.

    `to_labels` turns the values of `data` into whole numbers, 0 outside every region.
    """
    if (same := turned(data, mapping, shape)) is not None:
        return to_labels(same)

    # A drawing of one slice stands for the slice of the scan that it lies in, however thin it is.
    thin = (np.array(data.shape) == 1) & (np.linalg.norm(mapping[:3, :3], axis=0) < 1)
    mapping = mapping @ np.diag([*np.where(thin, 1 / abs(mapping[:3, :3]).max(axis=0), 1), 1])
    inverse = np.linalg.pinv(mapping)
    points = np.ceil(np.linalg.norm(inverse[:3, :3], axis=0) - 0.01).clip(1, _MOST_POINTS)
    reach = apply_affine(mapping, _drawn_box(data))
    low = np.floor(reach.min(axis=0)).clip(0, shape).astype(int)
    high = (np.ceil(reach.max(axis=0)) + 1).clip(0, shape).astype(int)
    labels = np.zeros(shape, np.int64)
    columns, rows = high[:2] - low[:2]

    def sample(k: int, counts: np.ndarray) -> np.ndarray:
        """(columns, rows, points): the labels at evenly spread points of each voxel of slice k."""
        nx, ny, nz = counts.astype(int)
        # The small shift puts a point on a boundary always on the same side of it.
        start = np.array([*low[:2], k]) - 0.5 + 0.5 / counts + 1e-4
        fine = inverse @ from_matvec(np.diag(1 / counts), start)
        size = (columns * nx, rows * ny, nz)
        values = affine_transform(data, fine[:3], 0, size, order=0, mode="grid-constant")
        by_voxel = values.reshape(columns, nx, rows, ny * nz).transpose(0, 2, 1, 3)
        return to_labels(by_voxel.reshape(columns, rows, -1))

    for k in range(low[2], high[2]) if columns and rows else ():
        winners = _majority(sample(k, points), sample(k, np.ones(3))[..., 0])
        labels[low[0] : high[0], low[1] : high[1], k] = winners
    return labels


def _drawn_box(data: np.ndarray) -> np.ndarray:
    """The corners of the box that holds all that is not 0."""
    used = [np.flatnonzero(data.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    start, end = np.array([(at[0], at[-1] + 1) if at.size else (0, 0) for at in used]).T
    return corners(tuple(end - start)) + start


def _majority(votes: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The commonest label along the last axis. The voxel's centre breaks a tie."""
    winners = votes[..., 0].copy()
    mixed = (votes != votes[..., :1]).any(axis=-1)
    votes, centre = votes[mixed], centre[mixed]
    best, most = centre.copy(), np.zeros(len(votes))
    for label in np.unique(votes):
        count = (votes == label).sum(axis=1) + 0.5 * (centre == label)
        best[count > most] = label
        most = np.maximum(count, most)
    winners[mixed] = best
    return winners
