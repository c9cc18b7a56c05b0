"""Which of a slice's patch means are sound.

The logarithm of a patch's mean scatters about a smooth curve in b, by thermal noise and by errors
that neighbours share. Or it has lost an unknown share of its signal, as by pulsation. Or, rarely,
it is too bright. The curve, the size of the shared errors and the chance of each loss are found
in turns (expectation maximisation).
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ivim_bnnet.arrays import TINY, single
from ivim_bnnet.numerics.free_curve import project
from ivim_bnnet.physics.noise import bands
from ivim_bnnet.stages.dropouts.patches import Means, Patches
from ivim_bnnet.stages.model import ScanModel

LOST = 0.4  # the chance from which a sample is left out: keeping a dropout is the worse mistake
_TURNS = 7
_SETTLED = 3  # turns, after which the curve and the shared errors are about right
# Noise in overlapping patches would vouch for itself in a few samples of a thousand, so neighbours
# count less in a slice with fewer dropouts than this.
_COMMON = 0.03
# A sample's prior chance of a dropout is that of its neighbours in the slice, within these limits.
_RAREST, _USUAL, _COMMONEST = 1e-4, 0.1, 0.6
_BRIGHT = 0.003  # the prior density of a bright outlier in the logarithm
_OUTLYING = 4.0  # standard deviations
_FAR = 9.0  # standard deviations, beyond which a density is as good as zero
_LOGISTIC = 1.7  # the slope at which a logistic curve follows the normal distribution function
_START, _MOST = 0.02, 0.5  # for the shared errors
_MISFIT = 0.003  # of the smooth curve, in the logarithm
_LEAST_WEIGHT = 1e-4  # keeps the curve defined where every sample seems lost
_LEAST_FREE = 0.01  # of a sample's error, which is what its residual is taken to keep at least


class Verdicts(NamedTuple):
    """Of one slice, with patches on the last axis."""

    dark: np.ndarray  # (volumes, n): the chance of a dropout
    bright: np.ndarray  # (volumes, n): True for an outlier
    deepest: np.ndarray  # (volumes,): the largest share of the signal that was lost
    shared: np.ndarray  # (2, n): the shared errors' variance at low and at high b, times the next
    information: np.ndarray
    squares: np.ndarray  # (2,): of the residuals, about a curve through all samples and the sound


class _Residuals(NamedTuple):
    plain: np.ndarray
    held_out: np.ndarray  # as if the sample had not helped to fit the curve
    variance: np.ndarray  # of that
    inflation: np.ndarray  # the second over the first


class _Curves:
    """Smooth curves in the logarithm, with anisotropy, about the typical one."""

    def __init__(self, model: ScanModel, means: Means) -> None:
        modes, anisotropy, floors = model.log_modes, model.anisotropy[0], means.noise.floors
        self.basis = modes.basis * np.sqrt(modes.spectrum)
        if anisotropy is not None:
            self.basis = np.hstack([self.basis, anisotropy.design])
        self.lengths = np.linalg.norm(self.basis, axis=0)[:, None] + _MISFIT
        self.basis = self.basis / self.lengths.T  # float32 needs columns of like length
        above = np.exp(2 * modes.centre) * np.maximum(1 - floors**2, 0.2)
        self.logs = np.log(means.level) - np.log(above + floors**2) / 2

    def fit(self, kept: np.ndarray, variance: np.ndarray, at: Any = slice(None)) -> _Residuals:
        """To the patches `at`, whose samples count by `kept`."""
        logs, precision = self.logs[:, at], kept / variance
        fitted, spread = project(self.basis, logs, precision, self.lengths**-2)
        inflation = 1 / np.clip(1 - precision * spread, _LEAST_FREE, 1)
        plain = logs - fitted
        return _Residuals(plain, plain * inflation, variance + spread * inflation, inflation)

    def log_posterior(self, plain: np.ndarray, variance: np.ndarray, at: Any, known: Any) -> Any:
        """Of the curves that leave these residuals, whichever samples are sound."""
        sound, dark = _densities(plain, variance)
        density = (1 - _USUAL) * sound + _USUAL * dark + _BRIGHT * (plain > 0) + TINY
        along = np.linalg.pinv(self.basis) @ (self.logs[:, at] - plain) / self.lengths
        return (known * np.log(density)).sum(axis=0) - (along**2).sum(axis=0) / 2


def judge(model: ScanModel, patches: Patches, means: Means) -> Verdicts:
    """For a slice that has patches in tissue."""
    curves, bvals, known = _Curves(model, means), model.acquisition.bvals, means.known
    near, wide = map(means.smoother, (patches.near, patches.wide))
    per_area, shares = 1 / near(np.ones_like(means.level[0])), bands(bvals)
    ends = np.full((2, known.shape[1]), _START**2, np.float32)  # at low and at high b
    level, kept, prior, bright = means.level, known, np.float32(_USUAL), np.zeros(known.shape, bool)
    for turn in range(_TURNS):
        if turn <= _SETTLED:
            thermal = means.noise.thermal_variance(level) * means.thermal / level**2
        low, high = np.sqrt(ends + _MISFIT**2)
        noise = replace(means.noise, shared=low, shared_high=high)
        variance = thermal + noise.shared_variance(np.float32(1), bvals)  # type: ignore[arg-type]
        if turn == _SETTLED:
            bright, kept = _bright_outliers(curves, known, kept, variance, near)
            known = known * ~bright
        residuals = curves.fit(kept + _LEAST_WEIGHT * known, variance)
        if turn < _SETTLED:
            level = np.clip(
                means.level * np.exp(-residuals.plain.clip(-_FAR, _FAR)), means.least, 2
            )
        dark = _chance_of_loss(residuals, prior) * known
        kept, around = known - dark, near(dark) * per_area
        prior = np.clip(around * min(1, dark.mean() / _COMMON), _RAREST, _COMMONEST)
        if not turn:  # dropouts would still pass for shared errors
            before = (known * (residuals.plain * means.level) ** 2).sum()
            continue
        # Fisher scoring for the shared variance, among the samples that count. Weights are evened
        # out between patches, or those that are quiet by chance would decide.
        _, error, total, inflation = residuals
        weight, even = kept / (total**2 * inflation), (ends + thermal.mean(axis=0)) ** 1.5
        excess = np.minimum(error**2, _OUTLYING**2 * total) - total
        information = shares @ weight * even
        shared = ends * information + shares @ (weight / inflation * excess) * even
        ends = np.clip(wide(shared) / (wide(information) + TINY), 0, _MOST**2)
    core = (around > 0.8 * around.max(axis=1, keepdims=True)) & (dark > LOST)
    deepest = (-np.expm1(np.minimum(error, 0)) * core).max(axis=1)
    after = (kept * (residuals.plain * means.level) ** 2).sum() / max(kept.mean(), TINY)
    return Verdicts(dark, bright, deepest, shared, information, np.array([before, after]))


def _densities(error: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a sound sample, and of one that kept any share of its signal with equal chance."""
    std = np.sqrt(variance)
    standard = np.clip(error / std, -_FAR, _FAR)
    dark = np.exp(np.clip(error, -_FAR, 0)) / (1 + np.exp(_LOGISTIC * standard))
    return np.exp(-0.5 * standard**2) / (np.float32(2 * np.pi) ** 0.5 * std), dark


