"""The stages on anatomy unlike the phantom's: they leave sound scans alone, and mend the others."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import binary_erosion

import ivim_bnnet as ivim
from tests.bodies import FIBRES, FLUID, LESION, ORGAN, PLAIN, REPEATS, SINGLE, WALL, make_body

TISSUES = (WALL, ORGAN, FIBRES, LESION, FLUID)
MOUSE = (0.2, 0.2, 0.4)


def harm(body, fit, sound, tissues=TISSUES):
    """The largest ratio of an error to that of the plain fit of the `sound` scan."""
    plain = sound.fit(**PLAIN)
    return max(
        body.error(fit, name, label) / sound.error(plain, name, label)
        for name in ("D", "f")
        for label in tissues
        if (body.labels == label).sum() > 100
    )


@settings(max_examples=10)
@given(
    seed=st.integers(0, 999),
    kind=st.sampled_from(["head", "body", "tubes"]),
    bvals=st.sampled_from([REPEATS, SINGLE]),
    snr=st.sampled_from([15, 40, 100]),
    voxel=st.sampled_from([(2.0, 2.0, 4.0), MOUSE]),
    perfused=st.booleans(),
    extra=st.sampled_from([{}, {"zero_filled": True}, {"air": 0.0}]),
)
def test_a_sound_scan_is_not_harmed(seed, kind, bvals, snr, voxel, perfused, extra):
    body = make_body(seed, kind, bvals, snr, voxel=voxel, perfused=perfused, **extra)
    fit = body.fit()
    assert not fit.corrections.resampled and fit.kept[body.labels > 0].mean() > 0.995
    assert harm(body, fit, body) < 1.06
    for name in fit.model.names:
        np.testing.assert_array_equal(np.isfinite(fit.std[name]), np.isfinite(fit.estimate[name]))


@pytest.mark.parametrize(
    ("motion", "kind", "voxel"),
    [
        ("rigid", "rigid", (2.0, 2.0, 4.0)),
        ("jump", "rigid", MOUSE),
        ("eddy", "affine", (2.0, 2.0, 4.0)),
        ("slices", "slices", (1.0, 1.0, 5.0)),
    ],
)
def test_the_simplest_motion_that_explains_a_scan_is_undone(motion, kind, voxel):
    body, still = make_body(1, voxel=voxel, motion=motion), make_body(1, voxel=voxel)
    fit, uncorrected = body.fit(reference=0), body.fit(motion=False)
    assert fit.corrections.motion.kind == kind
    assert 0.2 < np.mean(fit.corrections.motion.displacement_mm) / voxel[0] < 2
    for name in ("D", "f"):
        assert body.error(fit, name, ORGAN) < 1.15 * still.error(still.fit(), name, ORGAN)
        assert body.error(fit, name, FLUID) < 0.6 * body.error(uncorrected, name, FLUID)
        assert body.covered(fit, name, ORGAN) > 0.85
    applied, ignored = (each.corrections.evidence["motion"] for each in (fit, uncorrected))
    assert applied.applied and applied.residuals < 0.9
    assert ignored.shown and not ignored.applied and not uncorrected.corrections.resampled


def test_the_intensity_that_eddy_currents_change_is_restored():
    body = make_body(1, motion="eddy")
    moved = ivim.Estimator(body.scan.acquisition, robust=False, reference=0).prepare(body.scan)
    inner = binary_erosion(body.labels == ORGAN, np.ones((5, 5, 1)))
    before, after = (
        x.data[inner].mean(axis=0) / body.clean[inner].mean(axis=0) for x in (body.scan, moved)
    )
    assert after.std() < 0.4 * before.std()


def test_a_shift_along_tubes_stays_zero():
    scan = make_body(2, "tubes", motion="jump").scan
    moved = ivim.Estimator(scan.acquisition, robust=False, reference=0).prepare(scan)
    last = moved.displacement(len(REPEATS) - 1)[24, 22]
    assert np.abs(last[:, 0]) == pytest.approx(1.7 * 2, abs=0.3)
    assert np.abs(last[:, 2]).max() < 0.2


def test_a_correction_that_fits_no_better_is_undone(monkeypatch):
    monkeypatch.setattr("ivim_bnnet.stages.motion.detection.Signs.needed", -1.0)
    scan = make_body().scan
    found = ivim.Estimator(scan.acquisition, robust=False).prepare(scan)
    evidence = found.corrections.evidence["motion"]
    assert evidence.shown and evidence.residuals > 0.95 and not evidence.applied
    assert np.shares_memory(found.data, scan.data)


def test_regions_allow_for_the_bias_of_resampling():
    held = []
    for seed in range(3):
        body = make_body(seed, "body", snr=60, motion="breathing")
        labels = np.where(np.isin(body.labels, (WALL, ORGAN, FIBRES, LESION)), body.labels, 0)
        for row in ivim.region_table(body.fit(), labels):
            if row["parameter"] in ("D", "f"):
                truth = body.truth[row["parameter"]][labels == int(row["region"])].mean()
                held.append(row["low"] <= truth <= row["high"])
    assert np.mean(held) >= 0.8


def test_anisotropy_without_directions_is_no_dropout():
    body = make_body(3, "body", snr=60, anisotropy=1.2, bvecs=False)
    fit = body.fit()
    assert fit.corrections.evidence["anisotropy"].applied
    assert fit.kept[body.labels == FIBRES].mean() > 0.99
    assert harm(body, fit, make_body(3, "body", snr=60), [FIBRES]) < 1.25
    assert body.covered(fit, "D", FIBRES) > 0.85


def test_a_bright_outlier_does_not_condemn_its_repeats():
    scan = make_body(4, "body").scan
    data = scan.data.copy()
    data[12:30, 10:30, 2:6, 19] *= 1.8
    weights = ivim.Estimator(scan.acquisition, motion=False).prepare(data).weights
    kept = weights[15:27, 13:27, 2:6].mean(axis=(0, 1, 2))
    assert kept[19] < 0.1 and np.delete(kept, 19).min() > 0.97


@pytest.mark.parametrize(("coils", "air"), [(4, 0.2), (16, 0.0), (64, 0.0)])
def test_a_floor_under_suppressed_air_comes_from_tissue(coils, air):
    body = make_body(5, "body", snr=25 * coils**0.25, coils=coils, air=air)
    fit = body.fit()
    assert fit.corrections.noise.floor == pytest.approx((2 * coils - 0.5) ** 0.5, rel=0.12)
    table = ivim.region_table(fit, body.labels)
    for label in (WALL, ORGAN):
        assert body.covered(fit, "D", label) > 0.85
        assert table[label, "D"]["low"] < body.truth["D"][body.labels == label][0]
        assert table[label, "D"]["high"] > body.truth["D"][body.labels == label][0]


def test_tissue_that_hardly_decays_is_not_air():
    data = np.full((40, 40, 4, 1), 100.0) * np.ones(len(REPEATS))
    data[:10] *= 2 * np.exp(-1e-3 * np.array(REPEATS))
    data += np.random.default_rng(0).normal(size=data.shape)
    fit = ivim.Estimator(REPEATS).fit(data)
    assert np.median(fit.estimate["S0"][12:]) == pytest.approx(100, rel=0.01)


def test_no_voxel_spoils_another():
    scan = make_body(1, motion="rigid").scan
    data = scan.data.copy()
    data[:3] *= np.float32(1e-30)
    data[0, 0, 0], data[-1, -1, -1, 3] = np.nan, np.inf
    fit = ivim.Estimator(scan.acquisition).fit(data)
    assert fit.corrections.resampled
    for name in fit.model.names:
        for maps in (fit.std, fit.low, fit.high):
            np.testing.assert_array_equal(np.isfinite(maps[name]), np.isfinite(fit.estimate[name]))


def test_a_real_bottle_of_water_is_left_alone(public_data):
    scan = ivim.read_scan(public_data / "water-bottle" / "dwi.nii.gz")
    fit = ivim.Estimator(scan.acquisition, max_b=2000).fit(scan)
    water = scan.data[..., 0] > 0.5 * np.quantile(scan.data[..., 0], 0.99)
    assert not fit.corrections.resampled and fit.kept[water].mean() > 0.97
    assert np.median(fit.estimate["D"][water]) == pytest.approx(1.97e-3, rel=0.05)
    assert np.median(fit.estimate["f"][water]) < 0.04
