import dataclasses

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from scipy.ndimage import gaussian_filter

import ivim_bnnet as ivim
from benchmarks.exact import exact_posterior
from benchmarks.regions import PROTOCOLS, column, measure, table_of, uniform_regions
from ivim_bnnet.analysis.regions.pooling import block_curves, mean_curve
from ivim_bnnet.analysis.regions.scatter import lasting_gains
from ivim_bnnet.analysis.regions.table import Regions, region_difference, region_table
from ivim_bnnet.methods.chunks import VoxelTable
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.simulation import add_noise

B = ivim.PUBLISHED_BVALS
LIVER = {"D": 1.1e-3, "f": 0.25, "Dstar": 0.06, "S0": 1.0}


@pytest.fixture(scope="module")
def lsq():
    return ivim.Estimator(B, method="lsq")


def patches(tissue, regions, voxels, snr, smoothing=0, bvals=B, seed=0):
    truth = {name: np.full(regions, value) for name, value in tissue.items()}
    return uniform_regions(bvals, truth, voxels, snr, smoothing, np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("protocol", "voxels", "snr", "smoothing"),
    [
        ("published", 20, 10, 1.0),
        ("published", 20, 30, 0),
        ("published", 200, 10, 0),
        ("short", 200, 10, 0),
        ("short", 200, 30, 1.0),
    ],
)
def test_intervals_cover_and_f_is_unbiased(protocol, voxels, snr, smoothing):
    estimator = ivim.Estimator(PROTOCOLS[protocol], method="lsq")
    coverage, bias, _ = measure(estimator, 500, voxels, snr, smoothing)
    assert all(0.85 <= share <= 0.95 for share in coverage.values()), coverage
    assert abs(bias) < 0.01


def test_the_floor_is_removed_where_it_matters(lsq):
    fast = {**LIVER, "D": 2.5e-3, "f": 0.4}
    data = patches(fast, 1, 2000, 10)
    pooled = table_of(lsq, data)[1, "D"]
    assert pooled["estimate"] == pytest.approx(2.5e-3, rel=0.01)
    assert pooled["median"] < 2.35e-3


def test_pulsation_at_low_b_values_is_not_taken_for_a_floor(lsq):
    data = patches({**LIVER, "D": 2e-3}, 1, 1000, 10)
    data[..., B < 30] *= np.random.default_rng(0).normal(1, 0.25, (1000, np.sum(B < 30)))
    table = table_of(lsq, np.abs(data))
    assert table.pooled["1"].floor == pytest.approx(0.1 * np.sqrt(np.pi / 2), rel=0.05)
    assert table[1, "D"]["estimate"] == pytest.approx(2e-3, rel=0.02)


def test_intervals_cover_when_motion_shakes_the_high_b_values(lsq):
    data = patches(LIVER, 500, 4, 100)
    data[..., B > 200] *= np.random.default_rng(0).normal(1, 0.05, (500, 1, np.sum(B > 200)))
    table = table_of(lsq, data)
    covered = (column(table, "D", "low") < LIVER["D"]) & (column(table, "D", "high") > LIVER["D"])
    assert covered.mean() > 0.85  # equal weights cover about 0.7


def test_unlike_voxels_give_the_curve_of_their_mean_signal(lsq):
    rng = np.random.default_rng(0)
    truth = {name: value * rng.uniform(0.6, 1.4, 3000) for name, value in LIVER.items()}
    clean = MODELS["biexp"].signal(B, truth)
    noisy = np.abs(clean + (rng.normal(size=(*clean.shape, 2)) @ [1, 1j]) / 15)
    wanted, found = table_of(lsq, clean.mean(axis=0)[None, None]), table_of(lsq, noisy[None])
    for name in LIVER:
        assert found[1, name]["estimate"] == pytest.approx(wanted[1, name]["estimate"], rel=0.015)


