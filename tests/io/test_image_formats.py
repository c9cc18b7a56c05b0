"""Scans in NRRD and PAR/REC, and the formats that are only named."""

import subprocess
import sys
from pathlib import Path

import nibabel as nib
import nrrd
import numpy as np
import pytest

from ivim_bnnet import InputError
from ivim_bnnet.workflows.scan.inputs import read_scan

ROTATION = nib.eulerangles.euler2mat(0.3, -0.2, 0.75)
AFFINE = nib.affines.from_matvec(ROTATION @ np.diag([-1.5, 2, 5]), [10, -20, 30])
DATA = np.random.default_rng(0).integers(1, 900, (5, 4, 3, 4)).astype(np.int16)
BVALS = np.array([0, 50, 200, 800])
DIRECTIONS = np.array([[0, 0, 0], [0.48, 0.6, 0.64], [-0.36, 0.8, 0.48], [0, 0.6, -0.8]])


def assert_parallel(found, wanted):
    np.testing.assert_allclose(*(np.einsum("ij,ik->ijk", v, v) for v in (found, wanted)), atol=2e-3)


def write_nrrd(path, axis=3, lps=False, matrices=False, **more):
    flip = np.diag([-1, -1, 1] if lps else [1, 1, 1])
    frame = nib.eulerangles.euler2mat(1, 0.2, -0.4)  # its columns are the gradients' axes
    fields = {
        "space": "left-posterior-superior" if lps else "RAS",
        "space directions": np.insert((flip @ AFFINE[:3, :3]).T, axis, np.nan, axis=0),
        "space origin": flip @ AFFINE[:3, 3],
        "measurement frame": frame.T,
        "DWMRI_b-value": "800",
    }
    for number, (b, direction) in enumerate(zip(BVALS, DIRECTIONS, strict=True)):
        vector = frame.T @ flip @ direction * np.sqrt(b / 800)
        values = np.outer(vector, vector)[np.triu_indices(3)] if matrices else vector
        key = "B-matrix" if matrices else "gradient"
        fields[f"DWMRI_{key}_{number:04}"] = " ".join(map(str, values))
    nrrd.write(str(path), np.moveaxis(DATA, 3, axis), fields | more)
    return path


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("dwi.nrrd", {}),
        ("dwi.nrrd", {"axis": 0, "lps": True, "encoding": "raw"}),
        ("dwi.nhdr", {"axis": 2, "matrices": True}),
    ],
)
def test_nrrd_with_its_gradients(tmp_path, name, layout):
    scan = read_scan(write_nrrd(tmp_path / name, **layout), exclude_volumes=[1])
    np.testing.assert_array_equal(scan.data, DATA[..., [0, 2, 3]])
    np.testing.assert_allclose(scan.affine, AFFINE)
    np.testing.assert_array_equal(scan.acquisition.bvals, BVALS[[0, 2, 3]])
    assert_parallel(scan.acquisition.bvecs, DIRECTIONS[[0, 2, 3]])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda content: content[:-30], "cut off"),
        (lambda content: content[:60], "cut off|lacks the orientation"),
        (lambda content: content.replace(b"5 4 3 4", b"5 4 2 4"), "more voxels"),
        (lambda content: b"", "not a NRRD"),
        (lambda content: content.replace(b"5 4 3 4", b"5000 4000 300 4"), "above the limit"),
        (lambda content: content.replace(b"gradient_0002", b"gradient_0009"), "DWMRI"),
    ],
)
def test_unusable_nrrd(tmp_path, spoil, cause):
    path = write_nrrd(tmp_path / "dwi.nrrd")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=f"dwi.nrrd: .*({cause})"):
        read_scan(path)


@pytest.fixture
def par(tmp_path):
    """The header of a real scan, from nibabel's tests: six directions, b = 0 and their trace."""
    header = Path(nib.__file__).parent / "tests" / "data" / "DTI.PAR"
    if not header.is_file():
        pytest.skip("nibabel was installed without its test data")
    lines = [line.split(" ") for line in header.read_text().splitlines()]
    rows = [line for line in lines if len([word for word in line if word]) == 49]
    for number, row in enumerate(row for row in rows if "#" not in row):
        at = [place for place, word in enumerate(row) if word]
        row[at[11]], row[at[13]] = (
            "-3.0",
            str(0.001 * (1 + number // 10)),
        )  # a scale for each volume
    (tmp_path / "dwi.PAR").write_text("\n".join(map(" ".join, lines)))
    np.random.default_rng(0).integers(0, 4000, 80**3, "<u2").tofile(tmp_path / "dwi.REC")
    return tmp_path / "dwi.PAR"


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # nibabel leaves the REC file open
def test_par_rec_as_nibabel_scales_it_and_dcm2niix_turns_it(par):
    scan = read_scan(par.with_suffix(".REC"))
    reference = nib.parrec.load(par, scaling="fp")
    with reference.dataobj.file_like:  # nibabel leaves it open
        np.testing.assert_allclose(scan.data, reference.get_fdata()[..., :7], rtol=1e-6)
    np.testing.assert_allclose(scan.affine, reference.affine)
    assert scan.acquisition.bvals.tolist() == [1000] * 6 + [0]
    assert set(scan.acquisition.te) == {91} and "trace" in scan.warnings[0]
    pytest.importorskip("dcm2niix").main(["-f", "other", str(par)], capture_output=True)
    other = read_scan(par.with_name("other.nii"))
    weighted = other.acquisition.directions.any(axis=1)
    assert_parallel(scan.acquisition.directions[:6], other.acquisition.directions[weighted])


def test_unusable_par_rec(par):
    rec = par.with_suffix(".REC")
    rec.write_bytes(rec.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        read_scan(par)
    rec.unlink()
    with pytest.raises(InputError, match="no .REC file"):
        read_scan(par)
    rec.touch()
    par.write_text(par.read_text().replace("  80   80 ", "  30000   30000 "))
    with pytest.raises(InputError, match="above the limit"):
        read_scan(par)


@pytest.mark.parametrize(
    ("name", "advice"),
    [("a.mif.gz", "mrconvert"), ("a.MGZ", "mri_convert"), ("2dseq", "brkraw"), ("IM01", "folder")],
)
def test_other_formats_are_named_with_their_converter(tmp_path, name, advice):
    (tmp_path / name).write_bytes(bytes(128) + b"DICM")
    with pytest.raises(InputError, match=advice):
        read_scan(tmp_path / name)


def test_readers_are_imported_only_when_used():
    code = "import sys, ivim_bnnet.workflows.scan.inputs; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"nrrd", "highdicom", "dcm2niix", "matplotlib", "jax"} & set(done.stdout.split())
