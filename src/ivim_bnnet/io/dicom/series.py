"""Reads a diffusion scan from a DICOM folder. No message or result names the patient or a path."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.images.piece import Piece
from ivim_bnnet.io.nifti import Image
from ivim_bnnet.physics.acquisition import shells_of
from ivim_bnnet.physics.protocol import describe
lazy from ivim_bnnet.io.dicom.headers import DicomFrame, DicomSeries, read_series
lazy from ivim_bnnet.io.dicom.pixels import convert
lazy from ivim_bnnet.io.dicom.volumes import Volume, find_unweighted, sort_volumes, without_traces


@dataclass(frozen=True, repr=False)
class DicomScan:
    """A series as one 4-D image, its volumes in the order of acquisition."""

    name: str  # fit for a title or a record, unlike the folder's
    image: Image
    bvals: np.ndarray  # all zeros where the headers have none
    bvecs: np.ndarray | None  # (volumes, 3) in RAS; None for a trace-weighted series
    te: np.ndarray | None  # ms
    averages: np.ndarray | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    frames: tuple[DicomFrame, ...]  # those of the first volume, for derived DICOM objects

    @property
    def piece(self) -> Piece:
        """The series as a scan, or as a part of one."""
        known = {name: getattr(self, name) for name in ("bvals", "bvecs", "te", "averages")}
        columns = {name: values for name, values in known.items() if values is not None}
        return Piece(self.name, self.image, columns, self.name, self.notes, self.warnings)


def require_extra() -> None:
    """Say what to install, before an import fails."""
    if not all(map(find_spec, ("dcm2niix", "highdicom", "pydicom"))):
        raise InputError('DICOM needs an extra: pip install "ivim-bnnet[dicom]"')


def read_dicom(folder: str | Path, series: str | int | None = None) -> DicomScan:
    """The series of that number in `folder` or below, or the only one there."""
    return read_several([Path(folder)], [] if series is None else [series])[0]


def read_several(folders: Sequence[Path], wanted: Sequence[str | int]) -> list[DicomScan]:
    """The series of these numbers, or else the only one of each folder."""
    require_extra()

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pydicom quotes the header values that it finds fault with
        found, damaged = read_series(folders)
        notes = [f"DICOM files that could not be read and were skipped: {damaged}."] * bool(damaged)
        try:
            if wanted:
                found = list({s.label: s for s in (_choose(found, n) for n in wanted)}.values())
            else:
                found = list({s.label: s for s in (_only(found, f) for f in folders)}.values())
            return [_read(series, notes) for series in found]
        except InputError as error:
            raise InputError("\n".join([str(error), *notes])) from None


def _only(found: list[DicomSeries], folder: Path) -> DicomSeries:
    inside = [s for s in found if any(frame.path.is_relative_to(folder) for frame in s.frames)]
    return _choose(inside, None)


def _read(series: DicomSeries, skipped: list[str]) -> DicomScan:
    volumes, left_out = sort_volumes(series.frames)
    volumes, notes = find_unweighted(volumes, lambda volume: next(convert([volume])).data)
    volumes, traces = without_traces(volumes)
    firsts = [volume.frames[0] for volume in volumes]
    if (parts := len({frame.series for frame in firsts})) > 1:
        notes.append(f"The {parts} series into which the export had split the scan were joined.")
    if volumes[0].imaginary:
        notes.append("The magnitude was computed from the real and imaginary parts.")
    bvecs = np.array([volume.direction for volume in volumes])
    return DicomScan(
        name=f"DICOM series {series.label}",
        image=_stack(volumes),
        bvals=np.array([volume.b for volume in volumes]),
        bvecs=bvecs if bvecs.any() else None,
        te=_if_known([frame.echo_time for frame in firsts]),
        averages=_if_known([frame.averages for frame in firsts]),
        notes=tuple(notes),
        warnings=(*skipped, *left_out, *traces),
        frames=volumes[0].frames,
    )


def _if_known(values: list[float | None]) -> np.ndarray | None:
    return None if None in values else np.array(values)


def _choose(found: list[DicomSeries], wanted: str | int | None) -> DicomSeries:
    if not found:
        raise InputError(
            "The folder holds no DICOM images. Give a DICOM folder, the image files themselves or "
            "a table; for a BIDS data set use `ivim-bnnet study`."
        )
    label = str(wanted).strip().lstrip("0") or "0"
    matches = [series for series in found if wanted is None or series.label == label]
    # Any number of a split series stands for all of it.
    matches = matches or [
        series
        for series in found
        if "." not in series.label and label in {str(frame.series) for frame in series.frames}
    ]
    if len(matches) == 1:
        return matches[0]
    cause = f"There is no series {wanted}" if not matches else f"There are {len(found)} series"
    lines = [f"{cause} in the folder. Choose with --series NUMBER:"]
    width = max(len(series.description) for series in found)
    for series in found:
        bvals = np.array([frame.b for frame in series.frames if frame.b is not None])
        shells = bvals[np.unique(shells_of(bvals).member, return_index=True)[1]].round(1)
        weighting = f"b = {describe(shells)}" if shells.size else "no b-values"
        lines.append(
            f"{series.label:>6}  {series.description:{width}} {len(series.frames):5} images  "
            f"{weighting}"
        )
    raise InputError("\n".join(lines))


def _stack(volumes: list[Volume]) -> Image:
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
