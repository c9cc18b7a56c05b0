"""Noise, floor, dropouts and missing samples, on phantoms with known faults and on real scans."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, stats

import ivim_bnnet as ivim
from benchmarks import datasets
from ivim_bnnet import Faults

BVALS = np.repeat([0.0, 10, 20, 30, 40, 60, 100, 150, 250, 400, 600, 800], 3)
NAMES = ("D", "f", "Dstar")
ROBUST = {"motion": False, "spatial": False}


@functools.cache
def phantom(bvals=tuple(BVALS), averages=None, **faults):
    acquisition = ivim.Acquisition(bvals, averages)
    return ivim.make_phantom(acquisition, (80, 80, 3), 20, faults=Faults(**faults))


def prepare(data, bvals=BVALS):
    return ivim.Estimator(bvals, **ROBUST).prepare(data)


def fit(scan, data=None, **options):
    estimator = ivim.Estimator(scan.acquisition.bvals, **ROBUST | options)
    return estimator.fit(scan.data if data is None else data, scan.labels > 0)


def scores(scan, fitted):
    return ivim.score(fitted, {name: scan.truth[name] for name in NAMES})


def assert_right(scan, fitted, bias=0.03):
    found = scores(scan, fitted)
    assert abs(found["D"].bias) < bias * scan.truth["D"][scan.labels > 0].mean()
    assert all(0.85 < each.coverage < 0.97 for each in found.values()), found


def test_a_sound_scan_loses_nothing_and_shows_its_noise_map():
    scan = phantom(noise_map=0.5, correlation=0.3)
    fitted = fit(scan)
    noise, organs = fitted.scan.noise, scan.labels > 0
    assert np.quantile((noise.sigma / scan.sigma)[organs], [0.05, 0.95]) == pytest.approx(
        [1, 1], abs=0.1
    )
    assert noise.correlation == pytest.approx([0.3, 0.3, 0], abs=0.05)
    assert fitted.kept[organs].mean() > 0.995 and fitted.corrections.noise.shared < 0.01
    assert fitted.calibrated and fitted.corrections.noise.drift == 0
    assert_right(scan, fitted)


@pytest.mark.parametrize("coils", [1, 8])
@pytest.mark.parametrize("source", ["air", "tissue"])
def test_the_floor_of_many_coils_is_measured_with_air_and_without(coils, source):
    scan = phantom(coils=coils)
    fitted = fit(scan, scan.data if source == "air" else scan.data * scan.mask[..., None])
    measured = fitted.corrections.noise
    assert measured.floor_from == source
    assert measured.floor == pytest.approx(
        stats.chi(2 * coils).mean(), rel=0.03 if source == "air" else 0.15
    )
    assert_right(scan, fitted, bias=0.04)


@pytest.mark.parametrize("coils", [1, 8, 32])
def test_a_floor_in_one_tissue_without_air_is_not_taken_for_averaging(coils):
    """Both lower the scatter at high b."""
    signal = 0.8 * np.exp(-BVALS * 1.9e-3) + 0.2 * np.exp(-BVALS * 0.05)
    channels = np.random.default_rng(0).normal(0, 0.05, (2 * coils, 32, 32, 4, len(BVALS)))
    channels[0] += signal
    fitted = ivim.Estimator(BVALS, **ROBUST).fit(np.linalg.norm(channels, axis=0))
    assert fitted.corrections.noise.levels == pytest.approx(np.ones(len(BVALS)), abs=0.1)
    assert np.median(fitted.estimate["D"]) == pytest.approx(1.9e-3, rel=0.06)


def _one_tissue(noise):
    return np.abs(0.8 * np.exp(-BVALS * 0.7e-3) + 0.2 * np.exp(-BVALS * 0.05) + noise @ [1, 1j])


def test_the_freedom_of_the_noise_map_is_that_of_the_voxels_sigmas():
    noise = np.random.default_rng(0).normal(0, 0.02, (40, 40, 3, len(BVALS), 2))
    own = np.sqrt(8 / stats.chi2(8).rvs((40, 40, 3, 1, 1), random_state=0))
    assert 5 < prepare(_one_tissue(noise * own)).noise.freedom < 12
    assert prepare(_one_tissue(noise)).noise.freedom > 60


def test_a_floor_that_no_tissue_comes_near_is_uncertain():
    data = _one_tissue(np.random.default_rng(0).normal(0, 0.01, (32, 32, 2, len(BVALS), 2)))
    assert prepare(data).corrections.noise.floor_error > 0.3
    assert prepare(phantom().data).corrections.noise.floor_error < 0.03


def test_a_floor_that_cannot_be_measured_widens_the_interval():
    scan = prepare(phantom(coils=8).data)
    inside = phantom(coils=8).labels == 3
    estimator, widths = ivim.Estimator(BVALS, robust=False, **ROBUST), []
    for error in (0.0, 0.5):
        noise = type(scan.noise)(**vars(scan.noise) | {"floor_error": error})
        fitted = estimator.fit(
            ivim.Scan(scan.data, scan.acquisition, scan.grid, noise=noise), inside
        )
        row = ivim.region_table(fitted, inside)[1, "D"]
        widths.append((np.nanmedian(fitted.std["D"]), row["high"] - row["low"]))
    voxel, region = np.divide(*widths[::-1])
    assert 1.1 < voxel < region


@pytest.mark.parametrize("air", [True, False])
def test_each_volumes_averages_are_measured(air):
    averages = (1, 1, 1, 1, 2, 2, 2, 4, 4, 4, 9, 9)
    scan = phantom(tuple(BVALS[::3]), averages)
    fitted = fit(scan, scan.data if air else scan.data * scan.mask[..., None])
    assert fitted.scan.noise.levels == pytest.approx(
        np.power(averages, -0.5), rel=0.06 if air else 0.3
    )
    assert_right(scan, fitted)


def test_a_scan_and_its_averaged_export_agree():
    scan = phantom()
    means = scan.data.reshape(*scan.mask.shape, -1, 3).mean(axis=-1)
    fits = fit(scan), ivim.Estimator(BVALS[::3], **ROBUST).fit(means, scan.labels > 0)
    change = ivim.region_difference(*(ivim.region_table(each, scan.labels) for each in fits))
    assert all(row["low"] < 0 < row["high"] for row in change)


def test_dropouts_are_found_and_left_out():
    scan = phantom(dropouts=0.7)
    fitted, organs = fit(scan), scan.labels > 0
    kept, lost = fitted.scan.weights[organs] > 0, scan.lost[organs]
    assert kept[lost > 0.3].mean() < 0.03 and kept[lost == 0].mean() > 0.99
    assert fitted.kept[organs] == pytest.approx(kept.mean(axis=1))
    assert_right(scan, fitted)
    assert scores(scan, fit(scan, robust=False))["D"].rmse > 1.5 * scores(scan, fitted)["D"].rmse


def test_dark_slices_are_named_by_volume():
    data = phantom().data.copy()
    data[:, :, 1, [7, 30]] *= 0.4
    found = prepare(data).corrections.dropouts
    assert np.argwhere(np.array(found.by_slice) > 0.5).tolist() == [[7, 1], [30, 1]]
    assert found.deepest[7] == pytest.approx(0.6, abs=0.1)


def test_shared_errors_are_measured_and_held_by_the_intervals():
    scan = phantom(shared=0.04)
    fitted = fit(scan)
    assert fitted.corrections.noise.shared == pytest.approx(0.04, rel=0.3)
    assert fitted.corrections.noise.sigma == pytest.approx(scan.sigma.mean(), rel=0.05)
    assert_right(scan, fitted, bias=0.05)


def test_drift_is_removed_where_repeats_are_interleaved():
    scan = phantom(tuple(BVALS.reshape(-1, 3).T.ravel()), drift=0.08)
    found = prepare(scan.data, scan.acquisition).corrections
    assert found.noise.drift == pytest.approx(-0.08, abs=0.005) and found.noise.shared < 0.01
    assert not found.anisotropy


def _zero_filled(data, rng):
    data[:35, :, :, ::3] = 0


def _blank_volumes(data, rng):
    data[..., 0], data[..., 33] = 0, np.nan


FAULTS = {
    "NaN": lambda data, rng: np.putmask(data, rng.random(data.shape) < 0.1, np.nan),
    "zeros": lambda data, rng: np.putmask(data, rng.random(data.shape) < 0.05, 0),
    "zero-filled": _zero_filled,
    "blank volumes": _blank_volumes,
    "thresholded": lambda data, rng: np.putmask(data, data < 130, 0),
    "clipped": lambda data, rng: np.minimum(data, 1600, out=data),
    "negative": lambda data, rng: data.__setitem__((0, slice(5), 0, 3), -1),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_samples_without_a_measurement_cost_only_themselves(fault):
    scan, data = phantom(), phantom().data.copy()
    FAULTS[fault](data, np.random.default_rng(0))
    fitted = fit(scan, data)
    assert np.isfinite(fitted.estimate["D"][scan.labels > 0]).all() and fitted.noise == "rician"
    assert_right(scan, fitted)
    missing = fitted.corrections.missing
    if fault != "negative":
        shares = {"thresholded": missing.thresholded, "clipped": missing.clipped}
        assert shares.pop(fault, missing.absent) > 0.005 and not any(shares.values())


def test_zeros_from_rounding_are_samples():
    scan = prepare(np.round(phantom().data / 20).astype(np.int16))
    assert scan.weights is None or scan.weights.mean() > 0.995
    assert scan.corrections.noise.floor_from == "air"


def _denoise_in_patches(data, rank=3):
    """Local PCA: each 5 × 5 patch keeps its mean and a few components; then they are averaged."""
    total, count = np.zeros_like(data), np.zeros((*data.shape[:3], 1))
    for x, y, z in np.ndindex(data.shape[0] - 4, data.shape[1] - 4, data.shape[2]):
        at = np.s_[x : x + 5, y : y + 5, z]
        patch = data[at].reshape(25, -1)
        u, s, v = np.linalg.svd(patch - patch.mean(axis=0), full_matrices=False)
        keep = min(rank, np.count_nonzero(s > 2 * np.median(s)))
        total[at] += (patch.mean(axis=0) + u[:, :keep] * s[:keep] @ v[:keep]).reshape(5, 5, -1)
        count[at] += 1
    return total / count


def test_denoising_across_volumes_is_recognised_and_smoothing_is_not():
    data = ivim.make_phantom(BVALS, (80, 80, 1), 20, vessels=True).data[10:70, 15:65]
    curves = np.linalg.svd(data.reshape(-1, len(BVALS)), full_matrices=False)[2][:5]
    for denoised in (_denoise_in_patches(data), data @ curves.T @ curves):
        assert (
            not ivim.Estimator(BVALS, **ROBUST).fit(denoised, np.eye(60, 50)[..., None]).calibrated
        )
    assert not prepare(ndimage.gaussian_filter(data, (1, 1, 0, 0))).corrections.noise.denoised


@pytest.mark.parametrize("snr", [20, np.geomspace(5, 150, 2048)], ids=["one", "each its own"])
def test_voxels_without_anatomy_fit_as_independent_curves_do(snr):
    signals, truth = ivim.simulate(
        BVALS, 2048, np.random.default_rng(0).permutation(np.resize(snr, 2048)), noise="rician"
    )
    estimator = ivim.Estimator(BVALS, **ROBUST)
    alone = ivim.score(estimator.fit(signals), truth)
    image = {name: values.reshape(32, 32, 2) for name, values in truth.items()}
    data = signals.reshape(32, 32, 2, -1)
    for name, found in ivim.score(estimator.fit(data), image).items():
        assert (
            found.rmse < 1.03 * alone[name].rmse and found.coverage > alone[name].coverage - 0.025
        )
    if np.ndim(snr):
        return
    # Curves are taken to have one coil's floor, while that of an image without air is uncertain.
    one_coil = ivim.Estimator(BVALS, floor=(np.pi / 2) ** 0.5, **ROBUST)
    for name, found in ivim.score(one_coil.fit(data), image).items():
        assert found.coverage == pytest.approx(alone[name].coverage, abs=0.025)


def test_the_mask_the_scale_and_the_memory_order_change_nothing():
    scan = phantom(dropouts=0.7)
    plain = prepare(scan.data)
    other = prepare(np.ascontiguousarray(scan.data) * np.float32(2.0**-20))
    assert np.mean(plain.weights != other.weights) < 1e-4
    assert other.noise.sigma * 2**20 == pytest.approx(plain.noise.sigma, rel=1e-3)
    whole = ivim.Estimator(BVALS, **ROBUST).fit(scan.data).estimate["D"]
    np.testing.assert_array_equal(fit(scan).estimate["D"][scan.labels > 0], whole[scan.labels > 0])


@settings(max_examples=40)
@given(st.tuples(*[st.sampled_from([1, 2, 5, 13])] * 3), st.integers(0, 1000))
def test_any_small_image_gives_finite_maps(shape, seed):
    rng = np.random.default_rng(seed)
    curve = np.exp(-BVALS * 1e-3) * rng.choice([0, 1, 1, 1], (*shape, 1))
    data = curve + rng.choice([0, 1e-3, 0.1, 10]) * rng.normal(size=curve.shape)
    data = [data, np.abs(data), np.round(np.abs(data) * 3)][seed % 3] * 10.0 ** rng.integers(
        -12, 12
    )
    fitted = ivim.Estimator(BVALS).fit(data)
    valid = fitted.status & ivim.Status.INVALID == 0
    assert all(np.isfinite(maps["D"][valid]).all() for maps in (fitted.estimate, fitted.std))
    assert valid[data.all(axis=-1)].all() and not valid[~data.any(axis=-1)].any()


@pytest.mark.parametrize("number", [1, 2, 3])
def test_the_volunteers_pancreas_is_slower_than_near_free_water(public_data, number):
    data, bvals, labels = datasets.abdomen(public_data, f"volunteer{number}")
    fitted = ivim.Estimator(bvals, **ROBUST).fit(data, labels)
    table = ivim.region_table(fitted, labels)
    assert 1.1e-3 < table[1, "D"]["estimate"] < 2e-3 and 0.9e-3 < table[2, "D"]["estimate"] < 1.3e-3
    assert fitted.calibrated


def test_the_static_phantom_stays_right(public_data):
    data, bvals, labels = datasets.abdomen(public_data, "static-phantom")
    fitted = ivim.Estimator(bvals).fit(data, labels == 1)
    assert np.nanmedian(fitted.estimate["D"]) == pytest.approx(2.18e-3, rel=0.01)
    assert np.nanmedian(fitted.estimate["f"]) < 0.005 and fitted.calibrated
