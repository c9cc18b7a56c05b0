"""Train the network for a fixed number of steps, on examples that arrive while it learns."""

from collections.abc import Callable, Iterator, Sequence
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
_ARRIVING = 0.75  # of the steps: by then all examples are in use
_REPORTS = 25
_RATE = 4e-3
# The likelihood alone cares most for smooth tissue, where errors are small already.
_SQUARED_ERROR = 2.0
# The least squared error lies between a small lesion and its surroundings. This pushes back.
_CONTRAST = 1.0
# A user has one scan, and narrow intervals there are worse than wide ones elsewhere. So an example
# counts e times more for the intervals if its coverage is lower by this much, within these limits.
_SHORTFALL, _EMPHASIS = 0.1, (0.6, 3.0)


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


def loss(weights: Weights, examples: Sequence[Example]) -> tuple[jax.Array, jax.Array]:
    """Of examples of one length. Also returns, by slot, the mean square error over the voxel
    fit's, and the 90% coverage."""
    example = join(jnp, examples)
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
    error, counts = jax.lax.stop_gradient(error), importance > 0
    of_spread = jnp.log(found.std / inputs.noise.T) + _half_square(error / found.std)
    of_spread += _quantile_loss(found._replace(mean=fixed.mean, std=fixed.std), truth)
    of_spread += 0.3 * _correlation_loss(found.root, jnp.clip(error / fixed.std, -5, 5) * counts)

    def mean(values: jax.Array) -> jax.Array:
        return (values * counts).sum(axis=1) / (counts.sum(axis=1) + 1)

    before, after = (mean(_half_square(e / voxel_std)) for e in (error_of(inputs.value.T), error))
    held = (fixed.quantile(jnp, -1.645) <= truth) & (truth <= fixed.quantile(jnp, 1.645))
    hits, tries = (
        x.reshape(len(x), len(examples), -1).sum(axis=2) for x in (held * counts, counts)
    )
    emphasis = jnp.clip(jnp.exp((0.9 - hits / (tries + 1)) / _SHORTFALL), *_EMPHASIS)
    emphasis = jnp.repeat(emphasis, len(examples[0].truth), axis=1)
    total = (of_mean + of_spread * emphasis) * importance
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
    arriving: Iterator[list[Example]],
    parts: int,
    steps: int,
    batch: int,
    seed: int,
    log: Callable[[str], None],
) -> dict[str, np.ndarray]:
    """`arriving` gives `parts` lists of examples. Each step draws on a fixed number of them, so the
    result does not depend on how quickly they come."""
    rng, kept, taken = np.random.default_rng(seed), jax.device_put(next(arriving)), 1
    weights = initial_weights(kept[0].inputs.features.shape[1], rng)
    optimiser = optax.chain(
        optax.clip_by_global_norm(3.0), optax.contrib.muon(_RATE, weight_decay=0.02)
    )

    @jax.jit
    def step(weights: Any, state: Any, examples: list[Example], rate: float) -> tuple:
        (value, scores), slope = jax.value_and_grad(loss, has_aux=True)(weights, examples)
        change, state = optimiser.update(jax.tree.map(jnp.nan_to_num, slope), state, weights)
        return jax.tree.map(lambda w, c: w + rate * c, weights, change), state, (value, scores)

    state, recent = optimiser.init(weights), []
    for number in range(1, steps + 1):
        while taken < min(parts, parts * number / (_ARRIVING * steps)):
            kept, taken = kept + jax.device_put(next(arriving)), taken + 1
        rate = min(1, number / 200, 1.3 * (1 - number / steps))
        examples = [kept[i] for i in rng.integers(len(kept), size=batch)]
        weights, state, scores = step(weights, state, examples, float(rate))
        if number % 10 == 1:
            recent.append(jax.device_get(scores))
        if recent and number % (1 + steps // _REPORTS) == 0:
            value, (error, held) = (np.mean(x, axis=0) for x in zip(*recent, strict=True))
            log(
                f"Step {number}, {len(kept)} examples: loss {value:.3f}, "
                f"error {np.sqrt(error).round(3)}, coverage {held.round(3)}"
            )
            recent.clear()
    return jax.device_get(weights)
