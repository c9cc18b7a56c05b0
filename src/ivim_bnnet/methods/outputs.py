"""From a method's summary to the public numbers: the data's units, correlations and status bits."""

from itertools import combinations, pairwise

import jax
import jax.numpy as jnp
import numpy as np

from ivim_bnnet.methods.contract import Voxels
from ivim_bnnet.methods.flags import parameter_flags
from ivim_bnnet.numerics import likelihood
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design
from ivim_bnnet.numerics.weighting import Summary
from ivim_bnnet.physics.priors import quantity_bounds
from ivim_bnnet.physics.status import Status

Array = jax.Array


def to_voxels(design: Design, curves: Curves, summary: Summary, posterior: bool) -> Voxels:
    """`posterior` tells a mean, which never touches a bound, from a best fit."""
    covariance = summary.covariance
    std = jnp.stack([jnp.sqrt(row[-1] + 1e-24) for row in covariance])
    pairs = [covariance[j][i] / (std[i] * std[j]) for i, j in combinations(range(len(std)), 2)]
    low, high = quantity_bounds(design.model, design.prior)[..., None]
    low[-1] = -np.inf  # S0 may be negative, in noise about zero
    estimate = _strictly_ordered(design, jnp.clip(summary.estimate, low, high))
    status = status_bits(design, curves, estimate, std, summary.rss, posterior)
    units = jnp.ones_like(std).at[-1].set(curves.scale)
    return Voxels(
        estimate * units,
        std * units,
        jnp.clip(summary.low, low, estimate) * units,
        jnp.clip(summary.high, estimate, high) * units,
        jnp.clip(jnp.stack(pairs), -1, 1),
        jnp.sqrt(summary.variance) * curves.scale,
        status,
        None if summary.common is None else summary.common * units,
        summary.evidence,
    )


def _strictly_ordered(design: Design, estimate: Array) -> Array:
    """Where two ranges touch, both rates can end on that bound. D < D* holds even there."""
    rows = [design.model.names.index(name) for name in design.model.ascending]
    for fast, slow in pairwise(reversed(rows)):
        estimate = estimate.at[slow].min(estimate[fast] * (1 - 1e-6))
    return estimate


def diagnose(design: Design, curves: Curves, estimate: Array, std: Array) -> tuple[Array, Array]:
    """sigma and status for a method that does not fit the curve itself. `std` may be NaN."""
    signal = likelihood.expected(design, curves.for_starts(), list(estimate[:-1, None]))
    rss = likelihood.match(curves.for_starts(), signal).rss[0]
    return curves.scatter * curves.scale, status_bits(design, curves, estimate, std, rss, False)


def status_bits(
    design: Design, curves: Curves, estimate: Array, std: Array, rss: Array, posterior: bool
) -> Array:
    """The bits of Status for estimates, (P, voxels), whose curve leaves the residual `rss`."""
    return (
        parameter_flags(jnp, design.model, design.prior, estimate, std, posterior)
        | (curves.first < curves.faint) * np.uint8(Status.NO_SIGNAL)
        | (rss > curves.misfit) * np.uint8(Status.POOR_FIT)
    )
