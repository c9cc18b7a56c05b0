"""The accelerator's arithmetic in NumPy, bit for bit, and the host's side of both streams."""

from typing import NamedTuple

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.fpga.formats import (
    F_FRACTION,
    GUARD_BITS,
    LARGEST_VALUE,
    OFFSET_BITS,
    FixedLayer,
    FixedNetwork,
    rounded,
)
from ivim_bnnet.networks.published import network as published

D, F, DSTAR, S0, SATURATED, ONE = range(6)
PAIRS = [(i, j) for i in range(4) for j in range(i, 4)]
# A voxel's result: for each of these, the sum over all passes of the two factors' product.
WORDS = [(i, ONE) for i in range(4)] + PAIRS + [(SATURATED, ONE)]
MEAN_TOLERANCE, STD_TOLERANCE = 0.05, 0.05  # both as a share of the float std
REQUIRED_SHARE = 0.99  # of voxels
_CHUNK = 128  # voxels


class Moments(NamedTuple):
    """Of D, f, D* and S0 over the passes. S0 is relative to what `normalise` divided by."""

    mean: np.ndarray  # (voxels, 4)
    std: np.ndarray  # (voxels, 4)
    correlation: np.ndarray  # (voxels, 4, 4)
    saturated: np.ndarray  # (voxels,): a value left its format, so the others cannot be trusted


class Agreement(NamedTuple):
    """Fixed point against float: each voxel's worst parameter, as a share of its float std."""

    mean_error: np.ndarray
    std_error: np.ndarray

    def within(self, factor: float = 1.0) -> float:
        """The share of voxels that keep both tolerances, or `factor` times them."""
        worst = np.maximum(self.mean_error / MEAN_TOLERANCE, self.std_error / STD_TOLERANCE)
        return float(np.mean(worst <= factor))


def encode(fixed: FixedNetwork, inputs: np.ndarray) -> np.ndarray:
    """The input stream's samples for normalised signals, (voxels, volumes)."""
    if inputs.ndim != 2 or inputs.shape[1] != fixed.volumes:
        raise InputError(f"The signals must be (voxels, {fixed.volumes}), not {inputs.shape}.")
    scaled = inputs.astype(float) * 2**fixed.input_fraction
    if not np.all(np.abs(scaled) <= LARGEST_VALUE):
        raise InputError(
            f"The signals must be finite and within ±{published.LARGEST_INPUT:g}. Leave out empty "
            "voxels, and pass the others through `normalise`."
        )
    return rounded(scaled)


def decode(fixed: FixedNetwork, words: np.ndarray) -> Moments:
    """What the output stream's words, (voxels, 15), say."""
    words, n = np.asarray(words, np.int64), fixed.passes
    sums, (rows, columns) = words[:, :4], np.transpose(PAIRS)
    products = np.empty((len(words), 4, 4), np.int64)
    products[:, rows, columns] = products[:, columns, rows] = words[:, 4:-1]
    scatter = n * products - sums[:, :, None] * sums[:, None]  # in integers, nothing cancels
    spread = np.sqrt(np.diagonal(scatter, axis1=1, axis2=2))
    with np.errstate(invalid="ignore"):
        correlation = scatter / (spread[:, :, None] * spread[:, None])
    step = 2.0**-fixed.output_fractions
    std = spread / np.sqrt(n * (n - 1)) * step
    return Moments(sums / n * step, std, correlation, words[:, -1] != 0)


def run_model(fixed: FixedNetwork, samples: np.ndarray) -> np.ndarray:
    """The words, (voxels, 15), that the accelerator returns for `samples`, (voxels, volumes)."""
    chunks = np.split(samples, range(_CHUNK, len(samples), _CHUNK))
    return np.vstack([_words(fixed, chunk) for chunk in chunks])


def compare_with_float(fixed: FixedNetwork, inputs: np.ndarray) -> Agreement:
    """Run normalised signals through this model and through the software's float32 network."""
    folded, single = published.fold(fixed.source), inputs.astype(np.float32)
    passes = np.stack([published.one_pass(np, folded, single, masks) for masks in fixed.masks])
    mean, std = passes.mean(axis=0, dtype=float).T, passes.std(axis=0, ddof=1, dtype=float).T
    got = decode(fixed, run_model(fixed, encode(fixed, inputs)))
    errors = np.abs([got.mean - mean, got.std - std]) / np.maximum(std, 1e-30)
    return Agreement(*errors.max(axis=2))


def _words(fixed: FixedNetwork, samples: np.ndarray) -> np.ndarray:
    first, over = _activate(fixed, _linear(fixed.layers[0], samples.T))
    saturated = over.any(axis=(0, 1))
    left, right = np.transpose(WORDS)
    words = np.zeros((len(WORDS), len(samples)), np.int64)
    for masks in fixed.masks[..., None]:
        x = first * masks[0]
        for i, layer in enumerate(fixed.layers[1:-1], 1):
            kept = masks[i] if i < len(masks) else True
            x, over = _activate(fixed, _linear(layer, x) * kept)
            saturated |= over.any(axis=(0, 1))
        d, perfusion, dstar, tissue = _sigmoid(fixed, _linear(fixed.layers[-1], x)[:, 0])
        s0 = perfusion + tissue
        f, overflow = _divide(perfusion, s0)
        factors = np.stack([d, f, dstar, s0, saturated | overflow, np.ones_like(d)])
        words += factors[left] * factors[right]
    return words.T


def _linear(layer: FixedLayer, x: np.ndarray) -> np.ndarray:
    # float64 holds these sums exactly, and has BLAS.
    sums = (layer.weights.astype(float) @ x.astype(float)).astype(np.int64)
    return (sums >> layer.shift) + layer.biases[..., None] >> GUARD_BITS


def _activate(fixed: FixedNetwork, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    below = fixed.elu.take((x >> fixed.elu_shift) + fixed.elu.size, mode="clip")
    return np.where(x < 0, below, np.minimum(x, LARGEST_VALUE)), x > LARGEST_VALUE


def _sigmoid(fixed: FixedNetwork, logits: np.ndarray) -> np.ndarray:
    from_lowest = np.clip(logits, -LARGEST_VALUE - 1, LARGEST_VALUE) + LARGEST_VALUE + 1
    segment, offset = np.divmod(from_lowest, 2**OFFSET_BITS)
    start, rise = np.take_along_axis(fixed.sigmoids, segment[None], axis=2)
    return start + (rise * offset >> OFFSET_BITS)


def _divide(above: np.ndarray, below: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = abs(above) * 2**F_FRACTION // np.maximum(abs(below), 1)
    overflow = (size > LARGEST_VALUE) | (below == 0)
    size = np.where(overflow, LARGEST_VALUE, size)
    return np.where((above < 0) != (below < 0), -size, size), overflow