def test_the_value_is_the_posterior_mean_of_the_mean_curve():
    signals, _ = ivim.simulate(B, 40, 30, seed=1)
    fit = ivim.Estimator(B, method="lsq", prior="paper", noise="gaussian").fit(signals)
    table, (mean, std, low, high) = region_table(fit, np.arange(1, 41)), exact_posterior(B, signals)
    ours = np.array(
        [
            [column(table, n, end) for n in ("D", "f", "Dstar")]
            for end in ("estimate", "low", "high")
        ]
    )
    assert np.sqrt(np.mean(((ours[0] - mean) / std) ** 2)) < 0.25
    assert np.median((ours[2] - ours[1]) / (high - low)) == pytest.approx(1.05, abs=0.1)


def test_a_second_minimum_does_not_make_the_value_jump(lsq):
    """Between a kidney and its slow-perfusion twin, least squares changes sides at once."""
    one, two = (
        MODELS["biexp"].signal(B, dict(zip(("D", "f", "Dstar"), tissue, strict=True)))
        for tissue in ((2.1e-3, 0.07, 0.15), (1.3e-3, 0.45, 0.006))
    )
    share = np.linspace(0, 1, 41)[:, None]
    noise = np.random.default_rng(0).normal(0, 0.03, B.size)
    table = region_table(lsq.fit((1 - share) * one + share * two + noise), np.arange(1, 42))
    f = column(table, "f", "estimate")
    assert np.ptp(f) > 0.1 and np.abs(np.diff(f)).max() < 0.25 * np.ptp(f)


def test_a_breath_holds_gain_is_seen_in_the_interleaved_b0_and_held_by_the_interval():
    shells = [10, 25, 50, 100, 200, 300, 400, 600]
    bvals = np.concatenate([[0, *[b] * 6, 0] for b in shells])
    data = patches(LIVER, 300, 4, 100, bvals=bvals)
    data *= np.random.default_rng(0).normal(1, 0.04, (300, 1, 4)).repeat(16, axis=2)
    table = table_of(ivim.Estimator(bvals, method="lsq"), data)
    covered = (column(table, "D", "low") < LIVER["D"]) & (column(table, "D", "high") > LIVER["D"])
    assert covered.mean() > 0.8
    assert column(table, "D", "estimate").std() < 0.5 * column(table, "D", "median").std()


@pytest.mark.parametrize("lasting", [0, 0.02], ids=["new in each volume", "common to repeats"])
def test_the_scan_shows_whether_repeats_share_their_errors(lasting):
    """One curve cannot tell, and one belief for all scans would miss in one of the two."""
    rng, shells = np.random.default_rng(0), [0, 10, 20, 35, 50, 75, 100, 150, 250, 400, 600, 800]
    bvals, shape = np.repeat(shells, 3), (64, 64, 6)

    def patchy(count):
        noise = gaussian_filter(rng.normal(size=(*shape, count)), (5, 5, 0, 0), mode="wrap")
        return noise / noise.std()

    gain = 1 + 0.03 * patchy(len(bvals)) + lasting * patchy(len(shells)).repeat(3, axis=-1)
    data = add_noise(MODELS["biexp"].signal(bvals, LIVER) * gain, 0.03, "rician", rng)
    x, y, z = np.indices(shape) // np.array([8, 8, 1])[:, None, None, None]
    fit = ivim.Estimator(bvals, spatial=False).fit(data)
    of_repeats = lasting_gains(block_curves(VoxelTable.of(fit.scan)), fit.scan)[1]
    assert of_repeats == pytest.approx(lasting**2 / (0.03**2 + lasting**2), abs=0.09)
    table = region_table(fit, 1 + x + 8 * y + 64 * z)
    for name in ("f", "Dstar"):
        low, high = (column(table, name, end) for end in ("low", "high"))
        assert 0.85 < np.mean((low < LIVER[name]) & (LIVER[name] < high)) < 0.95


def test_noise_that_neighbours_share_averages_out_more_slowly():
    bvals, rng = B[::4], np.random.default_rng(0)
    noise = gaussian_filter(rng.normal(size=(64, 64, 2, len(bvals))), (0.6, 0.6, 0, 0), mode="wrap")
    data = MODELS["biexp"].signal(bvals, LIVER) + 0.02 * noise / noise.std()
    table = VoxelTable.of(ivim.Estimator(bvals, motion=False).prepare(data))
    block = np.ravel_multi_index(
        np.indices((16, 16, 1)).reshape(3, -1), (64, 64, 2), order=table.order
    )
    means = data.reshape(4, 16, 4, 16, 2, -1).mean(axis=(1, 3))
    expected = mean_curve(table, np.sort(block), None).thermal.mean()
    assert expected == pytest.approx(means.var(axis=(0, 1, 2), ddof=1).mean(), rel=0.25)


