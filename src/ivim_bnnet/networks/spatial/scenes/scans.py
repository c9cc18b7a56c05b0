"""Random protocols, voxel sizes, masks, noise and faults."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import affine_transform, gaussian_filter, median_filter
from scipy.signal import resample

from ivim_bnnet.arrays import single
from ivim_bnnet.networks.spatial.scenes.fields import Rng, log_uniform, smooth_field
from ivim_bnnet.networks.spatial.scenes.tissue import Tissue, draw_tissue
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.breathing import Breaths
from ivim_bnnet.physics.faults import Slab, dropout_loss
from ivim_bnnet.physics.model import Model, Role
from ivim_bnnet.physics.priors import Prior
from ivim_bnnet.physics.simulation import unweighted
from ivim_bnnet.scan import Grid, Scan

_SHAPES = {(44, 44, 6): 0.5, (38, 38, 10): 0.34, (64, 64, 2): 0.04, (80, 80, 1): 0.12}
_QUIET = 0.125  # of the noise: well below what the neighbours leave of it


class Scene(NamedTuple):
    scan: Scan
    mask: np.ndarray | None
    tissue: Tissue
    # The voxels whose signal is not that of their `tissue`, since they mix unlike tissues, and
    # that signal with far less noise. A fit to it stands for their truth.
    mixed: np.ndarray
    quiet: np.ndarray


def draw_acquisition(rng: Rng, model: Model, shells: int) -> Acquisition:
    """With this many b-values."""
    top = rng.uniform(0.5, 1) * model.max_b
    second = log_uniform(rng, 5, 50 if shells < 8 else 20)
    # From even steps in the logarithm of b towards even steps in its root.
    power = rng.uniform(0.01, 0.3)
    places = np.arange(shells - 1) + np.pad(rng.uniform(-0.3, 0.3, shells - 3), 1)
    values = np.interp(places, [0, shells - 2], np.array([second, top]) ** power) ** (1 / power)
    values = np.array([0 if rng.random() < 0.93 else second / 2, *values])
    repeats = rng.choice([1, 2, 3, 4, 6, 9], p=[0.22, 0.13, 0.3, 0.1, 0.15, 0.1])
    counts = repeats * rng.lognormal(0, rng.choice([0, 0, 0.5]), shells)
    bvals = np.repeat(values, np.clip(counts.round(), 1, 16).astype(int))
    if model.columns:
        bvals = np.tile(bvals[:: 1 + len(bvals) // 40], 2)
    second_half = np.arange(len(bvals)) >= len(bvals) / 2
    columns = {
        "te": rng.uniform(45, 65) + second_half * rng.uniform(15, 50),
        "cvals": second_half * np.sqrt(bvals * rng.uniform(0.01, 0.08)),
        "bvecs": rng.dirichlet([0.5] * 3, len(bvals)) ** 0.5 * rng.choice([-1, 1], (len(bvals), 3)),
    }
    averages = np.ceil(1 + rng.uniform(1, 9) * bvals / top) if rng.random() < 0.12 else None
    return Acquisition(bvals, averages, **{name: columns[name] for name in model.columns})


def draw_scene(
    rng: Rng, acquisition: Acquisition, model: Model, prior: Prior, noise: str, robust: bool
) -> Scene:
    """Only a scene for a `robust` fit has what a plain one gets wrong whatever its neighbours."""
    shape = list(_SHAPES)[rng.choice(len(_SHAPES), p=list(_SHAPES.values()))]
    side = rng.uniform(1, 4)
    oblong = rng.lognormal(0, 0.2) if rng.random() < 0.15 else 1
    thick = side * max(oblong, 1) * (1 if rng.random() < 0.15 else log_uniform(rng, 1.2, 4))
    spacing = np.array([side, side * oblong, thick])
    filling = rng.choice([1, 4 / 3, 1.5, 2], p=[0.8, 0.03, 0.04, 0.13])
    acquired = (*(round(n / filling) for n in shape[:2]), shape[2])
    tissue = draw_tissue(rng, model, prior, acquired, spacing)

    def named(values: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip([*prior, "S0"], single(values), strict=True))

    def signal_of(pulse: np.ndarray) -> np.ndarray:
        total = np.zeros((*acquired, len(acquisition)), np.float32)
        for each, share in tissue.layers or [(tissue.values, 1)]:
            values = named(each)
            caught = {name: values[name] * np.exp(pulse) for name in model.named(Role.PERFUSION)}
            total += model.signal(
                acquisition, values | caught | {"S0": single(values["S0"] * share)}
            )
        return _zero_fill(total, shape)

    restless = rng.random() < 0.42
    # Where the signal pulsates, so does the flow: a scan catches it faster or slower than its mean.
    clean = signal_of(np.zeros(acquired, np.float32))
    signal = clean.copy()
    if restless:
        signal = signal_of(single(rng.uniform(0, 0.45) * smooth_field(rng, acquired, (8, 8, 2))))
    tissue, spacing = _enlarged(tissue, shape), spacing * np.divide(acquired, shape)
    values = named(tissue.values)
    body = values["S0"] > 0.02
    brightness = unweighted(
        model, acquisition, {k: np.median(v) for k, v in values.items()} | {"S0": 1}
    )
    snr = np.clip(rng.lognormal(np.log(22 * (24 / len(acquisition)) ** 0.25), 0.75), 4, 400)
    if restless:
        signal = signal * _shared_gain(rng, acquisition, shape)
    if robust and rng.random() < 0.15:
        signal = _breathe(rng, signal, spacing)
    elif rng.random() < 0.08:
        signal = _jitter(rng, signal)
    if rng.random() < (0.3 if robust else 0.04):
        chances = log_uniform(rng, 0.05, 1.2) * np.sqrt(acquisition.bvals / acquisition.bvals.max())
        for volume, chance in enumerate(chances):
            for _ in range(2):
                slab = Slab(shape, spacing * rng.uniform(1, 3))
                signal[..., volume] *= 1 - dropout_loss(slab, body, chance / 2, rng)
    coils = 2 ** int(rng.integers(1, 6)) if robust and rng.random() < 0.2 else 1
    sigma = brightness / snr / coils**0.25
    # What a filter has mixed before the fit cannot be told from anatomy, so it is in the truth too.
    blur = np.zeros(4)
    if rng.random() < 0.08:  # resampled, as by another tool's registration
        blur = np.array([*rng.uniform(0.2, 0.45, 2), rng.uniform(0.33, 0.6), 0])
        signal, clean = gaussian_filter(signal, blur), gaussian_filter(clean, blur)
    data = _measure(rng, signal, sigma, acquisition, coils * (noise == "rician"), acquired, blur)
    if rng.random() < 0.05:  # a scanner's filter
        data, clean = (median_filter(x, (3, 3, 1, 1)) for x in (data, clean))
    if robust and rng.random() < 0.25:  # its suppression of the background, or a user's mask
        data[gaussian_filter(single(body), (1, 1, 0)) < 0.1] *= rng.choice([0, 0.1, 0.3])
    if rng.random() < 0.04:
        data[rng.random(data.shape) < rng.uniform(0, 0.15)] = np.nan
    mask = None
    if rng.random() < 0.25:
        field = smooth_field(rng, shape, log_uniform(rng, 2, 15) * side / spacing)
        mask = field > np.quantile(field, rng.uniform(0.1, 0.8))
    departure = np.sqrt(np.mean((clean - model.signal(acquisition, values)) ** 2, axis=-1))
    mixed = body & (departure > _QUIET * sigma)
    quiet = np.abs(clean[mixed] + _QUIET * sigma * rng.standard_normal(clean[mixed].shape))
    scan = Scan(data, acquisition, Grid(np.diag([*spacing, 1])))
    return Scene(scan, mask, tissue, mixed, quiet)


def _zero_fill(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Onto the finer grid within each slice, by Fourier interpolation."""
    for axis in (axis for axis in (0, 1) if values.shape[axis] < shape[axis]):
        values = resample(values, shape[axis], axis=axis)
    return values


