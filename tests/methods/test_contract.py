"""What every method promises."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ivim_bnnet as ivim
from ivim_bnnet import Status
from ivim_bnnet.methods.registry import METHODS

BVALS = ivim.PUBLISHED_BVALS
SIGNALS, TRUTH = ivim.simulate(BVALS, 300, 30, noise="rician")
NAMES = ("D", "f", "Dstar", "S0")


@pytest.fixture(scope="module", params=METHODS)
def estimator(request):
    return ivim.Estimator(BVALS, method=request.param)


def everything(fit):
    maps = [each[name] for each in (fit.estimate, fit.std, fit.low, fit.high) for name in NAMES]
    return np.vstack([*maps, fit.pairs.T, fit.sigma, fit.status])


def assert_close(fit, other):
    """Rounding may differ, and may tip a rare voxel into another round or optimum."""
    for name in NAMES[:3]:
        assert (
            np.isclose(fit.estimate[name], other.estimate[name], rtol=3e-3, atol=1e-6).mean() > 0.98
        )


def test_estimates_follow_the_truth(estimator):
    fit = estimator.fit(SIGNALS * 500)
    scores = ivim.score(fit, TRUTH | {"S0": 500})
    assert scores["D"].rmse < 0.15e-3 and scores["f"].rmse < 0.05 and scores["S0"].rmse < 15
    assert np.median(fit.sigma) == pytest.approx(500 / 30, rel=0.05)
    assert np.std(fit.predict() - SIGNALS * 500) == pytest.approx(500 / 30, rel=0.15)


def test_uncertainty_is_positive_and_ordered_or_else_nan(estimator):
    fit = estimator.fit(SIGNALS)
    if estimator.settings.method in ("ivim-net", "segmented"):
        assert np.isnan(everything(fit)[4:-2]).all() and np.isnan(fit.correlation).all()
        assert not fit.uncertain.any()
        return
    for name in NAMES:
        assert (fit.std[name] > 0).all()
        assert (fit.low[name] <= fit.estimate[name]).all() and (
            fit.estimate[name] <= fit.high[name]
        ).all()
    assert np.linalg.eigvalsh(fit.correlation).min() > -1e-3
    assert np.argmax(fit.relative_std) == np.flatnonzero(fit.uncertain).item()


def test_a_voxel_depends_on_no_other(estimator):
    whole = everything(estimator.fit(SIGNALS))
    order = np.random.default_rng(0).permutation(300)
    mask = order % 3 == 0
    np.testing.assert_array_equal(everything(estimator.fit(SIGNALS, chunk=37)), whole)
    np.testing.assert_array_equal(everything(estimator.fit(SIGNALS[order])), whole[:, order])
    np.testing.assert_array_equal(everything(estimator.fit(SIGNALS, mask))[:, mask], whole[:, mask])
    np.testing.assert_array_equal(
        everything(estimator.fit(np.asfortranarray(SIGNALS), mask))[:, mask], whole[:, mask]
    )


@pytest.mark.parametrize("scale", [1e-3, 1e7])
def test_the_intensity_scale_does_not_matter(estimator, scale):
    assert_close(estimator.fit(SIGNALS * scale), estimator.fit(SIGNALS))


def test_the_order_of_volumes_does_not_matter(estimator):
    order = np.random.default_rng(0).permutation(104)
    shuffled = ivim.Estimator(BVALS[order], method=estimator.settings.method)
    assert_close(shuffled.fit(SIGNALS[:, order]), estimator.fit(SIGNALS))


@given(seed=st.integers(0, 1000), signed=st.booleans())
def test_any_finite_curve_gives_finite_ordered_estimates(estimator, seed, signed):
    rng = np.random.default_rng(seed)
    odd = [
        np.ones(104),
        BVALS,
        BVALS == 0,
        BVALS == 600,
        np.arange(104) == rng.integers(104),
        np.exp(-BVALS * 1e-3),
    ]
    signals = np.vstack([*odd, rng.random((4, 104)), rng.lognormal(0, 5, (4, 104))])
    if signed:
        signals = np.vstack([-signals, rng.normal(size=(4, 104))])
    fit = estimator.fit(signals * 10.0 ** rng.integers(-20, 20))
    assert np.isfinite([*fit.estimate.values(), fit.sigma]).all()
    assert (fit.estimate["D"] < fit.estimate["Dstar"]).all()
    if estimator.settings.method not in ("ivim-net", "segmented"):
        assert np.isfinite(everything(fit)).all()


def test_status_bits(estimator):
    rng = np.random.default_rng(0)
    noise = np.hypot(*rng.normal(0, 0.01, (2, 104)))
    bump = SIGNALS[0] + 0.3 * (BVALS == 150)
    signals = np.array(
        [SIGNALS[0], np.zeros(104), np.where(BVALS > 10, np.nan, 1), noise, bump, SIGNALS[0]]
    )
    fit = estimator.fit(signals, mask=[0, 1, 1, 1, 1, 1])
    assert fit.status[:3].tolist() == [Status.OUTSIDE_MASK, Status.INVALID, Status.INVALID]
    assert np.isnan(fit.estimate["D"]).tolist() == [True] * 3 + [False] * 3
    assert fit.status[3] & Status.NO_SIGNAL and fit.status[4] & Status.POOR_FIT
    assert not fit.status[5] & Status.NO_SIGNAL