def test_the_repeats_that_dropouts_leave_count_for_less():
    phantom = ivim.make_phantom(B, (48, 48, 3), faults=ivim.Faults(dropouts=1))
    fit = ivim.Estimator(B, spatial=False).fit(phantom.data, phantom.labels == 1)
    merely_missing = dataclasses.replace(fit.corrections, dropouts=None)
    other = dataclasses.replace(fit, scan=dataclasses.replace(fit.scan, corrections=merely_missing))
    doubted, trusted = (region_table(x, phantom.labels).pooled["1"] for x in (fit, other))
    kept = doubted.weights[B >= 400].mean()
    assert kept < 0.85
    assert 1.03 < doubted.std[0] / trusted.std[0] < 1.1 * kept**-0.5


def test_missing_samples_of_the_bright_half_do_not_darken_a_region(lsq):
    data = patches(LIVER, 1, 400, 200)[0] * np.repeat([1, 3], 200)[:, None]
    data[200:, B >= 400] = np.nan
    assert region_table(lsq.fit(data), np.ones(400))[1, "D"]["estimate"] == pytest.approx(
        1.1e-3, rel=0.02
    )


def test_the_published_ranges_do_not_bind_a_region_but_the_users_own_do(lsq):
    data = patches({**LIVER, "D": 3e-3}, 1, 100, 50)[0]
    narrow = ivim.Estimator(B, method="lsq", prior="paper")

    def pooled(**settings):
        chosen = dataclasses.replace(narrow.settings, **settings)
        fit = dataclasses.replace(lsq.fit(data), settings=chosen, prior=narrow.prior)
        return region_table(fit, np.ones(100))[1, "D"]

    assert pooled(method="bnnet-paper", prior=None)["estimate"] == pytest.approx(3e-3, rel=0.02)
    assert pooled()["estimate"] == pytest.approx(2.5e-3, rel=0.01) and "bound" in pooled()["note"]


def test_voxel_statistics_count_only_fitted_voxels(lsq):
    data = patches(LIVER, 1, 50, 8)[0]
    data[0] = np.nan
    fit = lsq.fit(data, mask=np.arange(50) < 40)
    table = region_table(fit, {"liver": np.ones(50), "beyond": np.arange(50) >= 40})
    row = table["liver", "f"]
    assert (row["voxels"], row["unfitted"]) == (39, 11)
    quartiles = np.percentile(fit.estimate["f"][1:40], [25, 50, 75])
    assert [row["q1"], row["median"], row["q3"]] == pytest.approx(quartiles)
    assert 0 < row["flagged"] == np.count_nonzero(fit.status[1:40]) / 39
    assert np.isnan(table["beyond", "f"]["estimate"])
    assert table.warnings == ("These regions hold no fitted voxel: beyond.",)


def test_memory_order_and_intensity_change_nothing(lsq):
    data = patches(LIVER, 6, 10, 20)
    labels = np.arange(60).reshape(6, 10) % 3
    plain = region_table(lsq.fit(data), labels)
    other = region_table(lsq.fit(np.asfortranarray(data * 1e6)), labels[..., None])
    for end in ("estimate", "low", "high"):
        assert column(other, "f", end) == pytest.approx(column(plain, "f", end), rel=1e-3)


def test_regions_without_perfusion_or_signal_say_so(lsq):
    water, air = {**LIVER, "D": 2e-3, "f": 0}, {**LIVER, "S0": 0}
    table = table_of(lsq, np.concatenate([patches(water, 1, 300, 50), patches(air, 1, 300, 50)]))
    assert table[1, "f"]["low"] == 0 < table[1, "f"]["high"] < 0.02
    assert table[1, "Dstar"]["note"].startswith("not determined")
    assert table[2, "D"]["note"] == "most voxels have no signal"


