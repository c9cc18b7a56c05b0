"""Which voxels make up each region."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.arrays import as_numbers
from ivim_bnnet.errors import InputError

MAX_REGIONS = 5000

Coordinates = tuple[np.ndarray, ...]


@dataclass(frozen=True, eq=False)
class Regions:
    """Named sets of voxels on a grid of `shape`. They may overlap, or be empty."""

    shape: tuple[int, ...]
    members: dict[str, Coordinates]
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # how they were brought onto the grid

    @classmethod
    def from_labels(cls, labels: ArrayLike, names: Mapping[int, str] | None = None) -> Regions:
        """One region for each whole number above 0, called as in `names` or by its digits."""
        image = _as_image(labels)
        groups = voxels_by_label(image)
        check_count(len(groups))
        called = distinct({label: (names or {}).get(label, label) for label in groups})
        return cls(image.shape, {called[label]: voxels for label, voxels in groups.items()})

    @classmethod
    def from_masks(cls, masks: Iterable[tuple[str, ArrayLike]]) -> Regions:
        """One region for each pair of a name and a mask: the voxels that are not 0."""
        members, shapes = {}, set()
        for name, mask in masks:
            image = _as_image(mask)
            shapes.add(image.shape)
            members[str(name)] = np.nonzero(image)
        check_count(len(members))
        if len(shapes) > 1:
            raise InputError(f"The regions' masks differ in shape: {sorted(shapes)}.")
        return cls(shapes.pop(), members)


def as_labels(values: np.ndarray) -> np.ndarray:
    """The label that each of an image's distinct values stands for."""
    labels = np.rint(values.astype(float))
    if np.isfinite(labels).all():
        # Scaled NIfTI storage leaves whole numbers a little off.
        whole = (labels >= 0).all() and (abs(values - labels) <= 0.01).all()
        if np.count_nonzero(values) == 1 and values.sum() > 0 and not (whole and labels.any()):
            return (values > 0).astype(np.int64)  # a binary mask with a scale factor
        if whole:
            return labels.astype(np.int64)
    raise InputError(
        "Labels must be whole numbers from 0 up. Threshold a probability map first, and "
        "resample labels with nearest-neighbour interpolation."
    )


def voxels_by_label(image: np.ndarray) -> dict[int, Coordinates]:
    """Where each label above 0 is, in rising order."""
    at = np.nonzero(image)
    values, member = np.unique(image[at], return_inverse=True)
    labels = as_labels(values)[member]
    order = np.argsort(labels, kind="stable")
    found, starts = np.unique(labels[order], return_index=True)
    if found.size > MAX_REGIONS:
        check_count(int(np.count_nonzero(found)))
    return {
        int(label): tuple(axis[rows] for axis in at)
        for label, rows in zip(found, np.split(order, starts)[1:], strict=True)
        if label
    }


def distinct(names: Mapping[int, object]) -> dict[int, str]:
    """Names by number. Those that are shared get their number too."""
    shared = Counter(map(str, names.values()))
    return {n: f"{name} ({n})" if shared[str(name)] > 1 else str(name) for n, name in names.items()}


def _as_image(values: ArrayLike) -> np.ndarray:
    try:
        image = as_numbers(values, "regions")
    except InputError:
        image = np.zeros(())
    if not image.ndim:
        raise InputError("Regions must be an array of labels, or a dictionary of masks by name.")
    return np.where(np.isnan(image), 0, image) if image.dtype.kind == "f" else image


def check_count(count: int) -> None:
    """Refuse no region at all, and more than any label image has."""
    if not count:
        raise InputError("There is no region: no voxel has a label above 0.")
    if count > MAX_REGIONS:
        raise InputError(
            f"There are {count} regions; the limit is {MAX_REGIONS}. Is this a label image?"
        )
