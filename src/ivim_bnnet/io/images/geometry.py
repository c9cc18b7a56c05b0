"""How two grids lie to each other. A mapping takes the voxel indices of one to the other's."""

import itertools

import numpy as np
from nibabel import affines, orientations

GRID_TOLERANCE = 0.05  # voxels; programs round an affine differently


def between(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The mapping from the voxels of affine `source` to those of affine `target`."""
    return np.linalg.pinv(target) @ source


def corners(shape: tuple[int, ...]) -> np.ndarray:
    """The outer corners of a grid in voxel indices, (8, 3)."""
    return np.array(list(itertools.product(*((-0.5, length - 0.5) for length in shape[:3]))))


def departure(mapping: np.ndarray, shape: tuple[int, ...]) -> float:
    """The furthest that a mapping moves the centre of any voxel of a grid, in voxels."""
    centres = corners(shape).clip(0, np.subtract(shape[:3], 1))
    return float(np.abs(affines.apply_affine(mapping, centres) - centres).max())


def turned(data: np.ndarray, mapping: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """`data` in the axis order of the grid that `mapping` leads to, or None if it is not on it."""
    turn = orientations.io_orientation(mapping)
    if np.isnan(turn).any():
        return None
    view = orientations.apply_orientation(data, turn)
    rest = mapping @ orientations.inv_ornt_aff(turn, data.shape[:3])
    same = view.shape[:3] == shape[:3] and departure(rest, shape) <= GRID_TOLERANCE
    return view if same else None
