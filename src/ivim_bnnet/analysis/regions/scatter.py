"""How far each sample of a region's mean curve can be trusted, from the curve's own residuals.

Averaging voxels removes thermal noise but not the errors that they share, and those differ from
organ to organ. So a mean curve has a mixed model: a smooth curve in b, and several kinds of error.

- thermal noise, and shared errors in bands of b, all new in each volume;
- the difference between the whole region and the part that a dropout left;
- a gain that changes slowly in time, as with a breath-hold's position;
- a gain common to the repeats of a b-value.

Their sizes are found by restricted maximum likelihood, starting from the whole scan's. One curve
says little of the two gains, so those of the scan come from blocks all over it, fitted together.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ivim_bnnet.analysis.regions.pooling import MeanCurve
from ivim_bnnet.arrays import single
from ivim_bnnet.numerics.free_curve import project, signal_modes
from ivim_bnnet.physics.noise import bands, near_floor
from ivim_bnnet.scan import Scan

# How many of a curve's own samples the start counts for, in the thermal noise and in the others.
_THERMAL_BELIEF, _BELIEF = 6.0, 1.0
_TURNS = 25
_BREATH_HOLD = 8  # volumes, roughly
_SMALL = 0.02  # where the scan says nothing of an error, it starts at this share of the others
_LASTING = 0.1  # of the shared errors' variance: each gain's, in a scan that cannot show it
_FEWEST_KEPT = 0.25  # of a b-value's samples: dropouts make its mean at most twice as unsure
_PARTIAL = 0.05  # tissue differs within a region, so a part of it is not the whole


class _Effects(NamedTuple):
    """The posterior of a linear model's coefficients, for each of N curves."""

    mean: np.ndarray  # (N, coefficients)
    covariance: np.ndarray


def lasting_gains(blocks: Sequence[MeanCurve], scan: Scan) -> np.ndarray:
    """(2,): the variance of the slow gain and of the repeats', over that of the shared errors."""
    start = np.full(2, _LASTING)
    return start * _Mixed(blocks, scan, start).sizes(together=True)[0][0, -2:] if blocks else start


