"""A model and a method, added as docs/architecture.md says, reach every output."""

import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import ivim_bnnet as ivim
from ivim_bnnet.methods.registry import METHODS
from ivim_bnnet.physics.models import MODELS

PAGE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")


@pytest.fixture
def scan(tmp_path):
    """Runs the page's code, and writes a scan of the new model."""
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), {})
    truth = {"D": np.full((12, 12, 2), 1.2e-3), "alpha": 0.7, "S0": 500}
    clean = MODELS["stretched"].signal(ivim.PUBLISHED_BVALS, truth)
    data = clean + np.random.default_rng(0).normal(0, 5, clean.shape)
    nib.save(nib.Nifti1Image(np.float32(data), np.eye(4)), tmp_path / "dwi.nii")
    nib.save(nib.Nifti1Image(np.ones((12, 12, 2), np.uint8), np.eye(4)), tmp_path / "rois.nii")
    np.savetxt(tmp_path / "dwi.bval", ivim.PUBLISHED_BVALS)
    yield tmp_path / "dwi.nii"
    del MODELS["stretched"], METHODS["two-point"]


def test_a_new_model_is_fitted_by_the_default_method(scan, tmp_path):
    result = ivim.fit_scan(scan, tmp_path / "out", model="stretched", rois=[tmp_path / "rois.nii"])
    assert np.median(ivim.load_fit(tmp_path / "out").estimate["alpha"]) == pytest.approx(
        0.7, abs=0.01
    )
    assert result.regions[1, "D"]["estimate"] == pytest.approx(1.2e-3, rel=0.01)
    assert "α" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_a_new_method_reaches_the_report_and_records_only_its_own_settings(scan, tmp_path):
    ivim.fit_scan(scan, tmp_path / "out", method="two-point", model="adc", passes=7)
    fit = ivim.load_fit(tmp_path / "out")
    assert np.median(fit.estimate["D"]) == pytest.approx((600 * 1.2e-3) ** 0.7 / 600, rel=0.01)
    assert "the slope between two b-values" in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert '"passes": 7' not in (tmp_path / "out" / "fit.json").read_text("utf-8")
