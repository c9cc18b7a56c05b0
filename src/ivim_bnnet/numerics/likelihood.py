"""How well tissue parameters explain a curve. S0 is always solved for, never searched."""

import functools
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ivim_bnnet.numerics import quick
from ivim_bnnet.numerics.backend import once
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design
from ivim_bnnet.numerics.small_matrices import dot, total
from ivim_bnnet.physics import magnitude

Array = jax.Array
_WRITTEN_OUT = 64  # nodes; longer sums would take too long to compile


class Match(NamedTuple):
    """Arrays have the candidates' shape; `residual` has the nodes in front of that."""

    s0: Array
    power: Array  # of the signal with S0 = 1
    residual: Any
    rss: Array  # over all samples, weighted so that its expectation is sigma² for each


def tissue_at(design: Design, units: Sequence[Array]) -> list[Array]:
    """The parameters at a point of the prior's unit cube."""
    return [span.value(quick, u) for span, u in zip(design.prior.values(), units, strict=True)]


def expected(design: Design, curves: Curves, tissue: Sequence[Array]) -> Array:
    """The weighted signal with S0 = 1, noise floor included, with the nodes on a new first axis.

    Here and in `match`, `curves` comes from `for_starts` or `for_draws`.
    """
    return expected_and_first(design, curves, tissue)[0]


def expected_and_first(
    design: Design, curves: Curves, tissue: Sequence[Array]
) -> tuple[Array, Array]:
    """Also the bare signal at the first node."""
    terms = once(list(design.model.coefficients(jnp, *tissue)))
    inputs = list(design.inputs[..., None, None])
    if curves.b_scale is not None:
        inputs[0] = once(inputs[0] * curves.b_scale)
    signal = design.model.equation(quick, *inputs, *terms)
    at_first = once([x[:1] + 0 * curves.rest for x in inputs])
    first = once(design.model.equation(quick, *at_first, *terms) + 1e-12)[0]
    if curves.floor is None:
        return signal * curves.gain, first
    over_first, over_floor, gain = once(
        (1 / first, 1 / jnp.maximum(curves.floor, 1e-5), curves.gain * curves.floor)
    )
    power = (signal * over_first * over_floor) ** 2
    mean = magnitude.relative_mean(quick, power, magnitude.Coils(*design.coils))
    return mean * (first * gain), first


def match(curves: Curves, signal: Array) -> Match:
    """Scale `signal`, from `expected`, onto the curves."""
    values = once(curves.means * curves.gain)
    power = once(inner(signal, signal) + 1e-30)
    s0 = once(inner(signal, values) / power)
    residual: Any = values - s0 * signal
    if len(signal) <= _WRITTEN_OUT:  # row by row, XLA stores none of it
        residual = [value - s0 * row for value, row in zip(values, signal, strict=True)]
    return Match(s0, power, residual, once(inner(residual, residual) + curves.rest))


def inner(a: Any, b: Any) -> Array:
    """The sum of products over the nodes."""
    return dot(list(a), list(b)) if len(a) <= _WRITTEN_OUT else total(a * b)


def prior_density(design: Design, units: Sequence[Array]) -> Array:
    """The density, up to a constant, of the latent variables logit(units)."""
    factors = []
    for span, u in zip(design.prior.values(), units, strict=True):
        a, b = span.beta
        factors.append(((a + b) / a * u) ** a * ((a + b) / b * (1 - u)) ** b)  # 1 at its peak
    return functools.reduce(jnp.multiply, factors) + 1e-30


def in_order(design: Design, tissue: Sequence[Array]) -> Array | bool:
    """Where D < D*. That needs no arithmetic unless the prior's ranges overlap."""
    spans = [design.prior[name] for name in design.model.ascending]
    if all(slow.high <= fast.low for slow, fast in pairwise(spans)):
        return True
    return design.model.ordered(tissue)
