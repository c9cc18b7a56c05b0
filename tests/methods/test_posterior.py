"""`bnnet` and `bayes` against the exact posterior, known tissues and real scans."""

import dataclasses
import functools

import nibabel as nib
import numpy as np
import pytest
from scipy import special

import ivim_bnnet as ivim
from benchmarks import accuracy, datasets
from benchmarks.datasets import NAMES, PROTOCOLS
from benchmarks.exact import exact_posterior
from ivim_bnnet import Status
from ivim_bnnet.analysis.baseline import curve_fit_baseline
from ivim_bnnet.networks.calibrated.store import settings_of, shipped
from ivim_bnnet.networks.file import save_network
from ivim_bnnet.physics.simulation import add_noise

BVALS = ivim.PUBLISHED_BVALS
PAPER = {"prior": "paper", "noise": "gaussian"}
methods = pytest.mark.parametrize("method", ["bnnet", "bayes"])


@functools.cache
def exact_case(snr):
    signals, truth = ivim.simulate(BVALS, 200, snr, seed=snr)
    return signals, np.array([truth[name] for name in NAMES]), exact_posterior(BVALS, signals)


def assert_exact(estimator, snr):
    signals, truth, (mean, std, low, high) = exact_case(snr)
    fit = estimator.fit(signals)
    ours = np.array([[m[n] for n in NAMES] for m in (fit.estimate, fit.std, fit.low, fit.high)])
    errors = np.sqrt((((ours - [mean, std, low, high]) / std) ** 2).mean(axis=-1))
    assert errors[:2].max() < 0.08 and errors[2:].max() < 0.2
    rmse_ratio = np.linalg.norm(ours[0] - truth, axis=1) / np.linalg.norm(mean - truth, axis=1)
    assert rmse_ratio.max() < 1.03


def as_trained(estimator):
    """The shipped network, as if `train` had made it for this estimator."""
    network = shipped(estimator.model)
    settings = network.settings | settings_of(estimator.model, estimator.prior)
    return dataclasses.replace(network, bvals=estimator.bvals, settings=settings)


def repeated(tissue, snr, voxels=1000):
    clean = ivim.Estimator(BVALS).model.signal(BVALS, tissue)
    return add_noise(np.tile(clean, (voxels, 1)), 1 / snr, "rician", np.random.default_rng(0))


@methods
@pytest.mark.parametrize("snr", [5, 20, 50, 2000])
def test_results_are_the_exact_posterior(method, snr):
    assert_exact(ivim.Estimator(BVALS, method=method, **PAPER), snr)


@pytest.mark.parametrize("damage", [0.3, 3.0, np.nan])
def test_a_poor_network_costs_no_correctness(damage, tmp_path):
    good = as_trained(ivim.Estimator(BVALS, **PAPER))
    weights = good.weights | {"shape.bias": good.weights["shape.bias"] + np.float32(damage)}
    save_network(dataclasses.replace(good, weights=weights), tmp_path / "poor")
    assert_exact(ivim.Estimator(BVALS, network=tmp_path / "poor", **PAPER), 20)


def test_a_network_for_another_prior_is_refused(tmp_path):
    save_network(as_trained(ivim.Estimator(BVALS, **PAPER)), tmp_path / "paper")
    with pytest.raises(ivim.InputError, match="same --prior"):
        ivim.Estimator(BVALS, network=tmp_path / "paper").fit(np.ones(104))


@pytest.mark.parametrize("snr", [5, 15, 20, 30, 50])
def test_coverage_on_the_published_protocol(snr):
    for scores in ivim.accuracy(ivim.Estimator(BVALS, **PAPER), snr, voxels=8000).values():
        assert 0.88 < scores.coverage < 0.92


@pytest.mark.parametrize("level", [0.5, 0.99])
def test_other_levels(level):
    for scores in ivim.accuracy(
        ivim.Estimator(BVALS, level=level, **PAPER), 20, voxels=8000
    ).values():
        assert scores.coverage == pytest.approx(level, abs=0.06 * (level * (1 - level)) ** 0.5)


@pytest.mark.parametrize("bvals", [PROTOCOLS[6], PROTOCOLS[11], datasets.JITTERED], ids=len)
def test_coverage_on_other_protocols(bvals):
    estimator = ivim.Estimator(bvals, **PAPER)
    for snr in (5, 50, 2000):
        for scores in ivim.accuracy(estimator, snr, voxels=3000).values():
            assert 0.85 < scores.coverage < 0.95


