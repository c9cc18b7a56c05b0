from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import ivim_bnnet as ivim
from ivim_bnnet.methods.flags import parameter_flags
from ivim_bnnet.networks.spatial import network
from ivim_bnnet.networks.spatial.graph import steps_of
from ivim_bnnet.scan import Grid
from ivim_bnnet.stages.spatial.features import Reader
from ivim_bnnet.stages.spatial.sweep import sweep
from tests.bodies import FIBRES, FLUID, LESION, ORGAN, WALL, make_body

BVALS = np.repeat([0.0, 10, 20, 50, 100, 200, 400, 800], 3)
SHAPE = (40, 40, 4)
NAMES = ("D", "f", "Dstar")
PATCH = np.s_[8:12, 18:22, 1:3]
SPOTS = np.s_[0:20:6, 4:12:6, 2]  # two of them at the image's edge


def field(rng, shape, width):
    values = gaussian_filter(rng.normal(size=shape), width, mode="wrap")
    return values / values.std()


def two_organs(rng):
    """With texture, a lesion and bright spots in D, none of which shows at b = 0."""
    left = np.arange(SHAPE[0])[:, None, None] < 24
    means = {"D": (1e-3, 1.9e-3), "f": (0.25, 0.12), "Dstar": (0.06, 0.03), "S0": (100, 100)}
    truth = {
        name: np.where(left, *pair) * (1 + 0.07 * field(rng, SHAPE, (2, 2, 1)))
        for name, pair in means.items()
    }
    truth["D"][PATCH] *= 0.55
    truth["f"][PATCH] *= 0.4
    truth["D"][SPOTS] *= 2.6
    return truth


def scanned(truth, rng, gain=1.0, width=0.0):
    d, f, dstar, s0 = (truth[name][..., None] for name in (*NAMES, "S0"))
    signal = gain * s0 * ((1 - f) * np.exp(-BVALS * d) + f * np.exp(-BVALS * dstar))
    real, imaginary = (4 * field(rng, signal.shape, (width, width, 0, 0)) for _ in range(2))
    return np.hypot(signal + real, imaginary)


def both(data, mask=None, **options):
    """The fit without neighbours, and the default."""
    estimators = (ivim.Estimator(BVALS, spatial=x, motion=False, **options) for x in (False, None))
    return [each.fit(data, mask) for each in estimators]


def error(fit, truth, name):
    return np.sqrt(np.mean((fit.estimate[name] - truth[name]) ** 2))


def coverage(fit, truth, name):
    return np.mean((fit.low[name] <= truth[name]) & (truth[name] <= fit.high[name]))


@pytest.fixture(scope="module")
def truth():
    return two_organs(np.random.default_rng(0))


@pytest.fixture(scope="module")
def data(truth):
    return scanned(truth, np.random.default_rng(1))


@pytest.fixture(scope="module")
def voxels(data):
    return both(data)[0]


@pytest.fixture(scope="module")
def fit(data):
    return both(data)[1]


@pytest.mark.parametrize("name", NAMES)
def test_the_error_halves_and_the_intervals_hold(truth, voxels, fit, name):
    assert error(fit, truth, name) < 0.5 * error(voxels, truth, name)
    assert coverage(fit, truth, name) > 0.85
    gain = np.median(fit.std[name] / voxels.std[name])
    assert fit.corrections.neighbours.gain[name] == pytest.approx(gain, abs=0.02)


def test_stds_and_correlations_describe_the_errors(truth, fit):
    d, f = ((fit.estimate[n] - truth[n]).ravel() / fit.std[n].ravel() for n in ("D", "f"))
    assert d.std() == pytest.approx(1, abs=0.3)
    assert np.corrcoef(d, f)[0, 1] == pytest.approx(fit.correlation[..., 0, 1].mean(), abs=0.2)


def test_lesions_spots_and_borders_keep_their_contrast(truth, fit):
    for name, around in (("D", 1e-3), ("f", 0.25)):
        kept = fit.estimate[name][PATCH].mean() - around
        assert kept / (truth[name][PATCH].mean() - around) > 0.85
    assert (fit.estimate["D"][SPOTS].mean() - 1e-3) / (truth["D"][SPOTS].mean() - 1e-3) > 0.8
    step = [(maps["D"][24] - maps["D"][23]).mean() for maps in (fit.estimate, truth)]
    assert step[0] == pytest.approx(step[1], rel=0.1)


@pytest.mark.parametrize("fault", ["interpolation", "shared errors"])
def test_errors_that_neighbours_share_stay_in_the_intervals(truth, fit, fault):
    rng = np.random.default_rng(2)
    gain = 1 + 0.05 * field(rng, (*SHAPE, len(BVALS)), (5, 5, 0, 0))
    data = scanned(truth, rng, width=0.6) if fault == "interpolation" else scanned(truth, rng, gain)
    found = both(data)[1]
    for name in NAMES:
        assert coverage(found, truth, name) > 0.85
    assert np.median(found.std["f"]) > np.median(fit.std["f"])


