import functools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import ivim_bnnet as ivim
from ivim_bnnet.errors import InputError
from ivim_bnnet.physics.breathing import Breathing, draw_breaths
from ivim_bnnet.scan import Grid, Scan
from ivim_bnnet.stages.motion import correct_motion

BVALS = np.repeat([0.0, 20, 60, 150, 400, 800], 2)
SPACING = (4.0, 4.0, 6.0)
SIGMA = 3.0
X, Y, Z = np.indices((56, 48, 14))
RADIUS = np.hypot((X - 27.5) / 25, (Y - 23.5) / 21)
BODY = RADIUS < 1
ORGANS = (RADIUS < 0.65) & (Z > 2) & (Z < 11)


@functools.cache
def truth():
    """Blobs of four tissues, whose contrast turns over as b rises."""
    rng = np.random.default_rng(0)
    a, b = (ndimage.gaussian_filter(rng.normal(size=X.shape), (3, 3, 2)) > 0 for _ in range(2))
    tissues = [[100, 1e-3, 0.25], [200, 2e-3, 0.2], [50, 1.4e-3, 0.1], [150, 0.8e-3, 0.05]]
    s0, d, f = np.moveaxis(np.array(tissues)[2 * a + b], -1, 0)[..., None]
    signal = BODY[..., None] * s0 * ((1 - f) * np.exp(-BVALS * d) + f * np.exp(-BVALS * 0.04))
    return ndimage.gaussian_filter(signal, (0.6, 0.6, 0.6, 0))


@functools.cache
def moving(**kind):
    breaths = draw_breaths(BODY, SPACING, len(BVALS), Breathing(**kind), np.random.default_rng(1))
    return np.stack([breaths.move(truth()[..., v], v) for v in range(len(BVALS))], -1), breaths


def scan_of(clean, spacing=SPACING, seed=2, **fields):
    noise = np.random.default_rng(seed).normal(0, SIGMA, (2, *clean.shape))
    data = np.hypot(clean + noise[0], noise[1]).astype(np.float32)
    return Scan(data, BVALS, Grid(np.diag([*spacing, 1.0])), **fields)


@functools.cache
def corrected(**kind):
    return correct_motion(scan_of(moving(**kind)[0]))


def error(scan, wanted=None, where=ORGANS):
    """In units of the noise, so that a still scan has 1."""
    errors = (scan.data - (truth() if wanted is None else wanted))[where]
    kept = True if scan.weights is None else scan.weights[where] > 0
    return np.sqrt(np.mean(errors**2, where=kept)) / SIGMA


def with_dropouts(clean):
    rng, clean = np.random.default_rng(3), clean.copy()
    for z, v in np.ndindex(clean.shape[2:]):
        if rng.random() < BVALS[v] / 800:
            distance = np.hypot(X[..., 0] - rng.uniform(15, 40), Y[..., 0] - rng.uniform(15, 35))
            clean[..., z, v] *= 1 - 0.7 * np.exp(-((distance / rng.uniform(5, 12)) ** 4))
    return clean


@pytest.mark.parametrize(
    "kind", [{"patterns": 1, "sliding": False, "shift_mm": 0}, {}, {"slice_phases": True}]
)
def test_breathing_is_undone(kind):
    assert error(scan_of(moving(**kind)[0])) > 4
    assert error(corrected(**kind)) < 1.5
    assert corrected(**kind).data.dtype == np.float32


def test_slices_find_their_place_after_deep_breaths():
    assert error(corrected(depth_mm=25, slice_phases=True)) < 2


def test_a_drift_that_follows_b_is_found():
    steps = np.linspace(-1, 1, len(BVALS))
    clean = np.stack([ndimage.shift(truth()[..., v], (0, s, 0)) for v, s in enumerate(steps)], -1)
    assert error(correct_motion(scan_of(clean))) < 1.2 < 2 < error(scan_of(clean))


def test_the_displacements_are_in_mm():
    squares = [(moving()[1].displacement(v) ** 2).sum(0) for v in range(len(BVALS))]
    true = np.sqrt([np.average(each, weights=truth()[..., 0] ** 2) for each in squares])
    motion = corrected().corrections.motion
    assert motion.corrected and motion.reference is None
    np.testing.assert_allclose(motion.displacement_mm, true, rtol=0.15, atol=0.3)


