import json

import numpy as np
import pytest

import ivim_bnnet as ivim
from ivim_bnnet.analysis.verdict import summarise
from ivim_bnnet.formatting import number, percent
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
