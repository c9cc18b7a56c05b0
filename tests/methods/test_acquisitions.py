"""The models that read echo times, flow weightings or directions, against known truth."""

import functools

import nibabel as nib
import numpy as np
import pytest
from scipy.optimize import curve_fit
from scipy.spatial.transform import Rotation

import ivim_bnnet as ivim
from benchmarks.datasets import MODEL_PROTOCOLS
from ivim_bnnet.physics.simulation import add_noise

models = pytest.mark.parametrize("model", ["t2", "ballistic", "tensor"])
LIVER = {"D": 1.1e-3, "f": 0.15, "Dstar": 0.07, "T2": 35.0, "T2blood": 100.0}
BRAIN = {"D": 0.85e-3, "f": 0.024, "vd": 1.7}


@functools.cache
def estimator(model, method="bnnet"):
    return ivim.Estimator(MODEL_PROTOCOLS[model], model=model, method=method, noise="rician")


def liver(b, te):
    d, f, dstar, t2, blood = LIVER.values()
    return (1 - f) * np.exp(-b * d - te / t2) + f * np.exp(-b * dstar - te / blood)


def flowing(volumes, d, f, vd, s0=1):
    b, c = volumes
    return s0 * ((1 - f) * np.exp(-b * d) + f * np.exp(-b * 1.75e-3 - (c * vd) ** 2))


def fibres(count, f, axial=2e-3, radial=1.2e-3):
    """Muscle in random directions: its signals, and those directions."""
    scan = MODEL_PROTOCOLS["tensor"]
    axes = Rotation.random(count, np.random.default_rng(0)).apply([0, 0, 1])
    along = radial + (axial - radial) * (axes @ scan.directions.T) ** 2
    return (1 - f) * np.exp(-scan.bvals * along) + f * np.exp(-scan.bvals * 0.03), axes


def noisy(clean, snr):
    return add_noise(clean, clean.max() / snr, "rician", np.random.default_rng(1))


def degrees(one, other):
    return np.degrees(np.arccos(abs((one * other).sum(axis=-1)).clip(max=1)))


@pytest.mark.parametrize("method", ["bnnet", "lsq"])
@models
def test_noise_free_tissue_is_recovered(model, method):
    scan = MODEL_PROTOCOLS[model]
    if model == "t2":
        signal, truth = liver(scan.bvals, scan.te), LIVER
    elif model == "ballistic":
        signal, truth = flowing((scan.bvals, scan.cvals), *BRAIN.values()), BRAIN
    else:
        signal, axes = fibres(20, 0.1)
        fa = 0.8 / np.sqrt(2**2 + 2 * 1.2**2)
        truth = {"D": 4.4e-3 / 3, "f": 0.1, "Dstar": 0.03, "FA": fa, "AD": 2e-3, "RD": 1.2e-3}
    fit = estimator(model, method).fit(500 * signal)
    for name, value in (truth | {"S0": 500}).items():
        assert fit.estimate[name] == pytest.approx(value, rel=0.01), name
    if model == "tensor":
        assert degrees(fit.vectors["direction"], axes).max() < 0.5


@pytest.mark.parametrize("snr", [20, 50])
@models
def test_intervals_cover_every_quantity(model, snr):
    scores = ivim.accuracy(estimator(model), snr, voxels=2000, seed=snr)
    coverage = {name: round(score.coverage, 3) for name, score in scores.items()}
    assert all(0.86 <= share <= 0.94 for share in coverage.values()), coverage


def test_several_echo_times_free_the_livers_f_from_relaxation():
    scan = MODEL_PROTOCOLS["t2"]
    several = estimator("t2").fit(noisy(np.tile(liver(scan.bvals, scan.te), (500, 1)), 50))
    assert several.estimate["f"].mean() == pytest.approx(LIVER["f"], abs=0.02)
    bvals = ivim.PUBLISHED_BVALS
    one = ivim.Estimator(bvals).fit(noisy(np.tile(liver(bvals, 60), (500, 1)), 50))
    assert one.estimate["f"].mean() > 2 * LIVER["f"]


def test_without_perfusion_the_tensor_is_that_of_a_log_linear_fit():
    scan = MODEL_PROTOCOLS["tensor"]
    signals = noisy(fibres(100, 0.0, 1.7e-3, 0.5e-3)[0], 100)
    rows, columns = np.triu_indices(3)
    terms = scan.directions[:, rows] * scan.directions[:, columns] * np.where(rows == columns, 1, 2)
    design = np.column_stack([-scan.bvals[:, None] * terms, np.ones(len(scan))])
    tensors = np.zeros((len(signals), 3, 3))
    for tensor, y in zip(tensors, signals, strict=True):
        tensor[rows, columns] = np.linalg.lstsq(design * y[:, None], np.log(y) * y)[0][:6]
    values, vectors = np.linalg.eigh(tensors, "U")
    fa = np.sqrt(1.5 * values.var(axis=1) / (values**2).mean(axis=1))
    fit = estimator("tensor").fit(signals)
    expected = {"D": values.mean(1), "AD": values[:, 2], "RD": values[:, :2].mean(1), "FA": fa}
    for name, theirs in expected.items():
        assert np.median(abs(fit.estimate[name] / theirs - 1)) < 0.02, name
    assert degrees(fit.vectors["direction"], vectors[..., 2]).max() < 1


@pytest.mark.parametrize("shape", [(288,), (12, 12, 2)])
def test_biexp_on_directions_gives_the_mean_diffusivity_and_keeps_every_sample(shape):
    clean = fibres(288, 0.1)[0]
    if len(shape) == 3:  # as a muscle does, neighbours share their direction
        clean = np.tile(clean[0], (288, 1))
    fit = ivim.Estimator(MODEL_PROTOCOLS["tensor"]).fit(noisy(clean, 50).reshape(*shape, -1))
    assert np.median(fit.estimate["D"]) == pytest.approx(4.4e-3 / 3, rel=0.03)
    assert np.median(fit.estimate["f"]) == pytest.approx(0.1, abs=0.02)
    assert fit.kept.mean() > 0.99 and np.mean(fit.status & ivim.Status.POOR_FIT > 0) < 0.05


def test_a_real_liver_with_flow_compensation_agrees_with_scipy_on_its_mean_curve(public_data):
    folder = public_data / "abdomen" / "flow-compensated"
    scan, labels = ivim.read_scan(folder / "dwi.nii.gz"), nib.load(folder / "rois.nii.gz")
    signals, c = scan.data[labels.get_fdata() == 2], np.loadtxt(folder / "dwi.cval")
    mean = signals.mean(axis=0) / signals.mean()
    start = [*BRAIN.values(), 1]
    d, f, vd, _ = curve_fit(flowing, (scan.acquisition.bvals, c), mean, start, bounds=(0, 9))[0]
    fit = ivim.Estimator(scan.acquisition, model="ballistic").fit(signals)
    assert np.median(fit.estimate["D"]) == pytest.approx(d, rel=0.05)
    assert np.median(fit.estimate["f"]) == pytest.approx(f, abs=0.04)
    assert np.mean((fit.low["vd"] < vd) & (vd < fit.high["vd"])) > 0.6
