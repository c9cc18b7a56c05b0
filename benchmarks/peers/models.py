"""Checks the ballistic model against ivim-mri, and the tensor model against DIPY.

    python -m benchmarks.peers.models WORK_DIR

The signals come from equations written here, and both sides read the same files.
"""

import argparse
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.datasets import row
from benchmarks.peers.environments import run_script
from ivim_bnnet.cli.main import main as command

SHAPE = (12, 12, 4)
OBLIQUE = Rotation.from_euler("xyz", [25, -15, 35], degrees=True).as_matrix()
GRIDS = {"straight": np.eye(3), "oblique": OBLIQUE, "oblique and flipped": OBLIQUE * [-1, 1, 1]}


def write_scan(folder, clean, snr, axes, **sidecars):
    folder.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(1).normal(0, 1 / snr, (*clean.shape, 2)) @ [1, 1j]
    image = (1000 * abs(clean + noise)).astype(np.float32).reshape(*SHAPE, -1)
    affine = nib.affines.from_matvec(axes * [2, 2, 4])
    nib.save(nib.Nifti1Image(image, affine), folder / "dwi.nii.gz")
    for suffix, values in sidecars.items():
        np.savetxt(folder / f"dwi.{suffix}", np.atleast_2d(values), fmt="%.8g")


def read(path):
    return nib.load(f"{path}.nii.gz").get_fdata().reshape(np.prod(SHAPE), -1).squeeze()


def ours(folder, model, method):
    """Fit through the command. The voxels are unrelated, so each is fitted on its own."""
    words = ["fit", str(folder / "dwi.nii.gz"), "-o", str(folder / method), "--overwrite"]
    words += ["--no-report", "--no-robust", "--no-motion", "--no-spatial"]
    if command([*words, "--model", model, "--method", method]):
        raise RuntimeError(f"The {model} model was not fitted.")
    return folder / method


def apart(mine, theirs):
    return f"{100 * np.median(abs(mine / theirs - 1)):.2g}%"


def ballistic(work):
    """Brain, with flow-compensated and bipolar gradients of 30 ms."""
    folder, rng = work / "brain", np.random.default_rng(0)
    b = np.tile(np.repeat([0.0, 5, 10, 20, 30, 50, 75, 100, 150, 200], 6), 2)
    c = np.sqrt(3 * b * 0.03 / 4) * np.repeat([0, 1], b.size // 2)
    d, f, vd = rng.uniform((0.7e-3, 0.016, 1.5), (1e-3, 0.024, 1.8), (np.prod(SHAPE), 3)).T[
        ..., None
    ]
    clean = (1 - f) * np.exp(-b * d) + f * np.exp(-b * 1.75e-3 - (c * vd) ** 2)
    write_scan(folder, clean, 200, np.eye(3), bval=b, cval=c)
    run_script("ivim-mri", work, "on_files.py", "ballistic", folder)
    theirs = {name: read(folder / f"ballistic_{name}") for name in ("D", "f", "v")}
    theirs["vd"] = theirs.pop("v") / 6**0.5
    free = theirs["vd"] < 0.999 * 5 / 6**0.5  # ivim-mri stops at v = 5 mm/s
    print(f"\nballistic, SNR 200, against {(folder / 'ballistic.txt').read_text()}")
    print(f"in the {free.mean():.0%} of voxels that are inside its bounds\n")
    row("Method", "Median difference in D / f / vd", "RMSE in all voxels, over the mean")
    row("---", "---", "---")
    fits = {method: ours(folder, "ballistic", method) for method in ("lsq", "bnnet")}
    maps = {method: {n: read(out / n) for n in theirs} for method, out in fits.items()}
    for method, mine in (maps | {"ivim-mri": theirs}).items():
        truths = zip(theirs, (d[:, 0], f[:, 0], vd[:, 0]), strict=True)
        errors = (np.sqrt(np.mean((mine[n] - true) ** 2)) / true.mean() for n, true in truths)
        differences = (apart(mine[n][free], theirs[n][free]) for n in theirs)
        row(method, " / ".join(differences), " / ".join(f"{error:.1%}" for error in errors))


def tensor(work):
    """Fibres in every direction, without perfusion."""
    rng = np.random.default_rng(0)
    b = np.repeat([0.0, 20, 60, 150, 400, 900], [6, 6, 6, 12, 20, 30])
    gradients = Rotation.random(b.size, rng).apply([0, 0, 1]) * (b > 0)[:, None]  # in RAS
    fibres = Rotation.random(np.prod(SHAPE), rng).apply([0, 0, 1])
    axial, radial = rng.uniform((1.3e-3, 0.4e-3), (1.9e-3, 0.9e-3), (len(fibres), 2)).T[..., None]
    clean = np.exp(-b * (radial + (axial - radial) * (fibres @ gradients.T) ** 2))
    print("\ntensor, f = 0, SNR 50: medians\n")
    row("Image", "Method", "Difference in D / FA / AD / RD", "Angle to DIPY's", "to the truth")
    row(*["---"] * 5)
    for name, axes in GRIDS.items():
        folder = work / f"tensor {name}"
        # FSL's frame is the image's, with x reversed if that is right-handed.
        fsl = axes * [-np.sign(np.linalg.det(axes)), 1, 1]
        write_scan(folder, clean, 50, axes, bval=b, bvec=(gradients @ fsl).T)
        run_script("dipy", work, "on_files.py", "tensor", folder)
        for method in ("lsq", "bnnet"):
            out = ours(folder, "tensor", method)
            pairs = ((read(out / n), read(folder / f"tensor_{n}")) for n in ("D", "FA", "AD", "RD"))
            others = (read(folder / "tensor_direction") @ fsl.T, fibres)
            cosines = (abs((read(out / "direction") * other).sum(axis=1)) for other in others)
            angles = (f"{np.degrees(np.arccos(min(np.median(x), 1))):.2f}°" for x in cosines)
            row(name, method, " / ".join(apart(*pair) for pair in pairs), *angles)
    print("\nagainst", (folder / "tensor.txt").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK_DIR")
    work = parser.parse_args().work.resolve()
    ballistic(work)
    tensor(work)


if __name__ == "__main__":
    main()
