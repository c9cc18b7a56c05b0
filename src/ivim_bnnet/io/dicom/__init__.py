"""DICOM in and out. Needs the `dicom` extra, which is imported only when it is used."""

from pathlib import Path
from typing import TYPE_CHECKING

from ivim_bnnet.io.dicom.series import DicomScan, read_dicom, require_extra

if TYPE_CHECKING:
    from ivim_bnnet.result import FitData

__all__ = ["DicomScan", "read_dicom", "require_extra", "write_parametric_maps"]


def write_parametric_maps(fit: "FitData", scan: DicomScan, folder: str | Path) -> None:
    """Write `P.dcm`, and `P_std.dcm` where the method has one: each a series of 32-bit floats."""
    from ivim_bnnet.io.dicom import maps

    maps.write_parametric_maps(fit, scan, Path(folder))