def _enlarged(tissue: Tissue, shape: tuple[int, ...]) -> Tissue:
    """At the points of `_zero_fill`, by linear interpolation."""
    matrix = np.divide(tissue.importance.shape, shape)
    *values, importance = (
        affine_transform(x, matrix, output_shape=shape, order=1, mode="grid-wrap")
        for x in (*tissue.values, tissue.importance)
    )
    return Tissue(np.array(values), importance)


def _shared_gain(rng: Rng, acquisition: Acquisition, shape: tuple[int, ...]) -> np.ndarray:
    """Pulsation, breath-hold position and drift: common to a patch, and at times to repeats."""
    b, shells = acquisition.bvals, acquisition.shells

    def patches(count: int) -> np.ndarray:
        width = log_uniform(rng, 2, 20)
        return smooth_field(rng, (*shape, count), (width, width, rng.choice([0, 0.7, 1.5, 5]), 0))

    parts = [patches(len(b)), patches(len(b)), patches(len(shells.values))[..., shells.member]]
    shares = rng.dirichlet([2, 0.5, 0.4]) if rng.random() < 0.6 else np.array([1, 0, 0])
    size = log_uniform(rng, 0.01, 0.12) * (1 + rng.choice([0, 0, 1, 2]) * b / b.max())
    size = size * rng.lognormal(0, rng.choice([0, 0.4]), len(b))
    size = np.minimum(size * np.exp(rng.choice([0, 0.5]) * patches(1)), 0.35)
    return np.exp(size * np.tensordot(shares**0.5, parts, 1) - size**2 / 2).astype(np.float32)


