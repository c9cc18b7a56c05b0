"""Signs in the mean curve that the b-values are not the ones that were measured.

Each function gives a score: above 1 is a clear contradiction, and above `DOUBT` worth a warning.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ivim_bnnet.physics.acquisition import shells_of
from ivim_bnnet.physics.protocol import LOW_B
from ivim_bnnet.stages.checks.curve import ScanCurve

DOUBT = 0.7
_ANISOTROPY = 5.0  # the most that a rate differs by between two directions


class Clues(NamedTuple):
    score: float
    text: str


def rise(curve: ScanCurve) -> Clues:
    """Diffusion weighting only ever lowers the signal."""
    mean, bvals = curve.mean, curve.bvals
    shells, member, repeats = shells_of(bvals)
    levels = np.bincount(member, mean) / repeats
    # Repeats that disagree widen what counts as chance, unless the order itself is the cause.
    spare = mean.size - shells.size
    scatter = np.sqrt(np.sum((mean - levels[member]) ** 2) / spare) if spare else 0.0
    error = max(curve.error, min(scatter, 0.05)) * np.sqrt(1 / repeats + 1 / repeats[:, None])
    if curve.unseen_anisotropy:
        error = np.hypot(error, np.bincount(member, curve.directional)[:, None] / repeats[:, None])
    between_shells = _steepest(shells, levels, error, 1.0)
    # Only the darkest and the brightest volume of a shell can make the steepest rise.
    order = np.lexsort((mean, member))
    ends = order[np.concatenate([np.cumsum(repeats) - repeats, np.cumsum(repeats) - 1])]
    chance = max(curve.error, 0.015) * np.sqrt(2)
    between_volumes = _steepest(bvals[ends], mean[ends], chance, _ANISOTROPY)
    return max(between_shells, between_volumes)


def _steepest(bvals: np.ndarray, mean: np.ndarray, error: np.ndarray | float, gap: float) -> Clues:
    gain = np.where(bvals > gap * bvals[:, None], mean - mean[:, None], 0)
    clear = np.minimum(gain / 0.08, gain / (5 * error + 1e-9))
    suspicion = DOUBT * np.minimum(gain / 0.01, gain / (4 * error + 1e-9))
    scores = np.where(clear > 1, clear, np.minimum(suspicion, 0.99))
    low, high = np.unravel_index(scores.argmax(), scores.shape)
    text = (
        f"the signal at b = {bvals[high]:g} is above that at b = {bvals[low]:g}, by "
        f"{gain[low, high]:.0%} of the unweighted signal"
    )
    return Clues(float(scores[low, high]), text)


def rounding(curve: ScanCurve) -> Clues:
    """Repeats of a low b-value differ, as other b-values would, while those of high ones agree."""
    mean, shells = curve.mean, np.round(curve.bvals)
    # A scanner that can write 5 or 25 has not rounded to tens or fifties.
    grid = np.gcd.reduce(shells.astype(int))
    groups = {b: np.flatnonzero(shells == b) for b in np.unique(shells)}
    groups = {b: at for b, at in groups.items() if at.size > 1 and mean[at].mean() > 0}
    low = {b: at for b, at in groups.items() if b < LOW_B}
    if grid < 10 or not low:
        return Clues(0.0, "")
    # Gain and drift scatter all repeats alike, and anisotropy those of high b-values the most.
    high = [np.std(mean[at], ddof=1) / mean[at].mean() for b, at in groups.items() if b >= LOW_B]
    gain = min(np.median(high), 0.02) if high else 0.0
    errors = np.sqrt(2) * np.hypot(max(curve.error, gain, 1e-3), curve.directional)

    # Protocols mostly step through their b-values, so the signal moves one way within a run.
    runs = np.split(np.arange(shells.size), np.flatnonzero(np.diff(shells)) + 1)
    steps = [
        np.sign(mean[j] - mean[i])
        for run in runs
        for i, j in pairwise(run)
        if shells[i] in low and abs(mean[j] - mean[i]) > 2 * errors[i]
    ]
    ladder = len(steps) > 1 and len(set(steps)) == 1

    def judge(b: float, at: np.ndarray) -> Clues:
        spread, error = np.ptp(mean[at]), errors[at[0]]
        # One odd volume is no rounding: without it, some repeats must still differ.
        odd = at[np.abs(mean[at] - np.median(mean[at])).argmax()]
        rest = max(np.ptp(mean[others[others != odd]]) for others in low.values())
        if spread < max(0.015, 5 * error) or rest < max(0.004, 2 * error):
            return Clues(0.0, "")
        clear = grid >= 20 and (spread > 0.03 if ladder else spread > 0.06 and b == 0)
        text = f"the {at.size} volumes at b = {b:g} differ by {spread / mean[at].max():.0%}"
        return Clues(2.0 if clear else 0.99, text)

    return max((judge(b, at) for b, at in low.items()), key=lambda evidence: evidence.score)
