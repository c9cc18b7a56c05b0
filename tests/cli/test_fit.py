"""The `fit` command, as a user runs it."""

import json
import subprocess
import sys
from dataclasses import fields

import nibabel as nib
import numpy as np
import pytest

import ivim_bnnet as ivim
from ivim_bnnet.cli.main import COMMANDS, main
from ivim_bnnet.io.tables.reader import read_table
from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.physics.phantom import make_phantom

BVALS = ivim.PUBLISHED_BVALS
NAMES = ("D", "f", "Dstar", "S0")
PHANTOM = make_phantom(BVALS, (20, 18, 2), snr=60)


def save(path, data):
    nib.save(nib.Nifti1Image(data, PHANTOM.affine), path)
    return path


def load(path):
    return np.asarray(nib.load(path).dataobj)


class Command:
    """Fits a scan in a folder whose name must reach no output."""

    def __init__(self, folder, capsys):
        self.folder, self.out, self.capsys = folder, folder / "out", capsys
        self.dwi = folder / "Doe Renée.nii.gz"
        self.write(PHANTOM.data, BVALS)

    def write(self, data, bvals):
        save(self.dwi, data)
        np.savetxt(self.folder / "Doe Renée.bval", bvals)

    def run(self, *words, dwi=None, method="lsq"):
        words = [*words, dwi or self.dwi, "-o", self.out, "--method", method]
        status = main(["fit", *map(str, words)])
        self.said = self.capsys.readouterr().err
        return status

    def maps(self, *words, **options):
        assert self.run("--no-report", "--overwrite", *words, **options) == 0, self.said
        return {name: load(self.out / f"{name}.nii.gz") for name in NAMES}

    def refuses(self, *words, **options):
        assert self.run(*words, **options) == 2
        assert self.said.count("\n") == 1 and not self.out.exists()
        return self.said

    @property
    def record(self):
        return json.loads((self.out / "fit.json").read_text(encoding="utf-8"))


@pytest.fixture
def fit(tmp_path, capsys):
    return Command(tmp_path, capsys)


@pytest.fixture(scope="module")
def clean():
    return ivim.Estimator(BVALS, method="lsq").fit(PHANTOM.data).estimate


def assert_same_tissue(maps, clean):
    for name in ("D", "f", "Dstar"):
        organs = PHANTOM.labels > 0
        np.testing.assert_allclose(maps[name][organs], clean[name][organs], rtol=0.01)


def test_every_output_holds_what_the_api_gives(fit):
    mask = save(fit.folder / "mask.nii", np.where(PHANTOM.mask, 0.7, np.nan)[..., None])
    rois = save(fit.folder / "rois.nii", PHANTOM.labels)
    assert fit.run("--mask", mask, "--rois", rois, method="bnnet") == 0

    api = ivim.Estimator(BVALS).fit(ivim.read_scan(fit.dwi), PHANTOM.mask)
    kinds = {"": api.estimate, "_std": api.std, "_low": api.low, "_high": api.high}
    wanted = {name + end: kind[name] for name in NAMES for end, kind in kinds.items()}
    wanted |= {"sigma": api.sigma, "status": api.status, "uncertain": api.uncertain}
    wanted["kept"] = api.kept
    pairs = [[NAMES.index(name) for name in pair] for pair in fit.record["correlation_pairs"]]
    wanted["correlation"] = np.stack([api.correlation[..., i, j] for i, j in pairs], axis=-1)
    for name, values in wanted.items():
        image = nib.load(fit.out / f"{name}.nii.gz")
        np.testing.assert_array_equal(image.dataobj, values)
        np.testing.assert_allclose(image.affine, PHANTOM.affine)
        assert image.get_data_dtype() == (np.uint8 if name in ("status", "uncertain") else "f4")

    files = [*(f"{name}.nii.gz" for name in wanted), "fit.json", "report.html"]
    files += ["regions.csv", "models.csv"]
    assert sorted(files) == fit.record["files"] == sorted(p.name for p in fit.out.glob("[!.]*"))
    assert fit.record["format_version"] == 1 and fit.record["warnings"] == []
    assert fit.record["network_hash"] == api.details["network_hash"]
    assert fit.record["bvals"] == BVALS.tolist()
    assert set(fit.record["settings"]) >= {field.name for field in fields(Settings)}
    for name in ("fit.json", "regions.csv", "report.html"):
        text = (fit.out / name).read_text(encoding="utf-8")
        assert "Renée" not in text and fit.folder.name not in text


