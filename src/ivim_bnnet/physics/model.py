"""What a signal model declares, so that every method, stage, map and figure can pick it up."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.errors import InputError
from ivim_bnnet.physics.acquisition import COLUMNS, Acquisition
from ivim_bnnet.physics.derived import Derived, TissueValues, get_derived
from ivim_bnnet.physics.ranges import Range


class Role(enum.Enum):
    """What a parameter does to the curve."""

    DIFFUSION = "diffusion"  # the slow decay of tissue
    FRACTION = "fraction"  # a fast compartment's share of the signal
    PERFUSION = "perfusion"  # how fast it decays: often barely measured, with several optima
    OTHER = "other"
    INTERNAL = "internal"  # stored, but shown only through what is derived from it


@dataclass(frozen=True)
class Parameter:
    """A tissue parameter: its names, unit, `broad` prior, a typical value and its role."""

    name: str
    label: str
    unit: str
    broad: Range
    typical: float
    largest: float  # a range that reaches beyond this was written in other units
    role: Role = Role.OTHER


class Quantity(NamedTuple):
    """Anything that a fit estimates."""

    name: str
    label: str
    unit: str
    role: Role = Role.OTHER


S0 = Quantity("S0", "S0", "signal")


def _as_given(xp: Any, *parameters: Any) -> Sequence[Any]:
    return parameters


def _nothing(xp: Any, *parameters: Any) -> Sequence[Any]:
    return ()


@dataclass(frozen=True)
class Model:
    """S = S0 * equation(xp, b, *columns, *parameters), where `xp` is `numpy` or `jax.numpy`.

    `columns` are fields of Acquisition; `bvecs` arrives as three arguments.
    """

    name: str
    formula: str
    parameters: tuple[Parameter, ...]
    equation: Callable[..., Any]
    max_b: float = 1000.0  # above this the model is wrong in tissue
    ascending: tuple[str, ...] = ()  # rates whose order tells the compartments apart
    columns: tuple[str, ...] = ()
    # What `equation` takes in place of the parameters: work that all volumes share.
    coefficients: Callable[..., Sequence[Any]] = _as_given
    derived: tuple[Quantity, ...] = ()  # functions of the parameters, with intervals of their own
    derive: Callable[..., Sequence[Any]] = _nothing
    # Further maps from the estimates, such as a direction: (..., components) by name.
    vectors: Callable[..., dict[str, np.ndarray]] | None = None
    zero_if_isotropic: tuple[str, ...] = ()  # together, they have a probability of being just 0
    # From `adding`: what was asked for beyond `derived`, and the two b-values of the ADC.
    added: tuple[Derived, ...] = ()
    adc_b: tuple[float, float] | None = None

    @property
    def quantities(self) -> tuple[Quantity, ...]:
        """The parameters, what is derived from them, and S0."""
        fitted = (Quantity(p.name, p.label, p.unit, p.role) for p in self.parameters)
        added = (Quantity(q.name, q.label, q.unit) for q in self.added)
        return (*fitted, *self.derived, *added, S0)

    @property
    def names(self) -> tuple[str, ...]:
        """Of `quantities`, in the order of the correlation matrix."""
        return tuple(q.name for q in self.quantities)

    @property
    def shown(self) -> tuple[Quantity, ...]:
        """The quantities that belong in a report or a table."""
        return tuple(q for q in self.quantities if q.role is not Role.INTERNAL)

    def named(self, role: Role) -> tuple[str, ...]:
        """The parameters that have this role."""
        return tuple(p.name for p in self.parameters if p.role is role)

    def inputs(self, acquisition: Any) -> np.ndarray:
        """The equation's arguments that differ by volume, b first: (arguments, volumes)."""
        if isinstance(acquisition, Acquisition):
            known = acquisition.columns
        else:  # any b-values will do here, even a single 0
            known = {"bvals": np.atleast_1d(np.asarray(acquisition, float))}
        for name in self.columns:
            if name not in known:
                raise InputError(
                    f"The {self.name} model needs the {COLUMNS[name].words} of the volumes. Give "
                    f"them with {COLUMNS[name].option}, or in Python as Acquisition({name}=)."
                )
        others = (acquisition.directions.T if n == "bvecs" else known[n] for n in self.columns)
        return np.vstack([known["bvals"], *others])

    def unit_signal(self, xp: Any, inputs: Any, tissue: Sequence[Any]) -> Any:
        """S / S0. The rows of `inputs` and the parameters in `tissue` broadcast together."""
        return self.equation(xp, *inputs, *self.coefficients(xp, *tissue))

    def signal(self, acquisition: Any, values: Mapping[str, ArrayLike]) -> np.ndarray:
        """The noise-free signal, (..., volumes), of parameters (...). S0 defaults to 1.

        A perfusion rate that was not measured (NaN) counts as too fast to see above b = 0.
        """
        return self.signal_at(self.inputs(acquisition), values)

    def signal_at(
        self, inputs: np.ndarray, values: Mapping[str, ArrayLike], b_scale: ArrayLike | None = None
    ) -> np.ndarray:
        """As `signal`, from the array that `inputs` returns. `b_scale` is shaped as the values."""
        tissue = [np.asarray(values[p.name])[..., None] for p in self.parameters]
        for i, p in enumerate(self.parameters):
            if p.role is Role.PERFUSION:
                tissue[i] = np.nan_to_num(tissue[i], nan=p.largest)
        at = list(inputs.astype(np.result_type(*tissue, np.float32)))
        if b_scale is not None:
            at[0] = at[0] * np.asarray(b_scale)[..., None]
        return np.asarray(values.get("S0", np.float32(1)))[..., None] * self.unit_signal(
            np, at, tissue
        )

    def complete(self, tissue: Mapping[str, Any]) -> dict[str, Any]:
        """`tissue` with the quantities that are derived from it."""
        values = self.following(np, [tissue[p.name] for p in self.parameters])
        return {**tissue, **dict(zip(self.names[len(self.parameters) : -1], values, strict=True))}

    def following(self, xp: Any, tissue: Sequence[Any]) -> list[Any]:
        """The quantities between the parameters and S0, from one array for each parameter."""
        given = TissueValues(zip(self.names, tissue, strict=False))
        given.update(zip((q.name for q in self.derived), self.derive(xp, *tissue), strict=True))
        own = list(given.values())[len(tissue) :]
        # Other columns have no value that goes with any b, so those models have no one curve.
        if set(self.columns) <= {"bvecs"}:
            no_direction = [0.0] * 3 * len(self.columns)
            given.signal = lambda b: self.unit_signal(xp, [b, *no_direction], tissue)
        if self.adc_b:
            given.adc_b = self.adc_b
        return [*own, *(quantity.function(xp, given) for quantity in self.added)]

    def gives(self, name: str) -> bool:
        """Whether the model has what this derived quantity needs, and not the quantity itself."""
        trial = replace(self, added=(get_derived(name),), adc_b=(0.0, self.max_b))
        try:
            trial.following(np, [np.float64(p.typical) for p in self.parameters])
        except KeyError, AttributeError:
            return False
        return name not in replace(self, added=()).names

    def adding(self, names: Sequence[str], adc_b: tuple[float, float] | None) -> Model:
        """With these derived quantities, and no others than its own."""
        if lacking := [name for name in names if not self.gives(name)]:
            raise InputError(f"The {self.name} model does not give {' or '.join(lacking)}.")
        # Each pair of b-values has a kernel of its own, so f·D* goes without them.
        needed = adc_b if set(names) - {"fDstar"} else None
        return replace(self, added=tuple(map(get_derived, names)), adc_b=needed)

    def ordered(self, tissue: Any) -> Any:
        """Where the compartments of `tissue`, one array per parameter, are in order."""
        rates = [tissue[self.names.index(name)] for name in self.ascending]
        result = True
        for slow, fast in zip(rates, rates[1:], strict=False):
            result = result & (slow < fast)
        return result
