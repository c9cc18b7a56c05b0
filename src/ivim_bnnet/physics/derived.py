"""Quantities that follow from the parameters of any model that has what they need."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ivim_bnnet.errors import InputError


class TissueValues(dict[str, Any]):
    """Arrays of a model's parameters by name, and their curve."""

    # From a b-value to the noise-free signal over S0, in the mean direction of a tensor.
    signal: Callable[[float], Any]
    adc_b: tuple[float, float]


@dataclass(frozen=True)
class Derived:
    """`function(xp, tissue)` computes it, where `xp` is `numpy` or `jax.numpy`."""

    name: str
    label: str
    unit: str
    function: Callable[[Any, TissueValues], Any]


DERIVED: dict[str, Derived] = {}
IN_REGIONS = ("fDstar", "ADC")  # what region tables have without being asked


def register_derived(quantity: Derived) -> None:
    """Make `quantity` available under its name."""
    if not (quantity.name.isascii() and quantity.name.isalnum()):
        raise InputError(f"{quantity.name!r} will name files, so use only letters and digits.")
    DERIVED[quantity.name] = quantity


def get_derived(name: str) -> Derived:
    """The quantity of that name."""
    if not isinstance(name, str) or name not in DERIVED:
        raise InputError(f"Unknown derived quantity {name!r}. Choose from: {', '.join(DERIVED)}.")
    return DERIVED[name]


def _adc(xp: Any, tissue: TissueValues) -> Any:
    low, high = tissue.adc_b
    # The constant keeps a curve finite that has decayed below what float32 holds.
    return xp.log((tissue.signal(low) + 1e-30) / (tissue.signal(high) + 1e-30)) / (high - low)


register_derived(Derived("fDstar", "f·D*", "mm²/s", lambda xp, t: t["f"] * t["Dstar"]))
register_derived(Derived("ADC", "ADC", "mm²/s", _adc))
