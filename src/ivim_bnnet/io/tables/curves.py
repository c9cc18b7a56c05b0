"""Tables of signal curves. Headings decide where the b-values are; without one, the signals do."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.tables.body import LAYOUT, find_body
from ivim_bnnet.io.tables.columns import Reading, TableColumn, read_columns, sort_columns
from ivim_bnnet.io.tables.headings import b_value_in, kinds_of
from ivim_bnnet.io.tables.reader import WORKBOOK_SUFFIXES, read_table
from ivim_bnnet.io.text import counts_rows, is_missing, is_number, naming
from ivim_bnnet.scan import Scan

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", *WORKBOOK_SUFFIXES, ".xls", ".ods")

Cells = list[list[str]]


def read_curves(path: str | Path) -> Scan:
    """Read a table with a curve in each column, one in each row, or one below another."""
    table = read_table(path)
    with naming(path):
        body = find_body(table)
        reading = _choose(body.rows)
    bvals, count = reading.acquisition.bvals, len(reading.names)
    notes = [
        f"Read the table ({table.form}) as {count} curve{'s' * (count > 1)} at {bvals.size} "
        f"b-values from {bvals.min():g} to {bvals.max():g}.",
        *reading.notes,
    ]
    if reading.empty:
        notes.append(f"Empty cells, which count as missing samples: {reading.empty}.")
    if lines := body.skipped:
        listed = ", ".join(map(str, lines[:10])) + (", ..." if len(lines) > 10 else "")
        notes.append(f"Lines taken for titles, units or comments: {listed}.")
    names = tuple(reading.names)
    return Scan(reading.signals, reading.acquisition, names=names, notes=(" ".join(notes),))


def _choose(rows: Cells) -> Reading:
    columns = [list(column) for column in zip(*rows, strict=True)]
    if len(rows) < 2 or len(columns) < 2:
        raise InputError(f"No b-values were found. {LAYOUT}")
    down, across = _heads_b(kinds_of(rows[0]), columns), _heads_b(_row_kinds(rows), rows)
    if down != across:
        reading = _in_columns(columns) if down else _in_rows(rows)
        if len(reading.acquisition) > 3 and _trends(reading).mean() > 0.7:
            raise InputError("The signals rise with the b-values. Are those in the wrong order?")
        return reading

    # With numbers for names, or no names, either edge could hold the b-values. Signals fall.
    readings, errors = [], []
    for read, cells in ((_in_rows, rows), (_in_columns, columns)):
        if _has_b_edge(rows) if read is _in_rows else _has_b_column(columns):
            try:
                readings.append(read(cells))
            except InputError as error:
                errors.append(error)
    readings.sort(key=lambda reading: _trends(reading).mean())
    trends = [*(_trends(reading).mean() for reading in readings), 1.0]
    if not readings or (errors and trends[0] > -0.3):
        raise errors[-1] if errors else InputError(f"No b-values were found. {LAYOUT}")
    if trends[0] > 0.7:
        raise InputError(f"The signals rise with what was taken for b-values. {LAYOUT}")
    if len(readings) == 2 and trends[0] > min(trends[1] - 0.2, -0.3):
        raise InputError(f"Both the first row and the first column could be the b-values. {LAYOUT}")
    best = readings[0]
    # Row numbers before the b-values, or more b-values beside them, would pass for a curve.
    for name, signal, trend in zip(best.names, best.signals, _trends(best), strict=True):
        if not down and trend > 0.99 and np.nanmin(signal) < 0.1 * np.nanmax(signal):
            raise InputError(f"{name[:40]!r} rises as b-values do. Head the b-values with b.")
    return best


def _row_kinds(rows: Cells) -> list[str | None]:
    """Below a header of b-values, a row called B is a curve."""
    kinds = kinds_of([row[0] for row in rows])
    if kinds[0] != "bvals" and _has_b_edge(rows) and not _numbers_rows(rows[0]):
        return [None if kind == "bvals" else kind for kind in kinds]
    return kinds


def _heads_b(kinds: list[str | None], lines: Cells) -> bool:
    """Whether a row or column is headed b, and holds numbers."""
    return any(
        kind == "bvals" and 2 * sum(map(is_number, line[1:])) > len(line) - 1 - line.count("")
        for kind, line in zip(kinds, lines, strict=True)
    )


def _has_b_edge(rows: Cells) -> bool:
    found = sum(b_value_in(cell) is not None for cell in rows[0])
    return found >= max(2, len(rows[0]) / 2) or found > 3


def _has_b_column(columns: Cells) -> bool:
    first = next((column for column in columns if not _numbers_rows(column)), [])
    return sum(b_value_in(cell) is not None for cell in first) >= max(2, len(first) / 2)


def _numbers_rows(line: list[str]) -> bool:
    return len(line) > 3 and counts_rows(line if is_number(line[0]) else line[1:])


def _in_columns(columns: Cells) -> Reading:
    """A curve in each column, or several below each other."""
    headings = [column[0] for column in columns]
    kinds = kinds_of(headings)
    if _heads_b(kinds, columns):
        found = [TableColumn(c[0], kind, c[1:]) for c, kind in zip(columns, kinds, strict=True)]
        return read_columns(sort_columns(found), "The b-values are the column headed b")
    at = next(i for i, column in enumerate(columns) if not _numbers_rows(column))
    start = 0 if b_value_in(headings[at]) or _lacks_a_value(headings[at]) else 1
    if not start:  # no header
        kinds = [None] * len(columns)
        headings = [str(max(i - at, 0)) for i in range(len(columns))]
    found = [TableColumn(h, k, c[start:]) for h, k, c in zip(headings, kinds, columns, strict=True)]
    found[at] = TableColumn("b", "bvals", [b_value_in(cell) or cell for cell in found[at].cells])
    return read_columns(sort_columns(found), f"The b-values are column {at + 1}")


def _lacks_a_value(cell: str) -> bool:
    return bool(cell) and is_missing(cell)


def _in_rows(rows: Cells) -> Reading:
    """A curve in each row, with the b-values in the header or in a row headed b."""
    kinds = _row_kinds(rows)
    at = kinds.index("bvals") if "bvals" in kinds else int(_numbers_rows(rows[0]))
    header = rows[at]
    bvals = [b_value_in(cell) for cell in header]
    given = [i for i, b in enumerate(bvals) if b]
    if not given:
        raise InputError(f"No b-values were found. {LAYOUT}")
    others = [i for i, b in enumerate(bvals) if not b]
    for i in others:
        # Beside the b-values stand the headings of names, but none is blank or half a number.
        numeric = any(is_number(row[i]) for row in rows[at + 1 :])
        if (i > given[0] and (numeric or i < given[-1])) or (
            0 < i < given[0] and numeric and (is_missing(header[i]) or re.search(r"\d", header[i]))
        ):
            raise InputError(f"Among the b-values is {header[i][:40]!r}, which is not a number.")
    # Row numbers name the curves only where nothing else does.
    indices = [i for i in others if kinds_of(header)[i] == "index"]
    counters = [i for i in indices if counts_rows([row[i] for row in rows[at + 1 :]])]
    labels = [i for i in others if i not in counters] or others
    columns, count = [], 0
    for number, (row, kind) in enumerate(zip(rows, kinds, strict=True)):
        name = " ".join(filter(None, (row[i] for i in labels)))
        column = TableColumn(
            name, None if kind in ("key", "index") else kind, [row[i] for i in given]
        )
        if number == at or kind == "bvals":
            column = TableColumn("b", "bvals", [b_value_in(cell) or cell for cell in column.cells])
        elif number < at and (_numbers_rows(row) or not any(map(is_number, column.cells))):
            column = replace(column, kind="other")
        elif column.kind is None:
            count += 1
            column = replace(column, heading=name or str(count))
        columns.append(column)
    return read_columns(columns, f"The b-values are {'a row' if at else 'the header'}")


def _trends(reading: Reading) -> np.ndarray:
    """Each curve's rank correlation of signal and b-value: near -1 for one that decays."""
    bvals = reading.acquisition.bvals
    present = np.isfinite(reading.signals)
    count = present.sum(axis=1, keepdims=True)

    def ranks(values: np.ndarray) -> np.ndarray:
        order = np.where(present, values, np.inf).argsort(axis=1, kind="stable").argsort(axis=1)
        return (order - (count - 1) / 2) * present

    signal, b = ranks(reading.signals), ranks(bvals)
    return np.sum(signal * b, axis=1) / np.maximum(np.sum(b * b, axis=1), 0.5)
