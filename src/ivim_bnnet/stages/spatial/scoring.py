"""Score what the neighbours say against each voxel's own samples. See docs/neighbours.md.

Moving a voxel's estimate worsens the fit to its samples. If the neighbours are right, the deviance
rises by about the degrees of freedom that they take from the voxel. More than that is their error.
"""

from typing import NamedTuple

import numpy as np

from ivim_bnnet.arrays import TINY, single
from ivim_bnnet.networks.spatial.graph import ring, walk
from ivim_bnnet.physics.noise import resampling_variance
from ivim_bnnet.stages.spatial.features import Reader, Slice
from ivim_bnnet.stages.spatial.slots import Summaries

_SAMPLED = 400  # voxels of a slice, which place its mean deviance to about 0.1
_MOVED = 1.5  # stds: a voxel that moved less in every quantity is hardly an outlier
# The prior that neighbours give has a heavy tail: some voxels are of another tissue, which may be
# this many stds away in each parameter. Their share is learnt from the slice, starting from so many
# among so many voxels, which is about that of the spots in the network's training scenes.
_ELSEWHERE, _OUTLIERS, _AMONG = 3.0, 3.0, 1000.0
_MAD, _LEAST = 0.6745, 0.1  # of a normal variable; and the least scatter of patches, in stds
# The prior chance of a faint lesion. It is not learnt from the slice, which seldom has one: those
# who look for one must find it covered.
_FAINT = 0.06
_RIM = 0.4  # of the chance of the voxel next to it
_SIGNIFICANT = 2.0  # standard errors


class Score(NamedTuple):
    """Of one slice."""

    benefit: float  # the share of the fitted curves' squared error that the neighbours remove
    excess: float  # the share of it that remains, beyond what their stds allow for
    own: np.ndarray  # (rows,): the probability that a voxel is unlike its neighbours


