"""NIfTI images. nibabel handles the headers; ISA-L, several times faster than zlib, the data."""

import math
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.text import naming
from ivim_bnnet.scan import Grid

MAX_SAMPLES = 4_000_000_000  # about ninety scans of 144 × 144 × 21 × 104
_BLOCK = 1 << 18  # samples read or written at a time: they stay in the processor's cache
_DAMAGED: Any = (OSError, EOFError, ValueError, HeaderDataError, zlib.error, isal_zlib.error)


@dataclass(frozen=True, eq=False)
class Image:
    """`data` is (x, y, z) or (x, y, z, volumes); `affine` takes indices to RAS millimetres."""

    data: np.ndarray
    affine: np.ndarray
    header: nib.Nifti1Header | None = None  # only its geometry is ever written

    @property
    def grid(self) -> Grid:
        return Grid(self.affine, self.header)


def read_image(path: str | Path) -> Image:
    """Read a NIfTI-1 or NIfTI-2 file, scaled as its header says. Complex data give magnitudes."""
    with naming(path):
        if not Path(path).is_file():
            raise InputError("This is a folder." if Path(path).is_dir() else "No such file.")
        try:
            image = nib.load(path)
            if not isinstance(image, nib.Nifti1Pair):
                if isinstance(image, nib.AnalyzeImage):
                    raise InputError(
                        "This is Analyze 7.5, whose header lacks the orientation, so left cannot "
                        "be told from right. Save it as NIfTI in the program that made it."
                    )
                raise ImageFileError
            shape = checked_shape(image.shape)
            if not np.isfinite(image.affine).all():
                raise InputError("The header's geometry (affine) is not finite.")
            data = _samples(image.dataobj).reshape(shape, order="F")
        except InputError:
            raise
        except ImageFileError as error:
            raise InputError("This is not a NIfTI image (.nii, .nii.gz), or is cut off.") from error
        except (PermissionError, FileNotFoundError) as error:  # such as the .img of a .hdr
            raise InputError(f"It cannot be opened ({error}).") from error
        except _DAMAGED as error:
            raise InputError(f"The file is truncated or damaged ({error}).") from error
    return Image(data, image.affine, image.header)


def checked_shape(claimed: tuple[int, ...]) -> tuple[int, ...]:
    """A header's size as three axes of space, and one of volumes where there are several."""
    size = describe_shape(claimed)
    if min(claimed, default=0) < 1:
        raise InputError(f"The header gives an empty image, of size {size}.")
    if math.prod(map(int, claimed)) > MAX_SAMPLES:
        raise InputError(f"The header claims {size} samples, above the limit of {MAX_SAMPLES:,}.")
    volumes = [length for length in claimed[3:] if length > 1]  # ITK puts them on the fifth axis
    if len(volumes) > 1:
        raise InputError(f"The image is {size}, with more than one axis of volumes.")
    return (*(*claimed, 1, 1)[:3], *volumes)


def _samples(proxy: Any) -> np.ndarray:
    """The data as one row. Read in blocks, so that no second copy is ever held."""
    stored = proxy.dtype
    if stored.kind not in "iufc":
        raise InputError("The image holds colours, not intensities.")
    scaled = (proxy.slope, proxy.inter) != (1, 0)
    dtype = np.float32 if scaled or stored.kind == "c" else stored.newbyteorder("=")
    try:
        samples = np.empty(math.prod(proxy.shape), dtype)
    except MemoryError as error:
        size = describe_shape(proxy.shape)
        raise InputError(f"The header claims {size} samples, more than fit in memory.") from error
    opener: Any = igzip.open if proxy.file_like.lower().endswith(".gz") else ImageOpener
    with opener(proxy.file_like, "rb") as file, np.errstate(over="ignore", invalid="ignore"):
        file.seek(proxy.offset)
        for start in range(0, samples.size, _BLOCK):
            target = samples[start : start + _BLOCK]
            raw = file.read(target.size * stored.itemsize)
            if len(raw) < target.size * stored.itemsize:
                raise EOFError("it ends before the last voxel")
            block = np.frombuffer(raw, stored)
            block = block * proxy.slope + proxy.inter if scaled else block
            target[:] = np.abs(block) if stored.kind == "c" else block
        file.read(1)  # gzip verifies its checksum only on reaching the end
    return samples


def write_image(path: str | Path, data: np.ndarray, like: Image | Grid) -> None:
    """Write `data` as .nii.gz on the grid of `like`. Floats become float32, booleans uint8."""
    dtype = {"f": np.dtype(np.float32), "b": np.dtype(np.uint8)}.get(data.dtype.kind, data.dtype)
    # A fresh header: the input's would bring its type, its scaling and text about the patient.
    header = nib.Nifti1Header() if max(data.shape) < 2**15 else nib.Nifti2Header()
    header.set_data_shape(data.shape)
    header.set_data_dtype(dtype)
    header.set_slope_inter(1, 0)
    _copy_geometry(like, header)
    samples = np.asarray(data, header.get_data_dtype()).reshape(-1, order="F")
    with Path(path).open("wb") as raw, igzip.IGzipFile("", "wb", 1, raw, mtime=0) as file:
        header.write_to(file)
        for start in range(0, samples.size, _BLOCK):
            file.write(np.ascontiguousarray(samples[start : start + _BLOCK]).data.cast("B"))


def _copy_geometry(like: Image | Grid, header: nib.Nifti1Header) -> None:
    if like.header is None:
        header.set_sform(like.affine, "scanner")
        header.set_qform(like.affine, "scanner")
        header.set_xyzt_units("mm")
        return
    # Field by field: viewers differ in which of the two transforms they believe.
    for field in ("qform_code", "sform_code", "srow_x", "srow_y", "srow_z"):
        header[field] = like.header[field]
    for field in ("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"):
        header[field] = like.header[field]
    header["pixdim"][:4] = like.header["pixdim"][:4]
    header["xyzt_units"] = like.header["xyzt_units"] & 0b111  # of space; volumes are not times


def describe_shape(shape: tuple[int, ...]) -> str:
    """Such as `144 × 144 × 21`."""
    return " × ".join(map(str, shape))
