"""Importance weights for draws of the latent variables, and the posterior summaries from them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ivim_bnnet.numerics import likelihood, quick
from ivim_bnnet.numerics.backend import once
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design
from ivim_bnnet.numerics.small_matrices import Triangle, triangle

Array = jax.Array


class Weighted(NamedTuple):
    """Arrays are (voxels, draws). Weights sum to 1."""

    units: Sequence[Array]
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


def random_signs(count: int, curves: Curves) -> list[Array]:
    """(voxels, 1) each: to mirror the shared points by, along each axis.

    What unevenness the points have would otherwise be the same in all voxels: a bias. The signs
    change quickly with the voxel's noise, so they are as good as random and need no other voxel.
    """
    turns = 10 * jnp.log(curves.scatter)
    return [x[:, None] for x in once([2 * jnp.floor((turns * 2**i) % 2) - 1 for i in range(count)])]


def weigh(design: Design, curves: Curves, latent: Sequence[Array], rarity: Array) -> Weighted:
    """Check each draw against the signal equation: prior × likelihood / proposal.

    `rarity` is 1 over the proposal's density. S0 and sigma are integrated out, under priors that
    are flat in the brightest measured signal and in log(sigma).
    """
    curves, units = curves.for_draws(), once([1 / (1 + quick.exp(-z.clip(-30))) for z in latent])
    tissue = likelihood.tissue_at(design, units)
    signal, first = likelihood.expected_and_first(design, curves, tissue)
    fit = likelihood.match(curves, once(signal))
    rss = jnp.where(likelihood.in_order(design, tissue), fit.rss, 1e6)
    least = once(rss.min(axis=-1, keepdims=True))
    fitness = once(jnp.exp(curves.freedom / 2 * jnp.log(least / rss)))
    prior = likelihood.prior_density(design, units) * first * jax.lax.rsqrt(fit.power)
    weights = once(fitness * prior * rarity + 1e-37)
    weights = once(weights * once(1 / weights.sum(axis=-1, keepdims=True)))
    return Weighted(units, weights, fit, least[:, 0])


def moments(values: Sequence[Array], weights: Array) -> tuple[list[Array], list[list[Array]]]:
    """The weighted mean and covariance over the draws."""
    mean = once([(weights * x).sum(axis=-1) for x in values])
    centred = [x - m[..., None] for x, m in zip(values, mean, strict=True)]
    products = triangle(len(values), lambda i, j: (weights * centred[i] * centred[j]).sum(axis=-1))
    return mean, once(products)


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
    tissue = likelihood.tissue_at(design, draws.units)
    values = once([*tissue, *design.model.derive(jnp, *tissue), s0])
    mean, covariance = moments(values, weights)
    ends = _intervals([*draws.units, *values[design.size :]], weights, level)
    in_ranges = likelihood.tissue_at(design, list(jnp.clip(ends[: design.size], 0, 1)))
    low, high = jnp.stack([*in_ranges, *ends[design.size :]], axis=1)
    estimate = jnp.stack(mean)
    low, high = jnp.minimum(low, estimate), jnp.maximum(high, estimate)
    if curves.sway is not None:
        # The mean follows the floor by its covariance with the likelihood's slope along that.
        slope = once(
            weights * likelihood.inner(fit.residual, once(curves.gain * curves.sway)) / variance
        )
        shift = [(slope * (x - m[:, None])).sum(axis=-1) for x, m in zip(values, mean, strict=True)]
        covariance = triangle(len(shift), lambda i, j: covariance[i][j] + shift[i] * shift[j])
        reach = jax.scipy.special.ndtri((1 + level) / 2) * jnp.stack(shift)
        low = estimate - jnp.sqrt((estimate - low) ** 2 + reach**2)
        high = estimate + jnp.sqrt((high - estimate) ** 2 + reach**2)
    return Summary(
        estimate, covariance, low, high, once((weights * variance).sum(axis=-1)), draws.least
    )


def _intervals(values: Sequence[Array], weights: Array, level: Array) -> Array:
    """(quantities, 2, voxels), by bisection of the weighted distribution: sorting is far slower."""
    mean, covariance = moments(values, weights)
    draws = weights.shape[-1]
    # Each draw counts as a short ramp, which fills the gaps between draws and keeps the ends
    # continuous in the data. The search runs in ramp widths from the mean.
    ramp = 3 / draws**0.5
    centre = jnp.stack(mean)[:, None]
    unit = once(jnp.stack([ramp * jnp.sqrt(row[-1]) + 1e-12 for row in covariance])[:, None])
    target = jnp.stack([1 - level, 1 + level])[:, None] / 2

    def below(ends: Array) -> Array:
        at, half = once((centre + ends * unit, unit / 2))
        rows = zip(at[..., None], half[..., None], values, strict=True)
        sums = [(weights * jnp.clip(x - v, -h, h)).sum(axis=-1) for x, h, v in rows]
        return 0.5 + jnp.stack(sums) / unit

    def halve(_: int, state: tuple) -> tuple:
        left, width, at_left, at_right = state
        at_middle = once(below((left + width / 2).reshape(shape)).ravel())
        right = once(jnp.float32(at_middle < aim))  # arithmetic, since a choice is not vectorised
        return (
            left + right * width / 2,
            width / 2,
            at_left + right * (at_middle - at_left),
            at_middle + right * (at_right - at_middle),
        )

    # As one long row each, which vectorises. Cantelli's inequality brackets any quantile.
    shape = (len(values), 2, len(weights))
    left = -jnp.sqrt((1 - target) / target) / ramp
    width = jnp.sqrt(target / (1 - target)) / ramp - left
    aim, left, width = once([jnp.broadcast_to(x, shape).ravel() for x in (target, left, width)])
    left, width, at_left, at_right = jax.lax.fori_loop(
        0, 5 if draws <= 256 else 7, halve, (left, width, 0 * aim, 0 * aim + 1)
    )
    end = left + width * (aim - at_left) / jnp.maximum(at_right - at_left, 1e-12)
    return centre + once(end).reshape(shape) * unit
