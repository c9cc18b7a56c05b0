"""Makes one scan of its pieces and of the lists that the user gives."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.images.geometry import between, departure, turned
from ivim_bnnet.io.images.piece import Piece
from ivim_bnnet.io.nifti import checked_shape, describe_shape
from ivim_bnnet.physics.acquisition import COLUMNS
from ivim_bnnet.physics.protocol import MAX_VOLUMES

WORDS = {"bvals": "b-values"} | {name: column.words for name, column in COLUMNS.items()}


def check_size(pieces: Sequence[Piece], unread: int = 0) -> None:
    """Refuse pieces that, with a volume from each unread one, pass the limits of one image."""
    count = sum(piece.count for piece in pieces) + unread
    if count > MAX_VOLUMES:
        raise InputError(f"The scan has at least {count} volumes; the limit is {MAX_VOLUMES}.")
    checked_shape((*pieces[0].image.data.shape[:3], count))


def join(pieces: list[Piece], given: Mapping[str, np.ndarray]) -> Piece:
    """One piece with every volume, in which `given` columns override the pieces' own.

    It empties `pieces`, so that each is freed as soon as it has been copied.
    """
    first, counts = pieces[0], [piece.count for piece in pieces]
    if len(pieces) == 1:
        return replace(first, columns={**pieces.pop().columns, **given})
    columns, warnings = _columns(pieces, given)
    columns |= {name: _spread(values, counts) for name, values in given.items()}
    notes = tuple(dict.fromkeys(note for piece in pieces for note in piece.notes))
    warnings[:0] = dict.fromkeys(warning for piece in pieces for warning in piece.warnings)
    data = np.empty((*first.image.data.shape[:3], sum(counts)), np.float32, order="F")
    for end, count in zip(np.cumsum(counts), counts, strict=True):
        data[..., end - count : end] = _on_grid(pieces.pop(0), first)
    source = f"{first.source} with {len(counts) - 1} more"
    return Piece(source, replace(first.image, data=data), columns, source, notes, tuple(warnings))


def _spread(values: np.ndarray, counts: list[int]) -> np.ndarray:
    """A list may have a value for each piece, or describe any one of them, if not both."""
    one_each, all_alike = len(values) == len(counts), set(counts) == {len(values)}
    if one_each == all_alike:
        return values
    return np.repeat(values, counts, axis=0) if one_each else np.concatenate([values] * len(counts))


def _on_grid(piece: Piece, first: Piece) -> np.ndarray:
    shape, own = first.image.data.shape[:3], piece.image.data.shape[:3]
    mapping = between(piece.image.affine, first.image.affine)
    data = turned(piece.image.data, mapping, shape)
    if data is None:
        cause = f"it has {describe_shape(own)} voxels, not {describe_shape(shape)}"
        if own == shape:
            cause = f"it lies up to {departure(mapping, shape):.3g} voxels away"
        raise InputError(
            f"{piece.source} is on another grid than {first.source}: {cause}. The pieces of one "
            "scan must share their grid."
        )
    return data


def _columns(
    pieces: list[Piece], given: Mapping[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The columns that every piece has."""
    columns, warnings = {}, []
    for name in (name for name in WORDS if name not in given):
        known = [_whole(piece, name) for piece in pieces]
        present = [values for values in known if values is not None]
        if len(present) == len(pieces):
            columns[name] = np.concatenate(present)
        elif (shared := _shared(pieces, name)) is not None:
            columns[name] = shared
        elif _needed(pieces, name, present):
            lacking = next(p for p, values in zip(pieces, known, strict=True) if values is None)
            option = COLUMNS[name].option if name in COLUMNS else "--bval"
            raise InputError(
                f"{lacking.source}: It does not have {WORDS[name]} for its {lacking.count} "
                f"volumes. Give those of all the pieces with {option}."
            )
        elif present and name != "te":
            warnings.append(f"Only some pieces give their {WORDS[name]}, so none are used.")
    return columns, warnings


def _shared(pieces: list[Piece], name: str) -> np.ndarray | None:
    """A list for all the pieces, as in a file called `bvals` in their folder."""
    lists = [piece.columns.get(name, np.zeros(0)) for piece in pieces]
    complete = len(lists[0]) == sum(piece.count for piece in pieces)
    return lists[0] if complete and all(np.array_equal(x, lists[0]) for x in lists) else None


def _needed(pieces: list[Piece], name: str, present: list[np.ndarray]) -> bool:
    """Whether a column that only some pieces have whole would change the result."""
    if name == "te":
        return bool(present) and np.ptp(np.round(np.concatenate(present))) > 0
    return name in ("bvals", "cvals") and any(name in piece.columns for piece in pieces)


def _whole(piece: Piece, name: str) -> np.ndarray | None:
    """A piece's column, if it has a value for each volume."""
    values = piece.columns.get(name)
    if name == "bvecs" and values is None and not piece.columns.get("bvals", np.ones(1)).any():
        return np.zeros((piece.count, 3))  # b = 0 has no direction
    if values is not None and values.shape == (1,):
        return np.repeat(values, piece.count)
    return values if values is not None and len(values) == piece.count else None
