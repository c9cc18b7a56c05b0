"""A small BIDS data set in which each scan has a known D of its own."""

import csv

import nibabel as nib
import numpy as np

from ivim_bnnet import PUBLISHED_BVALS
from ivim_bnnet.cli.main import main

SHAPE = (8, 6, 2)
LEFT = np.indices(SHAPE)[0] < 4


def save(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(np.asarray(data, np.float32), np.diag([2.0, 2, 5, 1])), path)


def folder_of(root, stem):
    return root.joinpath(*(part for part in stem.split("_") if part[:3] in ("sub", "ses")), "dwi")


def add_scan(bids, stem, d, bvals=PUBLISHED_BVALS):
    """D is `d` in the left half and twice that in the right."""
    rate = np.where(LEFT, d, 2 * d)[..., None]
    clean = 800 * np.exp(-bvals * rate) + 200 * np.exp(-bvals * 0.05)
    path = folder_of(bids, stem) / f"{stem}_dwi.nii.gz"
    save(path, clean + np.random.default_rng(0).normal(0, 5, clean.shape))
    return path


def make_study(root, count):
    """Participants 01, 02 and so on, with D = 0.8e-3, 0.85e-3 and so on."""
    bids = root / "bids é"
    for number in range(count):
        add_scan(bids, f"sub-{number + 1:02}", 0.8e-3 + 0.05e-3 * number)
    np.savetxt(bids / "dwi.bval", PUBLISHED_BVALS[None])
    return bids, root / "out"


def arguments(bids, out, *more, level="participant"):
    return ["study", str(bids), str(out), level, "--method", "lsq", *map(str, more)]


def study(bids, out, *more, level="participant"):
    return main(arguments(bids, out, *more, level=level))


def d_map(out, stem):
    return nib.load(folder_of(out, stem) / f"{stem}_model-ivim_param-d_dwimap.nii.gz").get_fdata()


def contents(out):
    """Every file and hidden ones too."""
    files = [path for path in out.rglob("*") if path.is_file()]
    return {path.relative_to(out).as_posix(): path.read_bytes() for path in files}


def group_rows(out, name="group.csv"):
    with (out / name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
