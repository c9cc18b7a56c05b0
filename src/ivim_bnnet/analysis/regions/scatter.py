"""How far each sample of a region's mean curve can be trusted, from the curve's own residuals.

Averaging voxels removes thermal noise but not the errors that they share, and how those behave
differs from organ to organ. So a curve's variance has three parts: thermal, and shared at low and at
high b. Their sizes are found by restricted maximum likelihood, starting from the whole scan's.
"""

import numpy as np

from ivim_bnnet.analysis.regions.pooling import MeanCurve
from ivim_bnnet.numerics.free_curve import project, signal_modes
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.stages.dropouts import bands
from ivim_bnnet.stages.noise.floor import relative_variance

# How many of a curve's own samples the whole scan's thermal noise and shared errors count for.
_THERMAL_BELIEF, _SHARED_BELIEF = 6.0, 1.0
_BETWEEN = 1.0
_TURNS = 30


def weigh_curves(
    curves: MeanCurve, acquisition: Acquisition, coils: float, measured: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Signals, weights and sigma for a solver, from several regions' curves.

    `measured` says that their variances come from the scan's noise, and are not only a shape.
    """
    unit = np.linalg.norm(curves.signal, axis=1) + 1e-30
    signal, known = np.float32(curves.signal.T / unit), curves.kept.T > 0
    modes = signal_modes(acquisition)
    near_floor = relative_variance(np.abs(signal), curves.floor / unit + 1e-9, coils)
    # A part of a region is not the whole: tissue differs within it by some percent.
    partial = (0.05 * (1 - curves.kept.T) * signal) ** 2
    thermal = curves.thermal.T / unit**2 * near_floor
    if not measured:
        thermal *= 1e-4 / thermal.mean(axis=0)
    # Where the scan shows no shared errors, they start at a tenth of the thermal noise.
    least = 0.1 * thermal.mean(axis=0) / (signal**2).mean(axis=0).clip(1e-9)
    shared = np.maximum(curves.shared.T, least) * signal**2
    parts = np.stack([thermal, *(band[:, None] * shared for band in bands(acquisition.bvals))])
    belief = np.array([_THERMAL_BELIEF if measured else 0.01, _SHARED_BELIEF, _SHARED_BELIEF])[
        :, None
    ]
    sizes = np.ones((len(parts), len(unit)))
    for _ in range(_TURNS):
        variance = np.einsum("pn,pvn->vn", sizes, parts) + partial + 1e-12
        precision = np.float32(known / variance)
        fitted, spread = project(modes.basis, signal, precision, 1 / modes.spectrum[:, None])
        seen = (sizes[:, None] * parts * (precision * (signal - fitted)) ** 2).sum(axis=1)
        due = (sizes[:, None] * parts * precision * np.clip(1 - precision * spread, 0, 1)).sum(
            axis=1
        )
        # Each size is drawn to its start as if by `belief` samples. Unmeasured, the start moves.
        start = np.ones_like(sizes) * (1 if measured else sizes[0])
        sizes = sizes * (seen + belief * start / sizes) / (due + belief)
    # The repeats of a b-value often share a breath-hold, and its error. Only their mean shows it.
    repeats = np.eye(acquisition.repeats.max() + 1)[acquisition.repeats]
    weight = repeats.T @ precision + 1e-20
    means, curve = (repeats.T @ (precision * x) / weight for x in (signal, fitted))
    spare = (weight > 1e-10).sum(axis=0) - (precision * spread).sum(axis=0)
    excess = (
        (weight * (means - curve) ** 2).sum(axis=0) - spare - _BETWEEN * np.sqrt(2 * spare.clip(0))
    )
    between = excess.clip(0) / ((weight * curve**2).sum(axis=0) * spare.clip(1) / len(weight))
    wider = repeats @ (1 + between * weight * curve**2)
    # The repeats' scatter widens with it, so that a solver finds the variance that it is given.
    signal = repeats @ means + (signal - repeats @ means) * np.sqrt(wider)
    weights = precision * near_floor / wider
    typical = weights.max(axis=0) + 1e-20
    return (signal * known * unit).T, (weights / typical).T, unit / np.sqrt(typical)
