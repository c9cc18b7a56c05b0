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
from ivim_bnnet.numerics.isotropy import anisotropic, shape_rows
from ivim_bnnet.numerics.small_matrices import Triangle, triangle

Array = jax.Array


class Weighted(NamedTuple):
    """Arrays are (voxels, draws). Weights sum to 1."""

    units: Sequence[Array]
    tissue: Sequence[Array]
    weights: Array
    fit: likelihood.Match
    least: Array  # (voxels,): the best residual
    evidence: Any = None  # (voxels,): its logarithm, if the design asks for it

    def times(self, log_factor: Any) -> Weighted:
        """With the factor that `inverse_density` lacked, which only the evidence needs."""
        return self._replace(evidence=self.evidence + log_factor)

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
    evidence: Any = None


def log_student_peak(size: int, dof: Any) -> Array:
    """The logarithm of a standard multivariate Student-t's density at its centre."""
    lgamma = jax.scipy.special.gammaln
    return lgamma((dof + size) / 2) - lgamma(dof / 2) - size / 2 * jnp.log(dof * jnp.pi)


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
    total, evidence = weights.sum(axis=-1, keepdims=True), None
    if design.evidence:
        evidence = jnp.log(total / weights.shape[-1]) + half * jnp.log(least / curves.rest)
        evidence = evidence[:, 0] - likelihood.log_prior_integral(design)
    return Weighted(units, tissue, once(weights * once(1 / total)), fit, least[:, 0], evidence)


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
    s0 = fit.s0 + likelihood.student(s0_points, per_sample) * jnp.sqrt(variance / fit.power)
    tissue, units = list(draws.tissue), list(draws.units)
    if rows := shape_rows(design):
        keep = once(anisotropic(jnp, design, [tissue[i] for i in rows], weights))
        for i, span in ((i, [*design.prior.values()][i]) for i in rows):
            tissue[i] *= keep
            units[i] = (tissue[i] - span.low) / (span.high - span.low)
    values = [*tissue, *once([*design.model.following(jnp, tissue), s0])]
    mean, covariance = moments(values, weights)
    ends = intervals([*units, *values[design.size :]], weights, level)
    in_ranges = likelihood.tissue_at(design, list(jnp.clip(ends[: design.size], 0, 1)))
    low, high = jnp.stack([*in_ranges, *ends[design.size :]], axis=1)
    estimate = jnp.stack(mean)
    low, high = jnp.minimum(low, estimate), jnp.maximum(high, estimate)
    common, evidence = jnp.zeros_like(estimate), draws.evidence
    for error in curves.shifts:
        # The mean follows an error by its covariance with the likelihood's slope along that.
        score = likelihood.inner(fit.residual, once(curves.gain * error)) / variance
        slope = once(weights * score)
        if design.evidence:
            evidence += _allowing_for(curves, error, score, weights, variance)
        shift = quick.sums([slope * (x - m[:, None]) for x, m in zip(values, mean, strict=True)])
        covariance = jax.tree.map(jnp.add, covariance, _outer(shift))
        common += jnp.stack(shift) ** 2
    if curves.shifts:
        reach = jax.scipy.special.ndtri((1 + level) / 2) ** 2 * common
        low = estimate - jnp.sqrt((estimate - low) ** 2 + reach)
        high = estimate + jnp.sqrt((high - estimate) ** 2 + reach)
    variance = once((weights * variance).sum(axis=-1))
    return Summary(
        estimate, covariance, low, high, variance, draws.least, jnp.sqrt(common), evidence
    )


def _allowing_for(
    curves: Curves, error: Array, score: Array, weights: Array, variance: Array
) -> Array:
    """What integrating a common error out adds to the evidence's logarithm, to second order."""
    shift, values = curves.gain * error, curves.gain * curves.means
    along = likelihood.inner(shift, values) ** 2 / likelihood.inner(values, values)  # S0 takes it
    (slope,), ((spread,),) = moments([score], weights)
    size = (weights * (likelihood.inner(shift, shift) - along) / variance).sum(axis=-1)
    curvature = 1 + jnp.maximum(size - spread, 0)
    return (slope**2 / curvature - jnp.log(curvature)) / 2


def _outer(vector: Sequence[Array]) -> Triangle:
    return triangle(len(vector), lambda i, j: vector[i] * vector[j])
