"""The default: a Monte-Carlo-dropout network whose passes are checked against the signal equation.

Each pass proposes one tissue, and importance weights turn the passes into the posterior. Where few
passes carry weight the network was wrong, and the voxel goes to the sampler of `bayes`.
"""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.methods import bayes
from ivim_bnnet.methods.blocks import Attempt, escalate, tiled
from ivim_bnnet.methods.contract import Problem, Solver, Voxels
from ivim_bnnet.methods.outputs import to_voxels
from ivim_bnnet.networks.calibrated import proposal as calibrated
from ivim_bnnet.networks.calibrated.training import cached_calibrated, settings_of
from ivim_bnnet.networks.file import Network, alignment, check_bvals, load_network
from ivim_bnnet.numerics.curves import condense
from ivim_bnnet.numerics.design import Design, make_design
from ivim_bnnet.numerics.points import student_points
from ivim_bnnet.numerics.small_matrices import once
from ivim_bnnet.numerics.weighting import mirrored, summarise, weigh

Array = jax.Array

ENOUGH = 32  # effective passes: the mean is then within about 0.15 std of the exact one


class _Passes(NamedTuple):
    weights: calibrated.Weights
    modes: Array  # the network's, on this protocol's nodes
    masks: Array
    points: Array
    dof: Array
    level: Array


def prepare(problem: Problem) -> Solver:
    network = _network(problem)
    design = make_design(problem.bvals, problem.model, problem.prior, problem.noise == "rician")
    attempts = [
        network_attempt(problem, design, network),
        *(
            bayes.attempt(problem, design, effort)
            for effort in bayes.efforts(design.size, rough=True)
        ),
    ]
    # Compiled now, so that no later fit pauses for the first voxel that needs a second round.
    attempts[1].run(np.ones((1, design.volumes), np.float32))
    details = {"network_hash": network.hash, "network_settings": network.settings}
    return Solver(partial(escalate, attempts), bayes.INTERVAL, calibrated=True, details=details)


def _network(problem: Problem) -> Network:
    path, model, prior = problem.settings.network, problem.model, problem.prior
    if path is None:
        seed = problem.settings.seed
        return cached_calibrated(problem.bvals, model, prior, seed=seed, progress=problem.progress)
    network = load_network(path, "calibrated")
    check_bvals(network, problem.bvals)
    for name, wanted in settings_of(model, prior).items():
        if network.settings[name] != wanted:
            raise InputError(
                f"The network {path} was trained for the {name} {network.settings[name]}, but this "
                f"fit has {wanted}. Give the same --{name}, or leave out --network."
            )
    return network


def network_attempt(problem: Problem, design: Design, network: Network) -> Attempt:
    """The passes alone. One seeded bank of masks and points serves every voxel."""
    settings, dof = problem.settings, network.settings["dof"]
    rng = np.random.default_rng(settings.seed)
    onto_network = np.asarray(design.basis) @ alignment(problem.bvals, network.bvals)
    masks = calibrated.dropout_masks(
        network.weights, (settings.passes,), network.settings["dropout"], rng
    )
    each = 2 ** max(0, design.size - 3)  # more parameters need more draws from each pass
    arrays = (
        network.weights,
        (network.weights["modes"] @ onto_network.T).astype(np.float32),
        np.tile(masks, (each, 1)),
        student_points(each * settings.passes, design.size, dof, design.volumes - 1, rng),
        np.float32(dof),
        np.float32(settings.level),
    )
    return Attempt(partial(_run, design, _Passes(*jax.device_put(arrays))), ENOUGH * min(each, 1.5))


@tiled
def _run(design: Design, passes: _Passes, signals: Array) -> tuple[Voxels, Array]:
    curves = condense(design, signals)
    inputs = calibrated.features(curves, passes.modes, passes.weights["spectrum"])
    proposal = calibrated.propose(passes.weights, inputs, passes.masks)
    points = mirrored(passes.points[:-1], curves)
    density = once(calibrated.log_student(list(passes.points[:-1]), passes.dof))
    draws = weigh(design, curves, *calibrated.sample(proposal, points, density))
    summary = summarise(design, draws, passes.points[-1], passes.level)
    return to_voxels(design, curves, summary, posterior=True), draws.effective