def test_dropouts_do_not_mislead_the_registration():
    found = correct_motion(scan_of(with_dropouts(moving()[0]))).corrections.motion
    wanted = corrected().corrections.motion.displacement_mm
    np.testing.assert_allclose(found.displacement_mm, wanted, atol=0.4)


def test_the_weights_are_the_precision_of_the_interpolated_noise():
    first, second = corrected(), correct_motion(scan_of(moving()[0], seed=5))
    kept = (first.weights > 0) & (second.weights > 0) & ORGANS[..., None]
    weights, squares = first.weights[kept], (first.data - second.data)[kept] ** 2 / (2 * SIGMA**2)
    high = weights > np.median(weights)
    assert weights[high].mean() > 1.2 * weights[~high].mean()
    for part in (high, ~high):
        assert np.mean(squares[part] * weights[part]) == pytest.approx(1, abs=0.12)


def test_tissue_that_left_the_field_of_view_is_missing():
    lifts = np.array([moving()[1].displacement(v)[2, 28, 24, 7] for v in range(len(BVALS))])
    weights = corrected().weights[28, 24]
    assert (lifts > 4.5).any() and (lifts < -4.5).any()
    assert not weights[0, lifts > 4.5].any() and weights[-1, lifts > 0].all()
    assert not weights[-1, lifts < -4.5].any() and weights[0, lifts < 0].all()


def test_the_maps_can_lie_at_one_volume():
    clean, breaths = moving()
    index = int(np.argmax(corrected().corrections.motion.displacement_mm))
    scan = scan_of(clean, numbers=np.arange(len(BVALS)) + 3)
    result = correct_motion(scan, index + 3)
    wanted = np.stack([breaths.move(truth()[..., v], index) for v in range(len(BVALS))], -1)
    assert error(result, wanted) < 1.5 < 5 < error(corrected(), wanted)
    np.testing.assert_array_equal(result.data[..., index], scan.data[..., index])
    assert result.corrections.motion.reference == index + 3
    assert result.corrections.motion.displacement_mm[index] == 0


@pytest.mark.parametrize("reference", [-1, 1, 15])
def test_a_reference_that_is_not_fitted_is_refused(reference):
    with pytest.raises(InputError, match=f"reference volume {reference} is"):
        correct_motion(scan_of(truth(), numbers=np.arange(len(BVALS)) + 3), reference)


def test_missing_samples_stay_missing_and_reach_no_other():
    scan = scan_of(moving()[0])
    there = np.random.default_rng(4).random(scan.data.shape) > 0.05
    there[:, :, 6, 4] = False
    first, second = (
        correct_motion(replace(scan, data=np.where(there, scan.data, junk), weights=there * 1.0))
        for junk in (0, 1e6)
    )
    np.testing.assert_array_equal(first.data, second.data)
    assert error(first) < 1.6
    lost = (first.weights == 0)[ORGANS].mean(0)
    assert lost[4] == pytest.approx(1 / 8 + 0.05, abs=0.03)
    assert lost[5] == pytest.approx(0.05, abs=0.015)


def test_neither_memory_order_nor_units_nor_threads_matter(monkeypatch):
    monkeypatch.setattr("ivim_bnnet.runtime.cores", lambda: 3)
    scan = scan_of(moving()[0])
    result = correct_motion(replace(scan, data=np.asfortranarray(scan.data) / 2**20))
    np.testing.assert_array_equal(result.data * 2**20, corrected().data)
    np.testing.assert_array_equal(result.weights, corrected().weights)


def test_slices_may_lie_along_any_axis_and_run_backwards():
    clean = moving(slice_phases=True)[0][:, ::-1, ::-1].transpose(2, 0, 1, 3)
    result = correct_motion(scan_of(clean, (-6, 4, 4)))
    assert (
        error(result, truth()[:, ::-1, ::-1].transpose(2, 0, 1, 3), ORGANS.transpose(2, 0, 1)) < 1.5
    )


