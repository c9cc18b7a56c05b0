import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import ivim_bnnet as ivim
from ivim_bnnet.analysis.planning.precision import protocol_precision
from ivim_bnnet.analysis.planning.search import optimise_protocol
from ivim_bnnet.analysis.planning.tissue import complete_tissue
from ivim_bnnet.physics.models import MODELS

B = ivim.PUBLISHED_BVALS
PROTOCOLS = {
    "biexp": B,
    "adc": B,
    "kurtosis": np.append(B, [1000, 1500, 2000] * 4),
    "triexp": np.append(B, [2, 5, 60, 150, 300, 1000] * 12),
    "t2": ivim.Acquisition(B, te=np.resize([45, 70, 110], 104)),
    "ballistic": ivim.Acquisition(B, cvals=np.sqrt(B) / 10 * np.resize([0, 1], 104)),
    "tensor": ivim.Acquisition(B, bvecs=np.random.default_rng(0).uniform(-1, 1, (104, 3))),
}


def test_two_point_adc_has_its_closed_form():
    found = protocol_precision([0, 800], 40, model="adc", tissue={"D": 1.5e-3}, noise="gaussian")
    assert found == pytest.approx({"D": math.sqrt(1 + math.exp(2.4)) / 800 / 40, "S0": 1 / 40})


@pytest.mark.parametrize(("snr", "loss"), [(0.3, 0.045), (1, 0.03), (3, 0.002), (10, 0.001)])
def test_the_bound_is_within_a_few_percent_of_the_exact_one_for_magnitudes(snr, loss):
    def score(m):
        return (stats.rice.logpdf(m, snr + 1e-5) - stats.rice.logpdf(m, snr - 1e-5)) / 2e-5

    exact = 1 / snr / math.sqrt(stats.rice(snr).expect(lambda m: score(m) ** 2, ub=snr + 8))
    slope = (stats.rice.mean(snr + 1e-3) - stats.rice.mean(snr - 1e-3)) / 2e-3
    bound = protocol_precision([0, 500], snr, model="adc")["S0"]
    assert bound == pytest.approx(stats.rice.std(snr) / slope / snr, rel=5e-3)
    assert 0.999 < bound / exact < 1 + loss


@pytest.mark.parametrize("model", PROTOCOLS)
def test_the_bound_is_the_scatter_of_scipys_fits_at_snr_100(model):
    definition, acquisition = MODELS[model], PROTOCOLS[model]
    truth, inputs = [*(p.typical for p in definition.parameters), 1], definition.inputs(acquisition)

    def curve(_, *x):
        return x[-1] * definition.unit_signal(np, inputs, x[:-1])

    clean = curve(None, *truth)
    noise = np.random.default_rng(0).normal(size=(600, clean.size, 2)) @ [0.01, 0.01j]
    signals = abs(clean + noise * clean.max())
    *tissue, s0 = np.transpose([optimize.curve_fit(curve, clean, y, truth)[0] for y in signals])
    fits = definition.complete(dict(zip(definition.names, tissue, strict=False))) | {"S0": s0}
    bound = protocol_precision(acquisition, 100, model=model)
    assert list(bound) == [q.name for q in definition.shown]
    assert {name: fits[name].std() for name in bound} == pytest.approx(bound, rel=0.1)


def test_a_protocol_that_the_model_does_not_describe_is_refused():
    with pytest.raises(ivim.InputError, match="--model t2"):
        protocol_precision(PROTOCOLS["t2"], 30)


def test_averages_count_as_repeats():
    averaged = ivim.Acquisition(np.unique(B), averages=np.unique(B, return_counts=True)[1])
    assert protocol_precision(averaged, 10) == pytest.approx(protocol_precision(B, 10))


@given(st.floats(0.02, 0.9))
def test_a_tissue_can_be_given_by_its_fa(fa):
    model = MODELS["tensor"]
    tissue = complete_tissue(model, {"FA": fa, "D": 1.5e-3})
    turns = ivim.Acquisition([1000] * 6, bvecs=[*np.eye(3), *(1 - np.eye(3))[::-1]])
    xx, yy, zz, *mixed = -np.log(model.signal(turns, tissue | {"f": 0})) / 1000
    xy, xz, yz = mixed - np.array([xx + yy, xx + zz, yy + zz]) / 2
    axes = np.linalg.eigvalsh([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
    assert math.sqrt(1.5 * axes.var() / (axes**2).mean()) == pytest.approx(fa, abs=1e-3)


def test_columns_that_never_vary_cannot_measure_what_needs_them():
    def missing(model, **columns):
        bound = protocol_precision(ivim.Acquisition(B, **columns), 30, model=model)
        return {name for name, std in bound.items() if std == math.inf}

    assert missing("t2", te=60) == {"f", "T2", "T2blood", "S0"}
    assert missing("ballistic", cvals=0) == {"vd"}
    assert missing("tensor", bvecs=np.resize(np.eye(3), (104, 3))) == {"FA", "AD", "RD"}


@pytest.mark.parametrize("model", ["t2", "ballistic"])
def test_volumes_are_chosen_among_those_that_the_scanner_can_play(model):
    definition, given = MODELS[model], PROTOCOLS[model]

    def total(acquisition):
        bound = protocol_precision(acquisition, 30, model=model)
        return sum(bound[p.name] / p.typical for p in definition.parameters)

    proposed = optimise_protocol(len(given), 30, model=model, among=given)
    assert len(proposed) == len(given) and total(proposed) < 0.9 * total(given)
    chosen, offered = (set(map(tuple, definition.inputs(each).T)) for each in (proposed, given))
    assert chosen <= offered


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


@pytest.mark.parametrize("model", ["biexp", "adc", "kurtosis", "triexp"])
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
        ({"model": "t2"}, "echo times"),
        ({"model": "t2", "among": ivim.Acquisition(B, te=60)}, "can measure f, T2"),
        ({"model": "tensor"}, "how the tissue lies"),
        ({"model": "t2", "among": PROTOCOLS["t2"], "tissue": {"T2": 0.035}}, "60 ms"),
        ({"among": ivim.Acquisition(np.arange(300))}, "4 to 256"),
        ({"snr": 0}, "SNR"),
        ({"volumes": 3}, "4 to 4096"),
        ({"volumes": 10**9}, "4 to 4096"),
        ({"max_b": 50}, "highest b-value"),
    ],
)
def test_impossible_requests_are_refused(options, cause):
    with pytest.raises(ivim.InputError, match=cause):
        optimise_protocol(**{"volumes": 10, "snr": 30, **options})