def test_an_error_common_to_the_scan_stays_in_full():
    scan = ivim.Estimator(BVALS).prepare(make_body(7, "body", tuple(BVALS), 20, coils=8).scan)
    scan = ivim.Scan(scan.data, BVALS, scan.grid, noise=replace(scan.noise, floor_error=0.5))
    estimator = ivim.Estimator(BVALS, robust=False, motion=False)
    fit, common = estimator.fit(scan), estimator.voxel_fit(scan).maps.common[..., 0]
    assert (fit.std["D"] >= 0.99 * common)[fit.has_signal].mean() > 0.99


def test_unrelated_neighbours_do_no_harm():
    signals, drawn = ivim.simulate(BVALS, 6400, 20, prior="broad", noise="rician")
    truth = {name: values.reshape(SHAPE) for name, values in drawn.items()}
    voxels, fit = both(signals.reshape(*SHAPE, -1))
    for name in NAMES:
        assert error(fit, truth, name) < 1.03 * error(voxels, truth, name)


def test_shuffled_organs_keep_their_voxel_fit():
    """A few kinds of tissue, so that many a neighbour looks alike without being so."""
    phantom = ivim.make_phantom(BVALS, (64, 64, 6), 20)
    order = np.random.default_rng(0).choice(np.flatnonzero(phantom.mask), SHAPE)
    truth = {name: values.ravel()[order] for name, values in phantom.truth.items()}
    voxels, fit = both(phantom.data.reshape(-1, len(BVALS))[order])
    for name in NAMES:
        assert error(fit, truth, name) < 1.03 * error(voxels, truth, name)
        assert coverage(fit, truth, name) > 0.85


@pytest.mark.parametrize("slices", [1, 4])
@pytest.mark.parametrize("factor", [0.2, 0.5, 2, 5])
def test_small_lesions_are_covered(slices, factor):
    rng, (x, y, z) = np.random.default_rng(8), np.indices((60, 60, slices))
    lesions = np.hypot(np.hypot(x % 15 - 7, y % 15 - 7), (2 * z - 3) * (slices > 1)) < 2.9
    flat = np.ones(lesions.shape)
    truth = {"D": 1.3e-3 * flat, "f": np.where(lesions, factor, 1) * 0.08, "Dstar": 0.03 * flat}
    fit = both(scanned(truth | {"S0": 80 * flat}, rng))[1]
    assert ivim.score(fit, {"f": truth["f"]}, lesions)["f"].coverage > 0.8


@pytest.mark.parametrize(
    "options",
    [{}, {"kind": "tubes", "perfused": False}, {"zero_filled": True}, {"coils": 8, "air": 0.0}],
    ids=["head", "gel", "zero-filled", "floor"],
)
def test_no_tissue_of_another_anatomy_is_harmed(options):
    body = make_body(7, snr=40, **options)
    voxels, fit = body.fit(), body.fit(spatial=True)
    for name, label in product(("D", "f"), (WALL, ORGAN, FIBRES, LESION, FLUID)):
        assert body.error(fit, name, label) < 1.05 * body.error(voxels, name, label)
        assert body.covered(fit, name, label) > 0.8


def test_neighbours_that_mispredict_the_samples_are_not_used(monkeypatch, data, voxels):
    def misleading(*arguments, head=network.head):
        found = head(*arguments)
        return found._replace(mean=found.mean + np.float32([[4e-4], [0], [0], [0]]))

    monkeypatch.setattr(network, "head", misleading)
    fit = both(data)[1]
    assert not fit.corrections.evidence["neighbours"].applied
    np.testing.assert_allclose(fit.estimate["D"], voxels.estimate["D"], rtol=1e-6)
    assert ivim.region_table(fit, np.ones(SHAPE))[1, "D"]["smoothed"] == "no"


def test_the_region_table_says_where_its_medians_come_from(voxels, fit):
    before, after = (ivim.region_table(x, np.ones(SHAPE))[1, "f"] for x in (voxels, fit))
    assert (before["smoothed"], after["smoothed"]) == ("no", "yes")
    assert before["estimate"] == after["estimate"]


def test_an_interval_can_hold_no_perfusion_at_all(truth):
    still = truth | {"f": np.zeros(SHAPE)}
    fit = both(scanned(still, np.random.default_rng(3)))[1]
    assert coverage(fit, still, "f") > 0.85


def test_the_level_sets_the_intervals_alone(truth, data, fit):
    half = both(data, level=0.5)[1]
    for name in NAMES:
        np.testing.assert_array_equal(half.estimate[name], fit.estimate[name])
        assert (half.low[name] >= fit.low[name]).all() and (half.high[name] <= fit.high[name]).all()
    assert coverage(half, truth, "D") == pytest.approx(0.5, abs=0.15)


