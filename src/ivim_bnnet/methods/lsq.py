"""Bounded non-linear least squares, with the covariance of the linearised model."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import stdtrit

from ivim_bnnet.methods.attempts import Attempt, escalate
from ivim_bnnet.methods.contract import Problem, Solver, Voxels
from ivim_bnnet.methods.outputs import to_voxels
from ivim_bnnet.numerics import likelihood
from ivim_bnnet.numerics.backend import tiled
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design, make_condenser
from ivim_bnnet.numerics.least_squares import best_fit, scaled_fit
from ivim_bnnet.numerics.levenberg import slopes
from ivim_bnnet.numerics.small_matrices import Vector, dot, inverse, symmetric, triangle
from ivim_bnnet.numerics.weighting import Summary

Array = jax.Array

SETTLED = 3e4  # done when another step would lower the residual by less than one part in this


def prepare(problem: Problem) -> Solver:
    condense = make_condenser(problem.acquisition, problem.model, problem.prior)
    size = len(problem.prior)
    # By the number of spare samples, beyond which a Student-t is as good as normal.
    factors = np.float32(stdtrit(np.arange(256).clip(1), (1 + problem.settings.level) / 2))
    attempts = [
        Attempt(partial(_fit, factors, np.array(steps, np.int32)), SETTLED)
        for steps in ((size + 1, size**2 + 1), (30, 100))
    ]
    return Solver(
        partial(escalate, condense, attempts),
        interval="The estimate ± a Student-t multiple of the linearised std, cut at the bounds. "
        "It is approximate: too narrow or too wide where a parameter is poorly determined.",
    )


@tiled(lambda *shared: 16 * shared[-1].rows * shared[-1].size)
def _fit(factors: Array, steps: Array, design: Design, curves: Curves) -> tuple[Voxels, Array]:
    tissue, settled = best_fit(design, curves, steps[0], steps[1])
    summary = _linearise(design, curves.for_starts(), tissue, factors)
    return to_voxels(design, curves, summary, posterior=False), settled


def _linearise(design: Design, curves: Curves, tissue: Vector, factors: Array) -> Summary:
    local, fit, drift = scaled_fit(curves, partial(likelihood.expected, design, curves), tissue)
    spans, size = list(design.prior.values()), design.size
    spare = jnp.maximum(curves.freedom - size, 1)
    variance = fit.rss / spare
    # Where f = 0 nothing depends on D*. Its std is then a hundred ranges rather than infinite.
    least = [(100 * (span.high - span.low)) ** -2 for span in spans]
    covariance = inverse(
        triangle(size, lambda i, j: local.curvature[i][j] / variance + (i == j) * least[i])
    )
    # The other quantities follow the parameters by their slopes.
    values, gradients, fitted = [*tissue], [], symmetric(covariance)
    if len(design.model.names) > size + 1:
        derived, columns = slopes(lambda x: jnp.stack(design.model.following(jnp, x)), tissue)
        values, gradients = [*values, *derived], list(zip(*columns, strict=True))
    gradients.append(tuple(drift))
    for i, gradient in enumerate(gradients):
        across = [dot(row, gradient) for row in fitted]
        own = jnp.abs(dot(across, gradient))
        covariance.append([*across, *(dot(across, other) for other in gradients[:i]), own])
    covariance[-1][-1] += variance / fit.power
    estimate = jnp.concatenate([*values, fit.s0])
    factor = factors.at[spare.astype(int)].get(mode="clip")
    reach = factor * jnp.sqrt(jnp.concatenate([row[-1] for row in covariance]))
    return Summary(
        estimate,
        jax.tree.map(lambda x: x[0], covariance),
        estimate - reach,
        estimate + reach,
        variance[0],
        fit.rss[0],
    )
