"""Simulated voxels with known truth."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.errors import InputError
from ivim_bnnet.physics import magnitude
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.priors import PriorLike, draw_units, resolve_prior, values_at

PUBLISHED_SNRS = (5, 15, 20, 30, 50)
_MOST_DRAWS = 16  # the mean of more magnitudes is as good as Gaussian, so these are rescaled


class Simulation(NamedTuple):
    """`signals` is (voxels, volumes); `truth` holds (voxels,) for each of the model's names."""

    signals: np.ndarray
    truth: dict[str, np.ndarray]


def add_noise(
    signal: np.ndarray,
    sigma: ArrayLike,
    noise: str,
    rng: np.random.Generator,
    *,
    coils: int = 1,
    averages: float = 1,
    correlation: float = 0.0,
) -> np.ndarray:
    """`signal` in float32 with `gaussian` or `rician` noise of `sigma` in each channel.

    Magnitudes are the root sum of squares over `coils`, and `averages` of them are averaged.
    The channels have this `correlation` between neighbours along the last two axes.
    """
    if noise not in ("gaussian", "rician"):
        raise InputError(f"Simulated noise is gaussian or rician, not {noise!r}.")
    clean, scale = signal.astype(np.float32), np.asarray(sigma, np.float32)
    channel = _channel(signal.shape, correlation, rng)
    if noise == "gaussian":
        return clean + scale / np.float32(averages**0.5) * channel()

    def rest() -> np.ndarray:
        """The length of the noise in the channels that hold no signal."""
        if coils == 1:
            return channel()
        if correlation:
            return np.sqrt(sum(channel() ** 2 for _ in range(2 * coils - 1)))
        return np.sqrt(2 * rng.standard_gamma(coils - 0.5, signal.shape, np.float32))

    draws = min(max(round(averages), 1), _MOST_DRAWS)
    total = np.hypot(clean + scale * channel(), scale * rest())
    for _ in range(draws - 1):
        total += np.hypot(clean + scale * channel(), scale * rest())
    total /= draws
    if draws == averages:
        return total
    shape = magnitude.coils(coils)
    mean = magnitude.mean(np, clean.astype(float), scale * shape.power**-0.5, shape)
    return np.abs(mean + (total - mean) * (draws / averages) ** 0.5).astype(np.float32)


def _channel(
    shape: tuple[int, ...], correlation: float, rng: np.random.Generator
) -> Callable[[], np.ndarray]:
    """Draws noise of std 1. The taps (a, 1, a) correlate neighbours by 2a / (1 + 2a²)."""
    tap = correlation / (1 + (1 - 2 * correlation**2) ** 0.5)

    def draw() -> np.ndarray:
        values = rng.standard_normal(shape, np.float32)
        for axis in (-2, -1) if correlation else ():
            if shape[axis] > 2:
                beside = np.roll(values, 1, axis) + np.roll(values, -1, axis)
                values = (values + tap * beside) / (1 + 2 * tap**2) ** 0.5
        return values

    return draw


def unweighted(model: Model, acquisition: Acquisition, tissue: Mapping[str, Any]) -> np.ndarray:
    """The signal that an SNR refers to: that of b = 0, at the shortest echo time."""
    inputs = model.inputs(acquisition)
    inputs[0] = 0
    return model.signal_at(np.unique(inputs, axis=1), tissue).max(axis=-1)


def simulate(
    bvals: ArrayLike | Acquisition,
    voxels: int,
    snr: ArrayLike,
    *,
    model: str = "biexp",
    prior: PriorLike = "paper",
    noise: str = "gaussian",
    seed: int = 0,
) -> Simulation:
    """Draw tissues from `prior` with S0 = 1 and add noise at `snr` (one, or one a voxel).

    The SNR is that of one image at b = 0 and the shortest echo time, before any averaging. The
    defaults are the simulation of Zhang et al., ISMRM 2023, abstract 3876.
    """
    if voxels < 1 or not np.all(np.asarray(snr) > 0):
        raise InputError("A simulation needs at least one voxel and an SNR above 0.")
    if np.size(snr) not in (1, voxels):
        raise InputError(f"Give one SNR, or one for each of {voxels} voxels, not {np.size(snr)}.")
    rng = np.random.default_rng(seed)
    acquisition, definition = Acquisition.of(bvals), get_model(model)
    ranges = resolve_prior(prior, definition)
    drawn = values_at(ranges, draw_units(definition, ranges, voxels, rng))
    tissue = dict(zip(ranges, drawn, strict=True))
    clean = definition.signal(acquisition, {k: v.astype(np.float32) for k, v in tissue.items()})
    sigma = np.reshape(unweighted(definition, acquisition, tissue) / np.ravel(snr), (-1, 1))
    averages = np.ones(len(acquisition)) if acquisition.averages is None else acquisition.averages
    signals = np.empty_like(clean, np.float32)
    for count in np.unique(averages):
        alike = averages == count
        signals[:, alike] = add_noise(clean[:, alike], sigma, noise, rng, averages=count)
    return Simulation(signals, definition.complete(tissue) | {"S0": np.ones(voxels)})
