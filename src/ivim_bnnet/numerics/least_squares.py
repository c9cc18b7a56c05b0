"""Least squares on curves, with S0 eliminated."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ivim_bnnet.numerics import likelihood
from ivim_bnnet.numerics.backend import once
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design
from ivim_bnnet.numerics.levenberg import Quadratic, gauss_newton, race, slopes
from ivim_bnnet.numerics.small_matrices import Vector, total
from ivim_bnnet.physics.model import Role

Array = jax.Array


def scaled_fit(
    curves: Curves, expected: Callable[[Vector], Array], x: Vector
) -> tuple[Quadratic, likelihood.Match, list[Array]]:
    """Half the residual of S0 * expected(x) at its best S0 (variable projection).

    Also returns the match, and how that S0 changes with each coordinate.
    """
    signal, columns = slopes(expected, x)
    fit = likelihood.match(curves, signal)
    drift = once([-fit.s0 * total(column * signal) / fit.power for column in columns])
    jacobian = [fit.s0 * column + d * signal for column, d in zip(columns, drift, strict=True)]
    residual = curves.means * curves.gain - fit.s0 * signal
    return gauss_newton(fit.rss / 2, residual, jacobian), fit, drift


def spread_starts(design: Design, count: int, voxels: int) -> Array:
    """(parameters, count, voxels) positions in the prior's ranges, from 0 to 1.

    Local optima differ in their perfusion rates, so the starts are spread over those.
    """
    evenly = (np.arange(count) + 0.5) / count
    starts = np.empty((design.size, count), np.float32)
    for row, (name, span) in zip(starts, design.prior.items(), strict=True):
        if name in design.model.named(Role.PERFUSION):
            row[:], evenly = evenly, np.roll(evenly, count // 2)
        else:
            # The mean, or a little below it where the density leans to one side.
            row[:] = (1 if span.rise else 0.8) * span.beta[0] / sum(span.beta)
    return jnp.broadcast_to(starts[..., None], (*starts.shape, voxels))


def best_fit(
    design: Design, curves: Curves, racing: Array | int, finishing: Array | int
) -> tuple[list[Array], Array]:
    """The best parameters in the prior's ranges, each (1, voxels), and how settled (see `race`)."""
    starts = spread_starts(design, 4 if design.model.named(Role.PERFUSION) else 1, curves.rest.size)
    curves = curves.for_starts()

    def tissue(positions: Vector) -> list[Array]:
        return [span.at(jnp, x) for span, x in zip(design.prior.values(), positions, strict=True)]

    def signal(positions: Vector) -> Array:
        return likelihood.expected(design, curves, tissue(positions))

    def local(positions: Vector) -> Quadratic:
        quadratic, _, _ = scaled_fit(curves, signal, positions)
        ordered = likelihood.in_order(design, tissue(positions))
        return quadratic._replace(cost=jnp.where(ordered, quadratic.cost, 1e6))

    positions, settled = race(local, list(starts), racing, finishing)
    return tissue(positions), settled
