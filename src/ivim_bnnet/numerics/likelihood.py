"""How well tissue parameters explain a curve. S0 is always solved for, never searched."""

import functools
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ivim_bnnet.numerics import rician
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design
from ivim_bnnet.numerics.small_matrices import once, total

Array = jax.Array


class Match(NamedTuple):
    """Arrays have the candidates' shape; `residual` has the nodes in front of that."""

    s0: Array
    power: Array  # of the signal with S0 = 1
    residual: Array
    rss: Array  # over all volumes, weighted so that its expectation is sigma² for each


def tissue_at(design: Design, units: Sequence[Array]) -> list[Array]:
    """The parameters at a point of the prior's unit cube."""
    return [span.value(jnp, u) for span, u in zip(design.prior.values(), units, strict=True)]


def expected(design: Design, curves: Curves, tissue: Sequence[Array]) -> Array:
    """The weighted signal with S0 = 1, noise floor included, with the nodes on a new first axis.

    Here and in `match`, `curves` comes from `for_starts` or `for_draws`.
    """
    signal = design.model.unit_signal(jnp, [design.nodes[:, None, None]], tissue)
    if design.rician:
        first = design.model.unit_signal(jnp, [design.nodes[0]], tissue)
        signal = rician.mean(signal, curves.floor * first)
    return signal * (design.roots[:, None, None] * curves.gain)


def match(curves: Curves, signal: Array) -> Match:
    """Scale `signal`, from `expected`, onto the curves."""
    values = curves.values * curves.gain
    power = once(total(signal**2) + 1e-30)
    s0 = once(total(signal * values) / power)
    residual = values - s0 * signal
    return Match(s0, power, residual, once(total(residual**2) + curves.rest / curves.mean_variance))


def prior_density(design: Design, units: Sequence[Array]) -> Array:
    """The density, up to a constant, of the latent variables logit(units)."""
    shapes = [span.beta for span in design.prior.values()]
    factors = [u**a * (1 - u) ** b for (a, b), u in zip(shapes, units, strict=True)]
    return functools.reduce(jnp.multiply, factors) + 1e-30


def log_posterior(design: Design, units: Sequence[Array], fit: Match) -> Array:
    """That of the latent variables, with S0 (flat prior) and sigma (1/sigma) integrated out."""
    spread = jnp.log(prior_density(design, units) / jnp.sqrt(fit.power))
    density = spread - 0.5 * (design.volumes - 1) * jnp.log(fit.rss)
    return jnp.where(in_order(design, tissue_at(design, units)), density, -1e30)


def in_order(design: Design, tissue: Sequence[Array]) -> Array | bool:
    """Where D < D*. That needs no arithmetic unless the prior's ranges overlap."""
    spans = [design.prior[name] for name in design.model.ascending]
    if all(slow.high <= fast.low for slow, fast in pairwise(spans)):
        return True
    return design.model.ordered(tissue)
