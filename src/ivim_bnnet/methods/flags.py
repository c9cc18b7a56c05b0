"""The status bits that follow from estimates and their stds. `xp` is `numpy` or `jax.numpy`."""

import functools
import math
from typing import Any

import numpy as np

from ivim_bnnet.physics.model import Model, Role
from ivim_bnnet.physics.priors import Prior
from ivim_bnnet.physics.ranges import Range
from ivim_bnnet.physics.status import Status

# A posterior that piles up at a bound has its mean 1 to 1.3 std away; a flat one 1.7.
BOUND_LIMIT = 1.2
PARAMETER_FLAGS = np.uint8(Status.AT_BOUND | Status.DSTAR_UNDETERMINED)


def parameter_flags(
    xp: Any, model: Model, prior: Prior, estimate: Any, std: Any, posterior: bool
) -> Any:
    """AT_BOUND and DSTAR_UNDETERMINED, from one array for each parameter. `std` may be NaN.

    `posterior` tells a mean, which never touches a bound, from a best fit.
    """
    status = xp.zeros(estimate[0].shape, np.uint8)
    for (name, span), value, spread in zip(prior.items(), estimate, std, strict=False):
        status |= at_bound(xp, span, value, spread, posterior) * np.uint8(Status.AT_BOUND)
        if name in model.named(Role.PERFUSION):
            status |= (spread > vague(span) * value) * np.uint8(Status.DSTAR_UNDETERMINED)
    return status


def at_bound(xp: Any, span: Range, value: Any, std: Any, posterior: bool) -> Any:
    """Where an estimate is set by an end of its range."""
    low, high, margin = span.low, span.high, BOUND_LIMIT * std if posterior else 0
    if span.log:
        low, high, value, margin = math.log(low), math.log(high), xp.log(value), margin / value
    return xp.minimum(value - low, high - value) <= margin + 1e-5 * (high - low)


@functools.lru_cache(64)
def vague(span: Range) -> float:
    """The std / mean above which a rate is undetermined: a half, or most of the prior's own."""
    values = span.value(np, np.random.default_rng(0).beta(*span.beta, 1000))
    return min(0.5, 0.75 * float(values.std() / values.mean()))