def test_three_b_values_give_d_and_f_and_need_repeats_for_an_interval():
    bvals = np.repeat([0.0, 200, 800], 4)
    data = patches(LIVER, 1, 500, 30, bvals=bvals)
    table = table_of(ivim.Estimator(bvals, method="segmented"), data)
    for name in ("D", "f"):
        assert table[1, name]["estimate"] == pytest.approx(LIVER[name], rel=0.02)
        assert table[1, name]["low"] < LIVER[name] < table[1, name]["high"]
    assert np.isnan(table[1, "Dstar"]["estimate"])

    bare = table_of(ivim.Estimator(bvals[::4], method="segmented"), data[..., ::4])
    assert bare[1, "f"]["estimate"] == pytest.approx(0.25, abs=0.02)
    assert np.isnan(bare[1, "f"]["low"]) and "no interval" in bare.warnings[0]


def test_the_difference_of_two_visits_covers_the_true_change(lsq):
    before = table_of(lsq, patches(LIVER, 500, 20, 15, seed=1))
    after = table_of(lsq, patches({**LIVER, "f": 0.2}, 500, 40, 10, 1.0, seed=2))
    change = region_difference(before, after)
    for name, true in (("f", -0.05), ("D", 0), ("Dstar", 0)):
        covered = (column(change, name, "low") <= true) & (true <= column(change, name, "high"))
        assert 0.85 <= covered.mean() <= 0.95
    assert column(change, "f", "estimate").mean() == pytest.approx(-0.05, abs=0.005)


def test_a_difference_needs_matching_tables(lsq):
    fit = lsq.fit(patches(LIVER, 1, 4, 30)[0])
    table = region_table(fit, [1, 1, 2, 2])
    with pytest.raises(ivim.InputError, match="share no region"):
        region_difference(table, region_table(fit, [3, 3, 3, 3]))
    wider = dataclasses.replace(fit, settings=dataclasses.replace(fit.settings, level=0.95))
    with pytest.raises(ivim.InputError, match="different levels"):
        region_difference(table, region_table(wider, [1, 1, 2, 2]))
    with pytest.warns(ivim.InputWarning, match="only one table has: 2"):
        assert len(region_difference(table, region_table(fit, [1, 1, 1, 1]))) == 6


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([0, 0.4, 1], "whole numbers"),
        ([0, -1, 1], "whole numbers"),
        ([0, np.inf, 1], "whole numbers"),
        ([0, 0, np.nan], "no region"),
        ([1, 1], "shape"),
        (["a", "b", "c"], "array of labels"),
        ({"a": [1, 1, 1], "b": [1, 1]}, "differ in shape"),
        (np.arange(6000), "limit"),
    ],
)
def test_unusable_regions_are_refused(lsq, labels, cause):
    with pytest.raises(ivim.InputError, match=cause):
        region_table(lsq.fit(np.ones((3, B.size))), labels)


@given(arrays(np.uint8, (4, 5), elements=st.integers(0, 4)).filter(np.any))
def test_labels_are_split_without_loss_even_if_names_repeat(labels):
    regions = Regions.from_labels(labels, {1: "kidney", 2: "kidney", 3: "4"})
    found = np.unique(labels[labels > 0])
    for label, at in zip(found, regions.members.values(), strict=True):
        assert np.array_equal(at, np.nonzero(labels == label))


def test_the_static_phantom_has_no_perfusion(public_data):
    folder = public_data / "abdomen" / "static-phantom"
    data, labels = (nib.load(folder / f"{name}.nii.gz").get_fdata() for name in ("dwi", "rois"))
    fit = ivim.Estimator(np.loadtxt(folder / "dwi.bval"), method="lsq").fit(data, labels)
    table = region_table(fit, labels)
    assert table[1, "D"]["estimate"] == pytest.approx(2.18e-3, rel=0.01)
    assert table[1, "f"]["high"] < 0.015


def test_the_histogram_is_described_as_scipy_does(lsq):
    fit = lsq.fit(patches(LIVER, 1, 200, 15)[0])
    row, values = region_table(fit, np.ones(200))[1, "f"], fit.estimate["f"].astype(float)
    found = [row[f"descriptive_{name}"] for name in ("p10", "skewness", "kurtosis")]
    assert found == pytest.approx(
        [np.percentile(values, 10), stats.skew(values), stats.kurtosis(values)]
    )
