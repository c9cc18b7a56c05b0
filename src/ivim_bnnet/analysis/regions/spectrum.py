"""A region's distribution of decay rates, by regularised non-negative least squares."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import brentq, nnls

from ivim_bnnet.analysis.regions.table import RegionTable
from ivim_bnnet.arrays import TINY
from ivim_bnnet.errors import InputError
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.physics import magnitude
from ivim_bnnet.physics.model import Model
lazy from ivim_bnnet.numerics.few_curves import whitening

RATES = np.geomspace(1e-4, 1.0, 61)  # mm²/s: from fat to the fastest flow, 15 in a decade
_REPLICATES = 100
_RISE = 1.0  # of chi-squared, that the smoothing may cost: what the data cannot tell apart
_STRENGTHS = (-3.0, 5.0)  # the range of its weight's logarithm


class Spectrum(NamedTuple):
    """Shares of the signal at b = 0, for each of RATES."""

    weight: np.ndarray
    low: np.ndarray
    high: np.ndarray


def check_spectrum(model: Model, regions: bool) -> None:
    """Refuse a fit that cannot have one."""
    if not regions:
        raise InputError("--spectrum is for regions. Give them with --rois.")
    if model.columns:
        raise InputError(f"--spectrum needs a curve in b alone, which {model.name} does not have.")


def spectra(table: RegionTable) -> dict[str, Spectrum]:
    """Of each region that has voxels."""
    if (found := table.curves) is None:
        return {}
    b, shape = found.design.inputs[0], magnitude.coils(found.coils)
    result = {}
    for i, region in enumerate(table.pooled):
        known = found.curves.gain[:, i] > 0
        curve = found.curves.map(
            lambda x, i=i, known=known: x[known][:, [i]] if x.ndim > 1 else x[[i]]
        )
        result[region] = _spectrum(b[known], curve, shape, found.fit.settings.level)
    return result


def spectrum_rows(found: Mapping[str, Spectrum]) -> list[dict[str, Any]]:
    """Those of spectrum.csv."""
    return [
        {"region": region, **dict(zip(("rate", *Spectrum._fields), row, strict=True))}
        for region, spectrum in found.items()
        for row in np.column_stack([RATES, *spectrum]).tolist()
    ]


def _spectrum(b: np.ndarray, curve: Curves, shape: magnitude.Coils, level: float) -> Spectrum:
    """Of one curve. The band is that of curves simulated from the fit, with the same noise."""
    means, gain = curve.means[:, 0].astype(float), curve.gain[:, 0].astype(float)
    signal, slope = means, np.ones_like(means)
    if curve.floor is not None:
        # `Curves` has the floor over the first node's true signal, whose magnitude is `first`.
        first = curve.floor[0] * magnitude.relative_mean(np, curve.floor[0] ** -2, shape)
        floor = np.maximum(curve.floor[:, 0] * curve.first / first, TINY)
        signal = floor * np.sqrt(magnitude.signal_power(np, (means / floor) ** 2, shape))
        slope = signal / np.maximum(means, floor)
    spare = curve.freedom[0] + 1 - len(gain)
    sigma = np.sqrt(curve.rest[0] / spare) if spare > 0 else curve.scatter[0]
    white = whitening(curve)[0] * gain * slope / sigma
    decays = white @ np.exp(-np.outer(b * (1 if curve.b_scale is None else curve.b_scale), RATES))
    bends = np.diff(np.eye(len(RATES) + 4), 2, axis=0)[:, 2:-2] / max(abs(signal[0]), sigma)

    def solve(values: np.ndarray, strength: float) -> np.ndarray:
        matrix = np.vstack([decays, 10**strength * bends])
        return nnls(matrix, np.pad(values, (0, len(bends))), maxiter=100 * len(RATES))[0]

    def misfit(strength: float) -> float:
        return float(np.sum((decays @ solve(white @ signal, strength) - white @ signal) ** 2))

    (weakest, strongest), allowed = _STRENGTHS, misfit(_STRENGTHS[0]) + _RISE
    strength = strongest
    if misfit(strongest) > allowed:
        strength = brentq(lambda x: misfit(x) - allowed, weakest, strongest, xtol=0.02)
    best = solve(white @ signal, strength)
    noise = np.random.default_rng(0).standard_normal((_REPLICATES, len(b)))
    weights = np.array([best, *(solve(decays @ best + each, strength) for each in noise)])
    weights /= weights.sum(axis=1, keepdims=True) + np.finfo(float).tiny
    low, high = np.quantile(weights[1:], [(1 - level) / 2, (1 + level) / 2], axis=0)
    return Spectrum(weights[0], np.minimum(low, weights[0]), np.maximum(high, weights[0]))
