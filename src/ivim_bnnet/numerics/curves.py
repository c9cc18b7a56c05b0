"""A voxel's samples condensed to what a fit needs, and the noise that goes with them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import chdtri, fdtri

from ivim_bnnet.arrays import single
from ivim_bnnet.numerics.nodes import Nodes
from ivim_bnnet.numerics.sums import Samples, Sums, fill, tally, times
from ivim_bnnet.physics import magnitude
from ivim_bnnet.physics.noise import resampling_variance

POOR_FIT_CHANCE = 1e-3  # how often a correct model is flagged
_BLOCK = 8192  # voxels whose samples stay in the processor's cache
_EMPTY, _ROUNDING = 1e4, 1e-7  # the largest and the least sigma, over a curve's length
_RICIAN_FLOOR = (np.pi / 2) ** 0.5


class Curves(NamedTuple):
    """Signals divided by their length `scale`. Arrays are (voxels,) or (nodes, voxels)."""

    scale: Any
    means: Any  # at the nodes
    gain: Any  # sigma over the std of each mean; 0 for a node without samples
    rest: Any  # the sum of squares that no curve can explain, and that the known noise stands for
    freedom: Any  # of a residual with only S0 fitted
    misfit: Any  # a larger residual than this is a poor fit
    scatter: Any  # the std of a sample, as it appears in the data
    first: Any  # the smoothed signal at the first node
    faint: Any  # a smaller `first` than this may be noise alone
    mean_variance: Any  # the samples' mean variance over sigma²: below 1 near the floor
    floor: Any = None  # at each node, over the true signal at the first
    # What one standard deviation of an error that all voxels have in common adds to each mean.
    floor_shift: Any = None
    resampling_shift: Any = None
    b_scale: Any = None

    @property
    def shifts(self) -> list[Any]:
        """Those that apply."""
        return [x for x in (self.floor_shift, self.resampling_shift) if x is not None]

    def map(self, change: Any) -> Curves:
        """With `change` applied to each array."""
        return Curves(*(None if x is None else change(x) for x in self))

    def for_starts(self) -> Curves:
        """Shaped to meet arrays of (starts, voxels)."""
        return self.map(lambda x: x[..., None, :])

    def for_draws(self) -> Curves:
        """Shaped to meet arrays of (voxels, draws). Sums over draws are fastest that way round."""
        return self.map(lambda x: x[..., None])


def condense(nodes: Nodes, samples: Samples, floor: bool, rows: int = 0) -> Curves:
    """`floor` says whether the noise floor is modelled. Empty nodes are added up to `rows`."""
    count, parts = len(samples.signals), []
    for start in range(0, count, _BLOCK):
        size = min(_BLOCK, count - start)

        def cut(x: np.ndarray, start: int = start, size: int = size) -> np.ndarray:
            # Whole vector registers, so that NumPy rounds a voxel the same wherever it is.
            part = x[start : start + size]
            return part[np.arange(size + -size % 64) % size] if size % 64 else part

        parts.append(_condense(nodes, samples.where(cut), floor))

    def join(*each: np.ndarray | None) -> np.ndarray | None:
        if each[0] is None:
            return None
        whole = np.concatenate(each, axis=-1, dtype=np.float32)[..., :count]  # type: ignore[arg-type]
        empty = rows - len(whole) if whole.ndim == 2 else 0
        return np.pad(whole, ((0, empty), (0, 0))) if empty > 0 else whole

    return Curves(*map(join, *parts, strict=True))


def _condense(nodes: Nodes, samples: Samples, floor: bool) -> Curves:
    scale, sums = tally(nodes, samples)
    noise = samples.noise
    volumes, filled = sums.number.sum(axis=0), (sums.number > 0).sum(axis=0, dtype=np.float32)
    # The noise that is assumed even where the residual is zero: float32's rounding, unless the
    # model can pass through every sample and the data therefore say nothing about their noise.
    least = single(np.where(volumes > nodes.unknowns, 1e-5, 5e-3 if noise is None else 1e-5) ** 2)
    within = sums.squares.sum(axis=0) + least
    means, smooth, variance = _smooth(nodes, sums, within)
    floor_shift = level = None
    resampling = (
        None if samples.resampling is None else _resampling(nodes, samples.resampling, scale)
    )
    shape = magnitude.coils(1.0 if noise is None else noise.coils)
    if noise is None:
        relative = np.ones_like(sums.weight)
        if floor:
            relative, level = _own_floor(nodes, sums, smooth, variance)
        mean_variance = (relative * sums.number).sum(axis=0) / volumes
        rest, known = within / mean_variance, 0.0
        faint = 3 * np.sqrt(variance)  # pure magnitude noise has a mean of 1.9 times its scatter
    else:
        # A voxel that is all but zero, as outside a resampled mask, must not overflow.
        noise = noise.over(np.maximum(scale, noise.sigma / _EMPTY))
        sigma, faint = noise.sigma + np.float32(_ROUNDING), noise.faint
        noise = replace(
            noise,
            sigma=sigma,
            levels=np.ones(len(smooth)),  # they are in the weights
            floor=noise.floor * np.float32(floor) + np.float32(_ROUNDING) * floor,
            floor_levels=_by_node(nodes, noise.floor_levels),
        )
        each = sums.weight / np.maximum(sums.number, 1)
        shared = noise.shared_variance(smooth, nodes.inputs[0])
        shared += resampling_variance(resampling)
        relative = (noise.thermal_variance(smooth) + each * shared) / sigma**2
        if floor:
            level, floor_shift = noise.floors, noise.floor_shift(smooth)
        mean_variance, known = np.ones_like(sigma), noise.freedom
        rest = (sums.squares / relative).sum(axis=0) + np.float32(known) * sigma**2 + least
    if level is not None:
        # Where nothing rises above the floor, it is taken to be 2.5 times the signal.
        power = magnitude.signal_power(np, (smooth[0] / level[0]) ** 2, shape)
        level = np.maximum(level / (level[0] * np.sqrt(np.maximum(power, 0.16))), 1e-5)
    ones = np.ones_like(scale)
    return Curves(
        scale,
        means,
        np.sqrt(sums.weight / relative) * ones,
        rest,
        (volumes + np.float32(known - 1)) * ones,
        _misfit(nodes, means, rest, mean_variance, filled, volumes + known),
        np.sqrt(variance),
        smooth[0],
        faint,
        mean_variance * ones,
        None if level is None else level * np.ones_like(nodes.roots)[:, None],
        floor_shift,
        resampling,
        samples.b_scale,
    )


def pooled_floor(nodes: Nodes, samples: Samples) -> float:
    """The Rician floor of voxels that share their noise, from all their residuals together."""
    scale, sums = tally(nodes, samples)
    _, smooth, variance = _smooth(nodes, sums, sums.squares.sum(axis=0) + 1e-10)
    unit = scale.mean(dtype=float)
    size, voxels = scale / unit, len(scale)

    def mean(values: np.ndarray) -> np.ndarray:
        return values.mean(axis=-1, keepdims=True, dtype=float)

    # Neighbours share noise, so several voxels count as one in the test of the darkest volumes.
    together = max(1, min(voxels // 8, 100))
    spare = mean(np.maximum(sums.number - 1, 0)) * together
    pooled = Sums(smooth, mean(sums.squares * size**2) * together, mean(sums.weight), spare + 1)
    level = _own_floor(nodes, pooled, mean(smooth * size), mean(variance * size**2))[1]
    return float(level.item() * unit)


def _by_node(nodes: Nodes, levels: np.ndarray) -> np.ndarray:
    """(K,): the root mean square of (volumes,)."""
    return single(np.sqrt(nodes.member @ levels**2 / nodes.member.sum(axis=1)))


def _resampling(nodes: Nodes, errors: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """(K, voxels): their means over each curve's length. None is larger than the curve itself."""
    means = np.einsum("kv,nv->kn", nodes.member / nodes.member.sum(axis=1)[:, None], errors)
    return means.clip(-scale, scale) / scale


