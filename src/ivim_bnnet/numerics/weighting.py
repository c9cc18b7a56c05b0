"""Importance weights for draws of the latent variables, and the posterior summaries from them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ivim_bnnet.numerics import likelihood, quick
from ivim_bnnet.numerics.backend import once
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design
from ivim_bnnet.numerics.intervals import intervals
from ivim_bnnet.numerics.small_matrices import Triangle, triangle

Array = jax.Array


class Weighted(NamedTuple):
    """Arrays are (voxels, draws). Weights sum to 1."""

    units: Sequence[Array]
    tissue: Sequence[Array]
    weights: Array
    fit: likelihood.Match
    least: Array  # (voxels,): the best residual

    @property
    def effective(self) -> Array:
        """The effective sample size: low where the draws missed the posterior."""
        return 1 / (self.weights**2).sum(axis=-1)


class Summary(NamedTuple):
    """Of the model's quantities, in the units of `Curves`. Arrays are (P, voxels)."""

    estimate: Array
    covariance: Triangle
    low: Array
    high: Array
    variance: Array  # (voxels,): of the noise
    rss: Array  # (voxels,): the best that was found
    common: Any = None  # the part of the std from errors that all voxels have in common


def random_signs(count: int, curves: Curves) -> list[Array]:
    """(voxels, 1) each: to mirror the shared points by, along each axis.

    What unevenness the points have would otherwise be the same in all voxels: a bias. The signs
    change quickly with the voxel's noise, so they are as good as random and need no other voxel.
    """
    turns = 10 * jnp.log(curves.scatter)
    return [x[:, None] for x in once([2 * jnp.floor((turns * 2**i) % 2) - 1 for i in range(count)])]


def weigh(
    design: Design, curves: Curves, latent: Sequence[Array], inverse_density: Array
) -> Weighted:
    """Check each draw against the signal equation: prior × likelihood / proposal.

    `inverse_density` is that of the proposal. S0 and sigma are integrated out, under priors that
    are flat in the brightest measured signal and in log(sigma).
    """
    curves, units = curves.for_draws(), once([1 / (1 + quick.exp(-z.clip(-30))) for z in latent])
    tissue = once(likelihood.tissue_at(design, units))
    signal, first = likelihood.expected_and_first(design, curves, tissue)
    fit = likelihood.match(curves, once(signal))
    rss = jnp.where(likelihood.in_order(design, tissue), fit.rss, 1e6)
    least = once(quick.least(rss))
    over_least, half = once((1 / least, -curves.freedom / 2))
    fitness = quick.exp(half * quick.log(rss * over_least))
    prior = likelihood.prior_density(design, units) * first * jax.lax.rsqrt(fit.power)
    weights = once(fitness * prior * inverse_density + 1e-37)
    weights = once(weights * once(1 / weights.sum(axis=-1, keepdims=True)))
    return Weighted(units, tissue, weights, fit, least[:, 0])


def moments(values: Sequence[Array], weights: Array) -> tuple[list[Array], list[list[Array]]]:
    """The weighted mean and covariance over the draws."""
    mean = once(quick.sums([weights * x for x in values]))
    centred = [x - m[..., None] for x, m in zip(values, mean, strict=True)]
    rows = triangle(len(values), lambda i, j: weights * centred[i] * centred[j])
    products = iter(once(quick.sums([x for row in rows for x in row])))
    return mean, triangle(len(values), lambda *_: next(products))


def summarise(
    design: Design, curves: Curves, draws: Weighted, s0_points: Array, level: Array
) -> Summary:
    """Posterior means, covariance and equal-tailed intervals. `s0_points` are standard normal."""
    fit, weights, curves = draws.fit, draws.weights, curves.for_draws()
    per_sample = once(1 / curves.freedom)
    variance = fit.rss * per_sample
    # Given the tissue, S0 is a Student-t. Fisher's expansion turns normal points into that.
    n, n2 = s0_points, s0_points**2
    terms = once((n * (n2 + 1) / 4, n * (5 * n2**2 + 16 * n2 + 3) / 96))
    student = n + per_sample * (terms[0] + per_sample * terms[1])
    s0 = fit.s0 + student * jnp.sqrt(variance / fit.power)
    values = [*draws.tissue, *once([*design.model.derive(jnp, *draws.tissue), s0])]
    mean, covariance = moments(values, weights)
    ends = intervals([*draws.units, *values[design.size :]], weights, level)
    in_ranges = likelihood.tissue_at(design, list(jnp.clip(ends[: design.size], 0, 1)))
    low, high = jnp.stack([*in_ranges, *ends[design.size :]], axis=1)
    estimate = jnp.stack(mean)
    low, high = jnp.minimum(low, estimate), jnp.maximum(high, estimate)
    common = jnp.zeros_like(estimate)
    for error in curves.shifts:
        # The mean follows an error by its covariance with the likelihood's slope along that.
        slope = once(weights * likelihood.inner(fit.residual, once(curves.gain * error)) / variance)
        shift = quick.sums([slope * (x - m[:, None]) for x, m in zip(values, mean, strict=True)])
        covariance = jax.tree.map(jnp.add, covariance, _outer(shift))
        common += jnp.stack(shift) ** 2
    if curves.shifts:
        reach = jax.scipy.special.ndtri((1 + level) / 2) ** 2 * common
        low = estimate - jnp.sqrt((estimate - low) ** 2 + reach)
        high = estimate + jnp.sqrt((high - estimate) ** 2 + reach)
    variance = once((weights * variance).sum(axis=-1))
    return Summary(estimate, covariance, low, high, variance, draws.least, jnp.sqrt(common))


def _outer(vector: Sequence[Array]) -> Triangle:
    return triangle(len(vector), lambda i, j: vector[i] * vector[j])
