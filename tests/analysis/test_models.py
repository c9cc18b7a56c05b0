"""Which model a region or a voxel follows, against quadrature and simulations."""

import nibabel as nib
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import ivim_bnnet as ivim
from benchmarks.models import BVALS, RIVALS, judged, mosaic
from ivim_bnnet.analysis.model_maps import model_probabilities
from ivim_bnnet.analysis.regions.spectrum import RATES, spectra
from ivim_bnnet.cli.main import main
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.priors import resolve_prior
from tests.workflows.study_data import save
from tests.workflows.test_store import read_csv

KIDNEY = {"D": 1.8e-3, "f": 0.12, "Dstar": 0.009, "f2": 0.08, "Dstar2": 0.3}


def noisy(model, tissue, snr, shape=(16, 16, 1), bvals=BVALS, seed=0):
    clean = MODELS[model].signal(bvals, tissue)
    return np.abs(
        clean + np.random.default_rng(seed).normal(0, 1 / snr, (*shape, len(bvals), 2)) @ [1, 1j]
    )


def log_evidence(model, signal, weights, rest, freedom):
    """By the midpoint rule in the prior's quantiles, with S0 and sigma integrated out."""
    model = MODELS[model]
    prior, steps = resolve_prior("broad", model), {1: 4000, 3: 90}[len(model.parameters)]
    axes = [
        x.value(np, stats.beta(*x.beta).ppf((np.arange(steps) + 0.5) / steps))
        for x in prior.values()
    ]
    curves = model.signal(np.unique(BVALS), dict(zip(prior, np.ix_(*axes), strict=True)))
    power, overlap = curves**2 @ weights, curves @ (weights * signal)
    rss = rest + weights @ signal**2 - overlap**2 / power
    return logsumexp(-freedom / 2 * np.log(rss) - np.log(power) / 2) - np.log(rss.size)


@pytest.fixture(scope="module")
def faint():
    """Curves in which perfusion is only just visible, so that both models have a chance."""
    truth = {"D": 1.2e-3, "f": np.linspace(0, 0.2, 6), "Dstar": 0.03}
    signals = MODELS["biexp"].signal(BVALS, truth)
    signals += np.random.default_rng(0).normal(0, 0.05, signals.shape)
    return ivim.Estimator(BVALS, noise="gaussian").fit(signals)


def test_the_evidence_of_regions_agrees_with_quadrature(faint):
    found = ivim.region_table(faint, np.arange(1, 7))
    curves, order = found.curves.curves, np.argsort(found.curves.nodes.inputs[0])
    for i, each in enumerate(found.curves.under(["adc", "biexp"], range(6))):
        data = (x.astype(float) for x in (curves.means[order, i], curves.gain[order, i] ** 2))
        known = *data, float(curves.rest[i]), curves.freedom[i]
        exact = log_evidence("biexp", *known) - log_evidence("adc", *known)
        assert each["biexp"].evidence - each["adc"].evidence == pytest.approx(exact, abs=0.15)


def test_the_evidence_of_voxels_agrees_with_quadrature(faint):
    found, member = model_probabilities(faint, ["adc", "biexp"]), faint.acquisition.shells.member
    for i, signal in enumerate(faint.scan.data.astype(float)):
        means = np.bincount(member, signal) / np.bincount(member)
        known = means, np.bincount(member), np.sum((signal - means[member]) ** 2), len(BVALS) - 1
        exact = log_evidence("biexp", *known) - log_evidence("adc", *known)
        assert np.log(found["biexp"][i] / found["adc"][i]) == pytest.approx(exact, abs=0.3)


@pytest.mark.parametrize("faults", [False, True], ids=["sound", "dropouts and shared errors"])
def test_a_probability_above_nine_in_ten_is_mostly_right(faults):
    sure, right, noted = judged(*mosaic(0, faults))
    assert sure.sum() >= 10 and right[sure].mean() >= 0.85
    assert noted.mean() <= 0.05


