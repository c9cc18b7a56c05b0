"""The published network: IVIM-NET, and IVIM-BNNET, which leaves its dropout on.

Kaandorp et al., Magn Reson Med 2021, doi:10.1002/mrm.28852; Zhang et al., ISMRM 2023, abstract
3876. Four sub-networks lie side by side, on the first axis of every weight. Functions that take
`xp` run on `numpy` and on `jax.numpy`.

A `Network` of this kind has the settings `dropout`, `placement`, `depth` and `ranges`, and the
weights `weight{i}` (4, outputs, inputs) and `bias{i}` (4, outputs) for i = 0 to `depth`. The hidden
layers, i < `depth`, also have batch norm's `scale{i}`, `shift{i}`, `mean{i}` and `variance{i}`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ivim_bnnet.networks.file import Network
from ivim_bnnet.physics.acquisition import shells_of

# One row a sub-network: D, the perfusion amplitude, D*, the tissue amplitude.
RANGES = np.array([[0, 0.005], [0, 0.7], [0.005, 0.2], [0, 2.0]])
OTHER_COMPARTMENT = [2, 3, 0, 1]
PLACEMENTS = ("inner", "all")  # dropout after each hidden layer but the last, or after each
BATCH_NORM_EPSILON = 1e-5
LARGEST_INPUT = 10.0  # noise alone can have any lowest-b mean, even 0
SMALLEST_S0 = 1e-3  # and can make the two amplitudes cancel


class Folded(NamedTuple):
    """A network for inference: batch norm is part of the linear layers."""

    weights: list[Any]  # (4, outputs, inputs) for each hidden layer, then (4, 1, width)
    biases: list[Any]  # (4, outputs)
    ranges: Any  # (4, 2): the ends of each sub-network's sigmoid


def widened(ranges: np.ndarray) -> np.ndarray:
    """Each range with 30% of its length added at both ends."""
    return ranges + np.diff(ranges) * [-0.3, 0.3]


def covering(prior: Mapping[str, Mapping[str, float]]) -> np.ndarray:
    """RANGES, stretched upward to hold the `prior` in a network's settings."""
    ranges = RANGES.copy()
    for row, name in zip(ranges, ("D", "f", "Dstar"), strict=False):
        if name in prior:
            row[1] = max(row[1], prior[name]["high"])
    return ranges


def dropout_layers(depth: int, placement: str) -> int:
    """How many hidden layers, counted from the first, are followed by dropout."""
    return depth if placement == "all" else depth - 1


def fold(network: Network, *, dropout: bool = True) -> Folded:
    """Float32 weights with batch norm folded in.

    With `dropout`, so is the factor 1 / (1 - rate) on the kept units: masks are then plain 0 or 1.
    """
    settings = network.settings
    given = {name: array.astype(float) for name, array in network.weights.items()}
    masked = dropout_layers(settings["depth"], settings["placement"]) if dropout else 0
    weights, biases = [], []
    for i in range(settings["depth"] + 1):
        weight, bias = given[f"weight{i}"], given[f"bias{i}"]
        if i < settings["depth"]:
            gain = given[f"scale{i}"] / np.sqrt(given[f"variance{i}"] + BATCH_NORM_EPSILON)
            weight = weight * gain[..., None]
            bias = (bias - given[f"mean{i}"]) * gain + given[f"shift{i}"]
        if 0 < i <= masked:
            weight = weight / (1 - settings["dropout"])
        weights.append(weight.astype(np.float32))
        biases.append(bias.astype(np.float32))
    return Folded(weights, biases, np.array(settings["ranges"], np.float32))


def mask_bank(network: Network, passes: int, seed: int) -> np.ndarray:
    """Which units each pass keeps: bool, (passes, dropout layers, 4, width). It serves all voxels.

    Within a pass the units are dropped independently, as published. Across passes each unit is
    dropped its exact share of times, since a shared bank's sampling error never averages out.
    """
    settings = network.settings
    layers = dropout_layers(settings["depth"], settings["placement"])
    shape = (passes, layers, *network.weights["bias0"].shape)
    rng = np.random.default_rng(seed)
    strata = rng.random(shape).argsort(axis=0)
    return (strata + rng.random(shape)) / passes >= settings["dropout"]


def lowest_share(bvals: np.ndarray) -> np.ndarray:
    """Each volume's share in the mean at the lowest b-value."""
    lowest = shells_of(bvals).member == 0
    return (lowest / lowest.sum()).astype(np.float32)


def divide_by_mean(xp: Any, signals: Any, shares: Any) -> tuple[Any, Any]:
    """`signals`, (voxels, volumes), over their mean with these shares; and those divisors.

    A divisor is never far below the voxel's largest magnitude.
    """
    peak = abs(signals).max(axis=1, keepdims=True)
    level = xp.maximum((signals / peak) @ shares[:, None], 1 / LARGEST_INPUT)
    return signals / peak / level, (level * peak)[:, 0]


def normalise(signals: np.ndarray, bvals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The network's inputs S(b)/S0 for `signals`, (voxels, volumes), and each voxel's S0."""
    return divide_by_mean(np, signals, lowest_share(bvals))


def elu(xp: Any, x: Any) -> Any:
    """The activation."""
    return xp.maximum(x, 0) + (xp.exp(xp.minimum(x, 0)) - 1)


def onto_ranges(xp: Any, logits: Any, ranges: Any) -> Any:
    """The sub-networks' outputs, (4, ...), from their last linear layer."""
    low, high = ranges.T.reshape(2, 4, *[1] * (logits.ndim - 1))
    return low + (high - low) * (0.5 + 0.5 * xp.tanh(logits / 2))


def parameters(xp: Any, outputs: Any) -> Any:
    """D, f, D* and S0, (4, ...), from the sub-networks' outputs."""
    d, perfusion, dstar, tissue = outputs
    s0 = perfusion + tissue
    return xp.stack([d, perfusion / xp.where(abs(s0) < SMALLEST_S0, SMALLEST_S0, s0), dstar, s0])


def forward(xp: Any, folded: Folded, inputs: Any, masks: Sequence[Any] = ()) -> Any:
    """The last linear layer's values, (4, voxels), for normalised `inputs`, (voxels, volumes).

    `masks` is one pass of the bank, (dropout layers, 4, width), or nothing for dropout off.
    """
    x = inputs.T
    for i, (weight, bias) in enumerate(zip(folded.weights, folded.biases, strict=True)):
        x = weight @ x + bias[..., None]
        if i < len(folded.weights) - 1:
            x = elu(xp, x)
        if i < len(masks):
            x = x * masks[i][..., None]
    return x[:, 0]


def one_pass(xp: Any, folded: Folded, inputs: Any, masks: Sequence[Any] = ()) -> Any:
    """D, f, D* and S0, (4, voxels), from the arguments of `forward`."""
    return parameters(xp, onto_ranges(xp, forward(xp, folded, inputs, masks), folded.ranges))


def unswapped(network: Network, inputs: np.ndarray) -> Network:
    """The network, with its compartments exchanged if D came out above D* for most `inputs`.

    The loss is the same either way round, so nothing else in training decides this.
    """
    d, _, dstar, _ = one_pass(np, fold(network, dropout=False), inputs)
    if np.mean(d > dstar) <= 0.5:
        return network
    weights = {name: array[OTHER_COMPARTMENT] for name, array in network.weights.items()}
    ranges = np.array(network.settings["ranges"])[OTHER_COMPARTMENT]
    return Network(network.kind, network.bvals, network.settings | {"ranges": ranges}, weights)
