"""The network of the default method: from a curve to a proposal for its posterior.

A proposal maps a Student-t point u to the latent variables, one after the other:

    z_i = centre_i + lean_i·(shift_i + Σ_j a_ij·u_j + b_ij·bend(u_j))
          + exp(width_i + Σ_j c_ij·squash(u_j))·u_i,    j > i

The sums let it follow the curved, funnel-shaped posteriors of D, f and D*. `shift` and `width`
come from the dropout layer, so every pass has its own.
"""

from collections.abc import Mapping
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ivim_bnnet.numerics.curves import Curves, product
from ivim_bnnet.numerics.small_matrices import Vector, dot, once

Array = jax.Array
Weights = Mapping[str, Any]

HIDDEN = (64, 64, 64, 16)  # dropout acts on the last
MODES = 8


class Proposal(NamedTuple):
    """Rows go by parameter, or by pair of parameters, and are (voxels, 1)."""

    centre: Array
    lean: Array
    linear: Array
    curved: Array
    funnel: Array
    shift: Array  # (parameters, voxels, passes), as is `width`
    width: Array


def degrees_of_freedom(volumes: int, size: int) -> int:
    """Few spare volumes leave the noise uncertain, which gives the posterior heavier tails."""
    return int(np.clip(volumes - size, 3, 10))


def features(curves: Curves, modes: Array, spectrum: Array) -> Array:
    """The input: the curve along each mode, faded where noise drowns it, then the noise."""
    strength = spectrum[:, None]
    along = product(modes, curves.values) * jnp.sqrt(strength) / (strength + curves.scatter**2)
    level = jnp.log(curves.scatter) / 2 + 2.5
    floor = curves.floor * curves.first / (curves.floor * curves.first + curves.scatter)
    return jnp.vstack([along, 3 * (1 - curves.mean_variance), 2 * floor, level])


def initial_weights(inputs: int, size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Matrices are (outputs, inputs). The heads start near zero: a standard Student-t."""
    layers = {f"hidden{i}": shape for i, shape in enumerate(pairwise((inputs, *HIDDEN)))}
    heads = {
        "shape": (HIDDEN[-2], 2 * size + 3 * size * (size - 1) // 2),
        "pass": (HIDDEN[-1], 2 * size),
    }
    weights = {}
    for name, (before, after) in (layers | heads).items():
        gain = 1.4 if name in layers else 0.05
        weights[f"{name}.weight"] = rng.standard_normal((after, before), np.float32) * (
            gain / before**0.5
        )
        weights[f"{name}.bias"] = np.zeros((after, 1), np.float32)
    return weights


def _layer(weights: Weights, name: str, x: Array) -> Array:
    return product(weights[f"{name}.weight"], x) + weights[f"{name}.bias"]


def _activation(x: Array) -> Array:
    # As one long row it vectorises, which short rows with a bias each do not.
    return once(jax.nn.silu(once(x.ravel()))).reshape(x.shape)


def propose(weights: Weights, inputs: Array, masks: Array) -> Proposal:
    """One proposal for each dropout mask. `masks` is (passes, units): 0, or 1 / share kept."""
    x = inputs
    depth = sum(name.startswith("hidden") for name in weights) // 2
    for i in range(depth - 1):
        x = _activation(_layer(weights, f"hidden{i}", x))
    last = _activation(_layer(weights, f"hidden{depth - 1}", x))
    masked = weights["pass.weight"][:, None] * masks
    passes = dot(list(once(masked.transpose(2, 0, 1))[:, :, None]), list(once(last)[..., None]))
    shift, width = jnp.split(once(passes + weights["pass.bias"][..., None]), 2)
    size = len(shift)
    centre, lean, pairs = jnp.split(_layer(weights, "shape", x)[..., None], [size, 2 * size])
    # Posteriors narrow with the noise; the heads learn only how they depart from that.
    noise = jnp.minimum(inputs[-1, :, None], 0.5)
    linear, curved, funnel = jnp.split(pairs, 3)
    return Proposal(centre, jnp.exp(lean + noise), linear, curved, funnel, shift, width + noise)


def _conditional(proposal: Proposal, i: int, points: Mapping[int, Array]) -> tuple[Array, Array]:
    """The location and log scale of latent variable i, given the points of the later ones."""
    offset, width = proposal.shift[i], proposal.width[i]
    for k, (first, j) in enumerate(combinations(range(len(proposal.centre)), 2)):
        if first == i:
            u = points[j]
            root = jnp.sqrt(1 + u * u / 4)
            offset += proposal.linear[k] * u + proposal.curved[k] * 2 * (root - 1)
            width += proposal.funnel[k] * (u / root)
    return proposal.centre[i] + proposal.lean[i] * offset, jnp.clip(width, -12, 4)


def log_student(points: Vector, dof: Array | int) -> Array:
    """The log density of a multivariate Student-t, up to a constant."""
    # Not log1p, which XLA computes one value at a time.
    return -(dof + len(points)) / 2 * jnp.log(1 + dot(points, points) * (1 / dof))


def sample(proposal: Proposal, points: Vector, log_density: Array) -> tuple[list[Array], Array]:
    """One draw a pass from `points`, each (voxels, passes), and what becomes of their density."""
    given, latent = dict(enumerate(points)), []
    for i, u in given.items():
        location, width = once(_conditional(proposal, i, given))
        latent.append(location + jnp.exp(width) * u)
        log_density -= width
    return latent, once(log_density)


def log_density(proposal: Proposal, latent: Array, dof: int) -> Array:
    """That of `latent`, (parameters, voxels), in each pass, up to a constant."""
    points: dict[int, Array] = {}
    total = jnp.zeros(())
    for i in reversed(range(len(latent))):
        location, width = _conditional(proposal, i, points)
        points[i] = (latent[i, :, None] - location) * jnp.exp(-width)
        total -= width
    return total + log_student(list(points.values()), dof)


def dropout_masks(
    weights: Weights, shape: tuple[int, ...], rate: float, rng: np.random.Generator
) -> np.ndarray:
    """(*shape, units) for `propose`."""
    units = weights["pass.weight"].shape[1]
    return ((rng.random((*shape, units)) >= rate) / (1 - rate)).astype(np.float32)
