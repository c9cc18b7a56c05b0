"""Turn maps into slices that face the way radiologists expect."""

import math
from dataclasses import dataclass, replace

import numpy as np
from nibabel.orientations import io_orientation

from ivim_bnnet.errors import InputError

_LARGEST_SIDE = 512
_MARGIN = 8  # voxels of surroundings around what was fitted
_ENDS = ("RL", "AP", "SI")  # along each world axis, the side that is shown first: left, or top
_PLANES = ("sagittal", "coronal", "axial")


@dataclass(frozen=True)
class View:
    """A choice of voxels from a grid, arranged as (slices, rows, columns)."""

    axes: tuple[int, int, int]
    places: tuple[range, range, range]  # along each of `axes`, as the file counts them
    aspect: float  # width over height of one slice
    plane: str  # empty, like `sides`, where the orientation is not known
    sides: str  # the letters at the left, right, top and bottom

    @property
    def numbers(self) -> list[int]:
        """Of the slices that are shown."""
        return list(self.places[0])

    def take(self, volume: np.ndarray) -> np.ndarray:
        """The shown part of a map (x, y, z) or (x, y)."""
        cuts = tuple(slice(x.start, x.stop if x.stop >= 0 else None, x.step) for x in self.places)
        return np.atleast_3d(volume).transpose(self.axes)[cuts]

    def index(self, number: int) -> int:
        """The place among `numbers` of the slice that the file counts as `number`."""
        if number not in (numbers := self.numbers):
            raise InputError(
                f"The slices with signal are {numbers[0]} to {numbers[-1]}, not {number!r}."
            )
        return numbers.index(number)

    def only(self, slices: slice) -> View:
        """With some of its slices."""
        return replace(self, places=(self.places[0][slices], *self.places[1:]))

    def coordinates(
        self, index: int, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The x, y and z of some voxels of one slice."""
        given = (np.full_like(rows, index), rows, columns)
        found = [x.start + x.step * at for x, at in zip(self.places, given, strict=True)]
        return tuple(found[self.axes.index(axis)] for axis in range(3))


def make_view(wanted: np.ndarray, affine: np.ndarray | None) -> View:
    """The acquired slices around the `wanted` voxels."""
    wanted = np.atleast_3d(wanted)
    through = min((2, 1, 0), key=lambda axis: wanted.shape[axis] > 1)
    across, down = (axis for axis in range(3) if axis != through)
    turn = None if affine is None else io_orientation(affine)
    if affine is None or turn is None or np.isnan(turn).any():
        sizes, steps, plane, sides = np.ones(3), [1, -1, 1], "", ""
    else:
        world = turn[:, 0].astype(int)
        across, down = sorted((across, down), key=lambda axis: world[axis])
        sizes = np.linalg.norm(affine[:3, :3], axis=0)
        steps = [1, -int(turn[down, 1]), -int(turn[across, 1])]
        plane, sides = _PLANES[world[through]], _ENDS[world[across]] + _ENDS[world[down]]
        if np.array_equal(affine, np.eye(4)):  # a placeholder: its left may be the patient's right
            plane = sides = ""

    axes = (through, down, across)
    slices, rows, columns = (
        _extent(wanted, axis, margin)
        for axis, margin in zip(axes, (0, _MARGIN, _MARGIN), strict=True)
    )
    aspect = len(columns) * sizes[across] / (len(rows) * sizes[down])
    stride = math.ceil(max(len(rows), len(columns)) / _LARGEST_SIDE)
    rows, columns = rows[:: stride * steps[1]], columns[:: stride * steps[2]]
    return View(axes, (slices, rows, columns), float(aspect), plane, sides)


def _extent(wanted: np.ndarray, axis: int, margin: int) -> range:
    found = np.flatnonzero(wanted.any(axis=tuple(i for i in range(3) if i != axis)))
    if not found.size:
        return range(wanted.shape[axis])
    return range(max(found[0] - margin, 0), min(found[-1] + 1 + margin, wanted.shape[axis]))


def central_slice(shown: np.ndarray) -> int:
    """The slice that halves the count of `shown`, (slices, rows, columns)."""
    counts = np.cumsum(shown.sum(axis=(1, 2)))
    return int(np.searchsorted(counts, counts[-1] / 2))
