"""The prior of one parameter."""

import math
from dataclasses import dataclass
from typing import Any

from ivim_bnnet.errors import InputError


@dataclass(frozen=True)
class Range:
    """A distribution between `low` and `high`; uniform unless the other fields say otherwise.

    With u the position in the range (0 to 1, on a logarithmic axis if `log`), the density is
    proportional to u**rise * (1 - u)**taper. `at_low` is the probability of exactly `low`.
    """

    low: float
    high: float
    log: bool = False
    rise: int = 0
    taper: int = 0
    at_low: float = 0.0

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise InputError(f"A range needs low < high, not {self.low} to {self.high}.")
        if self.log and self.low <= 0:
            raise InputError("A logarithmic range must start above 0.")
        if self.taper not in range(9) or self.rise not in range(9):
            raise InputError("A range's `rise` and `taper` must be whole numbers from 0 to 8.")
        if not 0 <= self.at_low < 1 or (self.at_low and self.rise):
            raise InputError("A range's `at_low` must be from 0 to below 1, and 0 with a `rise`.")

    @property
    def _flat(self) -> float:
        """The share of the unit interval that maps onto `low`."""
        return 1 - (1 - self.at_low) ** (1 / (self.taper + 1))

    def at(self, xp: Any, position: Any) -> Any:
        """The parameter at a position in the range, from 0 to 1."""
        if self.log:
            return self.low * xp.exp(position * math.log(self.high / self.low))
        return self.low + position * (self.high - self.low)

    def value(self, xp: Any, unit: Any) -> Any:
        """The parameter at a point of the unit interval, whose first part stands for `low`."""
        if self.at_low:
            unit = xp.maximum(unit - self._flat, 0) * (1 / (1 - self._flat))
        return self.at(xp, unit)

    @property
    def beta(self) -> tuple[int, int]:
        """The shape parameters of the Beta distribution on the unit interval."""
        return self.rise + 1, self.taper + 1

    def density(self, value: float) -> float:
        """At a value inside a range that is not logarithmic."""
        position, (a, b) = (value - self.low) / (self.high - self.low), self.beta
        shape = position**self.rise * (1 - position) ** self.taper * a * math.comb(a + b - 1, a)
        return (1 - self.at_low) * shape / (self.high - self.low)