def test_no_protocol_trains_a_network():
    fits = (ivim.Estimator(b, **PAPER).fit(b) for b in (BVALS, datasets.JITTERED))
    assert len({fit.details["network_hash"] for fit in fits}) == 1


@pytest.mark.parametrize("snr", [10, 20, 50])
def test_coverage_with_the_default_prior_and_noise(snr):
    for scores in ivim.accuracy(ivim.Estimator(BVALS), snr, voxels=8000).values():
        assert 0.88 < scores.coverage < 0.925


@methods
def test_missing_samples_cost_only_themselves(method):
    """Against the exact posterior of the samples that are left, a whole shell gone among them."""
    signals, _ = ivim.simulate(BVALS, 60, 20, seed=1)
    left = (np.random.default_rng(0).random(104) > 0.4) & (BVALS != 600)
    mean, std, _, _ = exact_posterior(BVALS[left], signals[:, left])
    fit = ivim.Estimator(BVALS, method=method, **PAPER).fit(np.where(left, signals, np.nan))
    for ours, exact in ((fit.estimate, mean), (fit.std, std)):
        assert np.sqrt(np.mean(((np.array([ours[n] for n in NAMES]) - exact) / std) ** 2)) < 0.08


def test_averages_count_as_that_many_samples():
    shells = ivim.Acquisition(BVALS).shells
    signals, truth = ivim.simulate(BVALS, 4000, 20)
    means = signals @ (np.eye(len(shells.values))[shells.member] / shells.repeats)
    fit = ivim.Estimator(ivim.Acquisition(shells.values, shells.repeats), **PAPER).fit(means)
    whole = ivim.score(ivim.Estimator(BVALS, **PAPER).fit(signals), truth)
    assert np.median(fit.sigma) == pytest.approx(1 / 20, rel=0.1)
    for name, scores in ivim.score(fit, truth).items():
        assert scores.rmse < 1.03 * whole[name].rmse and 0.87 < scores.coverage < 0.93


@pytest.mark.parametrize(("snr", "bias"), [(5, 0.08), (10, 0.03)])
def test_the_default_removes_the_rician_bias(snr, bias):
    scores = ivim.accuracy(ivim.Estimator(BVALS), snr, tissues="paper", voxels=4000)
    assert abs(scores["D"].bias) < bias * 1.4e-3
    assert min(scores[name].coverage for name in NAMES) > 0.85


def test_the_rician_approximation_is_close_to_the_true_likelihood():
    """The truth here samples all five unknowns and uses the Bessel function."""
    rng = np.random.default_rng(0)
    bvals, draws = PROTOCOLS[18], 60000
    signals, _ = ivim.simulate(bvals, 20, 8, noise="rician")
    fit = ivim.Estimator(bvals, method="bayes", prior="paper").fit(signals)
    curves, tissues = ivim.simulate(bvals, draws, np.inf, seed=1)
    errors = []
    for y, estimate in zip(signals, fit.estimate["D"], strict=True):
        power = (curves**2).sum(axis=1)
        u, v = rng.normal(size=(2, draws))
        sigma, width = np.exp(0.4 * u) / 8, 0.2 / np.sqrt(power)
        a = np.abs(curves @ y / power + width * v)[:, None] * curves / sigma[:, None]
        m = y / sigma[:, None]
        log = (np.log(special.i0e(m * a)) - (m - a) ** 2 / 2).sum(axis=1) - 36 * np.log(sigma)
        weights = special.softmax(log + (u**2 + v**2) / 2 + np.log(width))
        mean = weights @ tissues["D"]
        errors.append((estimate - mean) / np.sqrt(weights @ (tissues["D"] - mean) ** 2))
    assert np.sqrt(np.mean(np.square(errors))) < 0.2


def test_scatter_from_flow_is_not_taken_for_a_noise_floor():
    tissue = {"D": 2e-3, "f": 0.3, "Dstar": 0.05}
    signals = repeated(tissue, 30)
    signals *= 1 + 0.2 * (BVALS <= 50) * np.random.default_rng(1).normal(size=signals.shape)
    default, gaussian = (
        ivim.Estimator(BVALS, noise=n).fit(np.abs(signals)) for n in ("auto", "gaussian")
    )
    assert default.estimate["D"].mean() == pytest.approx(gaussian.estimate["D"].mean(), rel=0.04)