def score(reader: Reader, plane: Slice, new: Summaries) -> Score:
    """How well `new` explains the samples of `plane`, by Mallows' Cp (Technometrics 1973)."""
    old, count = plane.voxels, new.estimate.shape[1]
    if _without_anatomy(plane):
        return Score(0.0, 0.0, np.zeros(count, np.float32))
    sampled = np.arange(count) % (1 + count // _SAMPLED) == 0
    moved = (np.abs(new.estimate - old.estimate) > _MOVED * old.std).any(axis=0)
    rows, in_patches = np.flatnonzero(sampled | moved), _in_patches(reader, plane, new)
    old, new = old.take(rows), new.take(rows)

    # A parameter uses a degree of freedom as far as the samples, and not the prior, determine it.
    prior_std, fitted = reader.slots.prior_std, [*range(len(reader.slots.prior_std)), -1]
    used = 1 - np.minimum(old.std[fitted] / np.append(prior_std, np.inf)[:, None], 1) ** 2
    before = used.sum(axis=0)
    # An error that is common to the scan is in both stds, but has no part in the deviance.
    common = plane.common[:, rows] / (old.std + TINY)
    left = ((new.std / (old.std + TINY)) ** 2 - common**2) / np.maximum(1 - common**2, TINY)
    after = (used * left[fitted].clip(0, 1)).sum(axis=0)
    at = tuple(axis if np.isscalar(axis) else axis[rows] for axis in plane.at)
    deviance = _deviance(reader, at, old.estimate, new.estimate, before)

    odds = _odds(deviance, before - after)
    share = _share(odds[moved[rows]], count)
    unlike, own = share * odds / (share * odds + 1 - share), np.zeros(count, np.float32)
    own[rows] = unlike * moved[rows]
    own = np.maximum(own, in_patches)

    taken, rise = (((1 - unlike) * x)[sampled[rows]] for x in (before - after, deviance))
    whole, surplus = before[sampled[rows]].mean(), rise - taken
    # Few voxels cannot show their own scatter, which is at least a chi-square's.
    error = np.sqrt(max(surplus.var(), 2 * taken.mean()) / len(surplus))
    excess = max(surplus.mean() - _SIGNIFICANT * error, 0)
    return Score(float((taken - surplus).mean() / whole), float(excess / whole), own)


def _without_anatomy(plane: Slice) -> bool:
    """Whether neighbours often differ in S0, and as often as distant voxels do. They are then
    curves that only happen to be stored as an image, and alike by chance where they are."""
    s0, std, four = plane.voxels.estimate[-1], plane.voxels.std[-1], walk(np, plane.steps, 4)
    near, far = (
        np.mean(np.abs(s0[x] - s0) > _ELSEWHERE * np.hypot(std[x], std))
        for x in (plane.steps, four)
    )
    return bool(near > max(0.3, 0.9 * far))


def _odds(deviance: np.ndarray, freedom: np.ndarray | int) -> np.ndarray:
    """The Bayes factor of another tissue."""
    logs = np.minimum(deviance * (1 - _ELSEWHERE**-2) / 2, 50)
    return np.exp(logs - freedom * np.log(_ELSEWHERE))


def _share(odds: np.ndarray, count: int) -> float:
    """Of another tissue among a slice's `count` voxels, by expectation-maximisation."""
    share = _OUTLIERS / _AMONG
    for _ in range(8):
        share = ((share * odds / (share * odds + 1 - share)).sum() + _OUTLIERS) / (count + _AMONG)
    return share


def _in_patches(reader: Reader, plane: Slice, new: Summaries) -> np.ndarray:
    """The chance that a voxel lies in a faint lesion, which was smoothed away.

    No one of its voxels shows that, but all of them were moved the same way.
    """
    old, rows = plane.voxels, reader.slots.rows
    moves = np.clip((old.estimate - new.estimate)[rows] / (old.std[rows] + TINY), -3, 3)
    # The errors of D, f and S0 go together, so a move in one alone stands out far more.
    covariance = moves @ moves.T / moves.shape[1] + _LEAST**2 * np.eye(len(rows), dtype=np.float32)
    inverse = np.linalg.inv(covariance)
    moves = (inverse / np.sqrt(np.diag(inverse))[:, None] @ moves)[:-1][:2]  # D* follows the prior
    for _ in range(3):  # over about fifteen voxels
        moves = (moves + moves[:, plane.steps].sum(axis=1)) / 5
    # The prior's pull is the same in the surroundings. The slice shows how far patches scatter.
    moves -= np.median(moves[:, ring(np, plane.steps, 8)], axis=2)
    scatter = np.maximum(np.median(np.abs(moves), axis=1, keepdims=True) / _MAD, _LEAST)
    odds = _odds((moves / scatter) ** 2, 1).mean(axis=0) * _FAINT / (1 - _FAINT)
    chance = odds / (1 + odds)
    for _ in range(2):  # its rim shows least
        chance = np.maximum(chance, chance[plane.steps].max(axis=0) * _RIM)
    return single(chance)


def _deviance(
    reader: Reader, at: tuple, old: np.ndarray, new: np.ndarray, used: np.ndarray
) -> np.ndarray:
    """Twice the log-likelihood that each voxel loses, with its sigma integrated out."""
    scan = reader.fit.scan
    inputs, data = reader.fit.model.inputs(scan.acquisition), single(scan.data[at])
    weights = np.isfinite(data) * (np.float32(1) if scan.weights is None else scan.weights[at])
    unit = old[-1][:, None]
    curves = [reader.fit.expected(inputs, x, at) / unit for x in (old, new)]
    errors = None
    if scan.noise is None:
        averages = scan.acquisition.averages
        precision, known = weights * (1 if averages is None else averages), 0.0
    else:
        noise, mean = scan.noise.where(lambda x: x[at]).over(unit[:, 0]), curves[0].T
        errors = scan.edges and scan.edges.where(lambda x: x[at] / unit).resampling_error(weights)
        shared = noise.shared_variance(mean, inputs[0]).T + resampling_variance(errors)
        precision = weights / (noise.thermal_variance(mean).T + weights * shared + TINY)
        known = noise.freedom
    data = np.where(weights > 0, data, 0) / unit

    def squares(residual: np.ndarray) -> np.ndarray:
        """With the error of resampling integrated out, since the neighbours may undo some of it."""
        total = (precision * residual**2).sum(axis=1)
        if errors is not None:
            along = (precision * errors * residual).sum(axis=1)
            total -= along**2 / (1 + (precision * errors**2).sum(axis=1))
        return np.maximum(total, 0) + known + TINY

    first, second = (squares(data - x) for x in curves)
    freedom = np.maximum(np.count_nonzero(weights, axis=1) + known - used / 2, 1)
    return freedom * np.log(second / first)


def weigh_in(old: Summaries, new: Summaries, found: Score, level: float) -> Summaries:
    """The mixture of each voxel's own posterior and the informed one, whose interval holds both."""
    if found.benefit <= 0:
        return old
    if found.excess:
        std = np.hypot(new.std, found.excess**0.5 * old.std)
        low, high = (
            new.estimate
            + sign * np.hypot(end - new.estimate, found.excess**0.5 * (own - old.estimate))
            for sign, end, own in ((-1, new.low, old.low), (1, new.high, old.high))
        )
        new = new._replace(std=std, low=low, high=high)
    rows = np.flatnonzero(found.own)
    share, tail = found.own[rows], (1 - level) / 2
    a, b = new.take(rows), old.take(rows)

    def between(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return x + np.minimum(weight, 1) * (y - x)

    def ends(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each posterior counts in full once it has more than the tail's probability."""
        return between(x, y, share / tail), between(y, x, (1 - share) / tail)

    gap = np.sqrt(share * (1 - share)) * (b.estimate - a.estimate)
    new.estimate[:, rows] = between(a.estimate, b.estimate, share)
    new.std[:, rows] = np.hypot(np.hypot((1 - share) ** 0.5 * a.std, share**0.5 * b.std), gap)
    new.low[:, rows] = np.minimum(*ends(a.low, b.low))
    new.high[:, rows] = np.maximum(*ends(a.high, b.high))
    new.pairs[:, rows] = between(a.pairs, b.pairs, share)
    return new
