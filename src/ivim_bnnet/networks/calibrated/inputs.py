"""What the default method's network sees of a voxel."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ivim_bnnet.numerics import laplace, likelihood
from ivim_bnnet.numerics.backend import once
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design
from ivim_bnnet.numerics.small_matrices import Triangle, cholesky, dot, invert_lower, product

Array = jax.Array

_BANDS = np.log(np.array([0, 10, 30, 80, 200, 500, 1200], np.float32) + 10)  # of b


class Frame(NamedTuple):
    """Coordinates w in which the posterior is roughly a unit normal: z = peak + axesᵀ·w."""

    peak: list[Array]
    axes: Triangle


def steps_for(size: int) -> int:
    """Of the climb to the peak, for a model with `size` parameters."""
    return 3 if size <= 3 else 8


def around_peak(
    design: Design, curves: Curves, atlas: laplace.Atlas, steps: Array
) -> tuple[Array, Frame]:
    """The inputs, (inputs, voxels), and the frame, with entries of (1, voxels).

    They describe the posterior's peak and not the volumes, so one network serves every protocol
    and prior. It learns how the posterior departs from the Laplace approximation there.
    """
    peak, local = laplace.climb(design, curves, laplace.likely_start(atlas, curves), steps)
    axes = once(invert_lower(cholesky(local.curvature)))
    tissue = likelihood.tissue_at(design, [jax.nn.sigmoid(z) for z in peak])
    rows, fixed = [], []
    for i, (p, span) in enumerate(zip(design.model.parameters, design.prior.values(), strict=True)):
        column = [row[i] for row in axes[i:]]
        std = jnp.sqrt(dot(column, column))
        slope = dot(axes[i], local.descent)  # what the climb left undone
        rows += [peak[i] / 3, jnp.log(axes[i][i]) / 2 + 0.5, std, _squash(slope)]
        rows += [entry / std for entry in column[1:]]
        rows += [jnp.log(jnp.abs(tissue[i]) / p.typical + 0.02) / 2]
        fixed += [math.log(span.beta[0]), math.log(span.beta[1]), span.log, 10 * span.at_low]
        fixed += [math.log(abs(end) / p.typical + 0.02) / 2 for end in (span.low, span.high)]
    # How precisely each band of b-values was measured.
    position = jnp.log(design.inputs[0] + 10)
    bands = jnp.stack([jnp.interp(position, _BANDS, one) for one in np.eye(len(_BANDS))])
    precision = product(bands, curves.gain**2) * (curves.first / curves.scatter) ** 2
    floor = 0 * curves.first if curves.floor is None else _squash(3 * curves.floor[0])
    whole = [3 * jax.lax.rsqrt(curves.freedom), floor, _squash(curves.first / curves.scatter / 3)]
    constants = jnp.array(fixed, jnp.float32)[:, None] + 0 * floor
    inputs = jnp.vstack([*rows, jnp.log(1 + precision) / 5 - 1, *whole, constants])
    return inputs, Frame(list(peak), axes)


def _squash(x: Array) -> Array:
    return x * jax.lax.rsqrt(1 + x * x)


def along_modes(curves: Curves, modes: Array, spectrum: Array) -> Array:
    """The inputs of a network in a file of format 1, which knows one protocol: the curve along
    each of its `modes`, faded where noise drowns it, and then the noise."""
    strength = spectrum[:, None]
    along = product(modes, curves.means) * jnp.sqrt(strength) / (strength + curves.scatter**2)
    sigma = 0 if curves.floor is None else curves.floor[0] * curves.first * (2 / np.pi) ** 0.5
    level = jnp.log(curves.scatter) / 2 + 2.5
    floor = 2 * sigma / (sigma + curves.scatter)
    return jnp.vstack([along, 3 * (1 - curves.mean_variance), floor, level])
