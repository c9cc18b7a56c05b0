"""Write a scan of the phantom, as a user's scan would lie on disk, with its truth."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ivim_bnnet.io.folder import check_output, files_in, staged, write_json
from ivim_bnnet.io.nifti import Image, write_image
from ivim_bnnet.io.tables.spreadsheet import write_table
from ivim_bnnet.physics.phantom import REGIONS, SHAPE, SNR, Phantom, make_phantom
from ivim_bnnet.physics.protocol import PUBLISHED_BVALS
from ivim_bnnet.runtime import cores

FORMAT_VERSION = 1
RECORD = "simulation.json"


def simulate_scan(
    out: Path,
    bvals: np.ndarray = PUBLISHED_BVALS,
    shape: Sequence[int] = SHAPE,
    snr: float = SNR,
    *,
    noise: str = "rician",
    seed: int = 0,
    overwrite: bool = False,
) -> Phantom:
    """All of `ivim-bnnet simulate`."""
    check_output(out, RECORD, overwrite=overwrite)
    phantom = make_phantom(bvals, shape, snr, seed, noise)
    images = {"dwi": phantom.data, "mask": phantom.mask, "rois": phantom.labels}
    images |= {f"truth_{name}": values for name, values in phantom.truth.items()}
    grid = Image(phantom.data, phantom.affine)
    with staged(out, RECORD, overwrite=overwrite) as folder:
        with ThreadPoolExecutor(cores()) as pool:
            list(pool.map(lambda n: write_image(folder / f"{n}.nii.gz", images[n], grid), images))
        np.savetxt(folder / "dwi.bval", [bvals], fmt="%.10g")
        write_table(folder / "rois.csv", [{"index": i, "name": n} for i, n in REGIONS.items()])
        settings = {"snr": snr if np.isfinite(snr) else None, "noise": noise, "seed": seed}
        files = [*files_in(folder), RECORD]
        write_json(folder / RECORD, {"format_version": FORMAT_VERSION, **settings, "files": files})
    return phantom
