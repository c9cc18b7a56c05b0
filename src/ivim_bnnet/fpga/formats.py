"""Choosing a network's fixed-point formats, and rounding it into them.

A value v in a format with `fraction` bits is the signed integer v · 2**fraction.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.networks.file import Network
from ivim_bnnet.networks.published import network as published
from ivim_bnnet.physics.simulation import simulate

WEIGHT_BITS = 16
VALUE_BITS = 18  # inputs, activations and outputs: the width of a DSP block and of a block RAM
LARGEST_VALUE = 2 ** (VALUE_BITS - 1) - 1
GUARD_BITS = 3  # more for a bias, whose rounding error is the same in every pass
LOGIT_FRACTION = 13  # ±16, beyond which a sigmoid is flat to 1e-7
F_FRACTION = 15  # ±4: the widened ranges let f leave 0 to 1
SEGMENT_BITS = 10  # a sigmoid's table has 2**10 straight segments
OFFSET_BITS = VALUE_BITS - SEGMENT_BITS  # and the rest of a logit is the position within one
ELU_REACH, ELU_STEP_BITS = 8, 8  # the table covers -8 to 0 in steps of 2**-8
MAX_WEIGHTS = 2**22  # most of the block RAM of a VU13P


class FixedLayer(NamedTuple):
    """The pre-activation is `(weights @ x >> shift) + biases >> GUARD_BITS`."""

    weights: np.ndarray  # (4, outputs, inputs)
    biases: np.ndarray  # (4, outputs)
    fraction: int  # of the weights
    shift: int


@dataclass(frozen=True, eq=False)
class FixedNetwork:
    """Every integer that the accelerator holds."""

    source: Network
    seed: int
    masks: np.ndarray  # (passes, dropout layers, 4, width): the software's bank
    layers: list[FixedLayer]
    input_fraction: int
    hidden_fraction: int
    output_fractions: np.ndarray  # of D, f, D* and S0
    elu: np.ndarray  # for pre-activations below 0, in rising order
    elu_shift: int  # the low bits of a pre-activation that the table ignores
    sigmoids: np.ndarray  # (2, 4, segments): each segment's start and rise, already on its range

    @property
    def passes(self) -> int:
        """How many passes each voxel gets."""
        return len(self.masks)

    @property
    def volumes(self) -> int:
        """How many inputs each voxel has."""
        return self.source.bvals.size


def quantise(
    network: Network, passes: int = Settings.passes, seed: int = 0, finer: int = 0
) -> FixedNetwork:
    """Give each layer's weights, the activations and each output the finest format that fits.

    The activations trade `finer` bits of that range for precision; `calibrate` chooses how many.
    """
    folded = _folded(network)
    masks = published.mask_bank(network, passes, seed)
    if masks.all():
        raise InputError(
            "The network drops no unit in any pass, so it has no uncertainty to compute. Train "
            "one with --method bnnet-paper and a --dropout above 0."
        )
    input_fraction = _fraction(published.LARGEST_INPUT, VALUE_BITS)
    largest = _largest_activation(folded, masks, network.bvals)
    hidden = _fraction(max(largest / 2**finer, ELU_REACH), VALUE_BITS)
    if hidden < 1:
        raise InputError(
            f"The network's activations reach {largest:.3g}, which is too large for "
            f"{VALUE_BITS}-bit fixed point. Train it again."
        )
    fractions = [input_fraction, *[hidden] * (len(folded.weights) - 1), LOGIT_FRACTION]
    layers = [
        _layer(weights, biases, *fractions[i : i + 2])
        for i, (weights, biases) in enumerate(zip(folded.weights, folded.biases, strict=True))
    ]
    # The two amplitudes share the format of S0, so that their sum and ratio need no shifts.
    d, perfusion, dstar, tissue = np.abs(folded.ranges).max(axis=1)
    d, dstar, s0 = (_fraction(end, VALUE_BITS) for end in (d, dstar, perfusion + tissue))
    elu_shift = max(0, hidden - ELU_STEP_BITS)
    return FixedNetwork(
        source=network,
        seed=seed,
        masks=masks,
        layers=layers,
        input_fraction=input_fraction,
        hidden_fraction=hidden,
        output_fractions=np.array([d, F_FRACTION, dstar, s0]),
        elu=_elu_table(hidden, elu_shift),
        elu_shift=elu_shift,
        sigmoids=_sigmoid_tables(folded.ranges * 2.0 ** np.array([[d], [s0], [dstar], [s0]])),
    )


def sample_inputs(bvals: np.ndarray, voxels: int, seed: int) -> np.ndarray:
    """Normalised signals of many tissues, from SNR 2 to 200 with magnitude noise."""
    snr = np.geomspace(2, 200, voxels)
    signals = simulate(bvals, voxels, snr, prior="broad", noise="rician", seed=seed).signals
    return published.normalise(signals, bvals)[0]


def rounded(values: np.ndarray) -> np.ndarray:
    """The nearest integers."""
    return np.rint(values).astype(np.int64)


def _folded(network: Network) -> published.Folded:
    if network.kind != "published":
        raise InputError(
            "The generator takes bnnet-paper networks only, and this one is for bnnet, which "
            "weighs each pass by its likelihood. Train one with --method bnnet-paper."
        )
    with np.errstate(all="ignore"):
        folded = published.fold(network)
    if not all(np.isfinite(array).all() for array in folded.weights + folded.biases):
        raise InputError("The network's weights hold NaN or infinity. Train it again.")
    count = sum(weights.size for weights in folded.weights)
    if count > MAX_WEIGHTS:
        raise InputError(
            f"The network has {count:,} weights, and at most {MAX_WEIGHTS:,} are kept on the "
            "chip. Train one with a smaller --width."
        )
    return folded


def _fraction(largest: float, bits: int) -> int:
    """The most fraction bits that leave room for ±`largest`, and for its rounding."""
    return bits - 1 - int(np.frexp(max(float(largest), 2**-10) * 1.001)[1])


def _largest_activation(folded: published.Folded, masks: np.ndarray, bvals: np.ndarray) -> float:
    """Over tissue, and over noise alone, whose normalised signals are the largest of all."""
    noise = np.random.default_rng(0).standard_normal((256, bvals.size))
    inputs = np.vstack([sample_inputs(bvals, 256, seed=0), published.normalise(noise, bvals)[0]])
    largest = 0.0
    for kept in masks[:4]:
        x = inputs.T.astype(float)
        for i, (weights, biases) in enumerate(
            zip(folded.weights[:-1], folded.biases[:-1], strict=True)
        ):
            x = published.elu(np, weights @ x + biases[..., None])
            largest = max(largest, x.max())
            x = x * kept[i][..., None] if i < len(kept) else x
    return largest


def _layer(weights: np.ndarray, biases: np.ndarray, given: int, wanted: int) -> FixedLayer:
    largest = np.abs(weights).max()
    fraction = _fraction(largest, WEIGHT_BITS)
    shift = given + fraction - wanted - GUARD_BITS
    if shift < 0 or np.abs(biases).max() > 2**20:
        raise InputError(
            f"A layer's weights reach {largest:.3g} and its biases {np.abs(biases).max():.3g} once "
            "batch norm is folded in, which is too large for fixed point. Train the network again."
        )
    # Half a step makes up for the shifts, which round down.
    biases = (biases.astype(float) * 2.0**wanted + 0.5) * 2**GUARD_BITS
    return FixedLayer(rounded(weights * 2.0**fraction), rounded(biases), fraction, shift)


def _elu_table(fraction: int, shift: int) -> np.ndarray:
    middles = np.arange(-ELU_REACH << fraction, 0, 2**shift) + (2**shift - 1) / 2
    return rounded(published.elu(np, middles / 2**fraction) * 2**fraction)


def _sigmoid_tables(ranges: np.ndarray) -> np.ndarray:
    reach = (LARGEST_VALUE + 1) / 2**LOGIT_FRACTION
    logits = np.linspace(-reach, reach, 2 * 2**SEGMENT_BITS + 1)
    curve = published.onto_ranges(np, logits[None], ranges)
    start, middle, end = curve[:, :-1:2], curve[:, 1::2], curve[:, 2::2]
    # Lifted by two thirds of its sag, a chord is right on average. Half a step offsets the shift.
    lift = (middle - (start + end) / 2) * 2 / 3 + 0.5
    return rounded(np.stack([start + lift, end - start]))
