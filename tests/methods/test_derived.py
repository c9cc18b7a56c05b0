"""Quantities from the posterior's draws."""

import pickle

import numpy as np
import pytest

import ivim_bnnet as ivim
from benchmarks.datasets import MODEL_PROTOCOLS
from ivim_bnnet.physics.derived import DERIVED
from tests.bodies import FIBRES, ORGAN, REPEATS, WALL, make_body

BOTH = ("fDstar", "ADC")


def derived(truth, low=0, high=900):
    d, f, dstar = truth["D"], truth["f"], truth["Dstar"]
    first, last = ((1 - f) * np.exp(-b * d) + f * np.exp(-b * dstar) for b in (low, high))
    return {"fDstar": f * dstar, "ADC": np.log(first / last) / (high - low)}


def test_voxels_and_regions_are_covered():
    signals, truth = ivim.simulate(REPEATS, 3000, 30, prior="broad", noise="rician")
    fit, truth = ivim.Estimator(REPEATS, derived=BOTH).fit(signals), derived(truth)
    table = ivim.region_table(fit, np.arange(1, 3001) * (np.arange(3000) < 400))
    for name, found in ivim.score(fit, truth).items():
        assert 0.87 <= found.coverage <= 0.93
        rows = [table[region, name] for region in range(1, 401)]
        held = [row["low"] <= x <= row["high"] for row, x in zip(rows, truth[name], strict=False)]
        assert 0.85 <= np.mean(held) <= 0.95


def test_neighbours_inform_them_too():
    body = make_body(7, "body")
    truth, inside = derived(body.truth), np.isin(body.labels, (WALL, ORGAN, FIBRES))
    alone, informed = (
        ivim.score(body.fit(derived=BOTH, spatial=x), truth, inside) for x in (False, True)
    )
    for name in BOTH:
        assert informed[name].rmse < 0.7 * alone[name].rmse and informed[name].coverage > 0.85


def test_a_users_own_quantity_and_b_values_survive_saving(tmp_path, monkeypatch):
    monkeypatch.setitem(DERIVED, "logD", None)
    ivim.register_derived(ivim.Derived("logD", "log D", "", lambda xp, tissue: xp.log(tissue["D"])))
    signals, truth = ivim.simulate(REPEATS, 20, 1e4)
    fit = ivim.Estimator(REPEATS, method="lsq", derived=["logD", "ADC"], adc_b=(100, 600)).fit(
        signals
    )
    fit.save(tmp_path)
    for each in (fit, ivim.load_fit(tmp_path), pickle.loads(pickle.dumps(fit))):
        assert each.model == fit.model
        assert each.estimate["logD"] == pytest.approx(np.log(truth["D"]), abs=0.01)
        assert each.estimate["ADC"] == pytest.approx(derived(truth, 100, 600)["ADC"], rel=0.01)
    assert fit.std["logD"] == pytest.approx(fit.std["D"] / fit.estimate["D"], rel=0.01)
    row = ivim.region_table(fit, np.arange(20) == 3)[1, "logD"]
    assert row["estimate"] == pytest.approx(np.log(truth["D"][3]), abs=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"derived": "flow"}, "Choose from: fDstar, ADC"),
        ({"derived": BOTH, "model": "adc"}, "does not give fDstar"),
        ({"derived": BOTH, "method": "segmented"}, "no use of --derived"),
        ({"adc_b": (500, 500)}, "two different"),
        ({"adc_b": (0, 2000)}, "beyond the highest"),
    ],
)
def test_what_cannot_be_derived_is_refused(settings, message):
    with pytest.raises(ivim.InputError, match=message):
        ivim.Estimator(REPEATS, **settings)


def test_isotropic_tissue_has_an_fa_interval_that_reaches_zero():
    acquisition = MODEL_PROTOCOLS["tensor"]
    b, along = acquisition.bvals, acquisition.directions[:, 0] ** 2
    rates = np.repeat([1.2e-3 + 0 * along, 0.7e-3 + 1.5e-3 * along], 200, axis=0)
    clean = 0.9 * np.exp(-b * rates) + 0.1 * np.exp(-b * 0.03)
    noise = np.random.default_rng(0).normal(0, 1 / 30, (*clean.shape, 2)) @ [1, 1j]
    fit = ivim.Estimator(acquisition, model="tensor").fit(np.abs(clean + noise))
    fa = 1.5 / np.sqrt(2.2**2 + 2 * 0.7**2)
    assert np.mean(fit.low["FA"][:200] == 0) > 0.85 and np.median(fit.estimate["FA"][:200]) < 0.05
    assert ivim.score(fit, {"FA": fa}, np.arange(400) >= 200)["FA"].coverage > 0.85
    table = ivim.region_table(fit, np.repeat([1, 2], 200))
    assert table[1, "FA"]["low"] == 0 and table[2, "FA"]["estimate"] == pytest.approx(fa, abs=0.01)
