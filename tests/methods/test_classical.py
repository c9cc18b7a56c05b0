"""`lsq` and `segmented` against SciPy and closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ivim_bnnet as ivim
from benchmarks.accuracy import share_no_worse
from benchmarks.datasets import MODEL_PROTOCOLS, PROTOCOLS
from ivim_bnnet import Status
from ivim_bnnet.analysis.baseline import curve_fit_baseline
from ivim_bnnet.physics.models import MODELS

BVALS = ivim.PUBLISHED_BVALS


@pytest.mark.parametrize(("snr", "prior"), [(5, "paper"), (50, "broad")])
def test_lsq_is_no_worse_than_curve_fit(snr, prior):
    signals, _ = ivim.simulate(BVALS, 600, snr, prior=prior)
    assert share_no_worse(ivim.Estimator(BVALS, method="lsq"), signals) >= 0.995


def test_lsq_has_the_covariance_of_curve_fit():
    signals, _ = ivim.simulate(
        BVALS, 20, 100, prior={"D": (1e-3, 2e-3), "f": (0.2, 0.4), "Dstar": (0.02, 0.08)}
    )
    fit = ivim.Estimator(BVALS, method="lsq").fit(signals * 300)
    std = np.stack(list(fit.std.values()), axis=1)
    covariance = fit.correlation * std[:, None] * std[..., None]
    assert covariance == pytest.approx(
        curve_fit_baseline(BVALS, signals * 300).covariance, rel=0.02, abs=0
    )


@pytest.mark.parametrize("model", ["biexp", "adc", "kurtosis", "triexp"])
@given(seed=st.integers(0, 1000))
def test_lsq_recovers_noise_free_tissue(model, seed):
    bvals = MODEL_PROTOCOLS["kurtosis"] if model == "kurtosis" else PROTOCOLS[18]
    rng = np.random.default_rng(seed)
    truth = {p.name: p.typical * rng.uniform(0.6, 1.5, 10) for p in MODELS[model].parameters}
    fit = ivim.Estimator(bvals, method="lsq", model=model).fit(MODELS[model].signal(bvals, truth))
    for name, values in truth.items():
        assert fit.estimate[name] == pytest.approx(values, rel=2e-3)


def test_lsq_stops_at_a_bound_and_says_so():
    fit = ivim.Estimator(BVALS, method="lsq").fit(
        MODELS["biexp"].signal(BVALS, {"D": 1e-3, "f": 0.2, "Dstar": 2})
    )
    assert fit.estimate["Dstar"] == pytest.approx(0.4) and fit.status & Status.AT_BOUND


@pytest.mark.parametrize("method", ["lsq", "segmented"])
def test_rates_that_meet_at_a_bound_stay_in_order(method):
    fit = ivim.Estimator(BVALS, method=method).fit(np.exp(-BVALS * np.c_[4.9e-3:5.3e-3:50j]))
    assert (fit.estimate["D"] < fit.estimate["Dstar"]).all()


@pytest.mark.parametrize("bvals", [BVALS, PROTOCOLS[11]], ids=["with b = 0", "without"])
def test_segmented_recovers_fast_perfusion(bvals):
    signals, truth = ivim.simulate(
        bvals, 100, np.inf, prior={"D": (5e-4, 2e-3), "f": (0.1, 0.4), "Dstar": (0.05, 0.15)}
    )
    fit = ivim.Estimator(bvals, method="segmented").fit(signals)
    for name, values in truth.items():
        assert fit.estimate[name] == pytest.approx(values, rel=2e-3)


def test_segmented_fits_the_tail_as_scipy_does():
    signals, _ = ivim.simulate(BVALS, 30, 30, prior={"D": (5e-4, 2e-3), "f": (0.2, 0.4)})
    fit = ivim.Estimator(BVALS, method="segmented").fit(signals)
    tail = curve_fit_baseline(BVALS[BVALS >= 200], signals[:, BVALS >= 200], "adc").estimate
    assert fit.estimate["D"] == pytest.approx(tail["D"], rel=2e-3)
    assert fit.estimate["f"] == pytest.approx(
        1 - tail["S0"] / signals[:, :15].mean(axis=1), abs=2e-3
    )


def test_segmented_takes_d_from_the_chosen_b_values_alone():
    signal = np.where(BVALS >= 400, 0.7 * np.exp(-BVALS * 1e-3), 1)
    fit = ivim.Estimator(BVALS, method="segmented", split_b=400).fit(signal)
    assert [fit.estimate["D"], fit.estimate["f"]] == pytest.approx([1e-3, 0.3], rel=1e-3)


@pytest.mark.parametrize("middle", [150, 200])
def test_three_b_values_give_d_and_f_alone(middle):
    bvals, signal = [0, middle, 800], [100, 60, 30]
    fit = ivim.Estimator(bvals, method="segmented").fit(signal)
    d = np.log(2) / (800 - middle)
    assert [fit.estimate["D"], fit.estimate["f"]] == pytest.approx(
        [d, 1 - 0.6 * np.exp(middle * d)], rel=1e-3
    )
    assert np.isnan(fit.estimate["Dstar"]) and fit.status & Status.DSTAR_UNDETERMINED
    assert fit.predict() == pytest.approx(signal, rel=1e-3)
    with pytest.raises(ivim.InputError, match="--method segmented"):
        ivim.Estimator(bvals)
