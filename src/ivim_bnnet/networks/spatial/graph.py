"""Voxels as rows of a table, and their neighbours as row numbers.

A step that would leave the table's voxels stays where it is, so no path crosses a mask's edge.
"""

from typing import Any

import numpy as np


def row_numbers(inside: np.ndarray) -> np.ndarray:
    """The row of each voxel that is `inside`, in C order, and -1 elsewhere."""
    return np.where(inside, np.cumsum(inside).reshape(inside.shape) - 1, -1)


def steps_of(inside: np.ndarray) -> np.ndarray:
    """(2 · axes, rows): the row one voxel back, and one voxel on, along each axis in turn."""
    rows = np.pad(row_numbers(inside), 1, constant_values=-1)
    own = np.flatnonzero(rows >= 0)
    offsets = np.cumprod([1, *rows.shape[:0:-1]])[::-1]
    found = rows.ravel()[own + np.outer(offsets, [-1, 1]).reshape(-1, 1)]
    return np.where(found < 0, np.arange(own.size), found)


def walk(xp: Any, steps: Any, distance: int) -> Any:
    """As `steps`, for a `distance` that is a power of two."""
    for _ in range(distance.bit_length() - 1):
        steps = xp.stack([step[step] for step in steps])
    return steps


def ring(xp: Any, steps: Any, distance: int) -> Any:
    """(rows, 8): the four voxels at this distance along two axes, then the four corners."""
    up, down, left, right = walk(xp, steps, distance)
    corners = [left[up], up[right], right[down], down[left]]
    return xp.stack([up, down, left, right, *corners], axis=1)
