"""A mixture of Student-t proposals in latent space that adapts itself to each voxel's posterior.

It starts from Laplace approximations at several local optima and is refined by mixture population
Monte Carlo (Cappé et al. 2008). Nothing in it is learnt beforehand.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ivim_bnnet.numerics.backend import once
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design
from ivim_bnnet.numerics.laplace import climb
from ivim_bnnet.numerics.least_squares import spread_starts
from ivim_bnnet.numerics.small_matrices import (
    Triangle,
    Vector,
    cholesky,
    dot,
    inverse,
    invert_lower,
    symmetric,
    total,
    triangle,
)
from ivim_bnnet.numerics.weighting import Weighted, log_student_peak, moments, weigh

Array = jax.Array

_INERTIA = 4  # the number of draws that a component's old shape counts for
_SHRINK = 0.9  # a Student-t with this share of the posterior's covariance as its scale covers it


class Mixture(NamedTuple):
    """Equally weighted components. Entries are (components, voxels)."""

    centre: Vector
    covariance: Triangle


def degrees_of_freedom(size: int) -> int:
    """Heavy tails, and an even sum with `size`, so that the density needs no logarithm."""
    return 4 - size % 2


def from_optima(design: Design, curves: Curves, components: int, steps: Array) -> Mixture:
    """Climb the posterior from spread starts and take the curvature where each ends."""
    starts = jax.scipy.special.logit(spread_starts(design, components, len(curves.rest)))
    centre, reached = climb(design, curves, starts, steps)
    return _fan_out(Mixture(centre, inverse(reached.curvature)))


def _fan_out(mixture: Mixture) -> Mixture:
    """Spread the components along their longest axes: clones could never follow a curved ridge."""
    rows = symmetric(mixture.covariance)
    axis: Vector = [row[-1] for row in rows]
    for _ in range(3):
        axis = once([dot(row, axis) * jax.lax.rsqrt(dot(axis, axis) + 1e-37) for row in rows])
    variance = jnp.sqrt(dot(axis, axis))
    count = len(variance)
    # Neighbours in order start from neighbouring rates, so they get offsets far apart.
    offsets = np.linspace(-1.5, 1.5, count)[np.argsort(np.arange(count) % 2, kind="stable"), None]
    step = offsets * jax.lax.rsqrt(variance + 1e-18)
    return mixture._replace(
        centre=[c + step * a for c, a in zip(mixture.centre, axis, strict=True)]
    )


def draw(
    design: Design, curves: Curves, mixture: Mixture, points: Vector
) -> tuple[Weighted, list[Array], Array]:
    """Weighted draws, their latent values, and each component's share in each draw.

    `points` are Student-t, each (components, voxels or 1, draws of each component).
    """
    size, dof = design.size, degrees_of_freedom(design.size)
    factors = once((mixture.centre, cholesky(mixture.covariance)))
    centre, lower = jax.tree.map(lambda x: x[..., None], factors)
    latent = [
        (c + dot(row, points)).swapaxes(0, 1).reshape(len(curves.rest), -1)
        for c, row in zip(centre, lower, strict=True)
    ]
    latent, whitening = once((latent, invert_lower(lower)))
    white = [dot(row, [z - c for z, c in zip(latent, centre, strict=True)]) for row in whitening]
    height = functools.reduce(jnp.multiply, [row[-1] for row in whitening])
    tallest = height.max(axis=0)
    height = once(height / tallest)
    densities = once(height * (dof / (dof + dot(white, white))) ** ((dof + size) // 2))
    density = once(total(densities) + 1e-37)
    draws = weigh(design, curves, latent, 1 / density)
    if design.evidence:
        draws = draws.times(jnp.log(len(height) / tallest[:, 0]) - log_student_peak(size, dof))
    return draws, latent, densities * (1 / density)


def adapt(design: Design, curves: Curves, mixture: Mixture, points: Array) -> Mixture:
    """One round of drawing, then moving each component to the draws that it answers for."""
    draws, latent, shares = draw(design, curves, mixture, list(points[:, :, None]))
    claimed = once(draws.weights * shares)
    mass = claimed.sum(axis=-1) + 1e-15
    claimed = once(claimed * (1 / mass[..., None]))
    mean, covariance = moments(latent, claimed)
    # A few effective draws cannot give a covariance, so the old one counts as some draws too.
    effective = 1 / ((claimed**2).sum(axis=-1) + 1e-15)
    trust = jnp.minimum(effective, mass * draws.effective * 4)
    trust = trust / (trust + _INERTIA)
    shift = [m - c for m, c in zip(mean, mixture.centre, strict=True)]
    centre = [c + trust * s for c, s in zip(mixture.centre, shift, strict=True)]
    covariance = triangle(
        design.size,
        lambda i, j: (
            (1 - trust) * (mixture.covariance[i][j] + trust * shift[i] * shift[j])
            + trust * _SHRINK * covariance[i][j]
        ),
    )
    # A component that holds nothing is put to work again on the posterior as a whole.
    whole_centre, between = moments([c.T for c in centre], mass.T)
    within = jax.tree.map(lambda x: total(mass * x), covariance)
    whole = Mixture(whole_centre, jax.tree.map(jnp.add, between, within))
    alive = jnp.clip(mass * 50 - 0.5, 0, 1)
    return jax.tree.map(lambda own, w: w + alive * (own - w), Mixture(centre, covariance), whole)
