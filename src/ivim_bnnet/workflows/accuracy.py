"""Error and interval coverage against known truth, so that users can check their own protocol."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.arrays import as_mask
from ivim_bnnet.errors import InputError
from ivim_bnnet.estimator import Estimator
from ivim_bnnet.fit import Fit
from ivim_bnnet.physics.priors import PriorLike
from ivim_bnnet.physics.simulation import simulate


class Accuracy(NamedTuple):
    """Of one parameter, in its own unit. NaN where the method has no such output."""

    bias: float  # the mean of estimate - truth
    rmse: float
    std: float  # the root mean square of the reported std: equal to `rmse` if that is true
    coverage: float  # the share of voxels with low <= truth <= high


def score(
    fit: Fit, truth: Mapping[str, ArrayLike], mask: ArrayLike | None = None
) -> dict[str, Accuracy]:
    """Compare the fitted voxels in `mask` with `truth`: a map or one value for some parameters."""
    fitted = np.isfinite(next(iter(fit.estimate.values())))
    fitted &= as_mask(mask, fitted.shape)
    if not fitted.any():
        raise InputError("The fit holds no fitted voxel to score.")
    scores = {}
    for name, values in truth.items():
        if name not in fit.estimate:
            raise InputError(f"The fit has no {name}; it has {', '.join(fit.estimate)}.")
        if np.shape(values) not in ((), fitted.shape):
            raise InputError(f"The true {name} has shape {np.shape(values)}, not {fitted.shape}.")
        true = np.broadcast_to(values, fitted.shape)[fitted].astype(np.float32)
        maps = (fit.estimate, fit.std, fit.low, fit.high)
        estimate, std, low, high = (each[name][fitted].astype(float) for each in maps)
        covered = np.where(np.isnan(low), np.nan, (low <= true) & (true <= high))
        error = estimate - true
        scores[name] = Accuracy(float(error.mean()), _rms(error), _rms(std), float(covered.mean()))
    return scores


def accuracy(
    estimator: Estimator,
    snr: float,
    *,
    voxels: int = 2000,
    tissues: PriorLike | None = None,
    noise: str | None = None,
    seed: int = 0,
) -> dict[str, Accuracy]:
    """Simulate the estimator's protocol at `snr`, fit it and score the fit.

    `tissues` are the ranges to draw from, by default the estimator's prior. `noise` is the
    estimator's by default, and Rician for `auto`.
    """
    if noise is None:
        noise = "gaussian" if estimator.settings.noise == "gaussian" else "rician"
    prior = estimator.prior if tissues is None else tissues
    model = estimator.model.name
    signals, truth = simulate(
        estimator.acquisition, voxels, snr, model=model, prior=prior, noise=noise, seed=seed
    )
    return score(estimator.fit(signals), truth)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
