"""Reads a diffusion scan from a DICOM folder. No message or result names the patient or a path."""

import warnings
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.nifti import Image
from ivim_bnnet.physics.protocol import describe, nominal

if TYPE_CHECKING:
    from ivim_bnnet.io.dicom.headers import Frame, Series
    from ivim_bnnet.io.dicom.volumes import Volume


@dataclass(frozen=True, repr=False)
class DicomScan:
    """A series as one 4-D image, its volumes in the order of acquisition."""

    name: str  # fit for a title or a record, unlike the folder's
    image: Image
    bvals: np.ndarray  # all zeros where the headers have none
    bvecs: np.ndarray | None  # (volumes, 3); None for a trace-weighted series
    warnings: tuple[str, ...]
    frames: tuple["Frame", ...]  # those of the first volume, for derived DICOM objects


def read_dicom(folder: str | Path, series: str | int | None = None) -> DicomScan:
    """The series of that number in `folder` or below, or the only one there."""
    if not all(map(find_spec, ("dcm2niix", "highdicom", "pydicom"))):
        raise InputError('DICOM needs an extra: pip install "ivim-bnnet[dicom]"')
    from ivim_bnnet.io.dicom.headers import read_series
    from ivim_bnnet.io.dicom.volumes import sort_volumes

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pydicom quotes the header values that it finds fault with
        found, damaged = read_series(Path(folder))
        notes = [f"DICOM files that could not be read and were skipped: {damaged}."] * bool(damaged)
        try:
            chosen = _choose(found, series)
            volumes, left_out = sort_volumes(chosen.frames)
        except InputError as error:
            raise InputError("\n".join([str(error), *notes])) from None
        image = _stack(volumes)
    bvals = np.array([volume.b for volume in volumes])
    bvecs = np.array([volume.direction for volume in volumes])
    directed = bvecs[nominal(bvals) > 0].any(axis=1)
    return DicomScan(
        name=f"DICOM series {chosen.label}",
        image=image,
        bvals=bvals,
        bvecs=bvecs if directed.size and directed.all() else None,
        warnings=(*notes, *left_out),
        frames=volumes[0].frames,
    )


def _choose(found: list["Series"], wanted: str | int | None) -> "Series":
    if not found:
        raise InputError(
            "The folder holds no DICOM images. Give a DICOM folder, a NIfTI file or a table; for "
            "a BIDS data set use `ivim-bnnet study`."
        )
    label = str(wanted).strip().lstrip("0") or "0"
    matches = [series for series in found if wanted is None or series.label == label]
    if len(matches) == 1:
        return matches[0]
    cause = f"There is no series {wanted}" if not matches else f"There are {len(found)} series"
    lines = [f"{cause} in the folder. Choose one with --series NUMBER:"]
    width = max(len(series.description) for series in found)
    for series in found:
        bvals = np.array([frame.b for frame in series.frames if frame.b is not None])
        shells = bvals[np.unique(nominal(bvals), return_index=True)[1]].round(1)
        weighting = f"b = {describe(shells)}" if shells.size else "no b-values"
        lines.append(
            f"{series.label:>6}  {series.description:{width}} {len(series.frames):5} images  "
            f"{weighting}"
        )
    raise InputError("\n".join(lines))


def _stack(volumes: list["Volume"]) -> Image:
    from ivim_bnnet.io.dicom.pixels import convert

    images = convert(volumes)
    first = next(images)
    data = np.empty((*first.data.shape, len(volumes)), np.float32, order="F")
    data[..., 0] = first.data
    for number, image in enumerate(images, 1):
        same_grid = np.allclose(image.affine, first.affine, rtol=0, atol=0.05)
        if image.data.shape != first.data.shape or not same_grid:
            raise InputError(f"Volume {number} of the series is on another grid than the first.")
        data[..., number] = image.data
    return replace(first, data=data)
