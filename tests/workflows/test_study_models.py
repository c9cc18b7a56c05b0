"""Every model's maps get BIDS names and sidecars, load again and reach the group's table."""

import json
import re
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from scipy.optimize import least_squares

from ivim_bnnet import Method, Solver, Voxels
from ivim_bnnet.io.bids.layout import Layout
from ivim_bnnet.methods.registry import METHODS
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.workflows.scan.options import ScanOptions
from ivim_bnnet.workflows.scan.store import load_fit
from ivim_bnnet.workflows.study.participants import fit_study
from tests.workflows.study_data import contents, group_rows, make_study, save, study

BVALS = np.array([0, 0, 10, 30, 80, 200, 400, 800.0])


def prepare(problem):
    """A method that needs no compiling, and gives no uncertainty."""
    model = problem.model
    typical = {p.name: p.typical for p in model.parameters} | {"S0": 1000}

    def values(x):
        return dict(zip(typical, x * list(typical.values()), strict=True))

    def one(curve):
        found = least_squares(
            lambda x: model.signal(problem.acquisition, values(x)) - curve, np.ones(len(typical))
        )
        return [model.complete(values(found.x))[name] for name in model.names]

    def solve(samples):
        estimate = np.array([one(curve) for curve in samples.signals]).T
        size, count = estimate.shape
        none, pairs = estimate * np.nan, np.full((size * (size - 1) // 2, count), np.nan)
        return Voxels(estimate, none, none, none, pairs, np.ones(count), np.zeros(count, np.uint8))

    return Solver(solve, "This method has no uncertainty.")


@pytest.fixture
def fit(monkeypatch):
    monkeypatch.setitem(METHODS, "mine", Method("mine", prepare, "SciPy"))

    def run(bids, out, **keywords):
        options, _ = ScanOptions().changed({"method": "mine", **keywords})
        assert [outcome.error for outcome in fit_study(Layout(bids), out, options)] == [""]
        assert study(bids, out, level="group") == 0

    return run


def test_a_registered_model_and_method(tmp_path, monkeypatch, fit):
    rate = replace(MODELS["adc"].parameters[0], name="D_app", label="apparent D", unit="mm²/ms")
    monkeypatch.setitem(MODELS, "my-adc", replace(MODELS["adc"], name="my-adc", parameters=(rate,)))
    bids, out = make_study(tmp_path, 1)
    fit(bids, out, model="my-adc")
    files = contents(out / "sub-01/dwi")
    assert all(re.fullmatch(r"\.?([a-z]+-[a-zA-Z0-9]+_)+[a-z.]+", name) for name in files)
    sidecar = json.loads(files["sub-01_model-myadc_param-dapp_desc-low_dwimap.json"])
    assert sidecar["Description"] == "Lower end of the interval of apparent D"
    assert sidecar["Units"] == "mm^2/ms"
    median = np.median(load_fit(out).estimate["D_app"])
    assert float(group_rows(out)[0]["median"]) == pytest.approx(median)


def test_a_tensors_direction_is_in_the_scanners_frame(tmp_path, fit):
    along = np.array([2, 2, 1]) / 3  # RAS
    ras = np.random.default_rng(0).normal(size=(48, 3))
    ras /= np.linalg.norm(ras, axis=1, keepdims=True)
    b = np.tile(BVALS, 6)
    curve = 800 * np.exp(-b * (0.8e-3 + 1e-3 * (ras @ along) ** 2)) + 200 * np.exp(-b * 0.05)
    bids, out = tmp_path / "bids", tmp_path / "out"
    save(
        bids / "sub-01/dwi/sub-01_dwi.nii.gz",
        np.random.default_rng(0).normal(curve, 1, (2, 1, 1, 48)),
    )
    np.savetxt(bids / "dwi.bval", b[None])
    fsl = (ras * [-1, 1, 1]).T  # FSL reverses the first axis of a right-handed image
    np.savetxt(bids / "dwi.bvec", fsl)
    fit(bids, out, model="tensor", save_corrected=True)
    stem = out / "sub-01/dwi/sub-01_model-tensor"
    direction = nib.load(f"{stem}_param-direction_dwimap.nii.gz").get_fdata()
    assert np.abs(direction @ along) == pytest.approx(1, abs=1e-3)
    np.testing.assert_array_equal(load_fit(out).vectors["direction"], direction)
    written = np.loadtxt(f"{stem}_desc-corrected_dwi.bvec")
    np.testing.assert_allclose(written[:, b > 0], fsl[:, b > 0], atol=1e-6)
    files = contents(out)
    assert all(name.replace(".nii.gz", ".json") in files for name in files)
    medians = {row["parameter"]: float(row["median"]) for row in group_rows(out)}
    assert "A1" not in medians and medians["AD"] == pytest.approx(1.8e-3, rel=0.02)


def test_echoes_make_one_scan_for_the_t2_model(tmp_path, fit):
    bids, out, rng = tmp_path / "bids", tmp_path / "out", np.random.default_rng(0)
    for echo, te in enumerate((50, 90), 1):
        curve = 800 * np.exp(-BVALS * 1e-3 - te / 45) + 200 * np.exp(-BVALS * 0.05 - te / 120)
        stem = bids / f"sub-01/dwi/sub-01_echo-{echo}_dwi"
        save(stem.with_suffix(".nii.gz"), rng.normal(curve, 0.2, (2, 1, 1, 8)))
        stem.with_suffix(".json").write_text(json.dumps({"EchoTime": te / 1000}))
    np.savetxt(bids / "dwi.bval", BVALS[None])
    fit(bids, out, model="t2")
    medians = {(row["scan"], row["parameter"]): float(row["median"]) for row in group_rows(out)}
    assert medians["sub-01", "T2"] == pytest.approx(45, rel=0.03)
    stem.with_suffix(".json").write_text('{"EchoTime": 0.1}')
    assert study(bids, out, level="group") == 2
