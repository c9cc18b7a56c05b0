"""Runs inside a peer's own environment: `python on_files.py TASK FOLDER`.

A task reads the scan in FOLDER, writes images there, and last TASK.txt with the peer's version.
"""

import sys
from importlib.metadata import version
from pathlib import Path

import nibabel as nib
import numpy as np


def mppca(folder):
    from dipy.denoise.localpca import mppca
    from scipy.ndimage import binary_dilation

    image = nib.load(folder / "dwi.nii.gz")
    scored = nib.load(folder / "scored.nii.gz").get_fdata() > 0
    # Every patch of 5 × 5 × 5 that holds a scored voxel: there the result is the whole scan's.
    centres = binary_dilation(scored, np.ones((5, 5, 5)))
    denoised = mppca(image.get_fdata(dtype="f"), mask=centres, patch_radius=2)
    nib.save(nib.Nifti1Image(denoised, image.affine), folder / "mppca.nii.gz")
    return "dipy"


def spatial_bayes(folder):
    import ivim.fit

    np.random.seed(0)
    dwi, bval, roi = (str(folder / n) for n in ("dwi.nii.gz", "dwi.bval", "scored.nii.gz"))
    out = str(folder / "spatial_bayes")
    ivim.fit.bayes(dwi, bval, "diffusive", roi_file=roi, outbase=out, spatial_prior=True)
    return "ivim-mri"


def ballistic(folder):
    import ivim.fit

    dwi, bval, cval = (str(folder / f"dwi.{suffix}") for suffix in ("nii.gz", "bval", "cval"))
    ivim.fit.nlls(dwi, bval, "ballistic", outbase=str(folder / "ballistic"), cval_file=cval)
    return "ivim-mri"


def tensor(folder):
    from dipy.core.gradients import gradient_table
    from dipy.reconst.dti import TensorModel

    image = nib.load(folder / "dwi.nii.gz")
    bvals, bvecs = np.loadtxt(folder / "dwi.bval"), np.loadtxt(folder / "dwi.bvec").T
    table = gradient_table(bvals, bvecs=bvecs, b0_threshold=0)
    fit = TensorModel(table, fit_method="NLLS").fit(image.get_fdata())
    # The direction is in the frame of the .bvec file.
    maps = {"D": fit.md, "FA": fit.fa, "AD": fit.ad, "RD": fit.rd, "direction": fit.evecs[..., 0]}
    for name, values in maps.items():
        nib.save(nib.Nifti1Image(values, image.affine), folder / f"tensor_{name}.nii.gz")
    return "dipy"


if __name__ == "__main__":
    task, folder = sys.argv[1], Path(sys.argv[2])
    peer = globals()[task](folder)
    (folder / f"{task}.txt").write_text(f"{peer} {version(peer)}")