def test_a_single_slice_is_registered_in_plane():
    still = truth()[:, :, 7:8]
    angles, shifts = 4 * np.cos(5.0 * np.arange(12)), np.sin(2.0 * np.arange(24)).reshape(12, 2)
    volumes = [
        ndimage.shift(ndimage.rotate(still[..., v], angle, reshape=False), [*shift, 0])
        for v, angle, shift in zip(
            range(12), angles - angles.mean(), shifts - shifts.mean(0), strict=True
        )
    ]
    scan = scan_of(np.stack(volumes, -1))
    assert (
        error(correct_motion(scan), still, BODY[..., 7:8])
        < 1.3
        < 4
        < error(scan, still, BODY[..., 7:8])
    )


def test_one_volume_that_moved_is_enough():
    clean = truth().copy()
    clean[..., 5] = np.roll(clean[..., 5], 1, axis=1)
    result = correct_motion(scan_of(clean), 0)
    found = result.corrections.motion.displacement_mm
    assert found[5] == pytest.approx(4, abs=0.2)
    assert np.delete(found, 5).max() < SPACING[0] / 4  # which contrast passes for at high b
    assert error(result) < 1.1


def still_scans():
    rng = np.random.default_rng(6)
    gains = 1 + 2 * ndimage.gaussian_filter(rng.normal(size=truth().shape), (5, 5, 1, 0))
    rim = ndimage.gaussian_filter((RADIUS > 1) & (RADIUS < 1.08), (0.5, 0.5, 0), output=float)
    return {
        "clean": truth(),
        "a bright sheet that fades": truth() + 400 * rim[..., None] * np.exp(-BVALS * 3e-3),
        "dropouts and gains": with_dropouts(truth() * gains),
        "high SNR": 100 * truth(),
        "one slice": with_dropouts(truth())[:, :, 7:8],
        "no air": truth()[12:44, 10:38],
        "shuffled": rng.permutation(truth().reshape(-1, len(BVALS))).reshape(truth().shape),
        "noise": 0 * truth(),
    }


def test_a_still_scan_is_not_even_registered(monkeypatch):
    monkeypatch.delattr("ivim_bnnet.stages.motion.selection.Registration")
    for name, clean in still_scans().items():
        scan = scan_of(clean)
        result = correct_motion(scan, 2)
        assert np.shares_memory(result.data, scan.data) and result.weights is None, name
        assert not result.corrections.motion.corrected


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.tuples(*[st.sampled_from([1, 2, 5, 17, 33])] * 3), st.integers(2, 12), st.booleans())
def test_featureless_images_of_any_shape_pass_through(shape, volumes, empty):
    data = np.random.default_rng(0).integers(0, 1 if empty else 1000, (*shape, volumes), np.int16)
    scan = Scan(data, np.linspace(0, 800, volumes), Grid())
    assert np.shares_memory(correct_motion(scan).data, data)


def test_a_still_scan_needs_no_compiler():
    code = (
        "import sys, numpy as np; from ivim_bnnet.scan import Grid, Scan;"
        "from ivim_bnnet.stages.motion import correct_motion;"
        "correct_motion(Scan(np.ones((32, 32, 3, 3)), [0, 100, 800], Grid()));"
        "sys.exit('numba' in sys.modules or 'jax' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_intervals_allow_for_the_tissues_that_resampling_mixes():
    phantom = ivim.make_phantom(BVALS.repeat(3), (72, 72, 9), 50, faults=ivim.Faults(breathing=12))
    scan, labels = Scan(phantom.data, phantom.acquisition, Grid(phantom.affine)), phantom.labels
    estimator = ivim.Estimator(phantom.acquisition, spatial=False)
    fit = estimator.fit(scan)
    truths = {name: phantom.truth[name] for name in ("D", "f")}
    even = ndimage.minimum_filter(labels, 3) == ndimage.maximum_filter(labels, 3)
    for where in (even, ~even):
        scores = ivim.score(fit, truths, where & (labels > 0))
        assert all(0.85 < each.coverage < 0.95 for each in scores.values()), scores
    liver = labels == 1
    masked = estimator.fit(scan, liver)
    np.testing.assert_allclose(masked.high["f"][liver], fit.high["f"][liver], rtol=1e-4)
    np.testing.assert_array_equal(
        masked.status, np.where(liver, fit.status, ivim.Status.OUTSIDE_MASK)
    )
    assert np.isnan(masked.estimate["f"][~liver]).all() and np.isnan(masked.kept[~liver]).all()
