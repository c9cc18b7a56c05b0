"""A scan as a stack of slices, whichever way its array is laid out."""

from typing import Any, NamedTuple

import numpy as np

from ivim_bnnet.arrays import TINY
from ivim_bnnet.numerics.free_curve import smooth_curves
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.motion.filters import blur
from ivim_bnnet.stages.planes import as_planes, spacing_of

_BIN_WIDTH = 0.4  # new pixels: the least blur that keeps aliasing out of a coarse copy
_FILL_WIDTH = 0.8  # pixels
_RATES = (1e-3, 3e-3, 1e-2, 5e-2)  # mm²/s, from tissue to blood: how fast contrast changes with b
_KNOWN = 0.4  # of a coarse pixel's samples: with fewer it is missing
_ALL = 1e3  # a prior's std that holds nothing back


class Stack(NamedTuple):
    """`data` and `weights` are views, (z, volumes, y, x)."""

    data: np.ndarray
    weights: np.ndarray | None
    spacing: np.ndarray  # along x, y and z, in units of the scan's smallest voxel side
    bvals: np.ndarray
    shells: np.ndarray  # (volumes,): the same number for volumes of one b-value
    curves: np.ndarray  # (volumes, modes), orthonormal: the smooth curves that a voxel may follow

    @classmethod
    def of(cls, scan: Scan) -> Stack:
        """Views of an image."""
        weights = None if scan.weights is None else as_planes(scan, scan.weights)
        spacing = spacing_of(scan)[::-1] / spacing_of(scan).min()
        acquisition = scan.acquisition
        by_volume = acquisition.bvals, acquisition.shells.member, smooth_curves(acquisition)
        return cls(as_planes(scan, scan.data), weights, spacing, *by_volume)

    def brightness(self) -> np.ndarray:
        """(z, y, x): each voxel's share of the signal at the lowest b."""
        lowest = int(self.bvals.argmin())
        signal = np.abs(np.ascontiguousarray(self.data[:, lowest], float))
        if self.weights is not None:
            signal *= self.weights[:, lowest] > 0
        return signal / (signal.sum() or 1)

    def grid(self, side: float) -> tuple[tuple[int, int], np.ndarray]:
        """The shape of a slice with at most about `side`² pixels, and its spacing."""
        rows, columns = self.data.shape[2:]
        factor = max(1.0, (rows * columns) ** 0.5 / side)
        shape = max(2, round(rows / factor)), max(2, round(columns / factor))
        return shape, (self.spacing * [columns / shape[1], rows / shape[0], 1]).astype(np.float32)

    def measured(self, z: int, volumes: slice = slice(None)) -> tuple[np.ndarray, Any]:
        """One slice with 0 for what is missing, and where it is not, or None if nothing is."""
        with np.errstate(over="ignore"):
            images = np.ascontiguousarray(self.data[z, volumes], np.float32)
        there = np.isfinite(images)
        if self.weights is not None:
            there &= self.weights[z, volumes] > 0
        return (images, None) if there.all() else (np.where(there, images, 0), there)

    def filled(self, z: int, volumes: slice = slice(None)) -> tuple[np.ndarray, np.ndarray | None]:
        """One slice with its gaps filled from around them, and the share of each pixel's
        surroundings that was measured, or None if all was."""
        images, there = self.measured(z, volumes)
        if there is None:
            return images, None
        share = blur(np.ascontiguousarray(there, np.float32), _FILL_WIDTH)
        around = blur(images, _FILL_WIDTH) / (share + TINY)
        return np.ascontiguousarray(np.where(there, images, around)), share

    def coarse(
        self, z: int, shape: tuple[int, int], volumes: slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """One slice on a coarser grid, and which pixels are known, or None if all are."""
        images, share = self.filled(z, volumes)
        known = None if share is None else blur(share, _BIN_WIDTH, shape) > _KNOWN
        return blur(images, _BIN_WIDTH, shape), known

    def detrend(
        self, courses: np.ndarray, precision: np.ndarray | None = None, trend: float = _ALL
    ) -> np.ndarray:
        """`courses`, (..., volumes, n), less their mean and what is smooth in b.

        Changing contrast can pass for motion that follows b, but not for motion that does not.
        `precision`, (..., volumes), weighs the volumes and is 1 on average. `trend` is the
        variance expected of the smooth part of a residual, over that of the rest.
        """
        decays = np.exp(-np.outer(self.bvals, _RATES))
        basis = np.column_stack(
            [np.full(len(decays), _ALL), (decays - decays.mean(0)) * trend**0.5]
        )
        weighted = basis.T if precision is None else basis.T * precision[..., None, :]
        normal = weighted @ basis + np.eye(basis.shape[1])
        return courses - basis @ np.linalg.solve(normal, weighted @ courses)
