"""Gather one scan from its files: the image or curves, b-values, mask and regions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.bvals import BVAL_SUFFIXES, BVEC_SUFFIXES, beside, read_bvals, read_bvecs
from ivim_bnnet.io.nifti import Image, describe_shape, read_image, read_on_grid
from ivim_bnnet.io.regions import read_regions
from ivim_bnnet.io.tables.curves import TABLE_SUFFIXES, read_curves
from ivim_bnnet.io.text import naming
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.protocol import as_bvals
from ivim_bnnet.scan import Grid, Scan

if TYPE_CHECKING:
    from ivim_bnnet.io.dicom.series import DicomScan
    from ivim_bnnet.regions import Regions

PathLike = str | Path


@dataclass(eq=False)
class _Draft:
    source: str  # for errors. Paths may name a patient, so none goes into an output.
    bval_source: str
    data: np.ndarray  # (x, y, z, volumes), or (curves, volumes) for a table
    bvals: np.ndarray
    volumes: np.ndarray  # the number that each volume has in the file
    bvecs: np.ndarray | None = None  # (volumes, 3)
    image: Image | None = None  # the grid; None for a table
    curves: list[str] | None = None  # the names of a table's curves
    dicom: "DicomScan | None" = None
    mask: np.ndarray | None = None
    regions: "Regions | None" = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Inputs:
    """A scan, without its excluded volumes, and the files that go with it."""

    scan: Scan
    source: str  # for errors. Paths may name a patient, so none goes into an output.
    bval_source: str
    files: tuple[Path, ...] = ()  # all that were named: no output may replace one
    mask: np.ndarray | None = None
    regions: "Regions | None" = None
    dicom: "DicomScan | None" = None


def read_scan(dwi: PathLike, **reading: Any) -> Scan:
    """Whatever `ivim-bnnet fit` reads. The keywords are those of `read_inputs`."""
    return read_inputs(dwi, **reading).scan


def read_inputs(
    dwi: PathLike,
    *,
    bval: PathLike | None = None,
    bvec: PathLike | None = None,
    mask: PathLike | None = None,
    rois: Sequence[PathLike] = (),
    roi_names: PathLike | None = None,
    series: str | None = None,
    exclude_volumes: Sequence[int] = (),
) -> Inputs:
    """Read a NIfTI file, a DICOM folder or a table of curves, with the files that go with it."""
    dwi = Path(dwi)
    if series is not None and dwi.is_file():
        raise InputError(f"{dwi}: --series applies only to a DICOM folder.")
    if roi_names is not None and not rois:
        raise InputError("--roi-names names the regions of --rois. Give that too.")
    if dwi.is_dir():
        scan = _from_dicom(dwi, bval, series)
    elif dwi.suffix.lower() in TABLE_SUFFIXES:
        if bval is not None or mask is not None or rois:
            raise InputError(
                f"{dwi}: A table holds its own b-values and has no grid. Leave out --bval, --mask "
                "and --rois."
            )
        scan = _from_table(dwi)
    else:
        scan = _from_nifti(dwi, bval, bvec)
    _keep_volumes(scan, exclude_volumes)
    if scan.image is not None and mask is not None:
        scan.mask = np.nan_to_num(read_on_grid(mask, scan.image)) != 0
        if not scan.mask.any():
            raise InputError(f"{mask}: The mask is empty. Voxels to be fitted must not be 0.")
    if scan.image is not None and rois:
        names = None if roi_names is None else Path(roi_names)
        scan.regions = read_regions([Path(path) for path in rois], names, scan.image)
        scan.warnings += scan.regions.warnings
    whole = Scan(
        scan.data,
        Acquisition(scan.bvals, bvecs=scan.bvecs),
        None if scan.image is None else Grid(scan.image.affine, scan.image.header),
        numbers=scan.volumes,
        names=None if scan.curves is None else tuple(scan.curves),
        warnings=tuple(scan.warnings),
    )
    files = tuple(Path(path) for path in (dwi, mask, *rois, roi_names) if path is not None)
    return Inputs(whole, scan.source, scan.bval_source, files, scan.mask, scan.regions, scan.dicom)


def _from_image(path: PathLike, image: Image, bvals: np.ndarray, bval_source: PathLike) -> _Draft:
    volumes = np.arange(image.data.shape[-1])
    return _Draft(str(path), str(bval_source), image.data, bvals, volumes, image=image)


def _require_volumes(path: PathLike, image: Image) -> Image:
    if image.data.ndim < 4:
        raise InputError(
            f"{path}: The image is 3-D ({describe_shape(image.data.shape)}). A fit needs a 4-D "
            "image, with a volume for each b-value."
        )
    return image


def _from_nifti(path: Path, bval: PathLike | None, bvec: PathLike | None) -> _Draft:
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise InputError(f"{path}: Save the sheet as CSV, and give that.")
    if path.suffix.lower() in (".dcm", ".ima"):
        raise InputError(f"{path}: For DICOM, give the folder that holds the series.")
    image = _require_volumes(path, read_image(path))
    bval = beside(path, *BVAL_SUFFIXES) if bval is None else bval
    if bval is None:
        raise InputError(
            f"{path}: There is no .bval file of the same name beside it. Give the b-values with "
            "--bval."
        )
    scan = _from_image(path, image, read_bvals(bval), bval)
    if bvec := bvec or beside(path, *BVEC_SUFFIXES):
        try:
            scan.bvecs = read_bvecs(bvec)
        except InputError:
            scan.warnings.append("The .bvec file cannot be read, so its lengths were not checked.")
    return scan


def _from_dicom(folder: Path, bval: PathLike | None, series: str | None) -> _Draft:
    from ivim_bnnet.io.dicom.series import read_dicom  # imports the `dicom` extra

    dicom = read_dicom(folder, series)
    image = _require_volumes(dicom.name, dicom.image)
    if bval is None:
        with naming(dicom.name):
            scan = _from_image(dicom.name, image, as_bvals(dicom.bvals), dicom.name)
        scan.bvecs = dicom.bvecs
    else:
        scan = _from_image(dicom.name, image, read_bvals(bval), bval)
    scan.dicom = dicom
    scan.warnings += dicom.warnings
    return scan


def _from_table(path: Path) -> _Draft:
    table = read_curves(path)
    volumes = np.arange(len(table.acquisition))
    data, bvals = np.array(table.data), table.acquisition.bvals
    return _Draft(str(path), str(path), data, bvals, volumes, curves=list(table.names or ()))


def _keep_volumes(scan: _Draft, excluded: Sequence[int]) -> None:
    """Drop the excluded volumes. The b-values may be listed with them or without them."""
    count, given = scan.volumes.size, scan.bvals.size
    if beyond := [volume for volume in excluded if not 0 <= volume < count]:
        raise InputError(
            f"{scan.source}: There is no volume {beyond[0]} to exclude. They count from 0 to "
            f"{count - 1}."
        )
    kept = np.setdiff1d(scan.volumes, excluded)
    if not kept.size:
        raise InputError(f"{scan.source}: --exclude-volumes leaves no volume.")
    if given != kept.size and not kept[-1] < given <= count:
        remedy = "Give one b-value for each volume."
        if 0 < count - given <= 2:
            extra = ",".join(map(str, range(given, count)))
            remedy += (
                " If the scanner appended a map, such as the ADC, leave it out with "
                f"--exclude-volumes {extra} (counting from 0)."
            )
        raise InputError(
            f"{scan.source} has {count} volumes, but there are {given} b-values in "
            f"{scan.bval_source}. {remedy}"
        )
    if scan.bvecs is not None:
        listed = len(scan.bvecs)
        scan.bvecs = scan.bvecs[kept] if listed > kept[-1] else scan.bvecs
        scan.bvecs = scan.bvecs if listed in (count, given) else None
    if given != kept.size:
        scan.bvals = scan.bvals[kept]
    for target, volume in enumerate(kept):  # in place: a scan may fill most of the memory
        if target != volume:
            scan.data[..., target] = scan.data[..., volume]
    scan.data, scan.volumes = scan.data[..., : kept.size], kept