def test_a_kidney_is_told_to_use_triexp(tmp_path, capsys):
    data = np.concatenate([noisy("triexp", KIDNEY, 100), noisy("biexp", KIDNEY, 100, seed=1)])
    save(tmp_path / "dwi.nii.gz", data)
    save(tmp_path / "rois.nii.gz", np.repeat([1, 2], 256).reshape(32, 16, 1))
    np.savetxt(tmp_path / "dwi.bval", BVALS)
    options = [
        "--rois",
        str(tmp_path / "rois.nii.gz"),
        "--spectrum",
        "--compare-models",
        "biexp",
        "adc",
    ]
    assert main(["fit", str(tmp_path / "dwi.nii.gz"), "-o", str(tmp_path / "out"), *options]) == 0
    said = capsys.readouterr().err
    assert "Usable with care" in said and "than biexp in 1, " in said and "--model triexp" in said
    notes = {
        (x["region"], x["parameter"]): x["note"] for x in read_csv(tmp_path / "out/regions.csv")
    }
    assert "--model triexp" in notes["1", "f"] and not notes["2", "f"]
    models = {(x["region"], x["model"]): x for x in read_csv(tmp_path / "out/models.csv")}
    assert models["1", "biexp"]["note"] == "fits poorly" and not models["2", "biexp"]["note"]
    assert {model for _, model in models} == {"biexp", "adc"}
    assert len(read_csv(tmp_path / "out/spectrum.csv")) == 2 * len(RATES)
    assert np.median(nib.load(tmp_path / "out/probability_biexp.nii.gz").get_fdata()) > 0.99
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert all(text in page for text in ("--model triexp", 'id="models"', 'id="spectra"'))


def test_the_table_has_every_model_with_its_values():
    fit = ivim.Estimator(BVALS, spatial=False).fit(noisy("triexp", KIDNEY, 100))
    table = ivim.compare_models(fit, np.ones((16, 16, 1)), {1: "kidney"})
    assert {row["model"] for row in table} == set(RIVALS)
    assert sum(row["probability"] for row in table) == pytest.approx(1)
    best = table["kidney", "triexp"]
    assert 0.9 < best["probability_low"] <= best["probability"] <= best["probability_high"]
    assert best["f2_low"] < 0.08 < best["f2_high"] and np.isnan(best["K"])
    with pytest.raises(ivim.InputError, match="tensor cannot be compared"):
        ivim.compare_models(fit, np.ones((16, 16, 1)), models=["biexp", "tensor"])


def test_the_test_of_absolute_fit_has_its_nominal_rate():
    signals = noisy("biexp", KIDNEY, 50, (300,))
    fit = ivim.Estimator(BVALS, method="segmented").fit(signals)
    chances = [row["fit_p"] for row in ivim.compare_models(fit, np.arange(1, 301), models="biexp")]
    assert np.mean(np.less(chances, 0.1)) == pytest.approx(0.1, abs=0.06)


def test_free_water_is_not_taken_for_perfusion():
    held, fluid = [], np.linspace(0.15, 0.35, 20)[:, None]
    brain = {"D": 0.8e-3, "f": 0.04, "Dstar": 0.02, "fw": fluid}
    fit = ivim.Estimator(BVALS, method="segmented").fit(noisy("freewater", brain, 80, (20, 100)))
    table = ivim.compare_models(fit, np.indices((20, 100))[0] + 1, models=["biexp", "freewater"])
    for region in range(1, 21):
        held.append(
            table[region, "freewater"]["f_low"] < 0.04 < table[region, "freewater"]["f_high"]
        )
        assert table[region, "biexp"]["f_low"] > 0.05
    assert np.mean(held) >= 0.8


def test_the_spectrum_finds_the_compartments():
    tissue = {"D": 1.5e-3, "f": 0.25, "Dstar": 0.06}
    fit = ivim.Estimator(BVALS, spatial=False).fit(noisy("biexp", tissue, 30, (24, 24, 1)))
    (found,) = spectra(ivim.region_table(fit, np.ones((24, 24, 1)))).values()
    assert found.weight.sum() == pytest.approx(1)
    assert (found.low <= found.weight).all() and (found.weight <= found.high).all()
    for part, share, rate in ((RATES < 0.01, 0.75, 1.5e-3), (RATES > 0.01, 0.25, 0.06)):
        assert found.weight[part].sum() == pytest.approx(share, abs=0.015)
        centre = np.exp(np.average(np.log(RATES[part]), weights=found.weight[part]))
        assert centre == pytest.approx(rate, rel=0.08)
