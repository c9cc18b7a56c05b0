"""Peak memory while a large label image is resampled: python -m benchmarks.labels"""

import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import nrrd
import numpy as np
from nibabel.affines import from_matvec

SHAPE = (512, 512, 300)
AFFINE = from_matvec(np.diag([0.8, 0.8, 1.0]), [-205, -205, -150])
CASES = (("nii.gz", "uint8"), ("nii.gz", "float32"), ("nii.gz", "float64"), ("nrrd", "float64"))
# In a process of its own, whose high-water mark starts afresh (Linux).
READ = """
import re, sys, pathlib
from ivim_bnnet.workflows.scan.inputs import read_inputs
regions = read_inputs(sys.argv[1], bval="0 800", rois=sys.argv[2]).regions
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(f"{len(regions.members)} regions, {int(peak) * 1024 / 1e6:.0f} MB")
"""


def organs() -> np.ndarray:
    """A body that is filled with blocks of 100 labels."""
    x, y, z = np.ogrid[: SHAPE[0], : SHAPE[1], : SHAPE[2]]
    blocks = [(axis // size).astype(np.uint8) for axis, size in ((x, 103), (y, 103), (z, 75))]
    body = np.hypot(x - 256, y - 256) < 240
    return np.asfortranarray((1 + blocks[0] + 5 * blocks[1] + 25 * blocks[2]) * body)


def main() -> None:
    labels = organs()
    oblique = nib.eulerangles.euler2mat(0.1, 0.05, 0.2) @ np.diag([-2.5, 2.5, 6])
    with tempfile.TemporaryDirectory() as folder:
        scan = Path(folder, "dwi.nii")
        affine = from_matvec(oblique, -oblique @ [72, 72, 10])
        nib.save(nib.Nifti1Image(np.ones((144, 144, 21, 2), np.int16), affine), scan)
        for ending, dtype in CASES:
            path = Path(folder, f"labels.{ending}")
            if ending == "nrrd":
                geometry = {"space directions": AFFINE[:3, :3].T, "space origin": AFFINE[:3, 3]}
                fields = {"space": "RAS", **geometry}
                nrrd.write(str(path), labels.astype(dtype), fields, compression_level=1)
            else:
                nib.save(nib.Nifti1Image(labels.astype(dtype), AFFINE), path)
            print(f"{ending} {dtype}: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", READ, scan, path], check=True)


if __name__ == "__main__":
    main()
