"""Tells an image's format, and names the converter for those that are not read."""

from pathlib import Path
from typing import Literal

from ivim_bnnet.errors import InputError

Format = Literal["nifti", "nrrd", "parrec", "dicom"]

_READ: dict[str, Format] = {
    ".nii": "nifti",
    ".hdr": "nifti",
    ".img": "nifti",
    ".nrrd": "nrrd",
    ".nhdr": "nrrd",
    ".par": "parrec",
    ".rec": "parrec",
    ".dcm": "dicom",
    ".ima": "dicom",
}
# By the end of the file's name, or the whole of it.
_OTHERS = {
    (".mif", ".mih"): "an MRtrix image. Convert it with `mrconvert -export_grad_fsl`",
    (".mgh", ".mgz"): "a FreeSurfer image. Convert it to NIfTI with `mri_convert`",
    (".mha", ".mhd"): "a MetaImage. Convert it to NIfTI with `c3d` or 3D Slicer",
    (".mnc",): "a MINC image. Convert it to NIfTI with `mnc2nii`",
    (".head", ".brik"): "an AFNI data set. Convert it to NIfTI with `3dAFNItoNIFTI`",
    ("2dseq", "visu_pars"): "a Bruker ParaVision image. Convert it to NIfTI with `brkraw tonii`",
    (".fdf", "procpar"): "a Varian or Agilent image. Export it as DICOM from VnmrJ",
    (".xml",): "perhaps Philips XML/REC. Export it as PAR/REC or DICOM from the scanner",
    (".mat",): "a MATLAB file. Save the image as NIfTI with MATLAB's `niftiwrite`",
    (".npy", ".npz"): "a NumPy array. Fit it in Python, or save it as NIfTI with nibabel",
    (".roi", ".rois_series"): "a region from ImageJ or Horos. Export it there as a mask image",
    (".voi",): "an MRIcron region. Save it there as NIfTI",
    (".stl", ".vtk", ".obj"): "a surface or VTK file. Export a label map from 3D Slicer",
    (".tif", ".tiff", ".png", ".jpg", ".jpeg"): "a picture without geometry. Give NIfTI or DICOM",
    (".zip", ".tar", ".tgz", ".7z"): "an archive. Unpack it first",
    (".xls", ".ods"): "a spreadsheet. Save the sheet as xlsx or CSV",
}


def format_of(path: Path) -> Format:
    """The reader for this file. NIfTI's is also the one that says that it is missing or unknown."""
    if not path.is_file():
        return "nifti"
    name = path.name.lower().removesuffix(".gz").removesuffix(".bz2")
    if known := _READ.get(Path(name).suffix):
        return known
    for endings, advice in _OTHERS.items():
        if name.endswith(endings):
            raise InputError(f"{path}: This is {advice}.")
    try:
        with path.open("rb") as file:  # DICOM files often have no ending
            return "dicom" if file.read(132)[128:] == b"DICM" else "nifti"
    except OSError:
        return "nifti"


def stem_of(path: Path) -> str:
    """The name without the ending of its format, such as `.nii.gz` or `.seg.nrrd`."""
    name = Path(path.stem if path.suffix.lower() in (".gz", ".bz2") else path.name)
    return name.stem.removesuffix(".seg") if name.suffix.lower() in _READ else name.name
