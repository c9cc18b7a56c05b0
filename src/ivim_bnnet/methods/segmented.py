"""The segmented fit: D from the high b-values, f from their intercept, then D* alone."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from ivim_bnnet.arrays import single
from ivim_bnnet.methods.contract import Problem, Solver, Voxels
from ivim_bnnet.methods.outputs import diagnose
from ivim_bnnet.methods.requirements import segment_start
from ivim_bnnet.numerics import likelihood
from ivim_bnnet.numerics.backend import tiled
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design, make_condenser
from ivim_bnnet.numerics.least_squares import best_fit, spread_starts
from ivim_bnnet.numerics.levenberg import Quadratic, gauss_newton, race, slopes
from ivim_bnnet.numerics.small_matrices import Vector, total
from ivim_bnnet.physics.acquisition import shells_of
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.priors import Prior
from ivim_bnnet.physics.status import Status

Array = jax.Array


def prepare(problem: Problem) -> Solver:
    condense = make_condenser(problem.acquisition, problem.model, problem.prior)
    shells = problem.acquisition.shells
    split = segment_start(shells.values, problem.settings.split_b)
    at_nodes = shells_of(condense.design.inputs[0]).nominal
    high, lowest = single([at_nodes >= split, at_nodes == at_nodes.min()])[..., None]
    return Solver(
        lambda samples: _fit(high, lowest, *condense(samples)),
        "This method has no uncertainty.",
        details={"split_b": float(split)},
    )


@tiled(lambda *shared: 32 * shared[-1].rows)
def _fit(high: Array, lowest: Array, design: Design, curves: Curves) -> Voxels:
    tail_design = replace(design, model=MODELS["adc"], prior=Prior(D=design.prior["D"]))
    tail = curves._replace(gain=curves.gain * high)
    (d,), _ = best_fit(tail_design, tail, 0, 8)
    decay = likelihood.expected(tail_design, tail.for_starts(), [d])
    intercept = likelihood.match(tail.for_starts(), decay).s0
    share = lowest * (curves.gain**2 + 1e-9)  # where these are missing, their means are filled in
    first, lowest_b = (total(share * x) / total(share) for x in (curves.means, design.inputs.T))
    estimate = _perfusion(design, curves.for_starts(), d, intercept, first, lowest_b)
    measured = jnp.sign(curves.gain)
    has_dstar, has_d = total(measured * (1 - high - lowest)) > 0, total(measured * high) > 1

    missing = jnp.full_like(estimate, np.nan)
    sigma, status = diagnose(design, curves, estimate, missing)
    estimate = estimate.at[2].set(jnp.where(has_dstar, estimate[2], np.nan))
    undetermined = ~has_dstar | (estimate[1] <= 0)
    status |= undetermined * np.uint8(Status.DSTAR_UNDETERMINED)
    return Voxels(
        jnp.where(has_d, estimate.at[3].multiply(curves.scale), np.nan),
        missing,
        missing,
        missing,
        jnp.full((6, len(sigma)), np.nan),
        sigma,
        jnp.where(has_d, status, np.uint8(Status.INVALID)),
    )


def _perfusion(
    design: Design, curves: Curves, d: Array, intercept: Array, first: Array, lowest_b: Array
) -> Array:
    """(4, voxels). The curve goes through `first`, the mean at the lowest b, be that 0 or not."""
    f_range, dstar_range = design.prior["f"], design.prior["Dstar"]

    def parameters(position: Vector) -> list[Array]:
        dstar = jnp.maximum(dstar_range.at(jnp, position[0]), d * 1.001)
        excess = (first - intercept * jnp.exp(-lowest_b * d)) * jnp.exp(lowest_b * dstar)
        f = excess / jnp.maximum(excess + intercept, 1e-12)
        tissue = [jnp.broadcast_to(d, f.shape), jnp.clip(f, f_range.low, f_range.high), dstar]
        return [*tissue, first / (design.model.equation(jnp, lowest_b, *tissue) + 1e-12)]

    def signal(position: Vector) -> Array:
        *tissue, s0 = parameters(position)
        return s0 * likelihood.expected(design, curves, tissue)

    def local(position: Vector) -> Quadratic:
        expected, jacobian = slopes(signal, position)
        residual = curves.means * curves.gain - expected
        return gauss_newton((total(residual**2) + curves.rest) / 2, residual, jacobian)

    position, _ = race(local, [spread_starts(design, 4, first.size)[2]], 1, 8)
    return jnp.concatenate(parameters(position))
