"""The network of the default method: from its inputs to a proposal for the posterior.

A proposal maps a Student-t point u to coordinates w, one after the other:

    w_i = centre_i + lean_i·(shift_i + Σ_j a_ij·u_j + b_ij·bend(u_j))
          + exp(width_i + Σ_j c_ij·squash(u_j))·(u_i + skew_i·bend(u_i)),    j > i

The sums let it follow the curved, funnel-shaped posteriors of D, f and D*. `shift` and `width`
come from the dropout layer, so every pass has its own.
"""

from collections.abc import Mapping
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ivim_bnnet.numerics import quick
from ivim_bnnet.numerics.backend import once
from ivim_bnnet.numerics.small_matrices import Vector, dot, product

Array = jax.Array
Weights = Mapping[str, Any]

_DROPPED = 8  # units in the last hidden layer, on which dropout acts


class Proposal(NamedTuple):
    """Rows go by parameter, or by pair of parameters, and are (voxels,)."""

    centre: Array
    lean: Array
    skew: Array
    linear: Array
    curved: Array
    funnel: Array
    offset: Array  # added to every pass's width
    units: Array  # the dropout layer's


def degrees_of_freedom(volumes: int, size: int) -> int:
    """Few spare volumes leave the noise uncertain, which gives the posterior heavier tails."""
    return int(np.clip(volumes - size, 3, 8))


def initial_weights(inputs: int, size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Matrices are (outputs, inputs). The heads start at zero: a standard Student-t."""
    hidden = (*[32 if size <= 3 else 128] * 3, _DROPPED)
    layers = {f"hidden{i}": shape for i, shape in enumerate(pairwise((inputs, *hidden)))}
    heads = {
        "shape": (hidden[-2], 4 * size + 3 * size * (size - 1) // 2),
        "pass": (_DROPPED, 2 * size),
    }
    weights = {}
    for name, (before, after) in (layers | heads).items():
        gain = 1.4 / before**0.5 * (name in layers)
        weights[f"{name}.weight"] = rng.standard_normal((after, before), np.float32) * gain
        weights[f"{name}.bias"] = np.zeros((after, 1), np.float32)
    return weights


def _layer(weights: Weights, name: str, x: Array) -> Array:
    return product(weights[f"{name}.weight"], x) + weights[f"{name}.bias"]


def _activation(x: Array) -> Array:
    # As one long row it vectorises, which short rows with a bias each do not.
    row = once(x.ravel())
    return once(row / (1 + quick.exp(-row.clip(-30)))).reshape(x.shape)


def propose(weights: Weights, inputs: Array, log_scale: Array | float = 0.0) -> Proposal:
    """All that the passes share. `log_scale` is the size that the heads' values are relative to."""
    x = inputs
    depth = sum(name.startswith("hidden") for name in weights) // 2
    for i in range(depth - 1):
        x = _activation(_layer(weights, f"hidden{i}", x))
    size = len(weights["pass.bias"]) // 2
    cuts = np.cumsum([size, size, *[size * (size - 1) // 2] * 3])
    centre, lean, linear, curved, funnel, own = jnp.split(_layer(weights, "shape", x), cuts)
    # Networks of format 1 have no skew, and no width but that of their passes.
    skew, width = jnp.split(own, 2) if len(own) else (0 * lean, 0 * lean)
    units = _activation(_layer(weights, f"hidden{depth - 1}", x))
    skew = 0.9 * skew * jax.lax.rsqrt(1 + skew**2)
    return Proposal(
        centre,
        jnp.exp(lean.clip(max=8) + log_scale),
        skew,
        linear,
        curved,
        funnel,
        width + log_scale,
        units,
    )


class Passes(NamedTuple):
    """A proposal in each pass. Its rows are (voxels, 1), and these (parameters, voxels, passes)."""

    shared: Proposal
    shift: Array
    width: Array


def in_passes(weights: Weights, proposal: Proposal, masks: Array) -> Passes:
    """`masks` is (passes, units): 0, or 1 over the share that is kept."""
    shared = jax.tree.map(lambda x: x[..., None], proposal)
    masked = once((weights["pass.weight"][:, None] * masks).transpose(2, 0, 1))
    heads = dot(list(masked[:, :, None]), list(shared.units)) + weights["pass.bias"][..., None]
    shift, width = jnp.split(once(heads), 2)
    return Passes(shared, shift, width + shared.offset)


def _shapes(u: Array) -> tuple[Array, Array, Array]:
    """u, bend(u) and squash(u). The slope of the second is half the third."""
    inverse = jax.lax.rsqrt(1 + u * u / 4)
    return u, (2 + u * u / 2) * inverse - 2, u * inverse


def _conditional(passes: Passes, i: int, points: Mapping[int, Vector]) -> tuple[Array, Array]:
    """The location and log scale of coordinate i, given the `_shapes` of the later points."""
    shared, offset, width = passes.shared, passes.shift[i], passes.width[i]
    for k, (first, j) in enumerate(combinations(range(len(shared.centre)), 2)):
        if first == i:
            u, bend, squash = points[j]
            offset += shared.linear[k] * u + shared.curved[k] * bend
            width += shared.funnel[k] * squash
    return shared.centre[i] + shared.lean[i] * offset, jnp.clip(width, -12, 4)


def log_student(points: Vector, dof: Array | int) -> Array:
    """The log density of a multivariate Student-t, up to a constant."""
    # Not log1p, which XLA computes one value at a time.
    return -(dof + len(points)) / 2 * jnp.log(1 + dot(points, points) * (1 / dof))


def sample(passes: Passes, points: Vector, signs: Vector) -> tuple[list[Array], Array]:
    """One draw a pass from `points`, each (passes,) and mirrored by a sign, (voxels, 1), and how
    far the map stretches there."""
    shapes = zip(once(list(map(_shapes, points))), signs, strict=True)
    given = {
        i: (u * sign, bend, squash * sign) for i, ((u, bend, squash), sign) in enumerate(shapes)
    }
    drawn, stretch = [], jnp.ones(())
    for i, (u, bend, squash) in given.items():
        location, width = _conditional(passes, i, given)
        scale, skew = once(quick.exp(width)), passes.shared.skew[i]
        drawn.append(location + scale * (u + skew * bend))
        stretch *= scale * (1 + skew * squash / 2)
    return once((drawn, stretch))


def log_density(passes: Passes, drawn: Array, dof: Array | int) -> Array:
    """That of `drawn`, (parameters, voxels), in each pass, up to a constant."""
    points: dict[int, Vector] = {}
    total, own = jnp.zeros(()), []
    for i in reversed(range(len(drawn))):
        location, width = _conditional(passes, i, points)
        skew = passes.shared.skew[i]
        t, level = (drawn[i, :, None] - location) * jnp.exp(-width) + 2 * skew, 1 - skew**2
        own.append((t - skew * jnp.sqrt(t * t + 4 * level)) / level)
        # No draw is this far out. From a truth that is, the next coordinates would overflow.
        points[i] = _shapes(own[-1].clip(-50, 50))
        total -= width + jnp.log(1 + skew * points[i][2] / 2)
    return total + log_student(own, dof)


def dropout_masks(
    weights: Weights, shape: tuple[int, ...], rate: float, rng: np.random.Generator
) -> np.ndarray:
    """(*shape, units) for `in_passes`."""
    units = weights["pass.weight"].shape[1]
    return ((rng.random((*shape, units)) >= rate) / (1 - rate)).astype(np.float32)
