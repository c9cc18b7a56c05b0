"""NRRD files, as 3D Slicer and DWIConvert write them."""

import re
import zlib
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import nrrd
import numpy as np
from isal import igzip, isal_zlib

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.images.piece import Piece
from ivim_bnnet.io.nifti import Image, checked_shape
from ivim_bnnet.io.text import decode, naming

_MAX_HEADER = 5_000_000  # bytes
_BLOCK = 1 << 20  # bytes
_ELSEWHERE = {"data file", "datafile", "line skip", "lineskip", "byte skip", "byteskip"}
_TO_RAS = {
    ("right-anterior-superior", "ras"): (1, 1, 1),
    ("left-anterior-superior", "las"): (-1, 1, 1),
    ("left-posterior-superior", "lps"): (-1, -1, 1),
}
_MALFORMED = (nrrd.NRRDError, ValueError, LookupError, StopIteration)
_DAMAGED: Any = (*_MALFORMED, OSError, EOFError, zlib.error, isal_zlib.error)


def read_nrrd(path: Path) -> tuple[Image, dict[str, Any]]:
    """The image, (x, y, z, volumes), and the fields of its header."""
    with naming(path):
        try:
            with path.open("rb") as file:
                text, *rest = re.split(rb"(\r?\n\r?\n)", file.read(_MAX_HEADER), maxsplit=1)
                # Given bytes, pynrrd would drop the letters of a name that are not ASCII.
                fields = nrrd.read_header(decode(text).split("\n"))
                order, affine = _geometry(fields)
                shape = checked_shape(tuple(int(fields["sizes"][axis]) for axis in order))
                file.seek(len(text) + len(rest[0] if rest else b""))
                data = _samples(fields, file, path)
        except InputError:
            raise
        except _DAMAGED as error:
            raise InputError(f"This is not a NRRD image, or is cut off ({error}).") from error
    data = data.transpose(order).reshape((*shape[:3], -1), order="A")
    native = data.astype(data.dtype.newbyteorder("="), copy=not data.flags.writeable)
    return Image(native, affine), fields


def _samples(fields: dict[str, Any], file: BinaryIO, path: Path) -> np.ndarray:
    """pynrrd would hold a gzip stream's content twice, and unpack more than the header claims."""
    if fields["encoding"] not in ("gzip", "gz") or fields.keys() & _ELSEWHERE:
        return nrrd.read_data(fields, file, str(path))
    one = {**fields, "encoding": "raw", "dimension": 1, "sizes": np.array([1])}
    data = np.empty(fields["sizes"].prod(), nrrd.read_data(one, BytesIO(bytes(8))).dtype)
    with igzip.open(file) as stream:
        for block in np.array_split(data.view(np.uint8), 1 + data.nbytes // _BLOCK):
            if stream.readinto(block) < block.size:
                raise EOFError("it ends before the last voxel")
        if stream.read(1):  # gzip also verifies its checksum on reaching the end
            raise ValueError("it holds more voxels than its header says")
    return data.reshape(fields["sizes"], order="F")


def _signs(fields: dict[str, Any]) -> np.ndarray:
    space = str(fields.get("space", "")).lower().removesuffix("-time")
    signs = next((signs for names, signs in _TO_RAS.items() if space in names), None)
    if signs is None or not {"space directions", "space origin"} <= fields.keys():
        raise InputError(
            "The header lacks the orientation or position in the patient (`space`, `space "
            "directions`, `space origin`), so left cannot be told from right. Save it again with "
            "the geometry of its scan."
        )
    return np.array(signs)


def _geometry(fields: dict[str, Any]) -> tuple[list[int], np.ndarray]:
    """The file's axes with those of space first, and the affine of these."""
    signs, steps = _signs(fields), np.array(fields["space directions"], float)[:, :3]
    spatial = np.nan_to_num(steps).any(axis=1)
    if spatial.sum() != 3:
        raise InputError(f"The image has {spatial.sum()} axes of space, not three.")
    affine = np.eye(4)
    affine[:3] = signs[:, None] * np.column_stack([*steps[spatial], fields["space origin"][:3]])
    if not np.isfinite(affine).all():
        raise InputError("The header's geometry is not finite.")
    return np.argsort(~spatial, kind="stable").tolist(), affine


def read_nrrd_piece(path: Path) -> Piece:
    """A scan, with the b-values and directions of NA-MIC's DWMRI fields where it has them."""
    image, fields = read_nrrd(path)
    if "DWMRI_b-value" not in fields:
        return Piece(str(path), image)
    with naming(path):
        try:
            weights, vectors = _weighting(fields, image.data.shape[3])
            bvals = float(fields["DWMRI_b-value"]) * weights / (weights.max() or 1)
        except (KeyError, ValueError) as error:
            raise InputError(f"The header's DWMRI fields cannot be read ({error}).") from error
    frame = np.array(fields.get("measurement frame", np.eye(3)), float)  # a row for each axis
    columns = {"bvals": bvals.round(3), "bvecs": vectors @ frame * _signs(fields)}
    return Piece(str(path), image, columns, str(path))


def _weighting(fields: dict[str, Any], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Numbers in proportion to each volume's b-value, and directions of length 1 or 0."""
    matrices: list[np.ndarray] = []
    while len(matrices) < count:
        number = f"{len(matrices):04}"
        if text := fields.get(f"DWMRI_B-matrix_{number}"):
            matrix = np.array(text.split(), float)[[[0, 1, 2], [1, 3, 4], [2, 4, 5]]]
        else:
            vector = np.array(fields[f"DWMRI_gradient_{number}"].split(), float).reshape(3)
            matrix = np.outer(vector, vector)
        matrices += [matrix] * min(max(int(fields.get(f"DWMRI_NEX_{number}", 1)), 1), count)
    values, vectors = np.linalg.eigh(np.array(matrices[:count]))
    weights = values.sum(axis=1)
    return weights, vectors[:, :, 2] * (weights > 0)[:, None]
