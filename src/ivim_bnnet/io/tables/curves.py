"""Tables of signal curves, with the b-values in the first column or in the header."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.text import is_number, naming, read_rows, to_numbers
from ivim_bnnet.physics.protocol import as_bvals

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
_MISSING = {"", "-", ".", "na", "n/a", "nan", "#n/a", "#nv", "#div/0!", "null", "none"}
# 50, b50, b = 50, b_50, b50 (s/mm²). Programs append .1, .2 to repeated headings: that is jitter.
_B_HEADING = re.compile(r"(?i)(?:b(?:[-_ ]?val(?:ue)?)?[\s=_:]*)?(-?[\d.,e+-]+)\W*(?:s/mm.{0,3})?")

_B_COLUMN = re.compile(r"(?i)b(?:[-_ ]?(?:val(?:ue)?s?|factor))?\W*(?:s/mm.{0,3})?")
_UNIT = re.compile(r"(?i)\W*(?:s/mm.{0,2}|a\.?u|units?)?\W*")

Cells = list[list[str]]


@dataclass(frozen=True, eq=False)
class Curves:
    """`signals` is (curves, volumes), with NaN for a missing cell."""

    names: list[str]
    bvals: np.ndarray
    signals: np.ndarray


def read_curves(path: str | Path) -> Curves:
    """Read a CSV or TSV file that holds a curve in each column, or one in each row."""
    rows = read_rows(path)
    with naming(path):
        cells = _b_column_first(_body(rows))
        readings, errors = [], []
        for layout in (cells, [list(column) for column in zip(*cells, strict=True)]):
            try:
                if curves := _curves_in_rows(layout):
                    readings.append(curves)
            except InputError as error:
                errors.append(error)
        # With numbers for names, or no names, either edge could hold the b-values. Signals fall.
        readings.sort(key=_trend)
        trends = [*map(_trend, readings), 1.0]
        if not readings or (errors and trends[0] > -0.3):
            raise errors[-1] if errors else InputError(f"No b-values were found. {_LAYOUT}")
        if trends[0] > 0.7:
            raise InputError(f"The signals rise with what was taken for b-values. {_LAYOUT}")
        if len(readings) == 2 and trends[0] > min(trends[1] - 0.2, -0.3):
            raise InputError(
                f"Both the first row and the first column could be the b-values. {_LAYOUT}"
            )
    return readings[0]


_LAYOUT = (
    "Put the b-values in the first column, under a header that names each curve, or in the header, "
    "above rows that each start with a name."
)


def _body(rows: Cells) -> Cells:
    """The table without titles above it, notes below it and empty columns."""
    filled = [sum(map(bool, row)) for row in rows]
    numeric = [i for i, row in enumerate(rows) if filled[i] >= 2 and any(map(is_number, row))]
    # A title may hold a number too, but it is shorter than the rows below.
    usual = np.median([filled[i] for i in numeric]) if numeric else 0
    start = next((i for i in numeric if _is_data(rows[i]) and filled[i] > usual / 2), None)
    if start is None:
        raise InputError(f"There is no table of numbers in it. {_LAYOUT}")
    above = [row for row in rows[:start] if not all(map(_UNIT.fullmatch, row))][-1:]
    rows = rows[start : numeric[-1] + 1]
    if above and sum(map(bool, above[0])) >= filled[start] - 1 and not _is_b_header(rows):
        rows = above + rows
    width = max(map(len, rows))
    rows = [row + [""] * (width - len(row)) for row in rows]
    keep = [any(column) for column in zip(*rows, strict=True)]
    return [[cell for cell, kept in zip(row, keep, strict=True) if kept] for row in rows]


def _b_column_first(cells: Cells) -> Cells:
    """Where a column is headed b, put it first and drop those of remarks or of row numbers."""
    columns = [list(column) for column in zip(*cells, strict=True)]
    named = [c for c in columns if _B_COLUMN.fullmatch(c[0]) and all(map(is_number, c[1:]))]
    if not named:
        return cells
    counts = [[str(first + i) for i in range(len(cells) - 1)] for first in (0, 1)]
    curves = [
        column
        for column in columns
        if column is not named[0] and column[1:] not in counts and any(map(is_number, column[1:]))
    ]
    return [list(row) for row in zip(named[0], *curves, strict=True)]


def _is_data(row: list[str]) -> bool:
    numbers = sum(map(is_number, row))
    return numbers >= 2 or (numbers == 1 and bool(_B_HEADING.fullmatch(row[0])))


def _is_b_header(rows: Cells) -> bool:
    """Whether the first row of numbers is itself the header: the rows below it have names."""
    names = [row[0] for row in rows[1:]]
    named = any(name and not _B_HEADING.fullmatch(name) for name in names)
    return named and any(_B_HEADING.fullmatch(c) and not c.strip("0.,") for c in rows[0][1:])


def _curves_in_rows(cells: Cells) -> Curves | None:
    """The table read as a header of b-values above a curve in each row; None if it is not that."""
    header, *rows = cells
    matches = [_B_HEADING.fullmatch(cell) for cell in header]
    headings = [match[1] if match and is_number(match[1]) else None for match in matches]
    labels = next((i for i, heading in enumerate(headings) if heading), len(header))
    given = [heading for heading in headings if heading]
    if not rows or len(given) < max(2, len(header) / 2):
        return None
    # Before the b-values come the headings of names, but none of them is blank or half a number.
    odd = [cell for cell in header[1:labels] if cell.lower() in _MISSING or re.search(r"\d", cell)]
    odd += [cell for cell, b in zip(header[labels:], headings[labels:], strict=True) if not b]
    if odd:
        raise InputError(f"Among the b-values is {odd[0][:40]!r}, which is not a number.")
    names = [" ".join(filter(None, row[:labels])) or str(i) for i, row in enumerate(rows, 1)]
    words = [cell for row in rows for cell in row[labels:]]
    present = np.array([is_number(word) for word in words])
    for i in np.flatnonzero(~present):
        if words[i].lower() not in _MISSING:
            curve, volume = divmod(i, len(given))
            raise InputError(
                f"Curve {names[curve][:40]!r} holds {words[i][:40]!r} at b = {given[volume]}, "
                "which is not a number."
            )
    signals = np.full(len(words), np.nan)
    signals[present] = to_numbers([word for word, ok in zip(words, present, strict=True) if ok])
    return Curves(names, as_bvals(to_numbers(given)), signals.reshape(len(rows), -1))


def _trend(curves: Curves) -> float:
    """The mean rank correlation of signal and b-value: near -1 for curves that decay."""
    values = np.vstack([curves.bvals, np.nan_to_num(curves.signals)])
    ranks = values.argsort(axis=1, kind="stable").argsort(axis=1) - (values.shape[1] - 1) / 2
    return float(np.mean(ranks[1:] @ ranks[0]) / (ranks[0] @ ranks[0]))
