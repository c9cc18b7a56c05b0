"""Training of the default network: maximum likelihood of the truth on simulated voxels."""

from dataclasses import asdict
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from ivim_bnnet.errors import InputError
from ivim_bnnet.networks.cache import cached
from ivim_bnnet.networks.calibrated import proposal as calibrated
from ivim_bnnet.networks.file import Network
from ivim_bnnet.numerics.curves import condense
from ivim_bnnet.numerics.design import Design, make_design
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.priors import Prior, draw_units, values_at
from ivim_bnnet.physics.protocol import nominal
from ivim_bnnet.physics.ranges import Range
from ivim_bnnet.physics.simulation import add_noise
from ivim_bnnet.runtime import fused_kernel

Array = jax.Array
RECIPE = 1  # raised when training changes, so that cached networks are trained again
DROPOUT = 0.05  # docs/methods.md has the measurement
STEPS = 24000
SNR_RANGE = (1.5, 300.0)  # above it the posterior is so narrow that Gauss-Newton finds it sooner
_LEARNING_RATE, _BATCH, _MASKS = 1.2e-2, 256, 4
_GROUPS, _GROUP = 100, 4096  # of simulated voxels
_STRIDE = 500  # steps between updates of the progress bar


def settings_of(model: Model, prior: Prior) -> dict[str, Any]:
    """The part of a network's settings that a fit must share with it."""
    return {"model": model.name, "prior": {name: asdict(span) for name, span in prior.items()}}


def cached_calibrated(
    bvals: np.ndarray, model: Model, prior: Prior, *, seed: int, progress: bool
) -> Network:
    """The network for this protocol, whatever its order and jitter, trained if need be."""
    protocol = np.sort(nominal(bvals))
    train = partial(train_calibrated, protocol, model, prior, seed=seed, progress=progress)
    key = {**settings_of(model, prior), "seed": seed, "recipe": RECIPE}
    return cached("calibrated", protocol, key, train)


def train_calibrated(
    bvals: np.ndarray,
    model: Model,
    prior: Prior,
    *,
    seed: int = 0,
    dropout: float | None = None,
    steps: int | None = None,
    progress: bool = False,
) -> Network:
    """One network for all noise levels and both kinds of noise. `prior` is a resolved one."""
    rate = DROPOUT if dropout is None else dropout
    if not 0 <= rate < 1:
        raise InputError(f"The dropout rate must be at least 0 and below 1, not {rate}.")
    if steps is None:
        steps = STEPS * (2 if len(prior) > 3 else 1)
    bvals = np.sort(bvals)
    rng = np.random.default_rng(seed)
    designs = [make_design(bvals, model, prior, rician) for rician in (False, True)]
    design = designs[0]
    with tqdm(total=steps, desc="Training for this protocol", disable=not progress) as bar:
        groups = [_examples(designs[i % 2], bvals, rng) for i in range(_GROUPS)]
        examples = np.concatenate(groups, axis=1)[:, rng.permutation(_GROUPS * _GROUP)]
        weights = calibrated.initial_weights(len(examples) - design.size, design.size, rng)
        state = (weights, _optimiser(steps).init(weights))
        dof = calibrated.degrees_of_freedom(design.volumes, design.size)
        examples = jax.device_put(examples)
        for done in range(0, steps, _STRIDE):
            count = min(_STRIDE, steps - done)
            starts = rng.integers(examples.shape[1] - _BATCH, size=count)
            masks = calibrated.dropout_masks(state[0], (count, _MASKS), rate, rng)
            state, loss = _descend(state, examples, starts, masks, dof, design.size, steps)
            bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
            bar.update(count)
    modes, spectrum = _leading(design)
    arrays = {
        **state[0],
        "modes": np.asarray(modes) @ np.asarray(design.basis),
        "spectrum": spectrum,
    }
    settings = {"seed": seed, "dropout": rate, "steps": steps, "dof": dof, "loss": float(loss)}
    return Network("calibrated", bvals, settings_of(model, prior) | settings, arrays)


def _leading(design: Design) -> tuple[Array, Array]:
    return design.modes[: calibrated.MODES], design.spectrum[: calibrated.MODES]


