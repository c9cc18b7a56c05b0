"""The layers, written once against `xp`: JAX trains what NumPy runs.

The network holds a running estimate of four slots: diffusion, fraction, perfusion and S0. Each
layer looks at how the neighbours' estimates differ, in units of the voxel's own std, and decides
how far to move towards each. So it needs no protocol, and works alike at any SNR.
"""

import functools
import hashlib
from collections.abc import Mapping
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from ivim_bnnet.networks.spatial.graph import ring

Weights = Mapping[str, Any]

SLOTS = 4
LOGARITHMIC = np.array([False, False, True, True])
WIDTH = 48
MESSAGE = 8  # the hidden channels that neighbours see
ACROSS = 0
# The distance in voxels at which each layer looks within the slice, or ACROSS to the next slices.
LAYERS = (1, ACROSS, 2, 4, ACROSS, 8, 2, 1)
FILE = resources.files(__package__) / "weights.safetensors"

_SOFT = 3.0  # differences of many stds all mean the same: another tissue
_COPIES = np.tile(np.eye(SLOTS, dtype=np.float32), 8)  # NumPy tiles and sums quickest by a product
_SPREAD = np.repeat(np.eye(SLOTS, dtype=np.float32), SLOTS, axis=1)
_HEAD = 8 * SLOTS + SLOTS * (SLOTS - 1) // 2


class VoxelInputs(NamedTuple):
    """Of the voxel fit, with a row for each voxel. Slots are logarithms where LOGARITHMIC."""

    value: Any  # (rows, SLOTS)
    noise: Any  # the part of its std that differs from voxel to voxel
    common: Any  # the part that no neighbour can reduce
    features: Any  # (rows, features)


class State(NamedTuple):
    """What passes from layer to layer."""

    hidden: Any  # (rows, WIDTH)
    shift: Any  # (rows, SLOTS): of the estimate from the voxel fit's, in units of `noise`


class Signals(NamedTuple):
    """What a voxel shows to its neighbours."""

    value: Any
    message: Any


class Posterior(NamedTuple):
    """Arrays are (SLOTS, rows), in the space of `VoxelInputs.value`."""

    mean: Any  # for a logarithmic slot the logarithm of the mean, and `std` is a share of it
    std: Any
    shape: Any  # (5, SLOTS, rows): see `quantile`
    root: Any  # the rows of the correlation matrix's Cholesky factor, as lists

    def quantile(self, xp: Any, normal: float) -> Any:
        """At the probability of this standard normal value. Each side has its width and tail."""
        median = self.shape[0]
        width, tail = self.shape[1:3] if normal < 0 else self.shape[3:]
        bend = 1 + 0.5 * xp.tanh(tail)
        reach = xp.exp(width) * (1 + (abs(normal) / 1.5) ** 2) ** (bend - 1)
        return self.mean + self.std * (median + normal * reach)


