import numpy as np
import pytest

from benchmarks import checks as random_scans
from ivim_bnnet import PUBLISHED_BVALS
from ivim_bnnet.io.bvals import read_bvals
from ivim_bnnet.io.nifti import read_image
from ivim_bnnet.physics.phantom import make_phantom
from ivim_bnnet.stages.checks.findings import check_data

SHORT = np.array([0, 5, 10, 20, 30, 40, 70, 100, 200, 400, 600, 800.0])
PROTOCOLS = pytest.mark.parametrize("bvals", [SHORT, PUBLISHED_BVALS], ids=["12", "104"])


def scan(bvals, snr=30):
    return make_phantom(bvals, (32, 32, 4), snr).data


def refusal(data, bvals, **more):
    (finding,) = check_data(data, bvals, **more)
    assert finding.clear
    return finding


@pytest.mark.parametrize("kind", ["honest", "drifting", "anisotropic"])
def test_honest_scans_are_not_refused(kind):
    scans = (getattr(random_scans, kind)(np.random.default_rng([99, i])) for i in range(40))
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
    data[..., 20] //= 4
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
    assert refusal(scan(bvals), reorder(bvals)).kind == "order"


def test_neighbouring_b_values_are_not_taken_for_repeats():
    bvals = np.array([0, 18, 20, 22, 38, 40, 42, 100, 400, 800.0])
    assert check_data(scan(bvals, 1000), bvals) == []


FAULTS = {
    "zero": lambda volume: 0 * volume,
    "nan": lambda volume: np.nan * volume,
    "dark": lambda volume: 0.5 * volume,
    "bright": lambda volume: 1000 * volume,
    "flipped": lambda volume: volume[::-1].copy(),
    "stripes": lambda volume: volume + 400 * np.sin(np.arange(32.0))[:, None],
    "lost slice": lambda volume: volume * [1, 1, 0.1, 1],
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
    data[..., 7] *= 0.3
    finding = refusal(data, SHORT, numbers=np.delete(np.arange(13), 2))
    assert "Volume 8 (b = 100)" in finding.message and "volumes 2,8 " in finding.message


def test_a_fault_outside_the_mask_does_not_count():
    data, mask = scan(SHORT), np.ones((32, 32, 4), bool)
    data[:, :, 2, 7], mask[:, :, 2] = 0, False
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
