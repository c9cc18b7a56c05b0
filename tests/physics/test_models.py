import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ivim_bnnet as ivim
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.priors import resolve_prior

TISSUE = {"D": 1e-3, "f": 0.2, "Dstar": 0.02, "K": 0.6, "f2": 0.1, "Dstar2": 0.1, "S0": 7.0}


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("adc", math.exp(-0.05)),
        ("biexp", 0.8 * math.exp(-0.05) + 0.2 * math.exp(-1)),
        ("kurtosis", 0.8 * math.exp(-0.05 + 0.05**2 * 0.1) + 0.2 * math.exp(-1)),
        ("triexp", 0.7 * math.exp(-0.05) + 0.2 * math.exp(-1) + 0.1 * math.exp(-5)),
    ],
)
def test_signal_equations(model, expected):
    assert MODELS[model].signal([0, 50], TISSUE) == pytest.approx([7, 7 * expected])


@given(st.sampled_from([name for name, m in MODELS.items() if not m.columns]), st.integers(0, 1000))
def test_no_tissue_of_the_prior_has_a_rising_signal(model, seed):
    bvals = np.linspace(0, 3000, 40)
    signals, _ = ivim.simulate(bvals, 50, np.inf, model=model, prior="broad", seed=seed)
    assert np.diff(signals).max() <= 1e-6


def test_the_default_simulation_is_the_published_one():
    signals, truth = ivim.simulate(ivim.PUBLISHED_BVALS, 4000, 20)
    for name, low, high in (("D", 0.3e-3, 2.5e-3), ("f", 0.01, 0.5), ("Dstar", 0.02, 0.2)):
        assert stats.kstest(truth[name], stats.uniform(low, high - low).cdf).pvalue > 0.001
    assert signals.shape == (4000, 104)
    assert stats.kstest(signals[:, 0], stats.norm(1, 0.05).cdf).pvalue > 0.001


def test_rician_noise_follows_scipy():
    signals, _ = ivim.simulate([0, 100], 4000, 2, noise="rician")
    assert stats.kstest(signals[:, 0], stats.rice(2, scale=0.5).cdf).pvalue > 0.001


def test_the_broad_prior_is_as_documented():
    _, truth = ivim.simulate([0, 100], 20000, 20, prior="broad")
    position = np.log(truth["Dstar"] / 0.005) / np.log(0.4 / 0.005)
    assert np.mean(truth["f"] == 0) == pytest.approx(0.04, abs=0.005)
    for values, shape in (
        (truth["D"] / 5e-3, (1, 3)),
        (truth["f"][truth["f"] > 0], (1, 2)),
        (position, (2, 2)),
    ):
        assert stats.kstest(values, stats.beta(*shape).cdf).pvalue > 0.001


def test_overlapping_ranges_still_draw_d_below_dstar():
    _, truth = ivim.simulate([0, 100], 500, 20, prior={"D": (0, 0.01), "Dstar": (0.002, 0.02)})
    assert (truth["D"] < truth["Dstar"]).all()


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ("wide", "Unknown prior"),
        ({"K": (0, 1)}, "names K"),
        ({"D": (2e-3, 1e-3)}, "low < high"),
        ({"D": 1e-3}, r"must be \(low, high\)"),
        ({"D": (0.5, 2.5)}, "mm²/s"),
        ({"f": (0, 50)}, "fractions 0 to 1"),
        ({"D": (0.02, 0.04), "Dstar": (0.005, 0.01)}, "must rise"),
    ],
)
def test_unusable_priors_are_refused(prior, message):
    with pytest.raises(ivim.InputError, match=message):
        resolve_prior(prior, MODELS["biexp"])
