"""The posterior by adaptive importance sampling: no training, and the yardstick for `bnnet`."""

from functools import cache, partial
from typing import NamedTuple

import jax
import numpy as np

from ivim_bnnet.methods.attempts import Attempt, escalate
from ivim_bnnet.methods.contract import Problem, Solver, Voxels
from ivim_bnnet.methods.outputs import to_voxels
from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.numerics import mixture
from ivim_bnnet.numerics.backend import tiled
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design
from ivim_bnnet.numerics.points import student_points
from ivim_bnnet.numerics.weighting import random_signs, summarise

Array = jax.Array

INTERVAL = "An equal-tailed credible interval of the posterior under the stated prior."


class Effort(NamedTuple):
    """How hard to work on a voxel. Efforts with the same first three fields share a kernel."""

    components: int
    adapting: int  # draws of each component in a round of adapting the proposal
    final: int  # and for the result
    steps: int  # of the climb to the optima
    rounds: int
    enough: float  # the effective sample size that counts as done


def efforts(size: int, rough: bool = False) -> list[Effort]:
    """What to try in turn for `size` parameters. `rough` is as precise as the passes of `bnnet`."""
    if size > 3:  # long, curved ridges: the components need many rounds to spread along them
        first = Effort(8, 64, 128, steps=25, rounds=2 * size - 2, enough=48 if rough else 200)
    elif rough:
        first = Effort(4, 32, 64, steps=12, rounds=2, enough=48)
    else:
        first = Effort(4, 64, 256, steps=14, rounds=3, enough=150)
    return [
        first,
        first._replace(steps=50, rounds=first.rounds + 6, enough=first.enough * 2 / 3),
        first._replace(steps=300, rounds=first.rounds + 20),
    ]


def prepare(problem: Problem) -> Solver:
    condense = problem.condenser(problem.noise == "rician")
    attempts = [attempt(problem, effort) for effort in efforts(len(problem.prior))]
    return Solver(partial(escalate, condense, attempts), INTERVAL, calibrated=True)


def attempt(problem: Problem, effort: Effort) -> Attempt:
    """The sampler at one level of effort."""
    arguments = cache(partial(_arguments, len(problem.prior), problem.settings, effort))
    return Attempt(lambda design, curves: _sample(design, *arguments(), curves), effort.enough)


def _arguments(size: int, settings: Settings, effort: Effort) -> tuple[Array, ...]:
    rng = np.random.default_rng([settings.seed, effort.rounds])
    dof = mixture.degrees_of_freedom(size)

    def points(count: int, final: bool) -> np.ndarray:
        """Dealt out in turn, so that each component's share and their union are both even."""
        whole = student_points(count * effort.components, size, dof, rng, final)
        return whole.reshape(-1, count, effort.components).swapaxes(1, 2)

    adapting = np.stack([points(effort.adapting, final=False)[:-1] for _ in range(3)])
    final = points(effort.final, final=True)
    scalars = np.int32(effort.steps), np.int32(effort.rounds), np.float32(settings.level)
    return jax.device_put((adapting, final, *scalars))


@tiled(lambda design, _, final, *rest: design.rows * final[0].size)
def _sample(
    design: Design,
    adapting: Array,
    final: Array,
    steps: Array,
    rounds: Array,
    level: Array,
    curves: Curves,
) -> tuple[Voxels, Array]:
    proposal = jax.lax.fori_loop(
        0,
        rounds,
        lambda i, last: mixture.adapt(design, curves, last, adapting[i % len(adapting)]),
        mixture.from_optima(design, curves, final.shape[1], steps),
    )
    signs = random_signs(design.size, curves)
    points = [axis[:, None] * sign for axis, sign in zip(final, signs, strict=False)]
    draws, _, _ = mixture.draw(design, curves, proposal, points)
    summary = summarise(design, curves, draws, final[-1].ravel(), level)
    return to_voxels(design, curves, summary, posterior=True), draws.effective
