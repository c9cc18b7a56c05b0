"""Reads an image file with the files beside it: b-values, directions and BIDS sidecars."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.bvals import BVAL_SUFFIXES, BVEC_SUFFIXES, beside, read_bvecs, read_gradients
from ivim_bnnet.io.images.directions import from_fsl
from ivim_bnnet.io.images.formats import format_of, stem_of
from ivim_bnnet.io.images.geometry import between, turned
from ivim_bnnet.io.images.piece import Piece
from ivim_bnnet.io.lists import read_list
from ivim_bnnet.io.nifti import Image, read_image
from ivim_bnnet.io.text import read_text
from ivim_bnnet.physics.acquisition import COLUMNS
lazy from ivim_bnnet.io.images.nrrd import read_nrrd_piece
lazy from ivim_bnnet.io.images.parrec import read_parrec_piece

_MAX_SIDECAR = 10_000_000  # bytes


@dataclass(frozen=True)
class ImageFiles:
    """An image and the files that describe it."""

    image: Path
    bval: Path | None = None
    bvec: Path | None = None
    cval: Path | None = None
    sidecars: tuple[Path, ...] = ()  # JSON; a later one overrides an earlier
    imaginary: Path | None = None  # where `image` is a real part

    @classmethod
    def around(cls, image: Path) -> ImageFiles:
        """Those that have the image's name."""
        if not image.is_file():
            return cls(image)
        named = image.with_name(f"{stem_of(image)}.nii")
        sidecar = named.with_suffix(".json")
        imaginary = image.with_name(image.name.replace("_part-real_", "_part-imag_"))
        return cls(
            image,
            bval=beside(named, *BVAL_SUFFIXES),
            bvec=beside(named, *BVEC_SUFFIXES),
            cval=beside(named, ".cval", ".cvals"),
            sidecars=(sidecar,) if sidecar.is_file() else (),
            imaginary=imaginary if imaginary != image and imaginary.is_file() else None,
        )


def read_piece(files: ImageFiles) -> Piece:
    """A list beside the image overrides its header, and both override a sidecar."""
    piece = _with_imaginary(_read(files.image), files)
    affine = piece.image.affine
    described, warnings = _from_sidecars(files.sidecars)
    columns, notes = described | piece.columns, piece.notes
    if files.bval is not None:
        listed, remarks = read_bval_columns(files.bval, affine, whole=False)
        columns, notes = columns | listed, (*notes, *remarks)
    if files.cval is not None:
        columns["cvals"] = read_list(files.cval, "cvals")
    if files.bvec is not None:
        try:
            columns["bvecs"] = read_directions(files.bvec, affine)
        except InputError:
            warnings.append("The .bvec file cannot be read, so the directions are unknown.")
    source = piece.bval_source if files.bval is None else str(files.bval)
    return Piece(piece.source, piece.image, columns, source, notes, (*piece.warnings, *warnings))


def read_bval_columns(
    source: str | Path, affine: np.ndarray, whole: bool = True
) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """b-values, with the directions and echo times that some tables have too, and notes."""
    table = read_gradients(source, whole)
    bvecs = table.bvecs
    if bvecs is not None and not table.in_scanner:
        bvecs = from_fsl(bvecs, affine)
    found = {"bvals": table.bvals, "bvecs": bvecs, "te": table.te}
    return {name: x for name, x in found.items() if x is not None}, table.notes


def read_directions(path: str | Path, affine: np.ndarray) -> np.ndarray:
    """(volumes, 3) in RAS, from a .bvec file or a table that has b-values too."""
    with suppress(InputError, KeyError):
        return read_bval_columns(Path(path), affine)[0]["bvecs"]
    return from_fsl(read_bvecs(path), affine)


def b_in_name(path: Path) -> float | None:
    """The 50 of `b050.nii.gz` or `dwi_b-50.nii`."""
    found = re.findall(
        r"(?i)(?<![a-z0-9])b(?:val)?[-_=]?(\d+(?:\.\d+)?)(?![a-z0-9])", stem_of(path)
    )
    return float(found[0]) if len(found) == 1 else None


def _read(path: Path) -> Piece:
    match format_of(path):
        case "nrrd":
            return read_nrrd_piece(path)
        case "parrec":
            return read_parrec_piece(path)
        case "dicom":
            raise InputError(f"{path}: For DICOM, give the folder that holds the series.")
    image = read_image(path)
    data = image.data if image.data.ndim == 4 else image.data[..., None]
    return Piece(str(path), replace(image, data=data))


def _with_imaginary(piece: Piece, files: ImageFiles) -> Piece:
    """A real part alone swings with the phase, which diffusion weighting makes random."""
    if files.imaginary is None:
        if part := re.search(r"_(part-(?:real|imag|phase))_", files.image.name):
            raise InputError(
                f"{files.image}: A {part[1]} image cannot be fitted alone. Give the part-mag "
                "image, or part-real with its part-imag beside it."
            )
        return piece
    real, other = piece.image, _read(files.imaginary).image
    imaginary = turned(other.data, between(other.affine, real.affine), real.data.shape)
    if imaginary is None or imaginary.shape != real.data.shape:
        raise InputError(f"{files.imaginary}: Its grid or volumes are not the real part's.")
    magnitude = Image(np.hypot(real.data, imaginary, dtype=np.float32), real.affine, real.header)
    note = "The magnitude was computed from the real and imaginary parts."
    return replace(piece, image=magnitude, notes=(*piece.notes, note))


def _from_sidecars(paths: tuple[Path, ...]) -> tuple[dict[str, np.ndarray], list[str]]:
    fields: dict[str, Any] = {}
    try:
        for path in paths:
            fields |= json.loads(read_text(path, _MAX_SIDECAR))
        columns = {
            name: np.array(fields[key], float).ravel()
            for name, key in (("te", "EchoTime"), ("averages", "NumberOfAverages"))
            if fields.get(key) is not None
        }
    except ValueError, TypeError, RecursionError:
        return {}, ["The .json sidecar cannot be read, so its echo time is unknown."]
    if "te" in columns:  # BIDS asks for seconds, but some write milliseconds
        seconds = columns["te"] < COLUMNS["te"].low
        columns["te"] = np.where(seconds, 1000 * columns["te"], columns["te"]).round(6)
    return columns, []
