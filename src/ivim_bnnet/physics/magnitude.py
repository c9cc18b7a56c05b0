"""The mean and variance of a magnitude from any number of coils: the non-central chi distribution.

Signals are measured against the floor, the mean magnitude at zero signal. Functions that take
`xp` run on `numpy` and on `jax.numpy`.
"""

import functools
from typing import Any, NamedTuple

import numpy as np


class Coils(NamedTuple):
    """For a number of coils. With u = (signal / floor)², the variance over sigma² is

    1 − dip · (1 + p·u) / (1 + q·u + r·u²),

    which gives the mean to 0.001 sigma without a Bessel function.
    """

    power: Any  # (sigma / floor)², with sigma that of one channel
    excess: Any  # (mean² − signal²) / floor², far above the floor
    dip: Any
    p: Any
    q: Any
    r: Any


@functools.lru_cache(64)
def coils(count: float = 1.0) -> Coils:
    """`count` need not be whole, since real coils are correlated. One coil is Rician."""
    from scipy.special import gammaln, hyp1f1

    floor = 2 * np.exp(2 * (gammaln(count + 0.5) - gammaln(count)))  # squared, over sigma²
    u = np.geomspace(0.02, 60, 80)
    dips = floor * (hyp1f1(-0.5, count, -u * floor / 2) ** 2 - u) - (2 * count - 1)
    dip = floor - (2 * count - 1)
    rows = np.column_stack([dip * u, -dips * u, -dips * u**2]) / (1 + u[:, None]) ** 2
    p, q, r = np.linalg.lstsq(rows, (dips - dip) / (1 + u) ** 2, rcond=1e-9)[0]
    return Coils(*map(float, (1 / floor, (2 * count - 1) / floor, dip, p, q, r)))


def _dip(xp: Any, u: Any, shape: Coils) -> Any:
    u = xp.minimum(u, 1e9)
    return shape.dip * (1 + shape.p * u) / (1 + u * (shape.q + shape.r * u))


def relative_mean(xp: Any, u: Any, shape: Coils) -> Any:
    """The expected magnitude over the floor, at u = (signal / floor)²."""
    return xp.sqrt(u + shape.excess + shape.power * _dip(xp, u, shape))


def mean(xp: Any, signal: Any, floor: Any, shape: Coils) -> Any:
    """The expected magnitude. A `floor` of 0 leaves the signal as it is."""
    floor = xp.maximum(floor, 1e-6 * xp.abs(signal) + 1e-30)
    return floor * relative_mean(xp, (signal / floor) ** 2, shape)


def variance(xp: Any, u: Any, shape: Coils) -> Any:
    """Over sigma², at u = (signal / floor)²: below a half without signal, and 1 far above."""
    return 1 - _dip(xp, u, shape)


def signal_power(xp: Any, mean_square: Any, shape: Coils) -> Any:
    """The inverse of `mean`: (signal / floor)² from (mean / floor)², and 0 below the floor."""
    u = xp.maximum(mean_square - 1, 0) * (1.1 - shape.power / 10)  # close enough for one step
    return xp.maximum(mean_square - shape.excess - shape.power * _dip(xp, u, shape), 0)
