"""A scan as a stack of slices, whichever way its array is laid out."""

from typing import NamedTuple

import numpy as np

from ivim_bnnet.numerics.free_curve import smooth_curves
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.motion.filters import blur
from ivim_bnnet.stages.planes import as_planes, spacing_of

_BIN_WIDTH = 0.4  # new pixels: the least blur that keeps aliasing out of a coarse copy
_FILL_WIDTH = 0.8  # pixels
# Decay rates in mm²/s, from tissue to blood, whose curves span how contrast changes with b.
_RATES = (1e-3, 3e-3, 1e-2, 5e-2)


class Stack(NamedTuple):
    """`data` and `weights` are views, (z, volumes, y, x)."""

    data: np.ndarray
    weights: np.ndarray | None
    spacing: np.ndarray  # mm along x, y and z
    bvals: np.ndarray
    curves: np.ndarray  # (volumes, modes), orthonormal: the smooth curves that a voxel may follow

    @classmethod
    def of(cls, scan: Scan) -> "Stack":
        """Views of an image."""
        weights = None if scan.weights is None else as_planes(scan, scan.weights)
        spacing = spacing_of(scan)[::-1]
        curves = smooth_curves(scan.acquisition)
        return cls(as_planes(scan, scan.data), weights, spacing, scan.acquisition.bvals, curves)

    def grid(self, side: float) -> tuple[tuple[int, int], np.ndarray]:
        """The shape of a slice with at most about `side`² pixels, and its spacing."""
        rows, columns = self.data.shape[2:]
        factor = max(1.0, (rows * columns) ** 0.5 / side)
        shape = max(2, round(rows / factor)), max(2, round(columns / factor))
        return shape, (self.spacing * [columns / shape[1], rows / shape[0], 1]).astype(np.float32)

    def filled(self, z: int, volumes: slice = slice(None)) -> tuple[np.ndarray, np.ndarray | None]:
        """One slice with its gaps filled from around them, and the share of each pixel's
        surroundings that was measured, or None if all was."""
        images = np.ascontiguousarray(self.data[z, volumes], np.float32)
        if self.weights is None or (there := self.weights[z, volumes] > 0).all():
            return images, None
        share = blur(np.ascontiguousarray(there, np.float32), _FILL_WIDTH)
        around = blur(images * there, _FILL_WIDTH) / (share + 1e-12)
        return np.ascontiguousarray(np.where(there, images, around)), share

    def coarse(
        self, z: int, shape: tuple[int, int], volumes: slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """One slice on a coarser grid, and which pixels are known, or None if all are."""
        images, share = self.filled(z, volumes)
        known = None if share is None else blur(share, _BIN_WIDTH, shape) > 0.4
        return blur(images, _BIN_WIDTH, shape), known

    def detrend(self, courses: np.ndarray, precision: np.ndarray, trend: float) -> np.ndarray:
        """`courses`, (..., volumes, n), less their mean and much of what is smooth in b.

        Changing contrast can pass for motion that follows b, but not for motion that does not.
        `precision`, (..., volumes), weighs the volumes and is 1 on average. `trend` is the
        variance expected of the smooth part of a residual, over that of the rest.
        """
        decays = np.exp(-np.outer(self.bvals, _RATES))
        constant = np.full(len(decays), 1e3)
        basis = np.column_stack([constant, (decays - decays.mean(0)) * trend**0.5])
        weighted = basis.T * precision[..., None, :]
        normal = weighted @ basis + np.eye(basis.shape[1])
        return courses - basis @ np.linalg.solve(normal, weighted @ courses)
