"""What users know of their scan: its noise, its floor and its true b-values."""

import nibabel as nib
import numpy as np
import pytest
from scipy import stats

import ivim_bnnet as ivim
from ivim_bnnet.cli.main import main
from tests.bodies import ORGAN, REPEATS, make_body

B = np.array(REPEATS)
FLOOR = stats.chi(16).mean()  # of eight coils


def test_a_given_floor_and_sigma_serve_curves_that_cannot_show_them():
    channels = np.random.default_rng(0).normal(0, 3, (16, 1000, len(B)))
    channels[0] += 100 * (0.8 * np.exp(-B * 2e-3) + 0.2 * np.exp(-B * 0.04))
    curves = np.linalg.norm(channels, axis=0)
    given = ivim.Estimator(B, noise_map=3, floor=FLOOR).fit(curves)
    assert np.median(given.estimate["D"]) == pytest.approx(2e-3, rel=0.02)
    assert np.median(ivim.Estimator(B).fit(curves).estimate["D"]) < 1.9e-3
    assert ivim.score(given, {"D": 2e-3})["D"].coverage > 0.87


def test_maps_on_another_grid_reach_the_fit_and_its_folder(tmp_path):
    body = make_body(6, "body", coils=8, air=0.0)
    affine, coarse = body.scan.affine, body.scan.affine @ np.diag([2, 2, 1, 1])
    nib.save(nib.Nifti1Image(body.scan.data, affine), tmp_path / "dwi.nii")
    nib.save(nib.Nifti1Image(body.sigma[::2, ::2], coarse), tmp_path / "sigma.nii")
    np.savetxt(tmp_path / "dwi.bval", B)
    options = [
        "--noise-map",
        str(tmp_path / "sigma.nii"),
        "--floor",
        f"{FLOOR:.3f}",
        "--no-report",
        "--no-spatial",
    ]
    assert main(["fit", str(tmp_path / "dwi.nii"), "-o", str(tmp_path / "maps"), *options]) == 0
    (tmp_path / "sigma.nii").unlink()
    fit = ivim.load_fit(tmp_path / "maps", ivim.read_scan(tmp_path / "dwi.nii"))
    organ, measured = body.labels == ORGAN, fit.corrections.noise
    np.testing.assert_allclose(fit.scan.noise.sigma[organ], body.sigma[organ], rtol=0.01)
    assert (measured.floor_from, measured.sigma_given) == ("given", True)
    assert measured.floor == pytest.approx(FLOOR, abs=0.001)
    assert body.covered(fit, "D", ORGAN) > 0.85


def test_scaled_b_values_give_the_true_rates():
    shape = (32, 16, 2)
    scale = np.broadcast_to(np.linspace(0.85, 1.15, 32)[:, None, None], shape)
    true_b = scale[..., None] * B
    clean = 0.75 * np.exp(-true_b * 1.1e-3) + 0.25 * np.exp(-true_b * 0.05)
    data = np.abs(clean + np.random.default_rng(0).normal(0, 0.01, (*clean.shape, 2)) @ [1, 1j])
    halves = np.where(scale < 1, 1, 2)
    fit = ivim.Estimator(B, b_scale=scale, spatial=False).fit(data)
    table = ivim.region_table(fit, halves)
    for half in (1, 2):
        assert fit.estimate["D"][halves == half].mean() == pytest.approx(1.1e-3, rel=0.01)
        assert table[half, "D"]["estimate"] == pytest.approx(1.1e-3, rel=0.01)
    assert np.abs((fit.predict() - clean)[halves == 1].mean(axis=0)).max() < 0.002


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"noise_map": -1}, "above 0"),
        ({"noise_map": np.ones((3, 3))}, "shape"),
        ({"floor": 2}, "Give noise_map"),
        ({"floor": 2, "noise": "gaussian"}, "no floor"),
        ({"b_scale": 105}, "about 1"),
        ({"noise_map": 1, "method": "segmented"}, "makes no use"),
    ],
)
def test_what_cannot_be_meant_is_refused(settings, message):
    with pytest.raises(ivim.InputError, match=message):
        ivim.Estimator(B, **settings).fit(np.exp(-B / 1000) * np.ones((4, 1)))
