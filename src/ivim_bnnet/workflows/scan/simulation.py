"""Write a scan of the phantom, as a user's scan would lie on disk, with its truth."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ivim_bnnet.io.folder import check_output, files_in, staged, write_json
from ivim_bnnet.io.images.directions import to_fsl
from ivim_bnnet.io.nifti import write_image
from ivim_bnnet.io.tables.spreadsheet import write_table
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.faults import Faults
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.phantom import REGIONS, SHAPE, SNR, Phantom, SecondVisit, make_phantom
from ivim_bnnet.physics.protocol import PUBLISHED_BVALS
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.scan import Grid

FORMAT_VERSION = 1
RECORD = "simulation.json"


def simulate_scan(
    out: Path,
    bvals: np.ndarray | Acquisition = PUBLISHED_BVALS,
    shape: Sequence[int] = SHAPE,
    snr: float = SNR,
    *,
    noise: str = "rician",
    seed: int = 0,
    model: str = "biexp",
    faults: Faults | None = None,
    vessels: bool | None = None,
    visit: SecondVisit | None = None,
    overwrite: bool = False,
) -> Phantom:
    """All of `ivim-bnnet simulate`."""
    check_output(out, RECORD, overwrite=overwrite)
    faults, definition = faults or Faults(), get_model(model)
    phantom = make_phantom(
        bvals, shape, snr, seed, noise, model=model, faults=faults, vessels=vessels, visit=visit
    )
    truth = dict(phantom.truth)
    if definition.vectors:
        vectors = definition.vectors(*(truth[p.name] for p in definition.parameters))
        truth |= {name: values * phantom.mask[..., None] for name, values in vectors.items()}
    images = {"dwi": phantom.data, "mask": phantom.mask, "rois": phantom.labels}
    images |= {f"truth_{name}": values for name, values in truth.items()}
    grid = Grid(phantom.affine)
    with staged(out, RECORD, overwrite=overwrite) as folder:
        on_all_cores(lambda n: write_image(folder / f"{n}.nii.gz", images[n], grid), images)
        _write_sidecars(folder / "dwi", phantom.acquisition, phantom.affine)
        write_table(folder / "rois.csv", [{"index": i, "name": n} for i, n in REGIONS.items()])
        record = {
            "format_version": FORMAT_VERSION,
            "snr": snr if np.isfinite(snr) else None,
            "noise": noise,
            "seed": seed,
            "model": model,
            "faults": asdict(faults),
            "files": [*files_in(folder), RECORD],
        }
        write_json(folder / RECORD, record)
    return phantom


def _write_sidecars(stem: Path, acquisition: Acquisition, affine: np.ndarray) -> None:
    np.savetxt(stem.with_suffix(".bval"), [acquisition.bvals], fmt="%.10g")
    if acquisition.bvecs is not None:
        np.savetxt(stem.with_suffix(".bvec"), to_fsl(acquisition.bvecs, affine).T + 0, fmt="%.10g")
    if acquisition.cvals is not None:
        np.savetxt(stem.with_suffix(".cval"), [acquisition.cvals], fmt="%.10g")
    seconds = None if acquisition.te is None else acquisition.te / 1000
    fields = {
        key: values.tolist() if np.ptp(values) else values[0].item()
        for key, values in (("EchoTime", seconds), ("NumberOfAverages", acquisition.averages))
        if values is not None
    }
    if fields:
        write_json(stem.with_suffix(".json"), fields)