def initial_weights(features: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """A network that changes nothing yet."""

    def matrix(rows: int, columns: int, gain: float = 1.0) -> np.ndarray:
        return rng.normal(0, gain * rows**-0.5, (rows, columns)).astype(np.float32)

    weights = {"embed.in": matrix(features, WIDTH), "embed.out": matrix(WIDTH, WIDTH)}
    for i, distance in enumerate(LAYERS):
        seen, heard = (2, 2) if distance == ACROSS else (8, 4)
        weights[f"{i}.in"] = matrix(WIDTH + heard * MESSAGE + (seen + 1) * SLOTS, WIDTH)
        weights[f"{i}.out"] = matrix(WIDTH, WIDTH, 0.3)
        weights[f"{i}.gate"] = matrix(WIDTH, seen * SLOTS, 0)
        weights[f"{i}.mix"] = matrix(WIDTH, SLOTS * SLOTS, 0)
    return weights | {"head.in": matrix(WIDTH + SLOTS, WIDTH), "head.out": matrix(WIDTH, _HEAD, 0)}


@functools.cache
def shipped() -> tuple[Weights, str]:
    """The package's weights, and the SHA-256 of their file."""
    content = FILE.read_bytes()
    stored = safetensors.numpy.load(content)
    weights = {name: matrix.astype(np.float32) for name, matrix in stored.items()}
    return weights, hashlib.sha256(content).hexdigest()


def embed(xp: Any, weights: Weights, inputs: VoxelInputs) -> State:
    """Each voxel on its own. One feature is constant, so no layer needs a bias."""
    hidden = _rectify(xp, inputs.features @ weights["embed.in"]) @ weights["embed.out"]
    return State(hidden, xp.zeros_like(inputs.value))


def show(inputs: VoxelInputs, state: State) -> Signals:
    return Signals(inputs.value + inputs.noise * state.shift, state.hidden[:, :MESSAGE].copy())


def layer(
    xp: Any,
    weights: Weights,
    number: int,
    inputs: VoxelInputs,
    state: State,
    shown: Signals,
    near: Any,
) -> State:
    """`near`, (rows, neighbours), holds rows of `shown`. The first four pass on their messages."""
    rows, count = near.shape
    copies = _COPIES[:, : count * SLOTS]
    own = inputs.value + inputs.noise * state.shift
    theirs = shown.value.take(near, axis=0, mode="clip").reshape(rows, -1)
    scale = 1 / (_SOFT * inputs.noise) @ copies
    differences = xp.tanh((theirs - _tiled(xp, own, copies)) * scale)
    heard = shown.message.take(near[:, :4], axis=0, mode="clip").reshape(rows, -1)
    seen = xp.concatenate([state.hidden, heard, _SOFT * differences, state.shift], axis=1)
    active = _rectify(xp, seen @ weights[f"{number}.in"])
    pull = (active @ weights[f"{number}.gate"] * differences) @ (copies.T / count)
    # A voxel's errors are correlated, so a move in one slot asks for one in the others.
    shift = state.shift + pull
    mixed = (active @ weights[f"{number}.mix"] * (shift @ _SPREAD)) @ (0.1 * _COPIES[:, :16].T)
    return State(state.hidden + active @ weights[f"{number}.out"], shift + mixed)


def _rectify(xp: Any, values: Any) -> Any:
    if xp is not np:
        return xp.maximum(values, 0)
    return np.maximum(values, _zeros(values.shape), out=values)  # a scalar is not vectorised


@functools.lru_cache(4)
def _zeros(shape: tuple[int, ...]) -> np.ndarray:
    return np.zeros(shape, np.float32)


def _tiled(xp: Any, values: Any, copies: np.ndarray) -> Any:
    """A GPU's products round to ten bits, which is too few for these."""
    return values @ copies if xp is np else xp.tile(values, copies.shape[1] // SLOTS)


def head(xp: Any, weights: Weights, inputs: VoxelInputs, state: State) -> Posterior:
    seen = xp.concatenate([state.hidden, xp.abs(state.shift)], axis=1)
    out = 0.3 * weights["head.out"].T @ _rectify(xp, seen @ weights["head.in"]).T
    shift, gain, response, *shape = 3 * xp.tanh(out[: 8 * SLOTS] / 3).reshape(8, SLOTS, -1)
    mixing = iter(out[8 * SLOTS :])
    root = []
    for i in range(SLOTS):
        row = [*(next(mixing) for _ in range(i)), xp.ones_like(out[0])]
        length = xp.sqrt(sum(x * x for x in row))
        root.append([x / length for x in row])
    mean = inputs.value.T + inputs.noise.T * (state.shift.T + shift)
    # A common error moves an estimate the more, the less the prior holds it back. Never less.
    common = inputs.common.T * (1 + xp.exp(response - 2))
    std = xp.sqrt((inputs.noise.T * xp.exp(gain - 0.5)) ** 2 + common**2)
    return Posterior(mean, std, xp.stack(shape), root)


def forward(xp: Any, weights: Weights, inputs: VoxelInputs, steps: Any) -> Posterior:
    """The whole network on voxels with these `steps`, of which the first two go across slices."""
    state = embed(xp, weights, inputs)
    for number, distance in enumerate(LAYERS):
        near = steps[:2].T if distance == ACROSS else ring(xp, steps[2:], distance)
        state = layer(xp, weights, number, inputs, state, show(inputs, state), near)
    return head(xp, weights, inputs, state)