def test_settings_reach_the_fit(fit):
    (fit.folder / "prior.toml").write_text("D = [1.5e-3, 3e-3]")
    maps = fit.maps("--prior", fit.folder / "prior.toml", "--level", 0.5, "--seed", 3)
    assert maps["D"].min() == pytest.approx(1.5e-3, rel=1e-3)
    assert (fit.record["settings"]["level"], fit.record["settings"]["seed"]) == (
        0.5,
        None,
    )  # unused
    assert fit.record["prior"]["D"]["high"] == 3e-3


def test_any_volume_order_and_a_typed_list(fit, clean):
    order = np.random.default_rng(0).permutation(BVALS.size)
    fit.write(PHANTOM.data[..., order], BVALS)
    assert_same_tissue(fit.maps("--bval", *BVALS[order]), clean)


@pytest.mark.parametrize("scale", [1e-6, 1e4])
def test_the_intensity_scale_does_not_matter(fit, clean, scale):
    fit.write(PHANTOM.data * np.float32(scale), BVALS)
    assert_same_tissue(fit.maps(), clean)


def test_zero_nan_and_negative_samples(fit):
    data = PHANTOM.data[:, :, :1].copy()
    data[0, 0], data[1, 0, 0, 5], data[2, 0, 0, 5], data[3, 0, 0, 5] = 0, np.nan, -3, 0
    fit.write(data, BVALS)
    assert np.argwhere(np.isnan(fit.maps()["D"])).tolist() == [[0, 0, 0]]


@pytest.mark.parametrize(
    "bvals",
    [
        [5, 10, 20, 30, 50, 75, 150, 250, 600, 700, 800],
        [0, 0.001, 0.004, 9.8, 10.3, 49, 51, 198, 203, 596, 804],
    ],
)
def test_odd_b_values_are_fitted_as_given(fit, bvals):
    phantom = make_phantom(bvals, PHANTOM.mask.shape, snr=1e5)
    fit.write(phantom.data, bvals)
    assert_same_tissue(fit.maps(), phantom.truth)
    assert fit.record["bvals"] == bvals and fit.record["warnings"] == []


def test_high_b_values_are_left_out_with_one_plain_warning(fit, clean):
    fit.write(np.concatenate([PHANTOM.data[..., :1], PHANTOM.data], axis=-1), [2000, *BVALS])
    assert_same_tissue(fit.maps(), clean)
    (warning,) = fit.record["warnings"]
    assert "--max-b" in warning and fit.said.startswith(f"Warning: {warning}\n")
    assert fit.said.count(warning) == 1
    assert fit.record["volumes"] == list(range(1, 105))


def test_an_appended_adc_map(fit, clean):
    fit.write(np.concatenate([PHANTOM.data, PHANTOM.truth["D"][..., None]], axis=-1), BVALS)
    assert "105 volumes, but there are 104 b-values" in fit.refuses()
    assert "--exclude-volumes 104" in fit.said
    assert_same_tissue(fit.maps("--exclude-volumes", 104), clean)


@pytest.mark.parametrize("listed", [True, False], ids=["with its b-value", "without"])
def test_excluding_a_volume_in_the_middle(fit, clean, listed):
    fit.write(np.insert(PHANTOM.data, 30, 1e4, -1), np.insert(BVALS, 30, 20) if listed else BVALS)
    assert_same_tissue(fit.maps("--exclude-volumes", 30), clean)


def test_a_corrupt_volume_is_refused_or_at_least_recorded(fit):
    fit.write(PHANTOM.data * np.where(np.arange(104) == 60, 3, 1), BVALS)
    assert "--exclude-volumes 60" in fit.refuses() and "--no-checks" in fit.said
    fit.maps("--no-checks")
    assert "Volume 60" in fit.record["warnings"][0]


