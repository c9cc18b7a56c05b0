"""`ivim-net` and `bnnet-paper`: the published network, with its dropout off and on."""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.methods.contract import Problem, Solver, Voxels
from ivim_bnnet.methods.outputs import diagnose
from ivim_bnnet.networks.file import Network, alignment, check_bvals, load_network
from ivim_bnnet.networks.published import network as published
from ivim_bnnet.networks.published.network import Folded
from ivim_bnnet.networks.published.recipe import Recipe
from ivim_bnnet.networks.published.training import cached_published
from ivim_bnnet.numerics.backend import dense_kernel, in_blocks, kernel, on_cpu
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design, make_condenser
from ivim_bnnet.numerics.sums import Samples
from ivim_bnnet.physics.priors import Prior
from ivim_bnnet.physics.status import Status
lazy from ivim_bnnet.networks.published.kernel import all_passes, pack

Array = jax.Array
BLOCK = 512  # voxels in one call; a single pass has room for more
LARGEST_LEVEL = 1e37  # S0 and its interval, some times this, must still fit float32


def prepare(problem: Problem) -> Solver:
    settings = problem.settings
    network = _network(problem)
    dropout = "passes" in settings.definition.reads
    folded = published.fold(network, dropout=dropout)
    matrix = alignment(problem.bvals, network.bvals).astype(np.float32)
    folded.weights[0] = folded.weights[0] @ matrix.T  # it now takes the data's own volumes
    shares = jax.device_put(matrix @ published.lowest_share(network.bvals))
    bank = np.empty((1, 0, *folded.biases[0].shape), bool)  # one pass that drops nothing
    if dropout:
        bank = published.mask_bank(network, settings.passes, settings.seed)
    all_passes = _evaluator(folded, bank)
    condense = make_condenser(problem.acquisition, problem.model, _bounds(network))
    reach = np.float32(NormalDist().inv_cdf((1 + settings.level) / 2))
    summarise = partial(_summarise, condense.design, *jax.device_put([folded.ranges, reach]))

    def solve(samples: Samples) -> Voxels:
        signals, (_, curves) = samples.signals, condense(samples)
        if samples.weights is not None:  # the network takes every volume
            means = curves.means[: len(condense.nodes.roots)] * curves.scale
            signals = np.where(samples.weights > 0, signals, (condense.nodes.expand @ means).T)

        def run(block: tuple[np.ndarray, Curves], count: int) -> Voxels:
            rows = signals[block[0][0] :][:count]
            if count < size:
                rows = np.pad(rows, ((0, size - count), (0, 0)), constant_values=1)
            inputs, level = _normalise(rows, shares)
            return summarise(block[1], level, all_passes(inputs))

        return in_blocks(run, (np.arange(len(signals)), curves), size)

    size = BLOCK if dropout else 4 * BLOCK
    return Solver(
        solve,
        interval="The mean ± a normal multiple of the std over the dropout passes. This spread "
        "is not a calibrated interval: it holds the truth less often than its level says."
        if dropout
        else "This method has no uncertainty.",
        details={"network_hash": network.hash, "network": network.settings},
    )


def _network(problem: Problem) -> Network:
    settings = problem.settings
    if settings.network is None:
        noise = None if settings.noise == "auto" else settings.noise
        recipe = Recipe.for_method(
            settings.method, prior=problem.prior, noise=noise, seed=settings.seed
        )
        return cached_published(
            np.sort(problem.acquisition.shells.nominal), recipe, progress=problem.progress
        )
    network = load_network(settings.network, "published")
    check_bvals(network, problem.bvals)
    if "passes" in settings.definition.reads and not network.settings["dropout"]:
        raise InputError(
            f"The network {settings.network} was trained without dropout, so its passes cannot "
            "differ. Use --method ivim-net."
        )
    named = {
        "prior": None
        if settings.prior is None
        else Recipe(prior=problem.prior).settings()["prior"],
        "noise": None if settings.noise == "auto" else settings.noise,
    }
    for name, value in named.items():
        if value is not None and network.settings.get(name) not in (None, value):
            raise InputError(
                f"The network {settings.network} was trained with another {name}, which a fit "
                f"cannot change. Leave out --{name} or --network."
            )
    return network


def _bounds(network: Network) -> Prior:
    """For the status bits: the output ranges before widening. Nothing holds an estimate to them."""
    d, f, dstar, _ = published.covering(network.settings.get("prior", {})).tolist()
    return Prior(D=d, f=f, Dstar=dstar)


def _evaluator(folded: Folded, bank: np.ndarray) -> Callable[[Array], Any]:
    """From normalised inputs to the last layer's values, (passes, 4, voxels)."""
    if on_cpu() and len(folded.weights) == 3 and bank.size:
        packed = pack(folded, bank)
        return lambda inputs: all_passes(packed, np.asarray(inputs))
    return partial(_plain_passes, *jax.device_put([folded, bank]))


@kernel
def _normalise(block: Array, shares: Array) -> tuple[Array, Array]:
    with jax.default_matmul_precision("highest"):
        return published.divide_by_mean(jnp, block, shares)


@dense_kernel
def _plain_passes(folded: Folded, bank: Array, inputs: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return jax.lax.map(partial(published.forward, jnp, folded, inputs), bank, batch_size=8)


@kernel
def _summarise(
    design: Design, ranges: Array, reach: Array, curves: Curves, level: Array, logits: Array
) -> Voxels:
    passes = published.parameters(jnp, published.onto_ranges(jnp, logits.swapaxes(0, 1), ranges))
    mean = passes.mean(axis=1)
    std, pairs = _spread(passes - mean[:, None])
    # The output ranges overlap, and in noise or fluid D* can come out at or below D.
    floor = mean[0] + 1e-6
    estimate = mean.at[2].max(floor)
    sigma, status = diagnose(design, curves, estimate, std)
    status |= (mean[2] < floor) * np.uint8(Status.AT_BOUND)
    units = jnp.ones_like(std).at[3].set(jnp.minimum(level, LARGEST_LEVEL))
    estimate, std = estimate * units, std * units
    return Voxels(
        estimate, std, estimate - reach * std, estimate + reach * std, pairs, sigma, status
    )


def _spread(deviations: Array) -> tuple[Array, Array]:
    """The stds and correlations over the passes, from (4, passes, voxels)."""
    _, passes, voxels = deviations.shape
    if passes == 1:
        return jnp.full((4, voxels), np.nan), jnp.full((6, voxels), np.nan)
    length = jnp.sqrt((deviations**2).sum(axis=1) + 1e-24)
    unit = deviations / length[:, None]
    pairs = jnp.stack([(unit[i] * unit[j]).sum(axis=0) for i, j in combinations(range(4), 2)])
    return length / (passes - 1) ** 0.5, pairs.clip(-1, 1)
