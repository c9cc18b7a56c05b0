"""Gather one scan from its files: the image or curves, its acquisition, mask and regions."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.dicom.series import DicomScan, read_several
from ivim_bnnet.io.images.files import ImageFiles, read_piece
from ivim_bnnet.io.images.joining import check_size
from ivim_bnnet.io.images.piece import Piece
from ivim_bnnet.io.regions import read_mask, read_regions
from ivim_bnnet.io.tables.curves import TABLE_SUFFIXES, read_curves
from ivim_bnnet.regions import Regions
from ivim_bnnet.scan import Scan
from ivim_bnnet.workflows.scan.assembly import Lists, scan_of_curves, scan_of_pieces

PathLike = str | Path
Source = PathLike | ImageFiles


@dataclass(frozen=True, eq=False)
class Inputs:
    """A scan, without its excluded volumes, and the files that go with it."""

    scan: Scan
    source: str  # for errors. Paths may name a patient, so none goes into an output.
    bval_source: str
    files: tuple[Path, ...] = ()  # all that were named: no output may replace one
    mask: np.ndarray | None = None
    regions: Regions | None = None
    dicom: DicomScan | None = None  # the first series


def read_scan(dwi: Source | Sequence[Source], **reading: Any) -> Scan:
    """Whatever `ivim-bnnet fit` reads. The keywords are those of `read_inputs`."""
    return read_inputs(dwi, **reading).scan


def read_inputs(
    dwi: Source | Sequence[Source],
    *,
    bval: PathLike | ArrayLike | None = None,
    bvec: PathLike | None = None,
    te: PathLike | ArrayLike | None = None,
    averages: PathLike | ArrayLike | None = None,
    cval: PathLike | ArrayLike | None = None,
    mask: PathLike | None = None,
    rois: PathLike | Sequence[PathLike] = (),
    roi_names: PathLike | None = None,
    series: str | int | Sequence[str | int] | None = None,
    same_gain: bool = False,
    exclude_volumes: Sequence[int] = (),
) -> Inputs:
    """Read image files, DICOM folders or a table of curves, with the files that go with them."""
    sources, rois = _several(dwi), _several(rois)
    paths = [source.image if isinstance(source, ImageFiles) else Path(source) for source in sources]
    numbers = re.findall(r"[^\s,;]+", " ".join(map(str, _several(series))))
    _check_choices(paths, numbers)
    if roi_names is not None and not rois:
        raise InputError("--roi-names names the regions of --rois. Give that too.")
    lists = Lists(bval, bvec, te, averages, cval)
    files = tuple(Path(path) for path in (*paths, mask, *rois, roi_names) if path is not None)

    if _is_table(paths[0]):
        if bval is not None or mask is not None or rois:
            raise InputError(
                f"{paths[0]}: A table holds its own b-values and has no grid. Leave out --bval, "
                "--mask and --rois."
            )
        scan = scan_of_curves(read_curves(paths[0]), str(paths[0]), lists, exclude_volumes)
        return Inputs(scan, str(paths[0]), str(paths[0]), files)

    dicom = None
    if paths[0].is_dir():
        dicom, pieces = _read_series(paths, numbers)
    else:
        pieces = _read_files(sources, lists)
    scan, source, bval_source = scan_of_pieces(
        pieces, lists, exclude_volumes, "series" if dicom else "file", same_gain
    )
    inputs = Inputs(scan, source, bval_source, files, dicom=dicom)
    return _with_drawings(inputs, mask, rois, roi_names)


def _several(given: Any) -> list[Any]:
    if given is None:
        return []
    return [given] if isinstance(given, str | int | os.PathLike | ImageFiles) else list(given)


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def _check_choices(paths: list[Path], numbers: list[str]) -> None:
    if not paths:
        raise InputError("Name the scan to read.")
    if missing := next((path for path in paths if not os.path.exists(path)), None):  # noqa: PTH110
        raise InputError(f"{missing}: No such file or folder.")
    if numbers and not paths[0].is_dir():
        raise InputError(f"{paths[0]}: --series applies only to a DICOM folder.")
    seen = set()
    for path in paths if len(paths) > 1 else ():
        if _is_table(path) or path.is_dir() != paths[0].is_dir():
            raise InputError(f"{path}: Only image files, or only DICOM folders, can be joined.")
        # A header and its pixels, such as .PAR and .REC, are one image.
        image = re.sub(r"(?i)\.(par|rec|hdr|img)$", "", os.path.realpath(path))
        if image in seen:
            raise InputError(f"{path}: This image is given twice, and would count twice.")
        seen.add(image)


def _read_series(folders: list[Path], numbers: list[str]) -> tuple[DicomScan, list[Piece]]:
    found = read_several(folders, numbers)
    if len({series.frames[0].reference for series in found} - {""}) > 1:
        raise InputError(
            "The series have different frames of reference, as those of two exams do, so they "
            "cannot be one scan."
        )
    pieces = [series.piece for series in found]
    check_size(pieces)
    return found[0], pieces


def _read_files(sources: list[Source], lists: Lists) -> list[Piece]:
    pieces: list[Piece] = []
    for source in sources:
        files = source if isinstance(source, ImageFiles) else ImageFiles.around(Path(source))
        # What the user overrides may well be unreadable.
        overridden = [name for name in ("bval", "bvec", "cval") if getattr(lists, name) is not None]
        pieces.append(read_piece(replace(files, **dict.fromkeys(overridden))))  # type: ignore[arg-type]
        check_size(pieces, len(sources) - len(pieces))
    return pieces


def _with_drawings(
    inputs: Inputs, mask: PathLike | None, rois: list[PathLike], names: PathLike | None
) -> Inputs:
    scan, inside, regions = inputs.scan, None, None
    reference = inputs.dicom.frames[0].reference if inputs.dicom else None
    if mask is not None:
        inside, notes = read_mask(mask, scan, reference)
        if not inside.any():
            raise InputError(f"{mask}: The mask is empty. Voxels to be fitted must not be 0.")
        scan = replace(scan, notes=(*scan.notes, *notes))
    if rois:
        regions = read_regions(rois, names, scan, reference)
        notes, warnings = (*scan.notes, *regions.notes), (*scan.warnings, *regions.warnings)
        scan = replace(scan, notes=notes, warnings=warnings)
    return replace(inputs, scan=scan, mask=inside, regions=regions)