@pytest.mark.parametrize(
    ("bvals", "cause"),
    [
        ([0, 0, 0, 0], "trace"),
        ([0, -50, 200, 800], "negative"),
        ([0, 0, 50, 800], "Too few distinct"),
        ([0, 5e7, 2e8, 8e8], "s/m²"),
        ([0, 0.05, 0.2, 0.8], "ms/µm²"),
        ([0, 1000, 1000, 1000], "DTI"),
        (np.eye(4)[1:], ".bvec"),
        ([0, 20, 50, 200, 800], "4 volumes, but there are 5"),
    ],
)
def test_unusable_b_values(fit, bvals, cause):
    honest = [0, 1000, 1000, 1000] if cause == "DTI" else [0, 0, 50, 800]
    fit.write(make_phantom(honest, (12, 12, 2)).data, bvals)
    assert cause in fit.refuses() and "Renée.bval" in fit.said


def test_the_data_explain_why_there_are_too_few_b_values(fit):
    true = np.array([0, 5, 10, 20, 30, 40, 70])
    fit.write(make_phantom(true, (32, 32, 4)).data, [0, 0, 0, 0, 50, 50, 50])
    assert "rounded the low b-values" in fit.refuses()
    fit.write(PHANTOM.data, 600 * (BVALS > 0))
    np.savetxt(fit.folder / "Doe Renée.bvec", np.outer([0, 1, 0], np.sqrt(BVALS / 600)))
    assert "length" in fit.refuses()


def test_unusable_files(fit):
    assert "gone.nii: No such file" in fit.refuses(dwi=fit.folder / "gone.nii")
    assert "3d.nii: The image is 3-D" in fit.refuses(
        dwi=save(fit.folder / "3d.nii", PHANTOM.labels)
    )
    assert "with --bval" in fit.refuses(dwi=save(fit.folder / "alone.nii", PHANTOM.data))
    mask = fit.folder / "mask.nii"
    nib.save(nib.Nifti1Image(PHANTOM.labels, None), mask)
    assert "mask.nii: It has no orientation" in fit.refuses("--mask", mask)
    assert "empty" in fit.refuses("--mask", save(mask, 0 * PHANTOM.labels))
    assert "DICOM" in fit.refuses("--dicom-out") and "DICOM" in fit.refuses("--series", 3)
    assert "no volume 104" in fit.refuses("--exclude-volumes", "103-104")
    fit.write(0 * PHANTOM.data, BVALS)
    assert "Nothing can be fitted" in fit.refuses()
    fit.dwi.write_bytes(save(fit.dwi, PHANTOM.data).read_bytes()[:9000])
    assert "Renée.nii.gz: The file is truncated" in fit.refuses()


def test_earlier_results_survive_all_but_a_finished_overwrite(fit, monkeypatch):
    assert fit.run() == 0
    (fit.out / "notes.txt").write_text("mine")
    before = {path.name: path.read_bytes() for path in fit.out.iterdir()}
    assert fit.run() == 2 and "--overwrite" in fit.said

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("ivim_bnnet.io.results.write_image", full_disk)
        assert fit.run("--overwrite") == 1 and "No space left" in fit.said
    assert {path.name: path.read_bytes() for path in fit.out.iterdir()} == before

    assert fit.run("--overwrite", "--no-report", "--model", "adc") == 0
    assert not [*fit.out.glob("Dstar*"), *fit.out.glob("*.html")]
    assert (fit.out / "notes.txt").read_text() == "mine"


def test_a_table_of_curves_gives_a_table_of_parameters(fit):
    truth = ivim.simulate(BVALS, 3, snr=2000)
    truth.signals[1, 9] = truth.signals[2] = np.nan
    lines = [
        ";".join(f"{value:.6f}" for value in row) for row in zip(BVALS, *truth.signals, strict=True)
    ]
    text = "\n".join(["b;liver;=1+1;gap", *lines]).replace(".", ",")
    (fit.folder / "curves.csv").write_text(text)
    assert fit.run(dwi=fit.folder / "curves.csv") == 0 and "not fitted: gap" in fit.said
    header, *rows = read_table(fit.out / "parameters.csv").rows
    rows = [dict(zip(header, row, strict=True)) for row in rows]
    assert [row["curve"] for row in rows] == ["liver", "'=1+1", "gap"] and rows[2]["D"] == ""
    for row, f in zip(rows[:2], truth.truth["f"], strict=False):
        assert f - 0.005 < float(row["f_low"]) < float(row["f"]) < float(row["f_high"]) < f + 0.005


def test_help_lists_every_command_and_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "ivim_bnnet", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(f"\n    {name}" in done.stdout for name in COMMANDS)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"jax", "scipy", "matplotlib"}
