"""A value for each voxel that the user gives: one number, an array, or an image on any grid."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy from scipy.ndimage import affine_transform, distance_transform_edt

from ivim_bnnet.arrays import own_copy
from ivim_bnnet.errors import InputError
from ivim_bnnet.scan import Scan

_COVERED = 0.5  # of a scan's voxels: an image that reaches fewer is of something else


@dataclass(frozen=True)
class VoxelMap:
    """Two are equal if their contents are, so that settings can be compared and hashed."""

    name: str  # the keyword that took it
    digest: str
    values: np.ndarray = field(compare=False, repr=False)
    affine: np.ndarray | None = field(compare=False, repr=False)

    @classmethod
    def of(cls, given: Any, name: str, affine: np.ndarray | None = None) -> VoxelMap:
        """From a number, an array of the maps' shape or with an `affine`, or a NiBabel image."""
        if isinstance(given, cls):
            return given
        if hasattr(given, "dataobj"):
            given, affine = np.asanyarray(given.dataobj), given.affine
        values = np.asarray(own_copy(given), np.float32)
        if affine is not None:
            if np.prod(values.shape[3:]) > 1:
                raise InputError(f"{name} must be a single volume, not of shape {values.shape}.")
            values = values.reshape((*values.shape, 1, 1)[:3])
        usable = np.isfinite(values) & (values > 0)
        if not usable.any() or (values < 0).any():
            raise InputError(f"{name} must be above 0.")
        if not usable.all():  # such maps are often masked
            values = values[tuple(distance_transform_edt(~usable, None, False, True))]
        content = repr((values.shape, affine)).encode() + values.tobytes()
        return cls(name, hashlib.sha256(content).hexdigest(), values, affine)

    @property
    def described(self) -> float | str:
        """For a record: the number, or what tells this image from others."""
        return float(str(self.values)) if not self.values.ndim else f"sha256:{self.digest}"

    def on(self, scan: Scan) -> np.ndarray:
        """A map of the scan's voxels. An image on another grid is interpolated linearly."""
        out = np.empty(scan.shape, np.float32, order="F" if np.isfortran(scan.data) else "C")
        placed = self.affine is not None and scan.grid is not None and scan.grid.is_known
        if not placed:
            if self.values.ndim and self.values.shape != scan.shape:
                raise InputError(
                    f"{self.name} has shape {self.values.shape}, but the data's voxels are "
                    f"{scan.shape}. To use another grid, give both as images."
                )
            out[...] = self.values
            return out

        matrix = np.linalg.solve(self.affine, scan.affine)  # type: ignore[arg-type]
        ones = np.ones_like(self.values)
        if (
            affine_transform(ones, matrix, 0, scan.shape, None, 0, "grid-constant").mean()
            < _COVERED
        ):
            raise InputError(
                f"{self.name} does not cover the scan: their affines place them apart."
            )
        out[...] = affine_transform(self.values, matrix, 0, scan.shape, None, 1, "nearest")
        return out
