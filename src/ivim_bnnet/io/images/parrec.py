"""Philips PAR/REC, with the quantitative scaling and not the display's."""

import warnings
from pathlib import Path

import numpy as np
from nibabel import parrec

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.images.directions import trace_images
from ivim_bnnet.io.images.piece import Piece
from ivim_bnnet.io.nifti import Image, checked_shape
from ivim_bnnet.io.text import naming, read_text
from ivim_bnnet.physics.acquisition import shells_of
from ivim_bnnet.physics.protocol import describe

_MAX_HEADER = 100_000_000  # bytes: 300,000 slices
_MAGNITUDE = 0  # of `image_type_mr`; the others are real, imaginary, phase and maps
_COLUMNS = {"bvals": "diffusion_b_factor", "te": "echo_time", "averages": "number of averages"}
_DAMAGED = (parrec.PARRECError, OSError, ValueError, KeyError, IndexError, AttributeError)


def read_parrec_piece(path: Path) -> Piece:
    """The magnitude volumes, in the order of the file. `path` is the .PAR or the .REC."""
    header_file, pixel_file = _partner(path, ".par"), _partner(path, ".rec")
    lines = read_text(header_file, _MAX_HEADER).splitlines()
    with naming(path), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about versions that nibabel has not been tested with
        try:
            header = parrec.PARRECHeader(*parrec.parse_PAR_header(lines))
            shape = checked_shape(header.get_data_shape())
            # A row for each slice, a column for each volume.
            places = header.get_sorted_slice_indices().reshape((shape[2], -1), order="F")
            rows = header.image_defs[places]
            keep, notes = _measured(rows)
            data = _pixels(pixel_file, header, places[:, keep])
            affine = header.get_affine(origin="scanner")
        except InputError:
            raise
        except _DAMAGED as error:
            raise InputError(f"The PAR or REC file is truncated or damaged ({error}).") from error
    first = rows[0, keep]
    columns = {name: first[field].astype(float) for name, field in _COLUMNS.items()}
    if (vectors := _directions(first)).any():
        columns["bvecs"] = vectors
    return Piece(str(path), Image(data, affine), columns, str(path), warnings=notes)


def _partner(path: Path, suffix: str) -> Path:
    for other in (path.with_suffix(suffix.upper()), path.with_suffix(suffix)):
        if other.is_file():
            return other
    raise InputError(f"{path}: There is no {suffix.upper()} file of the same name beside it.")


def _directions(rows: np.ndarray) -> np.ndarray:
    """In RAS. The file has them towards posterior, superior and left."""
    if "diffusion" not in (rows.dtype.names or ()):
        return np.zeros((len(rows), 3))
    return rows["diffusion"] @ parrec.PSL_TO_RAS[:3, :3].T


def _measured(rows: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Which volumes are measurements, and what was left out."""
    for field in ("image_type_mr", "diffusion_b_factor", "echo_time"):
        if np.ptp(rows[field], axis=0).any():
            raise InputError(f"The slices of a volume differ in their {field}. Export it again.")
    keep = rows[0]["image_type_mr"] == _MAGNITUDE
    if not keep.any():
        raise InputError("It holds no magnitude images. Export those.")
    notes = [f"Left out {np.sum(~keep)} volumes that are not magnitude images."] * (not keep.all())
    shells = shells_of(rows[0]["diffusion_b_factor"]).nominal
    if (traces := keep & trace_images(shells, keep & _directions(rows[0]).any(axis=1))).any():
        notes.append(
            "Left out the trace images that the scanner computed from directions in the same "
            f"file: b = {describe(shells[traces])}."
        )
    return keep & ~traces, tuple(notes)


def _pixels(path: Path, header: parrec.PARRECHeader, places: np.ndarray) -> np.ndarray:
    """Volume by volume, as nibabel would scale the whole scan in float64."""
    stored = np.memmap(path, header.get_data_dtype(), "r", shape=header.get_rec_shape(), order="F")
    data = np.empty((*stored.shape[:2], *places.shape), np.float32, order="F")
    for volume, slices in enumerate(places.T):
        rows = header.image_defs[slices]
        offset = rows["rescale intercept"] / rows["rescale slope"]
        data[..., volume] = (stored[..., rows["index in REC file"]] + offset) / rows["scale slope"]
    return data