def test_the_broad_prior_holds_free_water_without_perfusion():
    tissue = {"D": 3e-3, "f": 0.0, "Dstar": 0.05}
    fit = ivim.Estimator(BVALS).fit(repeated(tissue, 30))
    scores = ivim.score(fit, tissue)
    assert scores["D"].coverage > 0.83 and scores["f"].coverage > 0.9
    assert np.mean(fit.status & Status.DSTAR_UNDETERMINED > 0) > 0.95
    assert np.mean(fit.status & Status.AT_BOUND > 0) > 0.5


def test_ordinary_tissue_is_flagged_as_rarely_as_stated():
    fit = ivim.Estimator(BVALS).fit(repeated({"D": 1e-3, "f": 0.3, "Dstar": 0.04}, 30, 5000))
    assert np.mean(fit.status > 0) < 0.003


@pytest.mark.parametrize("method", ["bayes", "lsq"])
def test_overlapping_ranges_keep_d_below_dstar(method):
    prior = ivim.Prior(D=(0, 5e-3), Dstar=(1e-3, 0.02))
    fit = ivim.Estimator(BVALS, method=method, prior=prior).fit(
        repeated({"D": 3e-3, "f": 0, "Dstar": 1}, 20)
    )
    assert (fit.estimate["D"] < fit.estimate["Dstar"]).all()
    assert fit.high["Dstar"].max() <= np.float32(0.02)


@pytest.mark.parametrize("model", ["adc", "kurtosis", "triexp"])
def test_coverage_of_the_other_models(model):
    estimator = ivim.Estimator(datasets.MODEL_PROTOCOLS[model], model=model)
    for snr in (20, 50):
        for scores in ivim.accuracy(estimator, snr, voxels=4000).values():
            assert 0.86 < scores.coverage < 0.94


def test_osipi_tissues(public_data):
    bvals, truth, signals = datasets.osipi_tissues(public_data)
    estimator = ivim.Estimator(bvals)
    fit = estimator.fit(signals)
    assert fit.estimate["f"] == pytest.approx(truth["f"], abs=0.01)
    assert fit.estimate["D"] == pytest.approx(truth["D"], rel=0.02)
    for snr in (10, 30, 100):
        published = datasets.osipi_errors(public_data, snr)
        errors, scores = accuracy.osipi_scores(estimator, truth, snr, "folded")
        assert min(each.coverage for each in scores.values()) > 0.87
        assert (errors < np.median(published, axis=0)).all()
        assert errors[0] < np.sort(published[:, 0])[2]  # D: among the three best
        assert snr == 100 or errors[1] < published[:, 1].min()


def test_halves_of_a_real_scan_agree_better_than_curve_fit(public_data):
    agree, scatter = accuracy.agreement(accuracy.split_halves(public_data, "volunteer1"))
    assert agree.min() > 0.85
    assert scatter[:2].max() < 0.6 and scatter[2] < 1


def test_the_static_phantom_has_no_perfusion(public_data):
    data, bvals, labels = datasets.abdomen(public_data, "static-phantom")
    fit = ivim.Estimator(bvals, method="bayes").fit(data[labels == 1][::5])
    assert np.median(fit.estimate["f"]) <= 0.015
    assert np.median(fit.estimate["D"]) == pytest.approx(2.18e-3, rel=0.02)


def test_the_spinal_cord_fits_as_it_is(public_data):
    folder = public_data / "spinal-cord"
    data, mask = (
        nib.load(folder / f"{n}.nii.gz").get_fdata() for n in ("dwi_rl", "cord_seg_dilated")
    )
    bvals = np.loadtxt(folder / "bval_rl.txt")
    fit = ivim.Estimator(bvals, **accuracy.OFF).fit(data, mask)
    assert fit.calibrated and np.isfinite(fit.estimate["D"][mask > 0]).all()
    theirs = curve_fit_baseline(fit.bvals, data[mask > 0][::5]).estimate["D"]
    low, high = (end["D"][mask > 0][::5] for end in (fit.low, fit.high))
    assert np.mean((low <= theirs) & (theirs <= high)) > 0.75
    assert np.median(high - low) < 1.5e-3  # the prior's own interval is 3e-3 wide
    default = ivim.Estimator(bvals).fit(data, mask)
    assert default.calibrated and np.isfinite(default.estimate["D"][mask > 0]).all()
    assert np.nanmedian(default.estimate["D"]) == pytest.approx(np.nanmedian(theirs), rel=0.3)
