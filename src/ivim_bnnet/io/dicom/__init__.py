"""DICOM in and out. Needs the `dicom` extra, which is imported only when it is used."""

from ivim_bnnet.io.dicom.series import DicomScan, read_dicom, require_extra
lazy from ivim_bnnet.io.dicom.maps import write_parametric_maps

__all__ = ["DicomScan", "read_dicom", "require_extra", "write_parametric_maps"]
