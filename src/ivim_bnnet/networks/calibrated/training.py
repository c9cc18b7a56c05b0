"""Training of the default network: maximum likelihood of the truth on simulated voxels."""

import sys
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from tqdm import tqdm

from ivim_bnnet.errors import InputError
from ivim_bnnet.networks.calibrated import proposal
from ivim_bnnet.networks.calibrated.examples import (
    GROUP,
    examples,
    random_acquisition,
    random_prior,
)
from ivim_bnnet.networks.calibrated.store import DROPOUT, settings_of
from ivim_bnnet.networks.file import Network
from ivim_bnnet.numerics.backend import fused_kernel
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.priors import Prior, resolve_prior

Array = jax.Array
_LEARNING_RATE, _BATCH, _MASKS = 4e-3, 256, 2
# Steps and priors: more for the model that most fits use, and for those with the longest ridges.
_EFFORT = {
    "biexp": (100_000, 12),
    "freewater": (100_000, 3),
    "kurtosis": (200_000, 3),
    "triexp": (300_000, 3),
}
_STRIDE = 500  # steps between updates of the progress bar


def train_calibrated(
    acquisition: Acquisition,
    model: Model,
    prior: Prior,
    *,
    seed: int = 0,
    dropout: float = DROPOUT,
    steps: int = 20_000,
    progress: bool = False,
) -> Network:
    """A network for one protocol and resolved prior, for all levels and kinds of noise."""
    if not 0 <= dropout < 1:
        raise InputError(f"The dropout rate must be at least 0 and below 1, not {dropout}.")
    rng = np.random.default_rng(seed)
    groups = [examples(acquisition, model, prior, rng) for _ in range(max(4, steps // 100))]
    weights, settings = _learn(groups, len(prior), dropout, steps, rng, progress)
    settings |= {**settings_of(model, prior), "seed": seed}
    return Network("calibrated", np.sort(acquisition.bvals), settings, weights)


def train_shipped(model: Model) -> Network:
    """A network for every protocol and prior. Half of its examples have the `broad` one."""
    rng = np.random.default_rng(0)
    steps, priors = _EFFORT.get(model.name, (20_000, 3))
    named = [resolve_prior(name, model) for name in ("broad", "paper")]
    chosen = [*named, *(random_prior(model, rng) for _ in range(priors - 2))]
    rows = 16 if len(model.parameters) <= 3 and not model.columns else 64 if model.columns else 20
    total = steps * _BATCH // GROUP // 12  # each example is seen about twelve times
    shares = [total // 2, *[total // (2 * priors - 2)] * (priors - 1)]
    groups = [
        examples(random_acquisition(model, rng, rows), model, prior, rng, rows)
        for prior, count in zip(chosen, shares, strict=True)
        for _ in range(count)
    ]
    weights, settings = _learn(
        groups, len(model.parameters), DROPOUT, steps, rng, sys.stderr.isatty()
    )
    return Network("calibrated", np.empty(0), settings | {"model": model.name}, weights)


def _learn(
    groups: list[np.ndarray],
    size: int,
    rate: float,
    steps: int,
    rng: np.random.Generator,
    progress: bool,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The weights, and what a network's file says of their training."""
    table = np.concatenate([group.T[np.isfinite(group).all(axis=0)] for group in groups])
    table = jax.device_put(table[rng.permutation(len(table))])
    weights = proposal.initial_weights(table.shape[1] - size - 1, size, rng)
    state = (weights, _optimiser(steps).init(weights))
    with tqdm(total=steps, desc="Training", disable=not progress) as bar:
        for done in range(0, steps, _STRIDE):
            count = min(_STRIDE, steps - done)
            starts = rng.integers(len(table) - _BATCH, size=count)
            masks = proposal.dropout_masks(state[0], (count, _MASKS), rate, rng)
            state, loss = _descend(state, table, starts, masks, size, steps)
            bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
            bar.update(count)
    if not np.isfinite(loss):
        raise FloatingPointError("The training diverged.")
    return state[0], {"dropout": rate, "steps": steps, "loss": float(loss)}


def _optimiser(steps: int) -> Any:
    schedule = optax.warmup_cosine_decay_schedule(0.0, _LEARNING_RATE, steps // 20, steps)
    return optax.flatten(optax.chain(optax.clip_by_global_norm(2.0), optax.adam(schedule, b2=0.99)))


@partial(fused_kernel, static_argnums=(4, 5))
def _descend(
    state: tuple, table: Array, starts: Array, masks: Array, size: int, steps: int
) -> tuple[tuple, Array]:
    def loss(weights: proposal.Weights, batch: Array, mask: Array) -> Array:
        passes = proposal.in_passes(weights, proposal.propose(weights, batch[size + 1 :]), mask)
        return -proposal.log_density(passes, batch[:size], batch[size, :, None]).mean()

    def step(state: tuple, each: tuple[Array, Array]) -> tuple[tuple, Array]:
        batch = jax.lax.optimization_barrier(jax.lax.dynamic_slice_in_dim(table, each[0], _BATCH).T)
        value, gradient = jax.value_and_grad(loss)(state[0], batch, each[1])
        # One truth far outside its proposal can overflow, and must not undo the training.
        gradient = jax.tree.map(lambda g: jnp.where(jnp.isfinite(g), g, 0), gradient)
        updates, moments = _optimiser(steps).update(gradient, state[1])
        return (jax.tree.map(jnp.add, state[0], updates), moments), value

    state, losses = jax.lax.scan(step, state, (starts, masks))
    return state, jnp.median(losses)
