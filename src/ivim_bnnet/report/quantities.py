"""How parameters and numbers are written for a reader."""

import math
from typing import NamedTuple

import numpy as np

from ivim_bnnet.formatting import number
from ivim_bnnet.physics import model as physics
from ivim_bnnet.physics.models import MODELS, quantity_of


class Shown(NamedTuple):
    """A parameter as it is shown: its values times `factor` are in `unit`."""

    name: str
    label: str
    unit: str
    factor: float
    role: physics.Role = physics.Role.OTHER

    @property
    def heading(self) -> str:
        """The label with its unit."""
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def suffix(self) -> str:
        """The unit as it follows a number, where it needs saying."""
        return "" if self.unit in ("fraction", "signal units") else self.unit

    def show(self, value: float | None) -> str:
        """A value in `unit`."""
        return number(None if value is None else value * self.factor)

    def show_interval(self, value: float, low: float, high: float) -> str:
        """Such as `1.21 (1.15 to 1.28)`, with digits enough to tell the three apart."""
        shown, interval = self.show_parts(value, low, high)
        return f"{shown} ({interval})" if interval else shown

    def show_parts(self, value: float, low: float, high: float) -> tuple[str, str]:
        """The value and the interval of `show_interval`. The second may be empty."""
        value, low, high = (float(x) * self.factor for x in (value, low, high))
        if not (0 < high - low < math.inf and math.isfinite(value)):
            return number(value), ""
        digits = (
            math.floor(math.log10(abs(value) or high - low))
            - math.floor(math.log10(high - low) + 0.3)
            + 2
        )
        shown = [number(x, min(max(digits, 3), 6)) for x in (value, low, high)]
        return shown[0], f"{shown[1]} to {shown[2]}"


def quantities(model: physics.Model) -> list[Shown]:
    """What is shown of a model, with S0 last."""
    return [for_reader(q) for q in model.shown]


def quantity(name: str) -> Shown:
    """The quantity of that name in the first model that has one."""
    having = (model.name for model in MODELS.values() if name in model.names)
    return for_reader(quantity_of(next(having, "biexp"), name))


def for_reader(q: physics.Quantity) -> Shown:
    """With the unit in which it is shown."""
    units = {"mm²/s": ("10⁻³ mm²/s", 1e3), "signal": ("signal units", 1)}
    return Shown(q.name, q.label, *units.get(q.unit, (q.unit, 1)), q.role)


def round_ticks(low: float, high: float, most: int = 5) -> np.ndarray:
    """Round values from at or below `low` to at or above `high`, about `most` steps apart."""
    if not high - low > 1e-6 * abs(high):
        low, high = low - 0.1 * abs(low), high + (0.1 * abs(high) or 1)
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(s * power for s in (1, 2, 5, 10, 20) if s * power * most >= high - low)
    return step * np.arange(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
