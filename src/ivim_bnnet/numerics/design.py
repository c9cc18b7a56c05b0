"""What the kernels need to know of a protocol, a model and a prior."""

from dataclasses import dataclass, field

import jax
import numpy as np
from scipy.special import chdtri, fdtri

from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.priors import Prior, draw_units, values_at
from ivim_bnnet.physics.quadrature import quadrature

POOR_FIT_CHANCE = 1e-3  # how often a correct model is flagged


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    """The arrays are arguments of a kernel, so other b-values of the same count reuse it."""

    model: Model = field(metadata={"static": True})
    prior: Prior = field(metadata={"static": True})
    rician: bool = field(metadata={"static": True})  # whether the noise floor is modelled
    nodes: jax.Array  # (K,), with `roots` and `basis`: see Quadrature
    roots: jax.Array
    basis: jax.Array
    modes: jax.Array  # (K, K): principal directions of the prior's unit-length signals, as rows
    spectrum: jax.Array  # (K,): the mean square of those signals along each
    unexplained: jax.Array  # (K,): 1 for the modes that the lack-of-fit test counts as noise
    misfit_limit: jax.Array  # the fit is poor if its residual is this many times that noise
    tail: jax.Array  # (volumes,): weights that turn squared residuals into the variance at high b
    tail_limits: jax.Array  # (2,): chance puts it this many times too low in 5% and 0.5% of voxels

    @property
    def volumes(self) -> int:
        return self.basis.shape[1]

    @property
    def size(self) -> int:
        """The number of tissue parameters."""
        return len(self.prior)


def make_design(bvals: np.ndarray, model: Model, prior: Prior, rician: bool = False) -> Design:
    """The design for `bvals` in the data's order and a resolved prior."""
    units = draw_units(model, prior, 512, np.random.default_rng(0))
    tissues = dict(zip(prior, values_at(prior, units), strict=True))
    rule = quadrature(bvals, lambda b: model.signal(b, tissues))
    signals = model.signal(rule.nodes, tissues) * rule.roots
    signals /= np.linalg.norm(signals, axis=1, keepdims=True)
    _, singular, modes = np.linalg.svd(signals / np.sqrt(len(signals)), full_matrices=False)
    modes *= np.where(modes[:, :1] < 0, -1, 1)

    # The model is tested against a free curve: the shell means where there are repeats, and
    # otherwise as many modes as leave half of the spare volumes to measure the noise.
    volumes, nodes, fitted = bvals.size, len(modes), len(model.names)
    free = nodes if volumes - nodes >= 4 else min(nodes, (volumes + fitted) // 2)
    limit = np.inf
    if fitted < free < volumes:
        ratio = fdtri(free - fitted, volumes - free, 1 - POOR_FIT_CHANCE)
        limit = 1 + ratio * (free - fitted) / (volumes - free)
    arrays = (*rule, modes, singular**2, np.arange(nodes) >= free, limit, *_tail(bvals, rule.basis))
    return Design(model, prior, rician, *jax.device_put([np.float32(a) for a in arrays]))


def _tail(bvals: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`tail` and `tail_limits`. Too few volumes at high b give limits that are never reached."""
    high = bvals >= np.quantile(bvals, 0.75)
    spare = (1 - (basis**2).sum(axis=0)) @ high
    if spare < 3:
        return np.zeros(bvals.size), np.array([1e20, 2e20])
    return high / spare, spare / chdtri(spare, [0.95, 0.995])
