import numpy as np
import pytest

from benchmarks import checks as random_scans
from ivim_bnnet import PUBLISHED_BVALS
from ivim_bnnet.io.bvals import read_bvals
from ivim_bnnet.io.nifti import read_image
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.phantom import make_phantom
from ivim_bnnet.stages.checks.findings import check_data
from ivim_bnnet.stages.checks.unlisted import count_advice, unlisted_volumes

SHORT = np.array([0, 5, 10, 20, 30, 40, 70, 100, 200, 400, 600, 800.0])
PROTOCOLS = pytest.mark.parametrize("bvals", [SHORT, PUBLISHED_BVALS], ids=["12", "104"])


def scan(bvals, snr=30):
    return make_phantom(bvals, (32, 32, 4), snr).data


def refusal(data, bvals, **more):
    (finding,) = check_data(data, bvals, **more)
    assert finding.clear
    return finding


@pytest.mark.parametrize("kind", ["sound", "drifting", "anisotropic", "with_dropouts"])
def test_sound_scans_are_not_refused(kind):
    scans = (getattr(random_scans, kind)(np.random.default_rng([99, i])) for i in range(25))
    findings = [finding for data, bvals in scans for finding in check_data(data, bvals)]
    assert not any(finding.clear for finding in findings)
    assert len(findings) <= 3


@pytest.mark.parametrize("name", ["volunteer1", "volunteer2", "volunteer3", "static-phantom"])
def test_real_scans_pass_and_their_faults_are_found(public_data, name):
    folder = public_data / "abdomen" / name
    data, bvals = read_image(folder / "dwi.nii.gz").data, read_bvals(folder / "dwi.bval")
    assert check_data(data, bvals) == []
    rois = read_image(folder / "rois.nii.gz").data
    for mask in (rois > 0, rois == 1, rois == 2):
        assert not any(finding.clear for finding in check_data(data, bvals, mask=mask))
    assert refusal(data, np.sort(bvals)).kind == "order"
    assert [f.kind for f in check_data(data, np.floor(bvals / 50) * 50)] == ["rounded"]
    data = data.astype(float)
    data[..., 20] *= 3
    assert "--exclude-volumes 20 " in refusal(data, bvals).message


def test_the_spinal_cord_passes(public_data):
    folder = public_data / "spinal-cord"
    data, bvals = read_image(folder / "dwi_rl.nii.gz").data, read_bvals(folder / "bval_rl.txt")
    assert check_data(data, bvals) == []
    assert check_data(data, bvals, mask=read_image(folder / "cord_seg_dilated.nii.gz").data) == []


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("snr", [10, 100])
def test_rounded_b_values(repeats, snr):
    true = np.repeat(SHORT, repeats)
    assert refusal(scan(true, snr), np.round(true / 50) * 50).kind == "rounded"


@PROTOCOLS
@pytest.mark.parametrize(
    "reorder",
    [
        np.flip,
        lambda b: np.roll(b, 1),
        lambda b: np.roll(b, -1),
        np.random.default_rng(0).permutation,
    ],
)
def test_wrong_order(bvals, reorder):
    finding = refusal(scan(bvals), reorder(bvals))
    assert finding.kind == "order" and "--exclude" not in finding.message


def test_neighbouring_b_values_are_not_taken_for_repeats():
    bvals = np.array([0, 18, 20, 22, 38, 40, 42, 100, 400, 800.0])
    assert check_data(scan(bvals, 1000), bvals) == []


FAULTS = {
    "bright": lambda volume: 1000 * volume,
    "shifted": lambda volume: np.roll(volume, 8, axis=0),
    "stripes": lambda volume: volume + 400 * np.sin(np.arange(32.0))[:, None],
}


@PROTOCOLS
@pytest.mark.parametrize("fault", FAULTS)
def test_one_corrupt_volume_is_named(bvals, fault):
    data = scan(bvals)
    data[..., 7] = FAULTS[fault](data[..., 7])
    assert "--exclude-volumes 7 " in refusal(data, bvals).message
    assert check_data(data, bvals, used=np.arange(bvals.size) != 7) == []


def test_advice_counts_as_the_file_does_and_keeps_earlier_exclusions():
    data = scan(SHORT)
    data[..., 7] *= 3
    finding = refusal(data, SHORT, numbers=np.delete(np.arange(13), 2))
    assert "Volume 8 (b = 100)" in finding.message and "volumes 2,8 " in finding.message


