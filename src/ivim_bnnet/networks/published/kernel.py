"""All passes of the published two-layer network on a CPU.

The first layer comes before any dropout, so it runs once. So does the second with every unit
kept; a pass then takes its dropped units' terms away again, 42 of 104 at the published rate.
Those sums, the activation and the output layer stay in the processor's registers, which XLA cannot
arrange: benchmarks/speed.py times both.
"""

import contextlib
from typing import Any, NamedTuple

import numba
import numpy as np

from ivim_bnnet.networks.published.lanes import (
    LANES,
    as_exponent,
    load,
    maximum,
    minimum,
    spread,
    store,
)
from ivim_bnnet.networks.published.network import Folded
from ivim_bnnet.numerics.backend import aligned

UNITS = 4  # worked on together, so that each loaded input is used four times
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves a whole number plus float32's bias in the last bits


class Packed(NamedTuple):
    """A network and its mask bank in the order that the kernel reads them."""

    first: np.ndarray  # (4, width / UNITS, 1 + inputs, UNITS): the bias, then the weights
    second: np.ndarray
    dropped: np.ndarray  # (4, passes, most): the units that each pass drops
    counts: np.ndarray  # (4, passes): how many those are
    last: np.ndarray  # (4, width / UNITS, passes, UNITS): the output weights, masked where asked
    last_bias: np.ndarray  # (4,)


def pack(folded: Folded, bank: np.ndarray) -> Packed:
    """For `all_passes`. The network has two hidden layers."""

    def in_groups(rows: np.ndarray) -> np.ndarray:
        padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % UNITS), (0, 0)))
        return np.ascontiguousarray(padded.reshape(4, -1, UNITS, rows.shape[2]).swapaxes(2, 3))

    first, second = (
        in_groups(np.concatenate([folded.biases[i][..., None], folded.weights[i]], axis=2))
        for i in range(2)
    )
    kept = bank.transpose(1, 2, 0, 3)
    counts = np.ascontiguousarray((~kept[0]).sum(axis=2))
    dropped = np.argsort(kept[0], axis=2, kind="stable")[..., : counts.max()]
    last = folded.weights[2] * (kept[1] if len(kept) > 1 else np.ones_like(kept[0]))
    dropped = np.ascontiguousarray(dropped, np.uint16)
    last_bias = np.ascontiguousarray(folded.biases[2][:, 0])
    return Packed(first, second, dropped, counts, in_groups(last.swapaxes(1, 2)), last_bias)


def all_passes(packed: Packed, inputs: np.ndarray) -> np.ndarray:
    """`published.forward` for every pass: (passes, 4, voxels) from (voxels, volumes)."""
    voxels, volumes = inputs.shape
    if volumes != packed.first.shape[2] - 1:  # the kernel checks no bounds
        raise ValueError(f"The network does not take {volumes} inputs.")
    tiles, passes = -(-voxels // LANES), packed.counts.shape[1]
    padded = np.pad(inputs, ((0, -voxels % LANES), (0, 0))) if voxels % LANES else inputs
    x = aligned((tiles, volumes, LANES))
    x[...] = padded.reshape(tiles, LANES, volumes).swapaxes(1, 2)
    out = aligned((tiles, 4, passes, LANES))
    _run(*packed, x, aligned((2, packed.first.shape[1] * UNITS, LANES)), out)
    return out.transpose(2, 1, 0, 3).reshape(passes, 4, -1)[..., :voxels]


@numba.njit(forceinline=True)
def _elu(x: Any) -> Any:
    power = maximum(minimum(x, spread(0)), spread(-20)) * 1.4426950408889634  # of 2
    rounded = power + _ROUNDER
    u = power - (rounded - _ROUNDER)
    # 2**u to a relative 1e-7, for |u| <= 1/2.
    near = (u * 0.00132647273 + 0.00967151305) * u + 0.0555073375
    near = ((near * u + 0.240222421) * u + 0.693146978) * u + 1
    return maximum(x, spread(0)) + (near * as_exponent(rounded) - 1)


@numba.njit(forceinline=True)
def _linear(group: Any, x: Any) -> Any:
    a, b, c, d = spread(group[0, 0]), spread(group[0, 1]), spread(group[0, 2]), spread(group[0, 3])
    for j in range(len(group) - 1):
        value, w = load(x, j), group[j + 1]
        a, b, c, d = a + value * w[0], b + value * w[1], c + value * w[2], d + value * w[3]
    return a, b, c, d


@numba.njit(nogil=True)
def _run(
    first: Any, second: Any, dropped: Any, counts: Any, last: Any, last_bias: Any,
    tiles: Any, scratch: Any, out: Any,
) -> None:  # fmt: skip
    hidden, full = scratch[0], scratch[1]
    for tile in range(len(tiles)):
        for net in range(4):
            sums = out[tile, net]
            sums[:] = last_bias[net]
            for g in range(first.shape[1]):
                for unit, value in enumerate(_linear(first[net, g], tiles[tile])):
                    store(hidden, g * UNITS + unit, _elu(value))
            for g in range(second.shape[1]):
                for unit, value in enumerate(_linear(second[net, g], hidden)):
                    store(full, unit, value)
                w = second[net, g, 1:]
                for p in range(len(sums)):
                    a, b, c, d = load(full, 0), load(full, 1), load(full, 2), load(full, 3)
                    for k in range(counts[net, p]):
                        j = dropped[net, p, k]
                        x = load(hidden, j)
                        a, b = a - x * w[j, 0], b - x * w[j, 1]
                        c, d = c - x * w[j, 2], d - x * w[j, 3]
                    v = last[net, g, p]
                    total = _elu(a) * v[0] + _elu(b) * v[1] + _elu(c) * v[2] + _elu(d) * v[3]
                    store(sums, p, load(sums, p) + total)


with contextlib.suppress(RuntimeError):  # no folder to keep it in: compile on every start
    _run.enable_caching()
