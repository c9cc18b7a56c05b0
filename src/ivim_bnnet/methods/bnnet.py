"""The default: a Monte-Carlo-dropout network whose passes are checked against the signal equation.

Each pass proposes one tissue, and importance weights turn the passes into the posterior. Where few
passes carry weight the network was wrong, and the voxel goes to the sampler of `bayes`.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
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
from ivim_bnnet.numerics.backend import block_size, in_blocks, once, tiled
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Condenser, Design
from ivim_bnnet.numerics.laplace import Atlas, make_atlas
from ivim_bnnet.numerics.points import student_points
from ivim_bnnet.numerics.small_matrices import dot
from ivim_bnnet.numerics.sums import Samples
from ivim_bnnet.numerics.weighting import log_student_peak, random_signs, summarise, weigh
from ivim_bnnet.runtime import cores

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
    condense = problem.condenser(problem.noise == "rician")
    attempts = [bayes.attempt(problem, effort) for effort in bayes.efforts(len(prior), rough=True)]
    details: dict[str, Any] = {}
    if network is not None:
        attempts = [*network_attempts(problem, condense, network), *attempts]
        details = {"network_hash": network.hash, "network_settings": network.settings}
    untried = [attempts[-1]] * (network is not None and cores() > 1)

    def solve(samples: Samples) -> Voxels:
        # Among this many voxels, some will need the sampler. It is compiled beside the network.
        with ThreadPoolExecutor(1) as pool:
            if len(samples.signals) >= 1000:
                with suppress(IndexError):
                    pool.submit(escalate, condense, [untried.pop()], samples.where(lambda x: x[:1]))
            return escalate(condense, attempts, samples)

    return Solver(solve, bayes.INTERVAL, calibrated=True, details=details)


def network_attempts(problem: Problem, condense: Condenser, network: Network) -> list[Attempt]:
    """The passes alone: after a short climb to the peak, and after a long one."""
    size, weights = len(problem.prior), jax.device_put(network.weights)
    # More parameters make longer ridges, which need more draws from each pass.
    draws, enough = ((1, 1), ENOUGH) if size <= 3 else ((2, 8), 1.5 * ENOUGH)
    banks = [cache(partial(_bank, problem, network, n)) for n in draws]
    if "modes" in weights:  # a file of format 1
        modes = network.weights["modes"] @ alignment(problem.bvals, network.bvals).T
        on_nodes = np.zeros((len(modes), condense.design.rows), np.float32)
        on_nodes[:, : len(condense.nodes.roots)] = modes @ condense.nodes.expand
        proposers = [partial(_propose_from_modes.on_block, weights, on_nodes)]
    else:
        atlas, steps = make_atlas(condense.design), inputs.steps_for(size)
        proposers = [
            partial(_propose.on_block, weights, atlas, np.int32(n)) for n in (steps, 5 * steps)
        ]

    def run(propose: Any, bank: Any, design: Design, curves: Curves) -> tuple[Voxels, np.ndarray]:
        def both(block: Curves, count: np.int32) -> Any:
            return _weigh.on_block(bank(), design, (block, propose(design, block, count)), count)

        return in_blocks(both, curves, block_size())

    return [
        Attempt(partial(run, propose, bank), enough)
        for propose, bank in zip(proposers, banks, strict=False)
    ]


def _bank(problem: Problem, network: Network, draws: int) -> _Bank:
    settings, size, weights = problem.settings, len(problem.prior), network.weights
    rng = np.random.default_rng(settings.seed)
    dof = network.settings.get("dof") or proposal.degrees_of_freedom(len(problem.bvals), size)
    masks = proposal.dropout_masks(weights, (settings.passes,), network.settings["dropout"], rng)
    arrays = (
        {name: weights[name] for name in ("pass.weight", "pass.bias")},
        np.tile(masks, (draws, 1)),
        student_points(draws * settings.passes, size, dof, rng),
        np.float32(dof),
        np.float32(settings.level),
    )
    return _Bank(*jax.device_put(arrays))


@tiled(lambda *shared: shared[-1].rows * shared[-1].size)
def _propose(
    weights: proposal.Weights, atlas: Atlas, steps: Array, design: Design, curves: Curves
) -> Proposed:
    seen, frame = inputs.around_peak(design, curves, atlas, steps)
    return proposal.propose(weights, seen), frame


@tiled(lambda *_: 64)
def _propose_from_modes(
    weights: proposal.Weights, modes: Array, _: Design, curves: Curves
) -> Proposed:
    seen = inputs.along_modes(curves, modes, weights["spectrum"])
    return proposal.propose(weights, seen, jnp.minimum(seen[-1], 0.5)), None


@tiled(lambda bank, design: design.rows * len(bank.masks))
def _weigh(bank: _Bank, design: Design, voxels: tuple[Curves, Proposed]) -> tuple[Voxels, Array]:
    curves, (proposed, frame) = voxels
    passes = proposal.in_passes(bank.head, proposed, bank.masks)
    latent, stretch = proposal.sample(
        passes, list(bank.points[:-1]), random_signs(design.size, curves)
    )
    if frame is not None:
        peak, axes = jax.tree.map(lambda x: x[0, :, None], frame)
        latent = [z + dot([row[i] for row in axes[i:]], latent[i:]) for i, z in enumerate(peak)]
    inverse_density = once(jnp.exp(-proposal.log_student(list(bank.points[:-1]), bank.dof)))
    draws = weigh(design, curves, latent, inverse_density * stretch)
    if design.evidence:
        volume = 0 if frame is None else sum(jnp.log(jnp.abs(row[-1][:, 0])) for row in axes)
        draws = draws.times(volume - log_student_peak(design.size, bank.dof))
    summary = summarise(design, curves, draws, bank.points[-1], bank.level)
    return to_voxels(design, curves, summary, posterior=True), draws.effective