def weigh_curves(
    curves: Sequence[MeanCurve], scan: Scan, lasting: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Signals, weights and sigma for a solver, from several regions' curves."""
    model = _Mixed(curves, scan, lasting)
    sizes, error = model.sizes(together=False)
    precision, ridge = model.precisions(sizes)
    repeats, count = model.repeats, ridge.shape[1]
    # The mean of each b-value's repeats, with no smooth curve to help, and its variance.
    design = model.design(repeats)
    found = _fit(design, model.signal, precision, ridge, 1e-6)
    means, covariance = found.mean[:, count:], found.covariance[:, count:, count:]
    wider = (np.einsum("nii->ni", covariance) * (precision @ repeats + 1e-20)).clip(1) @ repeats.T
    # Weights from a few samples are partly wrong, and those that came out too high count most.
    wider *= (precision + 1e-20) / (model.precisions(sizes * (1 + error))[0] + 1e-20)
    if scan.corrections.dropouts:  # the more repeats were lost, the less sure that the rest are not
        kept = np.array([curve.kept for curve in curves]) @ (repeats / repeats.sum(axis=0))
        wider /= np.maximum(kept, _FEWEST_KEPT) @ repeats.T
    # The repeats' scatter widens with it, so that a solver finds the variance that it is given.
    residual = model.signal - (design @ found.mean[..., None])[..., 0]
    signal = means @ repeats.T + residual * np.sqrt(wider)
    weights = precision * model.near_floor / wider
    typical = weights.max(axis=1, keepdims=True) + 1e-20
    sigma = (model.unit / np.sqrt(typical))[:, 0]
    return signal * model.known * model.unit, weights / typical, sigma


class _Mixed:
    """The model of N curves, each of length 1. `sizes` multiply the variances that it starts from:
    those of its `parts`, which are new in each volume, and then those of the two gains."""

    def __init__(self, each: Sequence[MeanCurve], scan: Scan, lasting: np.ndarray) -> None:
        curves = MeanCurve(*map(np.array, zip(*each, strict=True)))
        acquisition, self.measured = scan.acquisition, scan.noise is not None
        self.unit = unit = np.linalg.norm(curves.signal, axis=1, keepdims=True) + 1e-30
        self.signal, self.known = curves.signal / unit, curves.kept > 0
        modes, labels = signal_modes(acquisition), acquisition.repeats
        self.smooth = modes.basis * np.sqrt(modes.spectrum)
        self.repeats = repeats = np.eye(labels.max() + 1)[labels]
        ridge = 1e-4 / modes.spectrum[:, None]  # for a first curve, with noise of 1% of its length
        curve = np.abs(project(modes.basis, self.signal.T, single(self.known.T), ridge)[0].T)
        coils = 1.0 if scan.noise is None else scan.noise.coils
        self.near_floor = near_floor(curve, curves.floor[:, None] / unit + 1e-9, coils)
        thermal = self.near_floor * curves.thermal
        thermal /= unit**2 if self.measured else 1e4 * thermal.mean(axis=1, keepdims=True)
        as_gain = thermal.mean(axis=1, keepdims=True) * len(acquisition)
        shared = np.maximum(curves.shared, _SMALL * as_gain) @ bands(acquisition.bvals)
        by_b = _hats(np.sqrt(acquisition.bvals), np.clip(len(repeats) // 12, 2, 8))
        partial = _PARTIAL**2 * (1 - curves.kept) / np.maximum(curves.kept, 0.1)
        shares = (*(shared * hat for hat in by_b), partial)
        self.parts = np.stack([thermal, *(x * curve**2 for x in shares)], axis=1)

        # A gain that all volumes have is part of S0.
        gains = [_slow_changes(scan.volumes), repeats[:, repeats.sum(axis=0) > 1]]
        patterns = np.hstack([gain - gain.mean(axis=0) for gain in gains])
        self.kind = np.repeat(np.eye(2), [gain.shape[1] for gain in gains], axis=1)
        unseen = _SMALL / _LASTING * as_gain * repeats.shape[1] / len(repeats)
        variance = (curves.shared.mean(axis=1, keepdims=True) + unseen) * (lasting @ self.kind)
        self.random = curve[..., None] * patterns * np.sqrt(variance)[:, None]

    def design(self, fixed: np.ndarray) -> np.ndarray:
        """(N, volumes, coefficients): the gains, then these `fixed` columns."""
        each = np.broadcast_to(fixed, (len(self.signal), *fixed.shape))
        return np.concatenate([self.random, each], axis=2)

    def precisions(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each sample, and of each of the gains' coefficients."""
        variance = np.einsum("nk,nkv->nv", sizes[:, :-2], self.parts)
        return self.known / (variance + 1e-12), 1 / (sizes[:, -2:] @ self.kind)

    def sizes(self, together: bool) -> tuple[np.ndarray, np.ndarray]:
        """(N, parts + 2), and the relative variance that the curves' own scatter gives them.

        `together`, all curves have the same two for the gains.
        """
        design, count = self.design(self.smooth), self.kind.shape[1]
        sizes = np.ones((len(design), self.parts.shape[1] + 2))
        belief = np.full(sizes.shape[1], _BELIEF)
        belief[0] = _THERMAL_BELIEF if self.measured else 0.01
        for _ in range(_TURNS):
            own, (precision, ridge) = sizes[:, :-2, None] * self.parts, self.precisions(sizes)
            found = _fit(design, self.signal, precision, ridge, 1.0)
            residual = self.signal - (design @ found.mean[..., None])[..., 0]
            free = 1 - precision * ((design @ found.covariance) * design).sum(axis=2)
            variances = np.einsum("nii->ni", found.covariance)[:, :count]
            # For each kind of error: the squares that it explains, and the samples that it is due.
            samples = precision * np.array([precision * residual**2, free])
            by_volume = np.einsum("nkv,inv->ink", own, samples)
            gains = np.array([found.mean[:, :count] ** 2 * ridge, 1 - variances * ridge])
            gains = gains @ self.kind.T
            if together:
                gains[:] = gains.sum(axis=1, keepdims=True)
            seen, due = np.concatenate([by_volume, gains], axis=2)
            start = 1.0 if self.measured else sizes[:, :1]
            sizes = (sizes * seen + belief * start) / (due.clip(0) + belief)
        error = 2 * due.clip(0) / (due.clip(0) + belief) ** 2
        error[:, 0] = 0  # the solver integrates the overall size out
        return sizes, error


def _slow_changes(time: np.ndarray) -> np.ndarray:
    """(volumes, patterns) that make a gain of variance 1."""
    hats = _hats(time, min(len(time) // 3, 40) + 2)
    knots = np.linspace(time.min(), time.max(), len(hats))
    return hats.T @ np.linalg.cholesky(np.exp(-np.abs(knots[:, None] - knots) / _BREATH_HOLD))


def _hats(position: np.ndarray, count: int) -> np.ndarray:
    """(count, positions): each one's share in evenly spaced knots."""
    knots = np.linspace(position.min(), position.max(), count)
    return np.array([np.interp(position, knots, one) for one in np.eye(count)])


def _fit(
    design: np.ndarray, signal: np.ndarray, precision: np.ndarray, ridge: np.ndarray, rest: float
) -> _Effects:
    """`ridge` is the prior precision of the first coefficients, and `rest` that of the others."""
    weighted = design.mT * precision[:, None]
    normal = weighted @ design
    diagonal = np.einsum("nii->ni", normal)
    diagonal += np.pad(ridge, ((0, 0), (0, design.shape[2] - ridge.shape[1])), constant_values=rest)
    covariance = np.linalg.inv(normal)
    return _Effects((covariance @ (weighted @ signal[..., None]))[..., 0], covariance)
