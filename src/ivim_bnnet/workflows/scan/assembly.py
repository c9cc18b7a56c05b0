"""From pieces and the user's lists to a Scan: a value for each volume, less the excluded ones."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ivim_bnnet.arrays import as_numbers
from ivim_bnnet.errors import InputError
from ivim_bnnet.io.images.files import b_in_name, read_bval_columns, read_directions
from ivim_bnnet.io.images.gain import level_gain
from ivim_bnnet.io.images.joining import WORDS, join
from ivim_bnnet.io.images.piece import Piece
from ivim_bnnet.io.lists import read_list
from ivim_bnnet.io.nifti import describe_shape
from ivim_bnnet.io.text import naming
from ivim_bnnet.physics.acquisition import COLUMNS, Acquisition
from ivim_bnnet.physics.protocol import as_bvals, describe
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.checks.unlisted import count_advice

Columns = dict[str, np.ndarray]


class Lists(NamedTuple):
    """What the user says of the volumes: each a file, a typed list, numbers or None."""

    bval: Any = None
    bvec: Any = None
    te: Any = None
    averages: Any = None
    cval: Any = None

    def read(self, affine: np.ndarray) -> tuple[Columns, tuple[str, ...]]:
        """The columns, with directions in RAS, and notes on how they were read."""
        columns: Columns = {}
        notes: tuple[str, ...] = ()
        if _is_text(self.bval):
            columns, notes = read_bval_columns(self.bval, affine)
        elif self.bval is not None:
            columns["bvals"] = as_bvals(self.bval)
        if self.bvec is not None:
            columns["bvecs"] = read_directions(self.bvec, affine)
        for name, given in (("te", self.te), ("averages", self.averages), ("cvals", self.cval)):
            if _is_text(given):
                columns[name] = read_list(given, name)
            elif given is not None:
                columns[name] = as_numbers(given, WORDS[name]).ravel()
        return columns, notes


def _is_text(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def scan_of_curves(table: Scan, source: str, lists: Lists, excluded: Sequence[int]) -> Scan:
    """A table of curves has no grid, so its directions stay in their own frame."""
    count = len(table.acquisition)
    kept = _kept(count, excluded, source)
    columns = table.acquisition.columns | lists.read(np.diag([-1.0, 1, 1, 1]))[0]
    acquisition = Acquisition(**{n: _select(n, x, count, kept) for n, x in columns.items()})
    return replace(table.select(np.isin(np.arange(count), kept)), acquisition=acquisition)


def scan_of_pieces(
    pieces: list[Piece], lists: Lists, excluded: Sequence[int], kind: str, same_gain: bool
) -> tuple[Scan, str, str]:
    """The scan, and what to call it and its b-values in an error. `pieces` is used up.

    `kind` says what a piece is: a file or a series.
    """
    given, notes = lists.read(pieces[0].image.affine)
    piece_of = np.repeat(np.arange(len(pieces)), [piece.count for piece in pieces])
    if kind == "file" and (named := _named_bvals(pieces, given.get("bvals"))) is not None:
        given["bvals"] = named
        notes = (*notes, f"The b-values are from the names of the files: {describe(named)}.")
    whole = join(pieces, given)
    if lists.bval is not None:
        whole = replace(whole, bval_source=str(lists.bval) if _is_text(lists.bval) else "--bval")
    kept = _kept(whole.count, excluded, whole.source)
    acquisition, warnings = _acquisition(whole, kept, given)
    data = whole.image.data
    for target, volume in enumerate(kept):  # in place: a scan may fill most of the memory
        if target != volume:
            data[..., target] = data[..., volume]
    data = data[..., : kept.size]
    notes = (*whole.notes, *notes)
    if piece_of.any():
        said, doubts = _level(data, acquisition, piece_of[kept], kind, same_gain)
        plural = kind if kind.endswith("s") else f"{kind}s"
        joined = f"The scan was joined from {piece_of[-1] + 1} {plural}."
        notes, warnings = (*notes, " ".join([joined, *said])), warnings + doubts
    grid, warned = whole.image.grid, (*whole.warnings, *warnings)
    scan = Scan(data, acquisition, grid, numbers=kept, notes=notes, warnings=warned)
    return scan, whole.source, whole.bval_source


def _named_bvals(pieces: list[Piece], given: np.ndarray | None) -> np.ndarray | None:
    """Those of files such as b050.nii.gz, if nothing else gives them."""
    named = np.array([b_in_name(Path(piece.source)) for piece in pieces], float)
    if len(pieces) < 2 or np.isnan(named).any():
        return None
    if given is None:
        if not any("bvals" in piece.columns for piece in pieces):
            return named if all(piece.count == 1 for piece in pieces) else None
        given = pieces[0].columns.get("bvals", named)  # it may be a list for the whole folder
    if np.array_equal(np.sort(given), np.sort(named)) and not np.array_equal(given, named):
        raise InputError(
            f"By their names the files are in the order b = {', '.join(f'{b:g}' for b in named)}, "
            "but the list of b-values has another. Give both in the same order."
        )
    return None


def _level(
    data: np.ndarray, acquisition: Acquisition, piece_of: np.ndarray, kind: str, same_gain: bool
) -> tuple[list[str], list[str]]:
    if same_gain:
        return ["Their gain was given as the same."], []
    shells = acquisition.shells.member
    if kind == "file" and all(np.ptp(shells[piece_of == p]) == 0 for p in np.unique(piece_of)):
        # Converters split a series this way, and all of one series has one gain.
        return ["Each holds one b-value, so they are taken as one series, with one gain."], []
    return level_gain(data, acquisition, piece_of, kind)


def _kept(count: int, excluded: Sequence[int], source: str) -> np.ndarray:
    if beyond := [volume for volume in excluded if not 0 <= volume < count]:
        raise InputError(
            f"{source}: There is no volume {beyond[0]} to exclude. They count from 0 to "
            f"{count - 1}."
        )
    kept = np.setdiff1d(np.arange(count), excluded)
    if not kept.size:
        raise InputError(f"{source}: --exclude-volumes leaves no volume.")
    return kept


def _select(name: str, values: np.ndarray, count: int, kept: np.ndarray) -> np.ndarray:
    """The values of the kept volumes. A list may have the excluded ones or not."""
    if len(values) == kept.size or (len(values) == 1 and name not in ("bvals", "bvecs")):
        return values
    if kept[-1] < len(values) <= count:
        return values[kept]
    raise InputError(f"There are {len(values)} {WORDS[name]} for {count} volumes.")


def _acquisition(whole: Piece, kept: np.ndarray, given: Columns) -> tuple[Acquisition, list[str]]:
    if whole.count == 1:
        raise InputError(
            f"{whole.source}: The image is 3-D ({describe_shape(whole.image.data.shape[:3])}). A "
            "fit needs a 4-D image, or several files, with a volume for each b-value."
        )
    if (bvals := whole.columns.get("bvals")) is None:
        raise InputError(
            f"{whole.source}: There is no .bval file of the same name beside it. Give the "
            "b-values with --bval."
        )
    try:
        bvals = _select("bvals", bvals, whole.count, kept)
    except InputError:
        raise InputError(
            f"{whole.source} has {whole.count} volumes, but there are {bvals.size} b-values in "
            f"{whole.bval_source}. {count_advice(whole.image.data, bvals)}"
        ) from None
    with naming(whole.bval_source):
        columns, warnings = {"bvals": as_bvals(bvals)}, []
    for name in (name for name in COLUMNS if name in whole.columns):
        try:
            with naming(COLUMNS[name].option if name in given else whole.source):
                values = _select(name, whole.columns[name], whole.count, kept)
                columns[name] = getattr(Acquisition(bvals, **{name: values}), name)
        except InputError as error:
            # Ignoring echo times or flow weightings that differ would change the result.
            if name in given or (name in ("te", "cvals") and np.ptp(whole.columns[name]) > 0):
                raise
            warnings.append(f"The {WORDS[name]} were not used. {error.__cause__}")
    return Acquisition(**columns), warnings
