"""Which voxels make up each region."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.errors import InputError

MAX_REGIONS = 5000

Coordinates = tuple[np.ndarray, ...]


@dataclass(frozen=True, eq=False)
class Regions:
    """Named sets of voxels on a grid of `shape`. They may overlap, or be empty."""

    shape: tuple[int, ...]
    members: dict[str, Coordinates]
    warnings: tuple[str, ...] = ()

    @classmethod
    def from_labels(cls, labels: ArrayLike, names: Mapping[int, str] | None = None) -> "Regions":
        """One region for each whole number above 0, called as in `names` or by its digits."""
        image = _as_image(labels)
        at = np.nonzero(image)
        values = np.rint(image[at].astype(float))
        # Scaled NIfTI storage leaves whole numbers a little off.
        if not np.isfinite(values).all() or (values < 0).any() or _off(image[at], values):
            raise InputError(
                "Labels must be whole numbers from 0 up. Threshold a probability map first, and "
                "resample labels with nearest-neighbour interpolation."
            )
        order = np.argsort(values, kind="stable")
        found, starts = np.unique(values[order], return_index=True)
        _check_count(int(np.count_nonzero(found)))
        groups = {
            int(label): tuple(axis[rows] for axis in at)
            for label, rows in zip(found, np.split(order, starts)[1:], strict=True)
            if label
        }
        called = [str((names or {}).get(label, label)) for label in groups]
        shared = Counter(called)
        members = {
            f"{name} ({label})" if shared[name] > 1 else name: voxels
            for name, (label, voxels) in zip(called, groups.items(), strict=True)
        }
        return cls(image.shape, members)

    @classmethod
    def from_masks(cls, masks: Iterable[tuple[str, ArrayLike]]) -> "Regions":
        """One region for each pair of a name and a mask: the voxels that are not 0."""
        members, shapes = {}, set()
        for name, mask in masks:
            image = _as_image(mask)
            shapes.add(image.shape)
            members[str(name)] = np.nonzero(image)
        _check_count(len(members))
        if len(shapes) > 1:
            raise InputError(f"The regions' masks differ in shape: {sorted(shapes)}.")
        return cls(shapes.pop(), members)


def _off(values: np.ndarray, rounded: np.ndarray) -> bool:
    return bool((np.abs(values - rounded) > 0.01).any())


def _as_image(values: ArrayLike) -> np.ndarray:
    image = np.asarray(values)
    if image.dtype.kind not in "biuf" or not image.ndim:
        raise InputError("Regions must be an array of labels, or a dictionary of masks by name.")
    return np.where(np.isnan(image), 0, image) if image.dtype.kind == "f" else image


def _check_count(count: int) -> None:
    if not count:
        raise InputError("There is no region: no voxel has a label above 0.")
    if count > MAX_REGIONS:
        raise InputError(
            f"There are {count} regions; the limit is {MAX_REGIONS}. Is this a label image?"
        )
