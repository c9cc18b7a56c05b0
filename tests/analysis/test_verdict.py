import json
from dataclasses import replace

import numpy as np
import pytest

import ivim_bnnet as ivim
from ivim_bnnet.analysis.verdict import summarise
from ivim_bnnet.corrections import Corrections, Dropouts, MeasuredNoise, Missing, Motion, Neighbours
from ivim_bnnet.formatting import number, numbered, percent
from ivim_bnnet.report.quantities import quantity


def signals(snr):
    return 500 * ivim.simulate(ivim.PUBLISHED_BVALS, 400, snr).signals


def test_a_good_scan_is_usable_until_there_is_a_warning(estimator):
    fit = estimator.fit(signals(60))
    summary = json.loads(json.dumps(summarise(fit), allow_nan=False))
    assert (summary["verdict"], summary["doubts"], summary["voxels"]) == ("usable", [], 400)
    assert summary["snr"] == pytest.approx(60, rel=0.05)
    warned = summarise(fit, ["Odd.", "Odd."])
    assert (warned["verdict"], warned["doubts"]) == ("doubtful", ["Odd."])


def test_a_weak_scan_is_doubtful(estimator):
    summary = summarise(estimator.fit(signals(4)))
    assert summary["verdict"] == "doubtful" and "signal is weak" in summary["doubts"][0]


def test_a_scan_that_the_model_cannot_fit_is_not_usable(estimator):
    summary = summarise(estimator.fit(signals(60) + 100 * (estimator.bvals == 100)))
    assert summary["verdict"] == "unusable" and "fits poorly" in summary["doubts"][0]


def test_a_scan_without_signal_has_no_figures(estimator):
    summary = summarise(estimator.fit(np.zeros((3, 104))))
    assert (summary["verdict"], summary["snr"], summary["medians"]["D"]) == ("unusable", None, None)


def test_numbers_keep_the_digits_that_matter():
    assert [number(x) for x in (0, 0.25, -1234.5, 3e-7, np.nan)] == [
        "0",
        "0.250",
        "−1234",
        "3e−07",
        "–",
    ]
    assert [percent(x) for x in (0, 1e-5, 0.034, 0.5)] == ["0%", "under 0.1%", "3.4%", "50%"]
    assert quantity("D").show_interval(1.0512e-3, 1.05e-3, 1.0524e-3) == "1.0512 (1.0500 to 1.0524)"


@pytest.fixture(scope="module")
def sound(estimator):
    """A good fit of 104 volumes, whose numbers in the input start at 2."""
    fit = estimator.fit(signals(60))
    return replace(fit, scan=replace(fit.scan, numbers=np.arange(104) + 2))


def after(fit, **found):
    return summarise(replace(fit, corrections=Corrections(**found)))


NOISE = MeasuredNoise(8.0, [1.0] * 104, 3.9, 8.2, "air", 0.03, [0, 0, 0], -0.04, False)


def test_dropouts_are_named_by_volume_and_slice_and_leave_a_scan_usable(sound):
    shares, deepest = np.zeros((104, 6)), np.zeros(104)
    shares[40, 1:4], deepest[40], shares[7, 5], shares[9, 0] = 0.3, 0.86, 0.1, 0.001
    summary = after(sound, dropouts=Dropouts(0.02, shares.tolist(), deepest.tolist()))
    (sentence,) = summary["done"]
    assert "in 2 volumes were left out: 2.0%" in sentence and summary["verdict"] == "usable"
    assert "volume 42, slices 1–3 (up to 86% of the signal lost); volume 9, slice 5" in sentence


def test_the_noise_is_told_as_floor_drift_and_shared_errors(sound):
    done = " ".join(after(sound, noise=NOISE)["done"])
    assert all(part in done for part in ("fell by 4.0%", "in air: 3.9 σ", "8 effective", "of 3.0%"))
    assert "does not allow for it" in done  # least squares has no floor
    assert "no air" in " ".join(after(sound, noise=replace(NOISE, floor_from="tissue"))["done"])


@pytest.mark.parametrize(
    ("found", "words"),
    [
        ({"noise": replace(NOISE, denoised=True)}, "not calibrated. Fit the original"),
        ({"motion": Motion(True, [2.0] * 103 + [7.0], None)}, "up to 7 mm RMS, in volume 105"),
        ({"missing": Missing(0, 0.05, 0, 4095)}, "Clipping took 5.0%"),
        ({"missing": Missing(0.3, 0, 0)}, "30% of the samples in tissue were left out"),
    ],
)
def test_what_the_stages_cannot_mend_calls_for_care(sound, found, words):
    summary = after(sound, **found)
    assert summary["verdict"] == "doubtful" and words in summary["doubts"][0]


def test_small_motion_and_a_small_gain_are_told_without_doubt(sound):
    gain = Neighbours({"D": 0.4, "f": 0.5, "Dstar": 0.97, "S0": 0.9}, "")
    summary = after(sound, motion=Motion(True, [3.0] * 104, 5), neighbours=gain)
    assert summary["verdict"] == "usable" and "position of volume 5" in summary["done"][0]
    assert "D by 60%, f by 50%. They gain little for D*." in summary["done"][1]


@pytest.mark.parametrize("f", [0, 0.03])
def test_a_low_f_draws_no_complaint_about_bounds_but_a_narrow_prior_does(estimator, f):
    clean = 500 * estimator.model.signal(estimator.bvals, {"D": 8e-4, "f": f, "Dstar": 0.01})
    data = clean + np.random.default_rng(0).normal(0, 20, (400, 104))
    fit = estimator.fit(data)
    summary = summarise(fit)
    assert summary["at_bound"] > 0.25 and summary["verdict"] == "usable"
    ones = np.ones_like(fit.sigma)
    pinned = replace(
        fit,
        prior=ivim.Prior(**{**fit.prior, "D": (1e-3, 3e-3)}),
        estimate=fit.estimate | {"D": 1e-3 * ones},
        status=fit.status | np.uint8(ivim.Status.AT_BOUND),
    )
    assert "most often D, is at a bound" in summarise(pinned)["doubts"][0]


def test_numbers_are_listed_in_runs():
    assert numbered("volume", [8, 0, 1, 2, 7]) == "volumes 0–2, 7, 8"
    assert numbered("slice", [3]) == "slice 3"
