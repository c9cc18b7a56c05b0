"""The yardstick of every speed ratio: SciPy's `curve_fit`, one voxel at a time."""

import warnings
from typing import NamedTuple

import numpy as np

from ivim_bnnet.physics.models import get_model


class CurveFit(NamedTuple):
    """NaN where `curve_fit` gave up. S0 is in the data's units."""

    estimate: dict[str, np.ndarray]  # (voxels,) each
    covariance: np.ndarray  # (voxels, P, P) in the order of the model's names


def curve_fit_baseline(bvals: np.ndarray, signals: np.ndarray, model: str = "biexp") -> CurveFit:
    """Fit `signals`, (voxels, volumes), divided by their mean at the lowest b-value.

    For `biexp` the start is (D, f, D*, S0) = (1e-3, 0.2, 0.05, 1) and the bounds are
    (0, 0, 0.005, 0) to (0.005, 1, 0.2, 2.5). Other parameters take their `broad` range.
    """
    from scipy.optimize import OptimizeWarning, curve_fit

    definition = get_model(model)
    start = [*(p.typical for p in definition.parameters), 1.0]
    low = [*(p.broad.low for p in definition.parameters), 0.0]
    high = [*(p.broad.high for p in definition.parameters), 2.5]
    if "Dstar" in definition.names:
        high[2] = min(high[2], 0.2)

    def curve(b: np.ndarray, *values: float) -> np.ndarray:
        return values[-1] * definition.unit_signal(np, [b], values[:-1])

    estimates = np.full((len(signals), len(start)), np.nan)
    covariance = np.full((len(signals), len(start), len(start)), np.nan)
    lowest = bvals == bvals.min()
    with warnings.catch_warnings(action="ignore", category=OptimizeWarning):
        for i, signal in enumerate(np.asarray(signals, float)):
            units = np.append(np.ones(len(start) - 1), signal[lowest].mean())
            if not units[-1] > 0:
                continue
            try:
                best, spread = curve_fit(
                    curve, bvals, signal / units[-1], start, bounds=(low, high)
                )
            except RuntimeError:
                continue
            estimates[i], covariance[i] = best * units, spread * np.outer(units, units)
    return CurveFit(dict(zip(definition.names, estimates.T, strict=True)), covariance)
