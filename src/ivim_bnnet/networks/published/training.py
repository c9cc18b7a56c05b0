"""Self-supervised training of the published network, on simulations or on scans."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm
lazy import optax

from ivim_bnnet.errors import InputError
from ivim_bnnet.networks.cache import cached
from ivim_bnnet.networks.file import Network
from ivim_bnnet.networks.published import network as published
from ivim_bnnet.networks.published.recipe import MAX_WIDTH, SCHEDULES, Recipe
from ivim_bnnet.numerics.backend import dense_kernel
from ivim_bnnet.physics.simulation import simulate

BATCH = 128
PATIENCE = 10  # epochs
MOMENTUM = 0.1  # of batch norm's running statistics
SIMULATED_VOXELS = 100_000
VALIDATION_VOXELS = 4096  # of the tenth that is held out
FEWEST_VOXELS = 2 * BATCH

Weights = dict[str, Any]


def cached_published(bvals: np.ndarray, recipe: Recipe, *, progress: bool = False) -> Network:
    """`train_published` on simulations, unless the cache has its result."""
    train = functools.partial(train_published, bvals, recipe, progress=progress)
    return cached("published", bvals, recipe.settings(), train)


def train_published(
    bvals: np.ndarray,
    recipe: Recipe | None = None,
    *,
    signals: np.ndarray | None = None,
    progress: bool = False,
) -> Network:
    """Train on `signals`, (voxels, volumes) of tissue, or else on the recipe's simulation."""
    recipe = recipe or Recipe()
    width = recipe.width or bvals.size
    if width > MAX_WIDTH:
        raise InputError(
            f"The published network is as wide as there are volumes, and {width} is above the "
            f"limit of {MAX_WIDTH}. Train one with a smaller --width, or use --method bnnet."
        )
    settings: dict[str, Any] = recipe.settings() | {"width": width}
    settings["ranges"] = published.widened(published.covering(settings["prior"]))
    if signals is None:
        snr = np.resize(np.array(recipe.snr, float), SIMULATED_VOXELS)
        signals = simulate(
            bvals, snr.size, snr, prior=recipe.prior, noise=recipe.noise, seed=2**31 + recipe.seed
        ).signals  # that seed is none that a test of the network would use
    elif len(signals) < FEWEST_VOXELS:
        raise InputError(
            f"Training needs at least {FEWEST_VOXELS} voxels with signal, and there are "
            f"{len(signals)}. Give more scans, or leave out --data to train on simulations."
        )
    else:
        settings |= {"snr": None, "noise": None, "scan_voxels": len(signals)}
    inputs, _ = published.normalise(np.asarray(signals, np.float32), bvals)
    weights, history = _optimise(inputs, bvals, recipe, settings, progress)
    weights["weight0"] = _average_repeats(weights["weight0"], bvals)
    network = Network("published", bvals, settings | {"validation_loss": history}, weights)
    return published.unswapped(network, inputs[:: 1 + len(inputs) // VALIDATION_VOXELS])


def _average_repeats(weight: np.ndarray, bvals: np.ndarray) -> np.ndarray:
    """Treat all repeats of a b-value alike, so that their order in a scan cannot matter."""
    same = bvals[:, None] == bvals
    return (weight @ (same / same.sum(axis=0))).astype(np.float32)


def _optimise(
    inputs: np.ndarray, bvals: np.ndarray, recipe: Recipe, settings: dict[str, Any], progress: bool
) -> tuple[Weights, list[float]]:
    """The weights with the lowest validation loss, and that loss after every epoch."""
    rng = np.random.default_rng(recipe.seed)
    held_out, pool = np.split(rng.permutation(len(inputs)), [len(inputs) // 10])
    validation = inputs[np.resize(held_out, VALIDATION_VOXELS)]
    learned, running = _initial(rng, bvals.size, settings["width"], recipe.depth)
    state = (learned, running, _adam().init(learned))
    fixed = {
        "bvals": bvals.astype(np.float32),
        "ranges": settings["ranges"].astype(np.float32),
        "dropout": np.float32(recipe.dropout),
    }
    layers = published.dropout_layers(recipe.depth, recipe.placement)

    def chances(*batches: int, voxels: int) -> np.ndarray:
        # NumPy draws these several times faster than JAX does on a CPU.
        shape = (*batches, layers, 4, settings["width"], voxels)
        words = rng.bit_generator.random_raw(np.prod(shape) // 4)
        return words.view(np.uint16).reshape(shape)

    validation_chances = chances(voxels=VALIDATION_VOXELS)
    best, history = state, [np.inf]
    epochs = _learning_rates(recipe)
    with tqdm(epochs, desc="Training", unit=" epochs", disable=not progress) as bar:
        for epoch in bar:
            for rates in epoch.reshape(-1, 50):  # in short runs, whose batches stay in the cache
                batches = inputs[rng.choice(pool, (rates.size, BATCH))]
                dice = chances(rates.size, voxels=BATCH)
                state = jax.block_until_ready(_steps(state, batches, dice, rates, fixed))
            loss = float(_validate(*state[:2], validation, validation_chances, fixed))
            if not np.isfinite(loss):
                raise RuntimeError("Training diverged.")
            best = state if loss < min(history) else best
            history.append(loss)
            bar.set_postfix_str(f"validation loss {min(history):.3g}")
            if len(history) - 1 - np.argmin(history) >= PATIENCE:
                break
    return jax.device_get(best[0] | best[1]), history[1:]


def _adam() -> Any:
    return optax.scale_by_adam(b2=0.99)  # the usual 0.999 remembers too long for a short run


def _learning_rates(recipe: Recipe) -> np.ndarray:
    """(epochs, batches)."""
    schedule = SCHEDULES[recipe.schedule]
    time = np.linspace(0, 1, (recipe.epochs or schedule.epochs) * schedule.batches)
    share = np.interp(time, [0, 0.3, 1], [0.04, 1, 0]) if schedule.cycle else np.ones_like(time)
    return (schedule.learning_rate * share).astype(np.float32).reshape(-1, schedule.batches)


def _initial(rng: np.random.Generator, inputs: int, width: int, depth: int) -> list[Weights]:
    """The learned weights, drawn as PyTorch draws them, and the running statistics."""
    learned, running = {}, {}
    sizes = [inputs, *[width] * depth, 1]
    for i in range(depth + 1):
        bound = sizes[i] ** -0.5
        learned[f"weight{i}"] = rng.uniform(-bound, bound, (4, sizes[i + 1], sizes[i]))
        learned[f"bias{i}"] = rng.uniform(-bound, bound, (4, sizes[i + 1]))
        if i < depth:
            learned[f"scale{i}"] = running[f"variance{i}"] = np.ones((4, width))
            learned[f"shift{i}"] = running[f"mean{i}"] = np.zeros((4, width))
    return jax.tree.map(lambda array: jax.device_put(array.astype(np.float32)), [learned, running])


def _loss(
    learned: Weights, running: Weights, inputs: Any, chances: Any, fixed: Weights, *, training: bool
) -> tuple[Any, Weights]:
    """The mean squared error of the rebuilt signal, and the statistics that batch norm used."""
    x, depth = inputs.T, len(running) // 2
    used: Weights = {}
    for i in range(depth):
        x = learned[f"weight{i}"] @ x + learned[f"bias{i}"][..., None]
        mean = x.mean(axis=-1) if training else running[f"mean{i}"]
        variance = x.var(axis=-1) if training else running[f"variance{i}"]
        used |= {f"mean{i}": mean, f"variance{i}": variance}
        gain = learned[f"scale{i}"] * jax.lax.rsqrt(variance + published.BATCH_NORM_EPSILON)
        x = (x - mean[..., None]) * gain[..., None] + learned[f"shift{i}"][..., None]
        x = published.elu(jnp, x)
        if i < len(chances):
            x = jnp.where(chances[i] >= fixed["dropout"] * 2**16, x / (1 - fixed["dropout"]), 0)
    logits = (learned[f"weight{depth}"] @ x)[:, 0] + learned[f"bias{depth}"]
    d, perfusion, dstar, tissue = published.onto_ranges(jnp, logits, fixed["ranges"])[..., None]
    rebuilt = tissue * _decay(fixed["bvals"] * d) + perfusion * _decay(fixed["bvals"] * dstar)
    return jnp.mean((rebuilt - inputs) ** 2), used


def _decay(exponent: Any) -> Any:
    # The widened ranges allow negative rates. One exp(30) would freeze Adam for good, so far
    # above any real signal the curve goes on as a straight line.
    return jnp.exp(-jnp.maximum(exponent, -1)) * (1 + jnp.maximum(-1 - exponent, 0))


@dense_kernel
def _steps(state: Any, batches: Any, chances: Any, rates: Any, fixed: Weights) -> Any:
    def step(state: Any, given: Any) -> tuple[Any, None]:
        (learned, running, adam), (batch, chance, rate) = state, given
        gradient, used = jax.grad(_loss, has_aux=True)(
            learned, running, batch, chance, fixed, training=True
        )
        direction, adam = _adam().update(gradient, adam)
        learned = jax.tree.map(lambda weight, move: weight - rate * move, learned, direction)
        running = jax.tree.map(
            lambda old, new: MOMENTUM * new + (1 - MOMENTUM) * old, running, used
        )
        return (learned, running, adam), None

    return jax.lax.scan(step, state, (batches, chances, rates))[0]


@dense_kernel
def _validate(learned: Weights, running: Weights, inputs: Any, chances: Any, fixed: Weights) -> Any:
    return _loss(learned, running, inputs, chances, fixed, training=False)[0]