def assert_consistent(fit, voxels):
    used = fit.has_signal
    for name in fit.model.names:
        estimate = fit.estimate[name]
        assert ((fit.low[name] <= estimate) & (estimate <= fit.high[name]))[used].all()
        assert (np.isfinite(fit.high[name]) & (fit.std[name] > 0))[used].all()
        np.testing.assert_array_equal(estimate[~used], voxels.estimate[name][~used])
    for name, span in fit.prior.items():
        assert (fit.low[name][used] >= np.float32(span.low)).all()
        assert (fit.high[name][used] <= np.float32(span.high)).all()
    assert (fit.estimate["D"] < fit.estimate["Dstar"])[used].all()
    assert (np.linalg.eigvalsh(fit.correlation[used]) > -1e-3).all()
    rows = [[maps[name][used] for name in fit.model.names] for maps in (fit.estimate, fit.std)]
    flags = ivim.Status.AT_BOUND | ivim.Status.DSTAR_UNDETERMINED
    expected = parameter_flags(np, fit.model, fit.prior, *rows, True)
    np.testing.assert_array_equal(fit.status[used] & int(flags), expected)
    np.testing.assert_array_equal(fit.status | int(flags), voxels.status | int(flags))


@settings(max_examples=12)
@given(
    shape=st.tuples(*[st.integers(1, 6)] * 3),
    noise=st.sampled_from([0, 0.01, 0.1, 1]),
    scale=st.sampled_from([1e-12, 1, 1e12]),
    seed=st.integers(0, 99),
)
def test_any_image_gives_consistent_maps(shape, noise, scale, seed):
    rng = np.random.default_rng(seed)
    clean = ivim.simulate(BVALS, int(np.prod(shape)), 1e6, prior="broad", seed=seed).signals
    data = scale * np.abs(clean + noise * rng.normal(size=clean.shape)).reshape(*shape, -1)
    data[rng.random(data.shape) < 0.02] = np.nan
    mask = rng.random(shape) < 0.8
    mask.flat[0] = True
    assert_consistent(*both(data, mask, robust=False)[::-1])


def test_nothing_passes_a_gap_in_the_mask(truth):
    mask = np.ones(SHAPE, bool)
    mask[20] = False
    data = scanned(truth, np.random.default_rng(4))
    other = np.concatenate([data[:20], 3 * data[:19:-1]])
    first, second = (both(x, mask, robust=False)[1] for x in (data, other))
    for name in NAMES:
        # Only the check of the whole slice does, which weighs the few voxels that disagree.
        assert (
            np.median(
                np.abs((first.estimate[name] - second.estimate[name]) / first.std[name])[17:20]
            )
            < 0.02
        )


def test_slices_may_lie_along_any_axis(truth):
    data = scanned(truth, np.random.default_rng(5))
    turned = ivim.Scan(data.transpose(2, 0, 1, 3), BVALS, Grid(np.diag([6.0, 3, 3, 1])))
    axial, sagittal = (both(x, robust=False)[1].estimate["f"] for x in (data, turned))
    np.testing.assert_allclose(sagittal.transpose(1, 2, 0), axial, rtol=1e-3)


def test_the_sweep_computes_what_was_trained(truth):
    mask = np.random.default_rng(6).random(SHAPE) < 0.9
    mask[..., 2] = False
    estimator = ivim.Estimator(BVALS, robust=False)
    reader = Reader(estimator.voxel_fit(scanned(truth, np.random.default_rng(6)), mask))
    planes = [None, *map(reader.read, range(reader.count)), None]
    parts = [reader.describe(planes[i], (planes[i - 1], planes[i + 1])) for i in (1, 2, 4)]
    inputs = network.VoxelInputs(*map(np.concatenate, zip(*parts, strict=True)))
    weights = network.shipped()[0]
    steps = steps_of(np.moveaxis(mask, 2, 0))
    whole = network.forward(np, weights, inputs, steps)
    swept = [x for x in sweep(reader, weights, lambda plane, found: found.mean) if x is not None]
    assert np.abs((np.hstack(swept) - whole.mean) / whole.std).max() < 0.01


def test_a_parameter_that_the_data_leave_open_is_not_averaged_away(truth):
    """Up to b = 800 the prior of K sets much of D's error, and alike in every voxel."""
    model = ivim.Estimator(BVALS, model="kurtosis").model
    rng, held = np.random.default_rng(7), []
    part = {name: values[:20, :20] for name, values in truth.items()}
    for k in (0.3, 0.9, 1.5):
        signal = model.signal(BVALS, part | {"K": k})
        data = np.abs(signal + 5 * rng.normal(size=signal.shape))
        voxels, fit = both(data, model="kurtosis", robust=False)
        assert_consistent(fit, voxels)
        held.append([coverage(fit, part | {"K": k}, name) for name in ("D", "K")])
        assert error(fit, part, "D") < error(voxels, part, "D")
    assert (np.mean(held, axis=0) > 0.85).all()
