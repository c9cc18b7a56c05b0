"""The anatomy along each column, from all volumes together.

Motion samples a column at many heights, so the volumes together resolve it more finely than any
one of them. That shows what interpolation between two thick slices misses at an organ's edge.
"""

from typing import Any

import numpy as np

from ivim_bnnet.stages import planes
from ivim_bnnet.stages.motion.kernels import ONE, ZERO, cell, compiled

_FINER = 2  # nodes a slice
_MARGIN = 2  # slices beyond each end
_STIFFNESS = 0.06  # for each volume: the cost of a step between nodes, against a sample's misfit
_TURNS = 3


def anatomy(
    values: np.ndarray, there: np.ndarray, heights: np.ndarray, goals: np.ndarray, gains: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The profiles at the samples' `heights`, (volumes, z, x), and at the `goals`, (z, x).

    Each volume is the profile times a gain that is smooth along z, at first one of `gains`.
    """
    volumes, depth, columns = heights.shape
    profiles = np.empty(((depth - 1 + 2 * _MARGIN) * _FINER + 1, columns), np.float32)
    seen, wanted = np.empty_like(heights), np.empty_like(heights[:1])
    nodes, gains = (heights + _MARGIN) * _FINER, gains[:, None, None]
    near = planes.blur(np.arange(depth), np.arange(depth), 1.0)
    for turn in range(_TURNS):
        if turn:
            seen *= there
            gains = (near @ (values * seen)) / (near @ (seen * seen) + 1e-6)
        _fit(values, gains * there, nodes, _STIFFNESS * volumes, profiles)
        _read(profiles, nodes, seen)
    _read(profiles, (goals[None] + _MARGIN) * _FINER, wanted)
    return seen, wanted[0]


@compiled
def _fit(values: Any, gains: Any, nodes: Any, stiffness: float, profiles: Any) -> None:
    """The `profiles`, (layers, x), that times the `gains` best give the values at the `nodes`."""
    layers = len(profiles)
    diagonal, beside = np.zeros_like(profiles), np.zeros_like(profiles)
    profiles[:] = 0
    for v in range(nodes.shape[0]):
        for z in range(nodes.shape[1]):
            for x in range(nodes.shape[2]):
                k, k1, t = cell(nodes[v, z, x], layers)
                low, high = gains[v, z, x] * (ONE - t), gains[v, z, x] * t
                diagonal[k, x] += low * low
                diagonal[k1, x] += high * high
                beside[k, x] += low * high
                profiles[k, x] += low * values[v, z, x]
                profiles[k1, x] += high * values[v, z, x]
    for x in range(nodes.shape[2]):  # the tridiagonal system, down and up
        diagonal[0, x] += stiffness * 1.001
        for k in range(1, layers):
            beside[k - 1, x] -= stiffness
            factor = beside[k - 1, x] / diagonal[k - 1, x]
            diagonal[k, x] += stiffness * min(2, layers - k) - factor * beside[k - 1, x]
            profiles[k, x] -= factor * profiles[k - 1, x]
        above = ZERO
        for k in range(layers - 1, -1, -1):
            above = profiles[k, x] = (profiles[k, x] - beside[k, x] * above) / diagonal[k, x]


@compiled
def _read(profiles: Any, nodes: Any, out: Any) -> None:
    """The `profiles`, (layers, x), at `nodes`, (volumes, z, x)."""
    for v in range(nodes.shape[0]):
        for z in range(nodes.shape[1]):
            for x in range(nodes.shape[2]):
                k, k1, t = cell(nodes[v, z, x], len(profiles))
                out[v, z, x] = profiles[k, x] + (profiles[k1, x] - profiles[k, x]) * t