def _smooth(nodes: Nodes, sums: Sums, within: np.ndarray) -> tuple[np.ndarray, ...]:
    """The means, the curve through them, and the variance about it, by evidence maximisation."""
    means, volumes = sums.means, sums.number.sum(axis=0)
    spare = volumes - (sums.number > 0).sum(axis=0, dtype=np.float32)
    back, gaps = (
        nodes.modes.T / nodes.roots[:, None],
        (sums.number == 0).sum(axis=0, dtype=np.float32),
    )
    variance = 1 / volumes * np.ones_like(within)
    along = times(nodes.modes * nodes.roots, means)
    for turn in range(2 if nodes.member.shape[1] - len(means) > 30 else 6):
        if turn == 4 and gaps.any():
            means = fill(nodes, means, sums.weight, variance)
            along = times(nodes.modes * nodes.roots, means)
        share = variance / (variance + nodes.spectrum[:, None])
        residual = times(back, share * along)
        free = spare + np.maximum(share.sum(axis=0) - gaps, 0.1)
        variance = np.minimum((within + (sums.weight * residual**2).sum(axis=0)) / free, 1)
    return (
        means,
        means - times(back, variance / (variance + nodes.spectrum[:, None]) * along),
        variance,
    )


def _own_floor(
    nodes: Nodes, sums: Sums, smooth: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's variance over sigma², and a Rician floor, (1, voxels), from a curve alone.

    Flow and motion add scatter but raise no floor. So where the variance of the darkest quarter
    of the volumes is clearly below the overall one it gives sigma, and no floor is above the
    lowest signal.
    """
    repeats = nodes.member.sum(axis=1)
    dark = np.cumsum(repeats) > 0.75 * repeats.sum()
    spare = np.maximum(sums.number[dark] - 1, 0).sum(axis=0)
    tail = sums.squares[dark].sum(axis=0) / np.maximum(spare, 1) + 1e-12
    # Chance puts the tail this many times too low in 5% and in 0.5% of voxels.
    kinds, kind = np.unique(np.maximum(spare, 1), return_inverse=True)
    likely, certain = single(kinds / chdtri(kinds, [[0.95], [0.995]]))[:, kind]
    lowest = (np.abs(smooth) + 2 * np.sqrt(variance) / np.sqrt(sums.weight + 1e-9)).min(axis=0)
    squares, shape = smooth**2, magnitude.coils()
    overall, high = variance, tail
    for _ in range(2):
        clear = np.clip((overall / high - likely) / (certain - likely), 0, spare >= 3)
        level = (
            np.minimum((overall + clear * (high - overall)) * _RICIAN_FLOOR**2, lowest**2) + 1e-14
        )
        relative = magnitude.variance_at_mean(squares * (1 / level), shape)
        overall = variance * sums.number.sum(axis=0) / (relative * sums.number).sum(axis=0)
        high = tail / relative[-1]
    return relative, np.sqrt(level)[None]


def _misfit(
    nodes: Nodes,
    means: np.ndarray,
    rest: np.ndarray,
    mean_variance: np.ndarray,
    filled: np.ndarray,
    volumes: np.ndarray,
) -> np.ndarray:
    """The F-test's limit, against a free curve: the node means where repeats or the scan give the
    noise, and otherwise as many modes as leave half of the spare samples to measure it."""
    halfway = np.minimum(filled, (volumes + nodes.unknowns) // 2)
    free = np.where(volumes - filled >= 4, filled, halfway)
    if (free < filled).any():
        beyond = (np.arange(len(means))[:, None] >= free) & (free < filled)
        rest = (
            rest
            + ((times(nodes.modes * nodes.roots, means)) ** 2 * beyond).sum(axis=0) / mean_variance
        )
    kinds, kind = np.unique((free - nodes.unknowns) + 1j * (volumes - free), return_inverse=True)
    lack, spare = np.maximum(kinds.real, 1), np.maximum(kinds.imag, 1)
    limit = 1 + fdtri(lack, spare, 1 - POOR_FIT_CHANCE) * lack / spare
    return rest * single(np.where((kinds.real > 0) & (kinds.imag > 0), limit, 1e20))[kind]
