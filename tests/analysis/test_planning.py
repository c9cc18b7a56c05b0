import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import ivim_bnnet as ivim
from ivim_bnnet.analysis.planning.precision import protocol_precision
from ivim_bnnet.analysis.planning.search import optimise_protocol
from ivim_bnnet.physics.models import MODELS

B = ivim.PUBLISHED_BVALS


def test_two_point_adc_has_its_closed_form():
    found = protocol_precision([0, 800], 40, model="adc", tissue={"D": 1.5e-3}, noise="gaussian")
    assert found == pytest.approx({"D": math.sqrt(1 + math.exp(2.4)) / 800 / 40, "S0": 1 / 40})


@pytest.mark.parametrize("snr", [1, 3, 10])
def test_magnitudes_keep_the_information_of_the_rice_distribution(snr):
    def score(m):
        return (stats.rice.logpdf(m, snr + 1e-5) - stats.rice.logpdf(m, snr - 1e-5)) / 2e-5

    information = stats.rice(snr).expect(lambda m: score(m) ** 2, ub=snr + 8)
    bound = protocol_precision([0, 500], snr, model="adc")["S0"]
    assert bound == pytest.approx(1 / snr / math.sqrt(information), rel=1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_the_bound_is_the_scatter_of_scipys_fits_at_snr_100(model):
    definition = MODELS[model]
    more = {"kurtosis": [1000, 1500, 2000], "triexp": [2, 5, 60, 150, 300, 1000] * 3}
    bvals = np.append(B, more.get(model, []) * 4)
    truth = np.array([*(p.typical for p in definition.parameters), 1])

    def curve(b, *x):
        return x[-1] * definition.equation(np, b, *x[:-1])

    noise = np.random.default_rng(0).normal(size=(1000, bvals.size, 2)) @ [0.01, 0.01j]
    fits = [
        optimize.curve_fit(curve, bvals, y, truth)[0] for y in abs(curve(bvals, *truth) + noise)
    ]
    bound = list(protocol_precision(bvals, 100, model=model).values())
    assert np.std(fits, axis=0) == pytest.approx(bound, rel=0.1)


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=5))
def test_more_volumes_never_cost_precision(more):
    base = [0, 20, 60, 200, 800]
    before, after = protocol_precision(base, 30), protocol_precision(base + more, 30)
    assert all(after[name] <= before[name] * (1 + 1e-9) for name in before)


def test_what_cannot_be_measured_is_infinite():
    def measurable(bvals, **tissue):
        return [k for k, v in protocol_precision(bvals, 30, tissue=tissue).items() if v < math.inf]

    assert measurable([0, 0, 800, 800]) == ["S0"]
    assert measurable([0, 200, 800]) == ["D", "f", "S0"]
    assert measurable(B, f=0) == ["D", "f", "S0"]


def test_the_adc_proposal_is_the_textbook_optimum():
    # Two points, at b·D = 1.28, with 22% of the volumes at b = 0.
    bvals = optimise_protocol(100, 1000, model="adc", tissue={"D": 2.13e-3})
    assert set(bvals) == {0, 600}
    assert np.mean(bvals == 0) == pytest.approx(0.22, abs=0.02)


@pytest.mark.parametrize("model", MODELS)
def test_a_proposal_beats_even_spacing_and_can_be_fitted(model):
    def total(bvals):
        bound = protocol_precision(bvals, 30, model=model)
        return sum((bound[p.name] / p.typical) ** 2 for p in MODELS[model].parameters)

    proposed, top = optimise_protocol(12, 30, model=model), MODELS[model].max_b
    assert len(proposed) == 12 and ivim.Estimator(proposed, model=model).used.all()
    assert total(proposed) < min(total(np.linspace(0, top, 12)), total(np.geomspace(5, top, 12)))


def test_a_proposal_keeps_to_the_highest_b_and_follows_the_tissue():
    slow, fast = (optimise_protocol(8, 30, tissue={"Dstar": x}, max_b=650) for x in (0.01, 0.15))
    assert slow.max() == fast.max() == 650
    assert fast[fast > 0].min() < slow[slow > 0].min() / 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tissue": {"D": 1.1}}, "mm²/s"),
        ({"tissue": {"K": 1}}, "parameters of the biexp"),
        ({"tissue": {"f": math.nan}}, "from 0 to 1"),
        ({"tissue": {"f": 0}}, "above 0"),
        ({"tissue": {"Dstar": 5e-4}}, "rise"),
        ({"tissue": {"f": 0.6, "f2": 0.6}, "model": "triexp"}, "more than 1"),
        ({"snr": 0}, "SNR"),
        ({"volumes": 3}, "4 to 4096"),
        ({"volumes": 10**9}, "4 to 4096"),
        ({"max_b": 50}, "highest b-value"),
    ],
)
def test_impossible_requests_are_refused(options, cause):
    with pytest.raises(ivim.InputError, match=cause):
        optimise_protocol(**{"volumes": 10, "snr": 30, **options})
