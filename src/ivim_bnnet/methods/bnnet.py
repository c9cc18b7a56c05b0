"""The default: a Monte-Carlo-dropout network whose passes are checked against the signal equation.

Each pass proposes one tissue, and importance weights turn the passes into the posterior. Where few
passes carry weight the network was wrong, and the voxel goes to the sampler of `bayes`.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ivim_bnnet.methods import bayes
from ivim_bnnet.methods.attempts import Attempt, escalate
from ivim_bnnet.methods.contract import Problem, Solver, Voxels
from ivim_bnnet.methods.outputs import to_voxels
from ivim_bnnet.networks.calibrated import inputs, proposal, store
from ivim_bnnet.networks.file import Network, alignment
from ivim_bnnet.numerics.backend import once, tiled
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Condenser, Design, make_condenser
from ivim_bnnet.numerics.laplace import Atlas, make_atlas
from ivim_bnnet.numerics.points import student_points
from ivim_bnnet.numerics.small_matrices import dot
from ivim_bnnet.numerics.weighting import mirrored, summarise, weigh

Array = jax.Array
Proposed = tuple[proposal.Proposal, inputs.Frame | None]

ENOUGH = 32  # effective sample size: the mean is then within about 0.15 std of the exact one


class _Bank(NamedTuple):
    """One seeded set of masks and points serves every voxel."""

    head: proposal.Weights
    masks: Array
    points: Array
    dof: Array
    level: Array


def prepare(problem: Problem) -> Solver:
    path, model, prior = problem.settings.network, problem.model, problem.prior
    network = (
        store.shipped(model) if path is None else store.stored(path, problem.bvals, model, prior)
    )
    condense = make_condenser(problem.acquisition, model, prior, problem.noise == "rician")
    attempts = [bayes.attempt(problem, effort) for effort in bayes.efforts(len(prior), rough=True)]
    details: dict[str, Any] = {}
    if network is not None:
        attempts = [*network_attempts(problem, condense, network), *attempts]
        details = {"network_hash": network.hash, "network_settings": network.settings}
    solve = partial(escalate, condense, attempts)
    return Solver(solve, bayes.INTERVAL, calibrated=True, details=details)


def network_attempts(problem: Problem, condense: Condenser, network: Network) -> list[Attempt]:
    """The passes alone: after a short climb to the peak, and after a long one."""
    settings, size = problem.settings, len(problem.prior)
    weights, rng = jax.device_put(network.weights), np.random.default_rng(settings.seed)
    dof = network.settings.get("dof") or proposal.degrees_of_freedom(len(problem.bvals), size)
    masks = proposal.dropout_masks(weights, (settings.passes,), network.settings["dropout"], rng)
    each = 1 if size <= 3 else 2 if size <= 5 else 4  # more parameters need more draws from a pass
    arrays = (
        {name: weights[name] for name in ("pass.weight", "pass.bias")},
        np.tile(masks, (each, 1)),
        student_points(each * settings.passes, size, dof, rng),
        np.float32(dof),
        np.float32(settings.level),
    )
    bank = _Bank(*jax.device_put(arrays))
    if "modes" in weights:  # a file of format 1
        modes = network.weights["modes"] @ alignment(problem.bvals, network.bvals).T
        on_nodes = np.zeros((len(modes), condense.design.inputs.shape[1]), np.float32)
        on_nodes[:, : len(condense.nodes.roots)] = modes @ condense.nodes.expand
        proposers = [partial(_propose_from_modes, weights, on_nodes)]
    else:
        atlas, steps = make_atlas(condense.design), inputs.steps_for(size)
        proposers = [partial(_propose, weights, atlas, np.int32(n)) for n in (steps, 5 * steps)]

    def run(propose: Any, design: Design, curves: Curves) -> tuple[Voxels, np.ndarray]:
        return _weigh(bank, design, (curves, propose(design, curves)))

    return [Attempt(partial(run, propose), ENOUGH) for propose in proposers]


@tiled(256)
def _propose(
    weights: proposal.Weights, atlas: Atlas, steps: Array, design: Design, curves: Curves
) -> Proposed:
    seen, frame = inputs.around_peak(design, curves, atlas, steps)
    return proposal.propose(weights, seen), frame


@tiled(256)
def _propose_from_modes(
    weights: proposal.Weights, modes: Array, _: Design, curves: Curves
) -> Proposed:
    seen = inputs.along_modes(curves, modes, weights["spectrum"])
    return proposal.propose(weights, seen, jnp.minimum(seen[-1], 0.5)), None


@tiled(64)
def _weigh(bank: _Bank, design: Design, voxels: tuple[Curves, Proposed]) -> tuple[Voxels, Array]:
    curves, (proposed, frame) = voxels
    passes = proposal.in_passes(bank.head, proposed, bank.masks)
    latent, stretch = proposal.sample(passes, mirrored(bank.points[:-1], curves))
    if frame is not None:
        peak, axes = jax.tree.map(lambda x: x[0, :, None], frame)
        latent = [z + dot([row[i] for row in axes[i:]], latent[i:]) for i, z in enumerate(peak)]
    density = once(proposal.log_student(list(bank.points[:-1]), bank.dof))
    draws = weigh(design, curves, latent, density, stretch)
    summary = summarise(design, curves, draws, bank.points[-1], bank.level)
    return to_voxels(design, curves, summary, posterior=True), draws.effective