def _chance_of_loss(residuals: _Residuals, prior: Any) -> np.ndarray:
    sound, dark = _densities(residuals.held_out, residuals.variance)
    return prior * dark / (prior * dark + (1 - prior) * sound + TINY)


def _bright_outliers(
    curves: _Curves, known: np.ndarray, kept: np.ndarray, variance: np.ndarray, near: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Where one bright sample explains a patch better than dropouts in others, and `kept` then."""
    whole = curves.fit(known, variance)
    standard = whole.held_out / np.sqrt(whole.variance) * known
    at, bright = np.flatnonzero(standard.max(axis=0) > _OUTLYING), np.zeros(known.shape, bool)
    if not at.size:
        return bright, kept
    bright[standard[:, at].argmax(axis=0), at] = True
    others, variance = known[:, at] * ~bright[:, at], variance[:, at]
    without = others
    for _ in range(_SETTLED):
        residuals = curves.fit(without + _LEAST_WEIGHT * others, variance, at)
        without = others * (1 - _chance_of_loss(residuals, _USUAL))
    so_far = curves.fit(kept[:, at] + _LEAST_WEIGHT * known[:, at], variance, at)
    first, second = (
        curves.log_posterior(each.plain, variance, at, known[:, at]) for each in (so_far, residuals)
    )
    # Two dropouts that cross are equally deep along a line, so the neighbours must agree.
    votes = np.zeros_like(known)
    votes[:, at] = bright[:, at] * np.where(second > first, 1, -1)
    bright &= near(single(votes)) > 0
    kept, changed = kept.copy(), bright[:, at].any(axis=0)
    kept[:, at[changed]] = without[:, changed]
    return bright, kept
