"""The peak of a voxel's posterior in latent space, and its curvature there."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ivim_bnnet.numerics import likelihood
from ivim_bnnet.numerics.backend import once
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design
from ivim_bnnet.numerics.least_squares import scaled_fit
from ivim_bnnet.numerics.levenberg import Quadratic, minimise
from ivim_bnnet.numerics.small_matrices import Vector, product, total, triangle
from ivim_bnnet.physics.priors import draw_units, values_at

Array = jax.Array


class Atlas(NamedTuple):
    """Tissues from the prior, to start a climb from the most alike."""

    latent: Array  # (parameters + 1, tissues); the last row is 1
    signals: Array  # (tissues, nodes)


def make_atlas(design: Design) -> Atlas:
    """More parameters need more tissues."""
    count = 64 if design.size <= 3 else 512
    units = draw_units(design.model, design.prior, count, np.random.default_rng(0)).clip(0.01, 0.99)
    tissues = dict(zip(design.prior, values_at(design.prior, units), strict=True))
    signals = design.model.signal_at(np.asarray(design.inputs), tissues)
    latent = np.vstack([np.log(units / (1 - units)), np.ones(count)])
    return Atlas(*jax.device_put([np.float32(latent), np.float32(signals)]))


def likely_start(atlas: Atlas, curves: Curves) -> Array:
    """(parameters, 1, voxels): the atlas's tissues, weighted by how well they match."""
    weight = curves.gain**2
    along = weight * curves.means * jax.lax.rsqrt(total(weight * curves.means**2) + 1e-20)
    overlap, power = once(
        (product(atlas.signals, along).ravel(), product(atlas.signals**2, weight).ravel())
    )
    # The constant is about the squared distance between neighbouring tissues.
    nearness = 1e-3 * power / (jnp.abs(power - overlap**2) + 2e-4 * power + 1e-30)
    sums = product(atlas.latent, once(nearness**4).reshape(len(atlas.signals), -1))
    return (sums[:-1] / sums[-1])[:, None]


def climb(design: Design, curves: Curves, start: Array, steps: Array) -> tuple[Vector, Quadratic]:
    """From latent `start`, (parameters, starts, voxels): the best point and the cost around it."""
    curves = curves.for_starts()

    def signal(latent: Vector) -> Array:
        units = [jax.nn.sigmoid(z) for z in latent]
        return likelihood.expected(design, curves, likelihood.tissue_at(design, units))

    def local(latent: Vector) -> Quadratic:
        squares, fit, _ = scaled_fit(curves, signal, latent)
        units = [jax.nn.sigmoid(z) for z in latent]
        precision = curves.freedom / fit.rss
        shapes = list(zip((span.beta for span in design.prior.values()), units, strict=True))
        slope = [a - (a + b) * u for (a, b), u in shapes]
        # Far in a tail the prior is straight; a least curvature keeps the width sane.
        bend = [jnp.maximum((a + b) * u * (1 - u), 0.25) for (a, b), u in shapes]
        return Quadratic(
            curves.freedom / 2 * jnp.log(fit.rss)
            - jnp.log(likelihood.prior_density(design, units)),
            [precision * d + s for d, s in zip(squares.descent, slope, strict=True)],
            triangle(
                design.size, lambda i, j: precision * squares.curvature[i][j] + (i == j) * bend[i]
            ),
        )

    return minimise(local, list(start), steps, lambda _: curves.freedom / 32, bounds=(-12.0, 12.0))