def test_a_fault_outside_the_mask_does_not_count():
    data, mask = scan(SHORT), np.ones((32, 32, 4), bool)
    data[:, :, 2, 7], mask[:, :, 2] = 20 * data[:, :, 2, 7], False
    assert "Volume 7" in refusal(data, SHORT).message
    assert check_data(data, SHORT, mask=mask) == []


def test_the_data_decide_whether_bvec_lengths_matter():
    data, bvecs = scan(SHORT), np.outer(np.sqrt(SHORT / 800), [0.6, 0, -0.8])
    finding = refusal(data, np.full(12, 800.0) * (SHORT > 0), bvecs=bvecs)
    assert "--bval 0,5,10,20,30,40,70,100,200,400,600,800 " in finding.message
    assert not any(finding.clear for finding in check_data(data, SHORT, bvecs=bvecs))
    for usual in (np.zeros((12, 3)), np.tile([0.577, 0.577, -0.577], (12, 1))):
        assert check_data(data, SHORT, bvecs=usual) == []


@pytest.mark.parametrize("value", [0, 7, -7, np.nan, np.inf])
@pytest.mark.parametrize("shape", [(1,), (40,), (9, 9, 9)])
def test_featureless_data_raise_nothing(value, shape):
    assert check_data(np.full((*shape, 12), value), SHORT) == []


@PROTOCOLS
def test_dark_slices_are_named_only_for_a_fit_that_keeps_them(bvals):
    data = scan(bvals)
    data[:, :, 1:3, 2] = 0
    data[:, :, 0, 5] *= 0.3
    data[8:24, 8:24, 2, 9] *= 0.4
    assert check_data(data, bvals) == []
    (finding,) = check_data(data, bvals, robust=False)
    assert not finding.clear and finding.message.startswith("Volumes 2,5,9 ")


def test_a_slice_lost_from_the_only_unweighted_volume_is_no_wrong_order():
    bvals = np.array([0, 10, 20, 150, 400, 800.0])
    data = scan(bvals)
    data[:, :, 1, 0] *= 0.1
    assert check_data(data, bvals) == []


@PROTOCOLS
def test_dark_volumes_are_named_together_and_not_refused(bvals):
    data = scan(bvals)
    data[..., [3, 7]] *= 0.4
    (finding,) = check_data(data, bvals)
    assert not finding.clear and "--exclude-volumes 3,7 " in finding.message


@pytest.mark.parametrize("blank", [0, np.nan, np.inf])
def test_missing_samples_neither_raise_nor_hide_a_fault(blank):
    data = scan(SHORT)
    data[..., 0], data[:, :, 1, 4] = blank, blank
    assert check_data(data, SHORT) == []
    assert refusal(data, SHORT[::-1]).kind == "order"


JOINED = np.array([0, 15, 30, 60, 120, 0, 250, 500, 750.0])


@pytest.mark.parametrize("gain", [0.7, 0.88, 1.12, 1.5])
def test_a_step_in_gain_is_measured_and_no_volume_is_blamed(gain):
    finding = refusal(scan(JOINED, 100) * np.repeat([1, gain], [5, 4]), JOINED)
    assert finding.kind == "gain" and "--exclude" not in finding.message
    assert float(finding.message.split("volumes 5-8 have ")[1][:4]) == pytest.approx(gain, abs=0.02)


def test_a_step_without_a_shared_b_value_is_no_wrong_order():
    assert refusal(scan(SHORT) * np.repeat([1, 1.6], [7, 5]), SHORT).kind == "gain"


def test_three_joined_series():
    bvals = np.array([0, 10, 30, 0, 60, 150, 0, 400, 800.0])
    finding = refusal(scan(bvals) * np.repeat([1, 1.3, 0.8], 3), bvals)
    assert "volumes 3-5 have 1.3" in finding.message and "6-8 have 0.8" in finding.message


@pytest.mark.parametrize(("join", "second"), [(np.tile, "12-23"), (np.repeat, "1,3,5,")])
def test_joined_echoes_are_named_unless_their_times_are_given(join, second):
    bvals = join(SHORT, 2)
    te = np.repeat([60, 90], 12) if join is np.tile else np.tile([60, 90], 12)
    data = scan(bvals) * np.exp(-te / 55)
    finding = refusal(data, bvals)
    assert finding.kind == "gain" and f"--exclude-volumes {second}" in finding.message
    assert check_data(data, Acquisition(bvals, te=te)) == []
    assert check_data(data, Acquisition(bvals[::-1], te=te))[0].kind == "order"


