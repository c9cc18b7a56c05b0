"""What to tell a user whose scan has more or fewer volumes than b-values."""

import numpy as np
lazy from scipy.optimize import nnls

from ivim_bnnet.physics.acquisition import Shells, shells_of
from ivim_bnnet.stages.checks.advice import listed
from ivim_bnnet.stages.checks.curve import DRIFT
from ivim_bnnet.stages.checks.sample import draw, summarise
from ivim_bnnet.stages.checks.values import MANY_VOXELS, foreign_pictures

_RATES = np.concatenate([[0], np.geomspace(1e-4, 0.4, 40)])
_LEAST_ERROR = 0.003  # of the unweighted signal: no scanner is steadier
_MARGIN = 12  # in twice the log-likelihood, by which every other assignment must be worse
_UNLISTED_ZERO = 2 * np.log(10)  # a list without b = 0 lacks that, ten to one
_MOST_VOLUMES = 1000  # beyond which trying each takes too long


def count_advice(data: np.ndarray, bvals: np.ndarray, mask: np.ndarray | None = None) -> str:
    """The remedy for `data`, (..., volumes), and a list of b-values of another length."""
    remedy = "Give one b-value for each volume, as the scanner's protocol lists them."
    if data.shape[-1] <= bvals.size:
        return remedy
    found = unlisted_volumes(data, bvals, mask)
    if found is None:
        advice = f"The data do not show for certain which volumes lack one. {remedy}"
        if shells_of(bvals).values[0] == 0:
            return advice
        brightest = np.nan_to_num(draw(data, mask).voxels).mean(axis=0).argmax()
        return (
            f"{advice} The list has no b = 0. If the protocol has, it is the brightest: volume "
            f"{brightest}, counting from 0."
        )
    subject, them = ("volume {} has", "it") if found.size == 1 else ("volumes {} have", "them")
    return (
        f"The data show that {subject.format(listed(found))} no b-value (counting from 0). If the "
        f"list lacks one there, such as a b = 0, add it. If the scanner has added a map, leave "
        f"{them} out with --exclude-volumes {listed(found)}."
    )


def unlisted_volumes(
    data: np.ndarray, bvals: np.ndarray, mask: np.ndarray | None = None
) -> np.ndarray | None:
    """The volumes without which the others follow `bvals`, or None if the data cannot tell.

    They are blank or show another picture, or they are the one run of volumes that leaves a mix
    of decays.
    """
    count, drawn = data.shape[-1], draw(data, mask)
    extra, volumes = count - bvals.size, np.arange(count)
    if bvals.size < 4 or extra > bvals.size or count > _MOST_VOLUMES:
        return None
    foreign = drawn.present < 0.5
    if len(drawn.voxels) >= MANY_VOXELS:
        foreign |= foreign_pictures(drawn.voxels, None) > 1
        # The fluid in a lone b = 0 at the start is like nothing in the volumes after it.
        foreign[0] &= np.nan_to_num(drawn.voxels).mean(axis=0).argmax() > 0
    if np.sum(~foreign) < 4 or (sample := summarise(drawn[~foreign])) is None:
        return None
    mean = np.full(count, np.nan)
    mean[~foreign] = sample.mean

    choices = [volumes[foreign]] if foreign.sum() == extra else []
    choices += [volumes[first : first + extra] for first in range(bvals.size + 1)]
    shells = shells_of(bvals)
    squares = np.array([_squares(bvals, shells, np.delete(mean, choice)) for choice in choices])
    # The error is unknown but for its floor, so this is a profile likelihood.
    freedom = max(np.sum(~foreign) - extra - 3, 1)
    floor = freedom * max(_LEAST_ERROR, sample.error) ** 2
    scores = freedom * np.log((squares + floor) / (squares.min() + floor))
    if foreign.sum() == extra:
        return choices[0] if scores[0] < _MARGIN else None

    lacks_zero = shells.values[0] > 0
    brightest = int(np.argmax([np.nan_to_num(mean[choice]).sum() for choice in choices]))
    scores[brightest] -= _UNLISTED_ZERO * lacks_zero
    likely = np.flatnonzero(scores < scores.min() + _MARGIN)
    between = shells.member[likely[0] : likely[-1]]
    # A lowest b-value above 0 can have any signal, and of repeats one is as good as another.
    # Otherwise each of the likely choices is a different answer.
    if lacks_zero and brightest in likely and not between.any():
        return choices[brightest]
    if between.size and (np.ptp(between) or not _are_repeats(mean, likely, extra, floor / freedom)):
        return None
    return choices[scores.argmin()]


def _are_repeats(mean: np.ndarray, firsts: np.ndarray, extra: int, variance: float) -> bool:
    """Whether all the volumes in doubt have one signal, but for drift."""
    doubtful = mean[firsts[0] : firsts[-1] + extra]
    return bool(np.std(doubtful) < max(DRIFT, 2 * np.sqrt(variance)))


def _squares(bvals: np.ndarray, shells: Shells, mean: np.ndarray) -> float:
    """What the best mix of decays leaves. Its shares are positive, so it bends one way only."""
    known = np.isfinite(mean)
    member, mean = shells.member[known], mean[known]
    repeats = np.bincount(member)
    levels, centres = (
        np.bincount(member, x) / np.maximum(repeats, 1) for x in (mean, bvals[known])
    )
    basis = np.exp(-np.outer(centres, _RATES)) * np.sqrt(repeats)[:, None]
    left = nnls(basis, levels * np.sqrt(repeats), maxiter=2000)[1]
    return float(left**2 + np.sum((mean - levels[member]) ** 2))