def _examples(design: Design, bvals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Columns of true latent variables above the network's inputs."""
    units = draw_units(design.model, design.prior, _GROUP, rng).clip(1e-6, 1 - 1e-6)
    truth = dict(zip(design.prior, values_at(design.prior, units.astype(np.float32)), strict=True))
    snr = Range(*SNR_RANGE, log=True).at(np, rng.random(_GROUP, np.float32))
    truth["S0"] = snr * (rng.random(_GROUP) > 0.04)  # the rest is background
    noise = "rician" if design.rician else "gaussian"
    clean = design.model.signal(bvals, truth)
    some = slice(_GROUP // 4)
    clean[some] += _misfit(design, units[:, some], rng)
    # In real scans flow and motion add scatter in proportion to the signal, but no noise floor.
    moving = slice(_GROUP // 8, _GROUP * 3 // 8)
    motion = rng.uniform(0, 0.5, (_GROUP // 4, 1)) * np.minimum(1, 6 / snr[moving, None])
    clean[moving] = add_noise(clean[moving], clean[moving] * motion, "gaussian", rng)
    signals = add_noise(clean, 1.0, noise, rng)
    return np.vstack([np.float32(np.log(units / (1 - units))), _inputs(design, signals)])


def _misfit(design: Design, units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Departures from the model, (voxels, volumes), of up to several sigma in a shell's mean.

    Real scans have them, and a network that has seen none is lost there. The part that the model
    can follow is sized as the likelihood expects from the rest, so the truth stays a fair draw.
    """
    nodes, roots, basis = jax.device_get((design.nodes, design.roots, design.basis))
    nudged = units[..., None] + 1e-4 * np.eye(design.size, design.size + 1)[:, None]
    tissue = dict(zip(design.prior, values_at(design.prior, nudged), strict=True))
    tangent, _ = np.linalg.qr((design.model.signal(nodes, tissue) * roots).swapaxes(1, 2))
    error = rng.normal(size=(len(tangent), len(nodes), 1)) * rng.exponential(
        2, (len(tangent), 1, 1)
    )
    error -= tangent @ (tangent.swapaxes(1, 2) @ error)
    seen = (
        np.linalg.norm(error, axis=1, keepdims=True)
        / max(design.volumes - design.size - 1, 1) ** 0.5
    )
    error += seen * tangent @ rng.normal(size=(len(tangent), tangent.shape[2], 1))
    return np.float32(error[..., 0]) @ basis


@fused_kernel
def _inputs(design: Design, signals: Array) -> Array:
    return calibrated.features(condense(design, signals.T), *_leading(design))


def _optimiser(steps: int) -> Any:
    import optax  # a third of a second that a fit with a cached network does not need

    schedule = optax.warmup_cosine_decay_schedule(0.0, _LEARNING_RATE, steps // 20, steps)
    return optax.flatten(optax.chain(optax.clip_by_global_norm(2.0), optax.adam(schedule, b2=0.99)))


@partial(fused_kernel, static_argnums=(5, 6))
def _descend(
    state: tuple, examples: Array, starts: Array, masks: Array, dof: int, size: int, steps: int
) -> tuple[tuple, Array]:
    def loss(weights: calibrated.Weights, batch: Array, mask: Array) -> Array:
        proposal = calibrated.propose(weights, batch[size:], mask)
        return -calibrated.log_density(proposal, batch[:size], dof).mean()

    def step(state: tuple, each: tuple[Array, Array]) -> tuple[tuple, Array]:
        batch = jax.lax.dynamic_slice_in_dim(examples, each[0], _BATCH, axis=1)
        value, gradient = jax.value_and_grad(loss)(state[0], batch, each[1])
        # One truth far outside its proposal can overflow, and must not undo the training.
        gradient = jax.tree.map(lambda g: jnp.where(jnp.isfinite(value), g, 0), gradient)
        updates, moments = _optimiser(steps).update(gradient, state[1])
        return (jax.tree.map(jnp.add, state[0], updates), moments), value

    state, losses = jax.lax.scan(step, state, (starts, masks))
    return state, jnp.median(losses)
