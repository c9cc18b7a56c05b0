"""Experiments 1, 3, 4 and 5: error, uncertainty and correlation on simulated voxels."""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple, cast

import numpy as np

from ivim_bnnet.analysis.baseline import curve_fit_baseline
from ivim_bnnet.estimator import Estimator
from ivim_bnnet.fit import Fit
from ivim_bnnet.physics.simulation import PUBLISHED_SNRS, simulate
from ivim_bnnet.result import Maps
from ivim_bnnet.workflows.accuracy import score
from ivim_bnnet.workflows.reproduce import plan as plans
from ivim_bnnet.workflows.reproduce.plan import CURVE_FIT, PAPER, PARAMETERS, READINGS, Plan
from ivim_bnnet.workflows.reproduce.table import Row

_CORRELATIONS = {PAPER: "across passes", CURVE_FIT: "the fit's covariance"}


class _Result(NamedTuple):
    estimate: Maps
    std: Maps
    low: Maps
    high: Maps
    correlation: np.ndarray


def network_step(
    plan: Plan, reading: str, seed: int, training: str, rate: float
) -> dict[str, list[Row]]:
    """Train one published network and measure it at every SNR."""
    bvals, placement = READINGS[reading].bvals, READINGS[reading].placement
    labels = {"reading": reading, "method": PAPER, "training": training, "dropout": rate}
    with plans.trained(
        bvals, seed, dropout=rate, placement=placement, snr=plans.TRAINING_SETS[training],
        epochs=plan.epochs,
    ) as estimator:  # fmt: skip
        return _measure(partial(_fit, estimator), bvals, plan.voxels, labels | {"seed": seed})


def yardstick_step(plan: Plan, reading: str, method: str) -> dict[str, list[Row]]:
    """Measure one of the methods that the published network is compared with."""
    bvals = READINGS[reading].bvals
    labels = {"reading": reading, "method": method, "training": None, "dropout": None, "seed": None}
    if method == CURVE_FIT:
        return _measure(partial(_curve_fit, bvals), bvals, plan.voxels, labels)
    return _measure(partial(_fit, plans.yardstick(method, bvals)), bvals, plan.voxels, labels)


def _fit(estimator: Estimator, signals: np.ndarray) -> _Result:
    fit = estimator.fit(signals)
    return _Result(fit.estimate, fit.std, fit.low, fit.high, fit.correlation)


def _curve_fit(bvals: np.ndarray, signals: np.ndarray) -> _Result:
    estimate, covariance = curve_fit_baseline(bvals, signals)
    with np.errstate(invalid="ignore", divide="ignore"):
        spread = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        correlation = covariance / (spread[:, :, None] * spread[:, None])
    std, reach = dict(zip(estimate, spread.T, strict=True)), NormalDist().inv_cdf(0.95)
    low, high = ({p: estimate[p] + side * reach * std[p] for p in std} for side in (-1, 1))
    return _Result(estimate, std, low, high, correlation)


def _measure(
    fit: Callable[[np.ndarray], _Result], bvals: np.ndarray, voxels: int, labels: Row
) -> dict[str, list[Row]]:
    errors, correlations = [], []
    for snr in PUBLISHED_SNRS:
        signals, truth = simulate(bvals, voxels, snr)  # the same tissues for every SNR and method
        result = fit(signals)
        fitted = np.isfinite([*result.estimate.values(), *result.std.values()]).all(axis=0)
        common = labels | {"snr": snr, "voxels": int(fitted.sum())}
        scores = score(cast(Fit, result), truth)  # it reads only the four kinds of map
        for name in PARAMETERS:
            true, estimate, std = (maps[name][fitted] for maps in (truth, *result[:2]))
            errors.append(
                common
                | {
                    "parameter": name,
                    "relative_error": float(np.mean(abs(estimate - true) / true)),
                    "relative_std": float(np.mean(std / true)),
                    "median_relative_std": float(np.median(std / true)),
                    "rmse": scores[name].rmse,
                    "coverage": scores[name].coverage,
                }
            )
        for (i, first), (j, second) in combinations(enumerate(truth), 2):
            values = result.correlation[fitted, i, j]
            correlations.append(
                common
                | {
                    "pair": f"{first}-{second}",
                    "kind": _CORRELATIONS.get(labels["method"], "of the posterior"),
                    "mean_correlation": float(np.nanmean(values)),
                    "mean_magnitude": float(np.nanmean(abs(values))),
                }
            )
    return {"errors": errors, "correlations": correlations}
