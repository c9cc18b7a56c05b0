"""Gradient directions between the frames that files use and the scanner's RAS frame."""

import numpy as np

LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])  # DICOM's frame to NIfTI's, and back


def from_fsl(bvecs: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """The vectors of a .bvec file, (volumes, 3), in RAS. Their lengths are kept."""
    return bvecs @ _fsl_axes(affine).T


def to_fsl(bvecs: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """Vectors in RAS, (volumes, 3), as the .bvec file of an image with this affine holds them."""
    return bvecs @ _fsl_axes(affine)


def _fsl_axes(affine: np.ndarray) -> np.ndarray:
    """Columns: the image's axes, the first reversed where that makes them left-handed."""
    steps = affine[:3, :3]
    # The nearest rotation, since tilted slices leave the axes a little oblique to each other.
    left, _, right = np.linalg.svd(steps / np.maximum(np.linalg.norm(steps, axis=0), 1e-12))
    return left @ right * [-1 if np.linalg.det(steps) > 0 else 1, 1, 1]


def trace_images(shells: np.ndarray, directed: np.ndarray) -> np.ndarray:
    """Images without a direction at a b-value that has directions: computed from those."""
    return ~directed & (shells > 0) & np.isin(shells, shells[directed])
