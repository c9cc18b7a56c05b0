"""The yardstick of every speed ratio: SciPy's `curve_fit`, one voxel at a time."""

import warnings
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import OptimizeWarning, curve_fit

from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.models import DSTAR, get_model

_FASTEST = 0.2  # mm²/s: the usual bound of D*


class CurveFit(NamedTuple):
    """NaN where `curve_fit` gave up. S0 is in the data's units."""

    estimate: dict[str, np.ndarray]  # (voxels,) each
    covariance: np.ndarray  # (voxels, P, P) in the order of the model's parameters, then S0


def curve_fit_baseline(
    bvals: np.ndarray | Acquisition, signals: np.ndarray, model: str = "biexp"
) -> CurveFit:
    """Fit `signals`, (voxels, volumes), divided by their mean at the lowest b-value.

    For `biexp` the start is (D, f, D*, S0) = (1e-3, 0.2, 0.05, 1) and the bounds are
    (0, 0, 0.005, 0) to (0.005, 1, 0.2, 2.5). Other parameters take their `broad` range.
    """
    definition = get_model(model)
    inputs, parameters = definition.inputs(bvals), definition.parameters
    lowest = inputs[0] == inputs[0].min()
    start = [*(p.typical for p in parameters), 1.0]
    low = [*(p.broad.low for p in parameters), 0.0]
    high = [*(_FASTEST if p == DSTAR else p.broad.high for p in parameters), 2.5]
    # What is lost even at b = 0, as to T2, raises the start of S0 and its bound, which
    # then leaves room for a decay four times as fast as the typical one.
    at_zero = np.vstack([0 * inputs[0], inputs[1:]])[:, lowest]
    gain = 1 / definition.unit_signal(np, at_zero, start[:-1]).mean()
    start[-1], high[-1] = gain, high[-1] * gain**4
    averages = bvals.averages if isinstance(bvals, Acquisition) else None
    scatter = None if averages is None else averages**-0.5
    rows = tuple(inputs)

    def curve(_: np.ndarray, *values: float) -> np.ndarray:
        return values[-1] * definition.unit_signal(np, rows, values[:-1])

    estimates = np.full((len(signals), len(start)), np.nan)
    covariance = np.full((len(signals), len(start), len(start)), np.nan)
    with warnings.catch_warnings(action="ignore", category=OptimizeWarning):
        for i, signal in enumerate(np.asarray(signals, float)):
            units = np.append(np.ones(len(start) - 1), signal[lowest].mean())
            if not units[-1] > 0:
                continue
            try:
                best, spread = curve_fit(
                    curve, rows[0], signal / units[-1], start, scatter, bounds=(low, high)
                )
            except RuntimeError:
                continue
            estimates[i], covariance[i] = best * units, spread * np.outer(units, units)
    tissue = {p.name: values for p, values in zip(parameters, estimates.T, strict=False)}
    return CurveFit(definition.complete(tissue) | {"S0": estimates[:, -1]}, covariance)
