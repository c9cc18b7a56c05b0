"""A voxel's samples summed up node by node."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ivim_bnnet.arrays import single
from ivim_bnnet.numerics.nodes import Nodes
from ivim_bnnet.physics.noise import Noise


class Samples(NamedTuple):
    """What a solver is given. Float32, with voxels first."""

    signals: np.ndarray  # (voxels, volumes): finite, and not all zero
    # As `signals`: how many ordinary samples each is worth, and 0 for a missing one. None: all 1.
    weights: np.ndarray | None = None
    noise: Noise | None = None  # with maps of (voxels,). None: each curve's own scatter decides
    # As `signals`: the error from resampling, which has the same sign in every voxel.
    resampling: np.ndarray | None = None
    b_scale: np.ndarray | None = None  # (voxels,): the true b-values over the listed ones

    def where(self, take: Callable[[np.ndarray], np.ndarray]) -> Samples:
        """With `take` applied to each array that goes by voxel."""
        each: Any = (
            x.where(take) if isinstance(x, Noise) else x if x is None else take(x) for x in self
        )
        return Samples(*each)


class Sums(NamedTuple):
    """By node: (K, voxels), or (K, 1) where all voxels agree."""

    means: np.ndarray
    squares: np.ndarray  # weighted, about the means
    weight: np.ndarray
    number: np.ndarray  # of the samples that count


def times(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A product that rounds a column the same way wherever it stands, as BLAS's does not."""
    return np.einsum("ij,jn->in", matrix, columns)


def tally(nodes: Nodes, samples: Samples) -> tuple[np.ndarray, Sums]:
    """Each curve's length, and its sums at length 1."""
    node, order = np.nonzero(nodes.member)
    groups = [slice(*ends) for ends in pairwise(np.searchsorted(node, range(len(nodes.roots) + 1)))]

    def sums(*factors: np.ndarray) -> np.ndarray:
        rule = ",".join(["vn"] * len(factors)) + "->n"
        return np.stack([np.einsum(rule, *(x[group] for x in factors)) for group in groups])

    signals = _by_volume(samples.signals, order)
    # A power of two keeps squares from overflowing or vanishing, and changes no digit.
    with np.errstate(over="ignore"):
        power, peak = np.einsum("vn,vn->n", signals, signals), np.float32(1)
    if not 1e-12 < power.min() <= power.max() < 1e24:
        peak = np.ldexp(peak, np.frexp(np.abs(signals).max(axis=0))[1] - 1)
        signals /= peak
    weights = None if samples.weights is None else _by_volume(samples.weights, order)
    if samples.noise is not None:
        precision = single(samples.noise.levels[order, None]) ** -2
        weights = precision * (np.ones_like(power) if weights is None else weights)
    if weights is None:
        weight = count = nodes.member.sum(axis=1)[:, None]
        means = sums(signals) / weight
    else:
        weight, count = sums(weights), sums(np.sign(weights))
        means = fill(nodes, sums(weights, signals) / (weight + 1e-20), weight, 1e-4)
    if np.abs(slopes := (nodes.expand - nodes.member.T)[order]).max() > 1e-6:
        signals -= times(slopes, means)  # each sample moves along the curve to its node
        moved = sums(signals) if weights is None else sums(weights, signals)
        means = np.where(weight > 0, moved / (weight + 1e-20), means)
    # Subtracting sums of squares instead would cancel in float32 at high SNR.
    for group, mean in zip(groups, means, strict=True):
        signals[group] -= mean
    squares = sums(signals, signals if weights is None else signals * weights)
    length = np.sqrt((weight * means**2 + squares).sum(axis=0) + 1e-36)
    return peak * length, Sums(means * (1 / length), squares * length**-2, weight, count)


def _by_volume(table: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`table.T[order]` in C order. Rows are turned a few at a time, within the first cache."""
    turned, places = np.empty(table.shape[::-1], np.float32), np.argsort(order)
    step = len(table) if table.strides[0] < table.strides[1] else 256
    for start in range(0, len(table), step):
        turned[places, start : start + step] = table[start : start + step].T
    return turned


def fill(nodes: Nodes, means: np.ndarray, weight: np.ndarray, variance: Any) -> np.ndarray:
    """`means` with a likely value at each empty node. Only smoothing and starts ever see it."""
    gaps = np.flatnonzero((weight == 0).any(axis=0))
    if not gaps.size:
        return means
    shapes = (nodes.modes * np.sqrt(nodes.spectrum, dtype=float)[:, None] / nodes.roots)[:10]
    weight = weight[:, gaps]
    products = (shapes[:, None] * shapes).reshape(-1, len(means))
    normal = (weight.T @ products.T).reshape(len(gaps), len(shapes), -1)
    normal += np.broadcast_to(variance, means.shape[1])[gaps, None, None] * np.eye(len(shapes))
    along = np.linalg.solve(normal, ((weight * means[:, gaps]).T @ shapes.T)[..., None])[..., 0]
    means = means.copy()
    means[:, gaps] = np.where(weight > 0, means[:, gaps], (along @ shapes).T)
    return means