def _breathe(rng: Rng, signal: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Motion that the fit's own correction has to undo, and that leaves its marks."""
    shape, count = signal.shape[:3], int(rng.integers(1, 4))
    unevenness = smooth_field(rng, (count, 3, *shape), (0, 0, *(rng.uniform(25, 70) / spacing)))
    fields = rng.normal(size=(count, 3, 1, 1, 1)) + rng.uniform(0.1, 0.5) * unevenness
    fields *= (np.array(shape) > 5)[:, None, None, None] * spacing[:, None, None, None]
    sizes = log_uniform(rng, 0.25, 1) * 0.4 ** np.arange(count)  # in voxels
    amplitudes = rng.beta(0.6, rng.uniform(0.6, 1.5), (signal.shape[3], 1, count))
    amplitudes = sizes * (amplitudes - amplitudes.mean(axis=0)) / amplitudes.std(axis=0)
    breaths = Breaths(fields, np.repeat(amplitudes, shape[2], axis=1), spacing)
    return np.stack([breaths.move(signal[..., v], v) for v in range(signal.shape[3])], axis=-1)


def _jitter(rng: Rng, signal: np.ndarray) -> np.ndarray:
    """What registration leaves of motion: a fraction of a voxel."""
    moved, size = signal.copy(), log_uniform(rng, 0.05, 0.5)
    for axis in (axis for axis in range(3) if signal.shape[axis] > 1):
        shift = size * rng.uniform(0.3, 1) * smooth_field(rng, signal.shape, (15, 15, 5, 0))
        moved += np.clip(shift, -1, 1) * np.gradient(signal, axis=axis)
    return np.maximum(moved, 0)


def _measure(
    rng: Rng,
    signal: np.ndarray,
    sigma: float,
    acquisition: Acquisition,
    coils: int,
    acquired: tuple[int, ...],
    blur: np.ndarray,
) -> np.ndarray:
    """Magnitudes, or real values for no `coils`. Interpolation often correlates the noise."""
    widths, shape = np.zeros(4), signal.shape[:3]
    if rng.random() < (0.4 if acquired == shape else 0.15):
        widths[:2] = rng.uniform(0.35, 0.7 if rng.random() < 0.8 else 1.2)
        widths[:2] *= rng.lognormal(0, 0.12, 2)
    widths = np.hypot(widths, blur)
    profile = rng.uniform(0, 0.25 if coils < 2 else 0.45) * smooth_field(rng, shape, (18, 18, 9))
    scale = single(sigma * np.exp(profile))[..., None]
    averages = np.ones(len(acquisition)) if acquisition.averages is None else acquisition.averages
    if acquisition.averages is None and rng.random() < 0.12:  # the scanner's, which no file tells
        averages = averages * rng.integers(2, 5)
    total = np.zeros(signal.shape, np.float32)
    for turn in range(int(averages.max())):
        taken = averages > turn
        own, other = (
            _zero_fill(smooth_field(rng, (*acquired, int(taken.sum())), widths), shape)
            for _ in range(2)
        )
        part, rest = signal[..., taken] + scale * own, 2 * coils - 1
        # The other channels' squares are chi-squared, here by Wilson and Hilferty's cube.
        step = (2 / 9 / max(rest, 1)) ** 0.5
        squares = other**2 if rest < 2 else rest * np.maximum(1 - step**2 + step * other, 0) ** 3
        total[..., taken] += np.sqrt(part**2 + scale**2 * squares) if coils else part
    return total / single(averages)
