"""What was measured in each volume, and which volumes are repeats of each other."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.errors import InputError
from ivim_bnnet.physics.protocol import as_bvals, nominal


class Column(NamedTuple):
    """Something that may differ between volumes, other than b."""

    words: str
    option: str  # how the command takes it
    low: float
    high: float
    unit: str = ""
    variety: str = ""  # what a model that takes this column needs of it


COLUMNS = {
    "averages": Column("numbers of averages", "--averages", 0.5, 1024),
    # No diffusion sequence has an echo below 5 ms, so a smaller number is in seconds.
    "te": Column(
        "echo times", "--te", 5, 1000, " ms", "two echo times or more, at low and at high b"
    ),
    "cvals": Column(
        "flow weightings", "--cval", 0, 100, " s/mm", "weighted and compensated volumes at low b"
    ),
    "bvecs": Column(
        "gradient directions", "--bvec", -2, 2, "", "six directions or more, spread over the sphere"
    ),
}


class Shells(NamedTuple):
    """The round b-values that were probably asked for."""

    values: np.ndarray  # (shells,), rising
    member: np.ndarray  # (volumes,): the shell of each
    repeats: np.ndarray  # (shells,)

    @property
    def nominal(self) -> np.ndarray:
        """The round b-value of each volume."""
        return self.values[self.member]


@dataclass(frozen=True, eq=False, init=False)
class Acquisition:
    """The b-value of each volume in s/mm², and what else is known of it.

    `averages` counts the images averaged into a volume, `te` is the echo time in ms, and `cvals`
    the flow weighting in s/mm; each is one number or one a volume. `bvecs` are the gradient
    directions, (volumes, 3) or (3, volumes). Directions that are fitted share their frame.
    """

    bvals: np.ndarray
    averages: np.ndarray | None
    te: np.ndarray | None
    cvals: np.ndarray | None
    bvecs: np.ndarray | None

    def __init__(
        self,
        bvals: Any,
        averages: ArrayLike | None = None,
        te: ArrayLike | None = None,
        cvals: ArrayLike | None = None,
        bvecs: ArrayLike | None = None,
    ) -> None:
        checked = as_bvals(bvals)
        given = zip(COLUMNS, (averages, te, cvals, bvecs), strict=True)
        self._hold(bvals=checked, **{name: _column(name, x, checked.size) for name, x in given})

    def _hold(self, **columns: np.ndarray | None) -> None:
        for name, values in columns.items():
            if values is not None:
                values.setflags(write=False)
            object.__setattr__(self, name, values)

    @classmethod
    def of(cls, given: Any) -> Acquisition:
        """From an Acquisition, b-values or DIPY's gradient table."""
        return given if isinstance(given, cls) else cls(given, bvecs=getattr(given, "bvecs", None))

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """All that is known, by the names of the constructor."""
        names = ("bvals", *COLUMNS)
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def __len__(self) -> int:
        return self.bvals.size

    def __getitem__(self, volumes: Any) -> Acquisition:
        """Some of the volumes, by a mask, their numbers or a slice."""
        part = object.__new__(Acquisition)
        chosen = {name: values[volumes] for name, values in self.columns.items()}
        part._hold(**dict.fromkeys(COLUMNS) | chosen)
        return part

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Acquisition) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[tuple[str, bytes], ...]:
        return tuple((name, values.tobytes()) for name, values in self.columns.items())

    @cached_property
    def shells(self) -> Shells:
        """The volumes by b-value, give or take a scanner's jitter."""
        return shells_of(self.bvals)

    @property
    def protocol(self) -> str:
        """A short name, such as `8b-800-TE60-3fa2`. It goes by the round b-values and the echo
        times, on which f depends, and not by how often each was measured."""
        shells = self.shells.values
        echoes = [] if self.te is None else np.unique(self.te.round()).tolist()
        digest = zlib.crc32(repr([shells.tolist(), echoes]).encode()) % 16**4
        return "-".join(
            [
                f"{shells.size}b",
                f"{shells[-1]:g}",
                *(f"TE{x:g}" for x in echoes[:1]),
                f"{digest:04x}",
            ]
        )

    @cached_property
    def directions(self) -> np.ndarray:
        """(volumes, 3) of length 1, or 0 for a volume without one, such as a trace image."""
        bvecs = np.zeros((len(self), 3)) if self.bvecs is None else self.bvecs
        lengths = np.linalg.norm(bvecs, axis=1, keepdims=True)
        return np.where(lengths > 1e-3, bvecs / np.maximum(lengths, 1e-3), 0)

    @cached_property
    def without_directions(self) -> Acquisition:
        """What the acquisition is once anisotropy is gone."""
        bare = self[:]
        bare._hold(bvecs=None)
        return bare

    @cached_property
    def repeats(self) -> np.ndarray:
        """(volumes,): the same number for volumes that should show the same image."""
        weighted = self.shells.nominal[:, None] > 0
        outer = (self.directions[:, :, None] * self.directions[:, None]).reshape(-1, 9)
        keys = [self.shells.member, np.round(outer * weighted, 1) + 0.0]
        keys += [] if self.te is None else [np.round(self.te)]
        keys += [] if self.cvals is None else [np.round(np.log2(self.cvals + 0.05), 1)]
        return np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel()


def shells_of(bvals: np.ndarray) -> Shells:
    """The shells of b-values that need not make a whole acquisition."""
    return Shells(*np.unique(nominal(bvals), return_inverse=True, return_counts=True))


def _column(name: str, given: ArrayLike | None, volumes: int) -> np.ndarray | None:
    if given is None:
        return None
    column = COLUMNS[name]
    try:
        values = np.array(given, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {column.words} must be numbers: {error}") from error
    if name == "bvecs":
        shape: tuple[int, ...] = (volumes, 3)
        # Some converters give NaN as the direction of b = 0.
        values = np.nan_to_num(values if values.shape == shape else values.T)
    else:
        shape = (volumes,)
        values = np.full(shape, values.item()) if values.size == 1 else values.squeeze()
    if values.shape != shape:
        found = values.size if values.ndim == 1 else f"an array of shape {np.shape(given)} of"
        raise InputError(f"There are {found} {column.words}, but {volumes} b-values.")
    if (wrong := values[~((column.low <= values) & (values <= column.high))]).size:
        raise InputError(
            f"The {column.words} must be from {column.low:g} to {column.high:g}{column.unit}, "
            f"not {wrong[0]:g}."
        )
    # Scanners state one average even for a trace image, so it says no more than silence does.
    return None if name == "averages" and (values == 1).all() else values
