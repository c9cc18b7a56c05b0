"""How well tissue parameters explain a curve. S0 is always solved for, never searched."""

import functools
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ivim_bnnet.numerics.backend import once
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design
from ivim_bnnet.numerics.small_matrices import total
from ivim_bnnet.physics import magnitude

Array = jax.Array


class Match(NamedTuple):
    """Arrays have the candidates' shape; `residual` has the nodes in front of that."""

    s0: Array
    power: Array  # of the signal with S0 = 1
    residual: Array
    rss: Array  # over all samples, weighted so that its expectation is sigma² for each


def tissue_at(design: Design, units: Sequence[Array]) -> list[Array]:
    """The parameters at a point of the prior's unit cube."""
    return [span.value(jnp, u) for span, u in zip(design.prior.values(), units, strict=True)]


def first_signal(design: Design, tissue: Sequence[Array]) -> Array:
    """The signal at the first node, with S0 = 1."""
    return design.model.unit_signal(jnp, design.inputs[:, 0], tissue) + 1e-12


def expected(
    design: Design, curves: Curves, tissue: Sequence[Array], first: Array | None = None
) -> Array:
    """The weighted signal with S0 = 1, noise floor included, with the nodes on a new first axis.

    Here and in `match`, `curves` comes from `for_starts` or `for_draws`.
    """
    terms = once(list(design.model.coefficients(jnp, *tissue)))
    signal = design.model.equation(jnp, *design.inputs[..., None, None], *terms)
    if curves.floor is None:
        return signal * curves.gain
    first = first_signal(design, tissue) if first is None else first
    over_first, over_floor, gain = once(
        (1 / first, 1 / jnp.maximum(curves.floor, 1e-5), curves.gain * curves.floor)
    )
    power = (signal * over_first * over_floor) ** 2
    return magnitude.relative_mean(jnp, power, magnitude.Coils(*design.coils)) * (first * gain)


def match(curves: Curves, signal: Array) -> Match:
    """Scale `signal`, from `expected`, onto the curves."""
    values = once(curves.means * curves.gain)
    power = once(total(signal**2) + 1e-30)
    s0 = once(total(signal * values) / power)
    residual = values - s0 * signal
    return Match(s0, power, residual, once(total(residual**2) + curves.rest))


def prior_density(design: Design, units: Sequence[Array]) -> Array:
    """The density, up to a constant, of the latent variables logit(units)."""
    factors = []
    for span, u in zip(design.prior.values(), units, strict=True):
        a, b = span.beta
        factors.append(((a + b) / a * u) ** a * ((a + b) / b * (1 - u)) ** b)  # 1 at its peak
    return functools.reduce(jnp.multiply, factors) + 1e-30


def log_posterior(
    design: Design, curves: Curves, units: Sequence[Array], fit: Match, factor: Array
) -> Array:
    """That of the latent variables, times `factor`, with S0 and sigma integrated out.

    `factor` holds `first_signal`, since the prior is flat in the brightest measured signal.
    """
    spread = jnp.log(prior_density(design, units) * factor * jax.lax.rsqrt(fit.power) + 1e-37)
    density = spread - 0.5 * curves.freedom * jnp.log(fit.rss)
    return jnp.where(in_order(design, tissue_at(design, units)), density, -1e30)


def in_order(design: Design, tissue: Sequence[Array]) -> Array | bool:
    """Where D < D*. That needs no arithmetic unless the prior's ranges overlap."""
    spans = [design.prior[name] for name in design.model.ascending]
    if all(slow.high <= fast.low for slow, fast in pairwise(spans)):
        return True
    return design.model.ordered(tissue)
