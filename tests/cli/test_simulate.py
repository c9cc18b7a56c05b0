"""The `simulate` and `demo` commands."""

import nibabel as nib
import numpy as np
import pytest

import ivim_bnnet as ivim
from ivim_bnnet.cli.main import main
from ivim_bnnet.physics.faults import Faults
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.phantom import make_phantom


def test_the_files_agree_with_each_other(tmp_path):
    words = ["simulate", "-o", str(tmp_path), "--shape", "16", "12", "3", "--snr", "1e5"]
    assert main([*words, "--bval", "0,12.5,800"]) == 0
    dwi, mask, rois, d, f, dstar, s0 = (
        nib.load(tmp_path / f"{name}.nii.gz").get_fdata().reshape(16, 12, 3, -1)
        for name in ("dwi", "mask", "rois", "truth_D", "truth_f", "truth_Dstar", "truth_S0")
    )
    b = np.loadtxt(tmp_path / "dwi.bval")
    assert b.tolist() == [0, 12.5, 800] and mask[rois > 0].all()
    np.testing.assert_allclose(
        dwi, s0 * ((1 - f) * np.exp(-b * d) + f * np.exp(-b * dstar)), atol=0.1
    )
    assert main(words) == 2 and main([*words, "--overwrite"]) == 0


@pytest.mark.parametrize("model", ["t2", "ballistic", "tensor"])
def test_the_sidecars_read_back_as_the_protocol_that_made_the_signal(tmp_path, model):
    bvals, bvecs = [0, 20, 60, 200, 500, 800], np.random.default_rng(0).normal(size=(3, 6))
    np.savetxt(tmp_path / "given", bvecs / np.linalg.norm(bvecs, axis=0))
    words = ["simulate", "-o", str(tmp_path), "--shape", "12", "12", "1", "--snr", "1e5"]
    words += ["--model", model, "--bval", str(bvals), "--averages", "1,1,1,2,2,4"]
    column = {"t2": "--te=50,70,90,50,70,90", "ballistic": "--cval=0,0,1,0,2,3"}
    assert main(words) == 2
    assert main([*words, column.get(model, f"--bvec={tmp_path / 'given'}")]) == 0
    scan, definition = ivim.read_scan(tmp_path / "dwi.nii.gz"), get_model(model)
    truth = {n: nib.load(tmp_path / f"truth_{n}.nii.gz").get_fdata() for n in definition.names}
    body = truth["S0"] > 0
    expected = definition.signal(scan.acquisition, {n: x[body] for n, x in truth.items()})
    np.testing.assert_allclose(scan.data[body], expected, atol=0.1)
    assert scan.acquisition.averages.tolist() == [1, 1, 1, 2, 2, 4]
    if model == "tensor":
        assert np.loadtxt(tmp_path / "dwi.bvec") == pytest.approx(np.loadtxt(tmp_path / "given"))


def test_each_fault_has_its_option(tmp_path, capsys):
    words = ["simulate", "-o", str(tmp_path), "--shape", "12", "12", "2", "--bval", "0,50,800"]
    assert main([*words, "--dropouts", "30"]) == 2 and "0 to 1" in capsys.readouterr().err
    options = "--coils 4 --unrecorded-averages 2 --dropouts 0.5 --shared 0.02 --correlation 0.3"
    assert main([*words, *f"{options} --noise-map 0.4 --drift -0.1 --breathing 9".split()]) == 0
    faults = Faults(4, 2, 0.5, 0.02, 0.3, 0.4, -0.1, 9)
    expected = make_phantom([0, 50, 800], (12, 12, 2), faults=faults).data
    assert np.array_equal(nib.load(tmp_path / "dwi.nii.gz").get_fdata(), expected)


def test_a_real_scan_is_never_replaced(tmp_path):
    (tmp_path / "dwi.nii.gz").write_text("mine")
    assert main(["simulate", "-o", str(tmp_path), "--shape", "4", "4", "1", "--overwrite"]) == 2
    assert (tmp_path / "dwi.nii.gz").read_text() == "mine"


def test_the_demo_finds_the_truth_and_replaces_only_itself(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("ivim_bnnet.cli.demo.SHAPE", (36, 36, 8))
    demo = ["demo", "-o", str(tmp_path)]
    assert main(demo) == main(demo) == 0
    lines = capsys.readouterr().out.splitlines()
    assert any("lesion" in line for line in lines) and (tmp_path / "report.html").exists()
    errors = next(line for line in lines if line.startswith("Error")).replace("%", "").split()[-6:]
    before, after = np.array(errors, float).reshape(3, 2).T
    assert (after < before).all() and after[0] < 0.7 * before[0]
    fitted, true, labels = (
        nib.load(tmp_path / f"{name}.nii.gz").get_fdata()
        for name in ("D", "phantom/truth_D", "phantom/rois")
    )
    assert abs(np.median(fitted[labels == 2] / true[labels == 2]) - 1) < 0.03

    dwi = str(tmp_path / "phantom" / "dwi.nii.gz")
    assert main(["fit", dwi, "-o", str(tmp_path), "--overwrite", "--no-report"]) == 0
    assert main(demo) == 2
