"""How far each sample of a region's mean curve can be trusted, from the curve's own residuals.

Averaging voxels removes thermal noise but not the errors that they share, and those differ from
organ to organ. So a mean curve has a mixed model: a smooth curve in b, and several kinds of error.

- thermal noise, and shared errors in bands of b, all new in each volume;
- the difference between the whole region and the part that a dropout left;
- a gain that changes slowly in time, as with a breath-hold's position;
- a gain common to the repeats of a b-value.

Their sizes are found by restricted maximum likelihood, starting from the whole scan's.
"""

from typing import NamedTuple

import numpy as np

from ivim_bnnet.analysis.regions.pooling import MeanCurve
from ivim_bnnet.arrays import single
from ivim_bnnet.numerics.free_curve import project, signal_modes
from ivim_bnnet.physics.noise import bands
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.noise.floor import relative_variance

# How many of a curve's own samples the start counts for, in the thermal noise and in the others.
_THERMAL_BELIEF, _BELIEF = 6.0, 1.0
_TURNS = 25
_BREATH_HOLD = 8  # volumes, roughly
_SMALL = 0.02  # where the scan says nothing of an error, it starts at this share of the others
_LASTING = 0.1  # the share of the shared errors' variance at which the two gains start
_PARTIAL = 0.05  # tissue differs within a region, so a part of it is not the whole


class _Effects(NamedTuple):
    """The posterior of a linear model's coefficients, for each of N curves."""

    mean: np.ndarray  # (N, coefficients)
    covariance: np.ndarray


def weigh_curves(curves: MeanCurve, scan: Scan, coils: float) -> tuple[np.ndarray, ...]:
    """Signals, weights and sigma for a solver, from several regions' curves."""
    acquisition, measured = scan.acquisition, scan.noise is not None
    unit = np.linalg.norm(curves.signal, axis=1, keepdims=True) + 1e-30
    signal, known = curves.signal / unit, curves.kept > 0
    modes, labels = signal_modes(acquisition), acquisition.repeats
    repeats = np.eye(labels.max() + 1)[labels]
    ridge = 1e-4 / modes.spectrum[:, None]  # for a first curve, with noise of 1% of its length
    curve = np.abs(project(modes.basis, signal.T, single(known.T), ridge)[0].T)
    near_floor = relative_variance(curve, curves.floor[:, None] / unit + 1e-9, coils)
    thermal = near_floor * curves.thermal
    thermal /= unit**2 if measured else 1e4 * thermal.mean(axis=1, keepdims=True)
    as_gain = thermal.mean(axis=1, keepdims=True) * len(acquisition)
    shared = np.maximum(curves.shared, _SMALL * as_gain) @ bands(acquisition.bvals)
    shared = shared[:, None] * _hats(np.sqrt(acquisition.bvals), np.clip(len(repeats) // 12, 2, 8))
    partial = _PARTIAL**2 * (1 - curves.kept) / np.maximum(curves.kept, 0.1)
    parts = np.stack([thermal, *(x * curve**2 for x in (*shared.swapaxes(0, 1), partial))], axis=1)

    # A gain that all volumes have is part of S0.
    gains = [_slow_changes(scan.volumes), repeats[:, repeats.sum(axis=0) > 1]]
    lasting = _LASTING * curves.shared.mean(axis=1, keepdims=True)
    gain = np.sqrt(_SMALL * as_gain * repeats.shape[1] / len(repeats) + lasting)
    random = (curve * gain)[..., None] * np.hstack([each - each.mean(axis=0) for each in gains])
    kind = np.repeat(np.eye(2), [each.shape[1] for each in gains], axis=1)  # (2, random effects)
    count, smooth = kind.shape[1], modes.basis * np.sqrt(modes.spectrum)
    design = np.concatenate([random, np.broadcast_to(smooth, (len(signal), *smooth.shape))], axis=2)

    sizes = np.ones((len(signal), parts.shape[1] + 2))
    belief = np.array([_THERMAL_BELIEF if measured else 0.01, *[_BELIEF] * (parts.shape[1] + 1)])
    for _ in range(_TURNS):
        own = sizes[:, :-2, None] * parts
        precision, ridge = known / (own.sum(axis=1) + 1e-12), 1 / (sizes[:, -2:] @ kind)
        found = _fit(design, signal, precision, ridge, 1.0)
        residual = signal - (design @ found.mean[..., None])[..., 0]
        free = 1 - precision * ((design @ found.covariance) * design).sum(axis=2)
        variances = np.einsum("nii->ni", found.covariance)[:, :count]
        # For each kind of error: the squares that it explains, and the samples that it is due.
        seen = [
            (own * (precision * residual)[:, None] ** 2).sum(axis=2),
            found.mean[:, :count] ** 2 * ridge @ kind.T,
        ]
        due = [(own * (precision * free)[:, None]).sum(axis=2), (1 - variances * ridge) @ kind.T]
        start = 1.0 if measured else sizes[:, :1]
        sizes = (sizes * np.hstack(seen) + belief * start) / (np.hstack(due).clip(0) + belief)

    # The mean of each b-value's repeats, with no smooth curve to help, and its variance.
    design = np.concatenate(
        [random, np.broadcast_to(repeats, (len(signal), *repeats.shape))], axis=2
    )
    found, weight = _fit(design, signal, precision, ridge, 1e-6), precision @ repeats + 1e-20
    means, covariance = found.mean[:, count:], found.covariance[:, count:, count:]
    wider = (np.einsum("nii->ni", covariance) * weight).clip(1) @ repeats.T
    # The repeats' scatter widens with it, so that a solver finds the variance that it is given.
    residual = signal - (design @ found.mean[..., None])[..., 0]
    signal = means @ repeats.T + residual * np.sqrt(wider)
    weights = precision * near_floor / wider
    typical = weights.max(axis=1, keepdims=True) + 1e-20
    return signal * known * unit, weights / typical, (unit / np.sqrt(typical))[:, 0]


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
