"""Compares the defaults with peers that use neighbouring voxels, on the phantom.

    python -m benchmarks.peers.scans WORK_DIR

The organs of the middle slice are scored, since spatial Bayes takes too long for more. The peers'
results are kept in WORK_DIR for as long as the scan stays the same.
"""

import argparse
import hashlib
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np

import ivim_bnnet as ivim
from benchmarks.datasets import NAMES, row
from benchmarks.peers.environments import run_script
from ivim_bnnet.physics.faults import Faults
from ivim_bnnet.physics.phantom import SHAPE, make_phantom

BVALS = ivim.PUBLISHED_BVALS
STILL = Faults(coils=8, dropouts=0.3, shared=0.02, correlation=0.2, noise_map=0.3)
SCENES = {"Sound": Faults(), "Faults": STILL, "Faults and breathing": replace(STILL, breathing=15)}


def peers(phantom, scored, work):
    """By method, a Fit or its maps of estimates."""
    folder = work / f"scan-{hashlib.sha256(phantom.data.tobytes()).hexdigest()[:12]}"
    folder.mkdir(exist_ok=True)
    labels = []
    for peer, task in (("dipy", "mppca"), ("ivim-mri", "spatial_bayes")):
        if not (folder / f"{task}.txt").exists():
            for name, image in (("dwi", phantom.data), ("scored", scored.astype(np.uint8))):
                nib.save(nib.Nifti1Image(image, phantom.affine), folder / f"{name}.nii.gz")
            np.savetxt(folder / "dwi.bval", [BVALS])
            run_script(peer, work, "on_files.py", task, folder)
        labels.append((folder / f"{task}.txt").read_text())

    def read(name):
        return nib.load(folder / f"{name}.nii.gz").get_fdata(dtype="f")

    return {
        f"{labels[0]}, MP-PCA, then `lsq`": fit(read("mppca"), scored, method="lsq"),
        f"{labels[1]}, spatial Bayes": {name: read(f"spatial_bayes_{name}") for name in NAMES},
    }


def fit(scan, mask, **settings):
    return ivim.Estimator(BVALS, progress=False, **settings).fit(scan, mask)


def cell(result, truth, scored):
    """The RMSE over the mean true value, and the range of the intervals' coverage."""
    estimate = result if isinstance(result, dict) else result.estimate
    errors = (
        np.sqrt(np.mean((estimate[n] - truth[n])[scored] ** 2)) / truth[n][scored].mean()
        for n in NAMES
    )
    text = " / ".join(f"{100 * error:.{int(error < 0.1)}f}" for error in errors)
    if isinstance(result, dict):
        return text
    held = [
        100 * s.coverage for s in ivim.score(result, {n: truth[n] for n in NAMES}, scored).values()
    ]
    return f"{text} ({min(held):.0f}–{max(held):.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK_DIR")
    parser.add_argument("--shape", type=int, nargs=3, default=SHAPE)
    parser.add_argument("--peers-only", action="store_true")
    args = parser.parse_args()
    work = args.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    cells = {}
    for faults in SCENES.values():
        phantom = make_phantom(BVALS, args.shape, faults=faults, vessels=True)
        scored = (phantom.labels > 0) & (np.arange(args.shape[2]) == args.shape[2] // 2)
        results = {"`lsq`": fit(phantom.data, scored, method="lsq")} | peers(phantom, scored, work)
        if not args.peers_only:
            scan = ivim.Scan(phantom.data, phantom.acquisition, ivim.Grid(phantom.affine))
            results["`bnnet`, `--no-spatial`"] = fit(scan, phantom.mask, spatial=False)
            results["`bnnet`, defaults"] = fit(scan, phantom.mask)
        for method, result in results.items():
            cells.setdefault(method, []).append(cell(result, phantom.truth, scored))
    print(f"{scored.sum()} voxels. Error in % for D / f / D*, and % that 90% intervals cover.\n")
    row("Method", *SCENES)
    row(*["---"] * (len(SCENES) + 1))
    for method, own in cells.items():
        row(method, *own)


if __name__ == "__main__":
    main()
