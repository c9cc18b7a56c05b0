"""How parameters and numbers are written for a reader."""

import math
from typing import NamedTuple

import numpy as np

from ivim_bnnet.formatting import number
from ivim_bnnet.physics.models import MODELS


class Quantity(NamedTuple):
    """A parameter as it is shown: its values times `factor` are in `unit`."""

    name: str
    label: str
    unit: str
    factor: float

    @property
    def heading(self) -> str:
        """The label with its unit."""
        return f"{self.label} ({self.unit})" if self.unit else self.label

    def show(self, value: float | None) -> str:
        """A value in `unit`."""
        return number(None if value is None else value * self.factor)

    def show_interval(self, value: float, low: float, high: float) -> str:
        """Such as `1.21 (1.15 to 1.28)`, with digits enough to tell the three apart."""
        value, low, high = (float(x) * self.factor for x in (value, low, high))
        if not 0 < high - low < math.inf:
            return number(value)
        digits = (
            math.floor(math.log10(abs(value) or high - low))
            - math.floor(math.log10(high - low) + 0.3)
            + 2
        )
        shown = [number(x, min(max(digits, 3), 6)) for x in (value, low, high)]
        return "{} ({} to {})".format(*shown)


_KNOWN = {p.name: p for model in MODELS.values() for p in model.parameters}


def quantity(name: str) -> Quantity:
    """The parameter of that name, or S0."""
    if name not in _KNOWN:
        return Quantity(name, name, "signal units", 1)
    p = _KNOWN[name]
    if p.unit == "mm²/s":
        return Quantity(name, p.label, "10⁻³ mm²/s", 1e3)
    return Quantity(name, p.label, p.unit, 1)


def round_ticks(low: float, high: float, most: int = 5) -> np.ndarray:
    """Round values from at or below `low` to at or above `high`, about `most` steps apart."""
    if not high - low > 1e-6 * abs(high):
        low, high = low - 0.1 * abs(low), high + (0.1 * abs(high) or 1)
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(s * power for s in (1, 2, 5, 10, 20) if s * power * most >= high - low)
    return step * np.arange(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
