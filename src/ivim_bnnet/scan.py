"""A scan: its samples, what is known of them, and where they lie. Nothing changes one."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ivim_bnnet.corrections import Corrections, Evidence
from ivim_bnnet.errors import InputError
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.noise import Edges, Noise

ASSUMED_VOXEL = (3.0, 3.0, 6.0)  # mm, of an image that comes as a bare array


@dataclass(frozen=True, eq=False)
class Grid:
    """`affine` takes voxel indices to RAS millimetres."""

    affine: np.ndarray = field(default_factory=lambda: np.diag([*ASSUMED_VOXEL, 1.0]))
    header: Any = None  # NIfTI's; only its geometry is ever written

    @property
    def spacing(self) -> np.ndarray:
        """The voxel's size along each axis, in mm."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def is_known(self) -> bool:
        """False for the grid of a bare array."""
        return not np.array_equal(self.affine, Grid().affine)


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """An image, (x, y, z, volumes) on a `grid`, or independent curves, (..., volumes) without one.

    The scan takes over `data` and `weights`: whoever builds one must not write to them again.
    Each stage returns a new scan, with `dataclasses.replace`.
    """

    data: np.ndarray  # NaN is a missing sample
    acquisition: Acquisition
    grid: Grid | None = None
    # As `data`, float32: how many ordinary samples each is worth, and 0 for one that is left out.
    weights: np.ndarray | None = None
    noise: Noise | None = None
    corrections: Corrections = Corrections()
    numbers: np.ndarray | None = None  # of the volumes in the input, if some were taken out
    names: tuple[str, ...] | None = None  # of a table's curves
    notes: tuple[str, ...] = ()  # how the input was read. Like the next, they name no path
    warnings: tuple[str, ...] = ()
    edges: Edges | None = None  # if motion was corrected
    # From a fitted volume's index to (x, y, z, 3): the mm, along the array's axes, from each of its
    # voxels as acquired to where that tissue lies in the maps. None unless motion was corrected.
    displacement: Callable[[int], np.ndarray] | None = None
    b_scale: np.ndarray | None = None  # a map of the true b-values over the listed ones
    fingerprint: np.ndarray | None = None  # of the data before any stage

    def __post_init__(self) -> None:
        object.__setattr__(self, "acquisition", Acquisition.of(self.acquisition))
        check_volumes(self.data.shape, self.acquisition)
        if self.grid is not None and self.data.ndim != 4:
            raise InputError(f"An image is (x, y, z, volumes), not of shape {self.data.shape}.")
        for name in ("data", "weights"):
            if (array := getattr(self, name)) is not None:
                view = array.view()
                view.setflags(write=False)
                object.__setattr__(self, name, view)

    def __repr__(self) -> str:
        return f"<Scan of {len(self.acquisition)} volumes, shape {self.shape}>"

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a map."""
        return self.data.shape[:-1]

    @property
    def affine(self) -> np.ndarray | None:
        """The grid's, or None for curves."""
        return None if self.grid is None else self.grid.affine

    @property
    def volumes(self) -> np.ndarray:
        """The number that each volume has in the input, counting from 0."""
        return np.arange(len(self.acquisition)) if self.numbers is None else self.numbers

    def noting(self, stage: str, evidence: Evidence | None, **findings: Any) -> Scan:
        """With a stage's evidence, and these fields of `corrections`."""
        if evidence is not None:
            findings["evidence"] = self.corrections.evidence | {stage: evidence}
        return replace(self, corrections=replace(self.corrections, **findings))

    def select(self, keep: np.ndarray) -> Scan:
        """The volumes where `keep` is True, of a scan that no stage has seen."""
        if keep.all():
            return self
        return replace(
            self,
            data=self.data[..., keep],
            acquisition=self.acquisition[keep],
            weights=None if self.weights is None else self.weights[..., keep],
            numbers=self.volumes[keep],
        )


def check_volumes(shape: tuple[int, ...], acquisition: Acquisition) -> None:
    """Refuse data of this shape unless their last axis holds the acquisition's volumes."""
    if shape[-1:] != (len(acquisition),):
        raise InputError(
            f"The data have shape {shape}, but there are {len(acquisition)} b-values. The last "
            "axis must hold one value for each."
        )
