"""The mean and variance of a magnitude from any number of coils: the non-central chi distribution.

Signals are measured against the floor, the mean magnitude at zero signal. Functions that take
`xp` run on `numpy` and on `jax.numpy`.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import gammaln, poch, softmax

_POWERS = np.geomspace(0.02, 60, 80)  # (signal / floor)², where the approximations are fitted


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
    floor = 2 * poch(count, 0.5) ** 2  # squared, over sigma²
    excess = (2 * count - 1) / floor
    # The square is a Poisson mixture of central chi-squares. SciPy's hyp1f1 fails for many coils.
    rate, terms = _POWERS[:, None] * floor / 2, np.arange(40 * floor + 50)
    exact = softmax(terms * np.log(rate) - gammaln(terms + 1), axis=1) @ poch(count + terms, 0.5)
    bends = 2 * exact**2 / floor - _POWERS - excess
    return Coils(float(1 / floor), float(excess), *_rational(_POWERS, bends, 1 - excess))


@functools.lru_cache(64)
def _by_mean(shape: Coils) -> Coils:
    """The same bend, over sigma², as a function of (mean / floor)² − 1."""
    above, bends = relative_mean(np, _POWERS, shape) ** 2 - 1, _bend(_POWERS, shape) / shape.power
    return Coils(*shape[:2], *_rational(above, bends, _bend(0.0, shape) / shape.power))


def _rational(x: np.ndarray, y: np.ndarray, at_zero: float) -> list[float]:
    """The a, b, c and d of `_bend` that fit these points."""
    rows = np.column_stack([at_zero * x, -y * x, -y * x**2]) / (1 + x[:, None]) ** 2
    p, q, r = np.linalg.lstsq(rows, (y - at_zero) / (1 + x) ** 2, rcond=1e-9)[0]
    return np.divide([at_zero, at_zero * p, 1, q], r).tolist()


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


def variance_at_mean(mean_square: np.ndarray, shape: Coils) -> np.ndarray:
    """As `variance`, but from (mean / floor)²."""
    return 1 - _bend(np.clip(mean_square - 1, 0, 1e9), _by_mean(shape))


def signal_power(xp: Any, mean_square: Any, shape: Coils) -> Any:
    """The inverse of `mean`: (signal / floor)² from (mean / floor)², and 0 below the floor."""
    u = xp.clip(mean_square - 1, 0, 1e9) * (1.1 - shape.power / 10)  # close enough for one step
    return xp.maximum(mean_square - shape.excess - _bend(u, shape), 0)
