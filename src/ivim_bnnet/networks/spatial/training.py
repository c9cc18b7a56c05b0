"""Train the network on examples that keep arriving while it learns."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import ndtr

from ivim_bnnet.networks.spatial.graph import ring
from ivim_bnnet.networks.spatial.network import (
    LOGARITHMIC,
    Posterior,
    VoxelInputs,
    Weights,
    forward,
    initial_weights,
)

_NORMALS = (-2.3, -1.6, -0.7, 0.7, 1.6, 2.3)  # where quantiles are scored
_BATCH = {"cpu": 3, "gpu": 24}  # examples
_KEPT = 6000
_RATE = 4e-3
# The likelihood alone cares most for smooth tissue, where errors are small already.
_SQUARED_ERROR = 2.0
# The least squared error lies between a small lesion and its surroundings. This pushes back.
_CONTRAST = 1.0


class Example(NamedTuple):
    """Voxels of a few scenes, as rows."""

    inputs: VoxelInputs
    steps: Any  # (6, rows)
    truth: Any  # (rows, SLOTS), in the space of `VoxelInputs.value`
    importance: Any  # (rows, SLOTS): 0 for an empty slot, and above 1 in a lesion or spot


def join(xp: Any, examples: Sequence[Example]) -> Example:
    """As one example."""
    starts = np.cumsum([0, *(len(example.truth) for example in examples)]).tolist()
    steps = [e.steps + start for e, start in zip(examples, starts, strict=False)]
    inputs = VoxelInputs(*map(xp.concatenate, zip(*(e.inputs for e in examples), strict=True)))
    truth = xp.concatenate([e.truth for e in examples])
    importance = xp.concatenate([e.importance for e in examples])
    return Example(inputs, xp.concatenate(steps, axis=1), truth, importance)


def loss(weights: Weights, example: Example) -> tuple[jax.Array, jax.Array]:
    """Also returns, by slot, the mean square error over the voxel fit's, and the 90% coverage."""
    inputs = example.inputs._replace(features=example.inputs.features.astype(jnp.float32))
    found = forward(jnp, weights, inputs, example.steps)
    truth, importance = example.truth.T, example.importance.T
    fixed: Posterior = jax.lax.stop_gradient(found)
    # Where the voxel fit is far too sure of itself, its errors would outweigh all other scenes'.
    voxel_std = jnp.maximum(jnp.hypot(inputs.noise, inputs.common).T, fixed.std)

    def error_of(mean: jax.Array) -> jax.Array:
        """Of the parameter itself, so that the estimate is its mean and not its logarithm's."""
        ratios = [jnp.exp(jnp.clip(x - fixed.mean, -9, 3)) for x in (mean, truth)]
        return jnp.where(LOGARITHMIC[:, None], ratios[0] - ratios[1], mean - truth)

    error = error_of(found.mean)
    around = example.truth[ring(jnp, example.steps[2:], 4)].mean(axis=1).T
    contrast = jnp.where(importance > 1, (truth - around) / voxel_std, 0)
    of_mean = _half_square(error / fixed.std) + _SQUARED_ERROR * _half_square(error / voxel_std)
    of_mean -= _CONTRAST * contrast / (1 + (contrast / 3) ** 2) * jnp.clip(error / voxel_std, -6, 6)
    # For the intervals every voxel counts once, or they would be too wide.
    error, counts = jax.lax.stop_gradient(error), importance > 0
    of_spread = jnp.log(found.std / inputs.noise.T) + _half_square(error / found.std)
    of_spread += _quantile_loss(found._replace(mean=fixed.mean, std=fixed.std), truth)
    of_spread += 0.3 * _correlation_loss(found.root, jnp.clip(error / fixed.std, -5, 5) * counts)

    def mean(values: jax.Array) -> jax.Array:
        return (values * counts).sum(axis=1) / (counts.sum(axis=1) + 1)

    before, after = (mean(_half_square(e / voxel_std)) for e in (error_of(inputs.value.T), error))
    held = (fixed.quantile(jnp, -1.645) <= truth) & (truth <= fixed.quantile(jnp, 1.645))
    total = of_mean * importance + of_spread * counts
    return total.mean(), jnp.stack([after / (before + 1e-9), mean(held)])


def _half_square(x: jax.Array) -> jax.Array:
    """Linear beyond 6 stds, so that one voxel cannot steer a step."""
    return optax.huber_loss(x, delta=6.0)


def _quantile_loss(found: Posterior, truth: jax.Array) -> jax.Array:
    # Intervals are clipped to the prior's range, so one holds f = 0 by reaching below it.
    truth = jnp.where((truth == 0) & ~LOGARITHMIC[:, None], -found.std, truth)
    total = jnp.zeros_like(truth)
    for normal in _NORMALS:
        above, chance = (truth - found.quantile(jnp, normal)) / found.std, float(ndtr(normal))
        total += jnp.maximum(chance * above, (chance - 1) * above) * (1 + abs(normal))
    return total / len(_NORMALS)


def _correlation_loss(root: Any, standard: jax.Array) -> jax.Array:
    """The Gaussian negative log-likelihood of each slot's error, given those before it."""
    white: list[jax.Array] = []
    for row, error in zip(root, standard, strict=True):
        white.append((error - sum(r * w for r, w in zip(row, white, strict=False))) / row[-1])
    return jnp.stack([jnp.log(row[-1]) + w**2 / 2 for row, w in zip(root, white, strict=True)])


def train(
    arrived: Callable[[], list[Example]],
    seconds: float,
    seed: int,
    log: Callable[[str], None],
    weights: Weights | None = None,
) -> dict[str, np.ndarray]:
    """`arrived` returns the examples that are new since its last call, all of one length.

    Training goes on from `weights`, if they are given.
    """
    end, rng = time.monotonic() + seconds, np.random.default_rng(seed)
    kept: deque[Example] = deque(maxlen=_KEPT)
    while not kept:
        time.sleep(0.1)
        kept.extend(jax.device_put(arrived()))
    weights = weights or initial_weights(kept[0].inputs.features.shape[1], rng)
    optimiser = optax.chain(
        optax.clip_by_global_norm(3.0), optax.contrib.muon(_RATE, weight_decay=0.02)
    )

    @jax.jit
    def step(weights: Any, state: Any, batch: list[Example], rate: float) -> tuple:
        (value, scores), slope = jax.value_and_grad(loss, has_aux=True)(weights, join(jnp, batch))
        change, state = optimiser.update(jax.tree.map(jnp.nan_to_num, slope), state, weights)
        return jax.tree.map(lambda w, c: w + rate * c, weights, change), state, (value, scores)

    state, steps, start = optimiser.init(weights), 0, time.monotonic()
    recent: list[Any] = []
    while (now := time.monotonic()) < end or not steps:
        kept.extend(jax.device_put(arrived()))
        rate = min(1, (steps + 1) / 200, 1.3 * max(end - now, 0) / abs(end - start))
        batch = [kept[i] for i in rng.integers(len(kept), size=_BATCH[jax.default_backend()])]
        weights, state, scores = step(weights, state, batch, float(rate))
        steps += 1
        if steps % 5 == 0:
            recent.append(jax.device_get(scores))
        if len(recent) == 300:
            value, (error, held) = (np.mean(x, axis=0) for x in zip(*recent, strict=True))
            log(
                f"{end - now:.0f} s left, step {steps}, {len(kept)} examples: loss {value:.3f}, "
                f"error {np.sqrt(error).round(3)}, coverage {held.round(3)}"
            )
            recent.clear()
    return jax.device_get(weights)
