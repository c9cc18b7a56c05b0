"""The mean and variance of a magnitude from any number of coils: the non-central chi distribution.

Signals are measured against the floor, the mean magnitude at zero signal. Functions that take
`xp` run on `numpy` and on `jax.numpy`.
"""

import functools
from typing import Any, NamedTuple

import numpy as np


class Coils(NamedTuple):
    """For a number of coils. With u = (signal / floor)², the mean's square over the floor's is

    u + excess + (a + b·u) / (c + d·u + u²),

    which gives the mean to 0.001 sigma without a Bessel function.
    """

    power: Any  # (sigma / floor)², with sigma that of one channel
    excess: Any
    a: Any
    b: Any
    c: Any
    d: Any


@functools.lru_cache(64)
def coils(count: float = 1.0) -> Coils:
    """`count` need not be whole, since real coils are correlated. One coil is Rician."""
    from scipy.special import gammaln, poch, softmax

    floor = 2 * poch(count, 0.5) ** 2  # squared, over sigma²
    u = np.geomspace(0.02, 60, 80)
    # The square is a Poisson mixture of central chi-squares. SciPy's hyp1f1 fails for many coils.
    rate, terms = u[:, None] * floor / 2, np.arange(40 * floor + 50)
    exact = softmax(terms * np.log(rate) - gammaln(terms + 1), axis=1) @ poch(count + terms, 0.5)
    dips = 2 * exact**2 - floor * u - (2 * count - 1)
    dip = floor - (2 * count - 1)
    rows = np.column_stack([dip * u, -dips * u, -dips * u**2]) / (1 + u[:, None]) ** 2
    p, q, r = np.linalg.lstsq(rows, (dips - dip) / (1 + u) ** 2, rcond=1e-9)[0]
    scale = dip / floor / r
    return Coils(*map(float, (1 / floor, (2 * count - 1) / floor, scale, scale * p, 1 / r, q / r)))


def _bend(u: Any, shape: Coils) -> Any:
    return (shape.a + shape.b * u) / (shape.c + u * (shape.d + u))


def relative_mean(xp: Any, u: Any, shape: Coils) -> Any:
    """The expected magnitude over the floor, at u = (signal / floor)² below 1e18."""
    return xp.sqrt(u + shape.excess + _bend(u, shape))


def mean(xp: Any, signal: Any, floor: Any, shape: Coils) -> Any:
    """The expected magnitude. A `floor` of 0 leaves the signal as it is."""
    floor = xp.maximum(floor, 1e-6 * xp.abs(signal) + 1e-30)
    return floor * relative_mean(xp, (signal / floor) ** 2, shape)


def variance(xp: Any, u: Any, shape: Coils) -> Any:
    """Over sigma², at u = (signal / floor)²: below a half without signal, and 1 far above."""
    return 1 - _bend(xp.minimum(u, 1e9), shape) * (1 / shape.power)


def signal_power(xp: Any, mean_square: Any, shape: Coils) -> Any:
    """The inverse of `mean`: (signal / floor)² from (mean / floor)², and 0 below the floor."""
    u = xp.clip(mean_square - 1, 0, 1e9) * (1.1 - shape.power / 10)  # close enough for one step
    return xp.maximum(mean_square - shape.excess - _bend(u, shape), 0)