def test_flow_compensation_is_no_fault():
    bvals, compensated = np.repeat(SHORT, 2), np.tile([True, False], 12)
    cvals = np.where(compensated, 0, np.sqrt(bvals * 0.04))
    curve = 0.6 * np.exp(-bvals * 1e-3) + 0.4 * np.exp(-bvals * 1.75e-3 - (3 * cvals) ** 2)
    data = np.random.default_rng(0).normal(curve, 0.02, (20, 20, 2, 24))
    assert check_data(data, bvals) != []
    assert check_data(data, Acquisition(bvals, cvals=cvals)) == []


def test_one_direction_for_each_b_value_is_no_fault():
    bvals = np.array([0, 50, 100, 200, 300, 400, 500, 600, 700, 800.0])
    bvecs = np.eye(3)[np.arange(10) % 3]
    curve = np.exp(-bvals * (bvecs @ [1.7e-3, 0.6e-3, 0.6e-3]))
    data = np.random.default_rng(0).normal(curve, 0.02, (20, 20, 2, 10))
    assert not any(finding.clear for finding in check_data(data, bvals, bvecs=bvecs))
    assert refusal(data, bvals[::-1], bvecs=bvecs).kind == "order"


@PROTOCOLS
def test_volumes_on_scales_of_their_own(bvals):
    data = scan(bvals)
    assert refusal(data / data.max(axis=(0, 1, 2)), bvals).kind == "scaling"
    assert refusal(data / data.std(axis=(0, 1, 2)), bvals).kind == "scaling"
    slopes = np.random.default_rng(0).uniform(0.5, 2, bvals.size)
    assert refusal(data * slopes, bvals).kind == "scaling"
    assert check_data(data.clip(0, np.quantile(data[..., -1], 0.99)), bvals) == []


@pytest.mark.parametrize(("kind", "slope"), [(np.int16, 1), (np.int16, 0.3), (np.uint16, 1)])
def test_overflow(kind, slope):
    data = scan(SHORT)
    data *= np.iinfo(kind).max / np.quantile(data[..., 0], 0.93)
    assert refusal(slope * data.astype(np.int64).astype(kind), SHORT).kind == "overflow"
    assert check_data(data.clip(0, np.iinfo(kind).max).astype(kind), SHORT) == []


@pytest.mark.parametrize("volume", [6, 9])
def test_the_volume_without_a_b_value_is_found(volume):
    bvals = np.array([0, 10, 25, 50, 75, 100, 200, 400, 600, 800.0])
    advice = count_advice(scan(bvals, 100), np.delete(bvals, volume))
    assert f"volume {volume} has no b-value" in advice and f"volumes {volume}." in advice


@pytest.mark.parametrize("place", [0, 12])
def test_an_added_map_is_found(place):
    data = scan(SHORT)
    adc = 1e6 / 800 * np.log(data[..., 0] / data[..., -1]).clip(0)
    assert unlisted_volumes(np.insert(data, place, adc, axis=-1), SHORT).tolist() == [place]


def test_no_number_is_offered_where_the_data_cannot_tell():
    bvals = np.arange(0, 900, 100.0)  # without the first or the last, the curve has the same shape
    data = np.random.default_rng(0).normal(np.exp(-1e-3 * bvals), 0.02, (20, 20, 2, 9))
    for given in (bvals[1:], bvals[:-1], np.append(bvals, 900)):
        assert "--exclude" not in count_advice(data, given)
    assert "brightest: volume 0" in count_advice(data, bvals[1:])


@pytest.mark.parametrize("kind", ["an ADC map", "the lowest b", "any volume"])
def test_no_other_volume_is_named(kind):
    named = 0
    for seed in range(12):
        data, bvals, volume = random_scans.unlisted(np.random.default_rng([99, seed]), kind)
        given = np.delete(bvals, volume)
        if (found := unlisted_volumes(data, given)) is not None:
            np.testing.assert_array_equal(np.delete(bvals, found), given)
            named += 1
    assert named >= 5


def test_a_dark_unweighted_volume_is_told_from_a_shifted_list():
    data = scan(SHORT)
    assert refusal(data, np.roll(SHORT, -1)).kind == "order"
    data[..., 0] *= 0.4
    assert "--exclude-volumes 0 " in refusal(data, SHORT).message
