"""Curves from columns whose headings say what they hold: wide, long or side by side."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import compress, pairwise, product

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.tables.body import LAYOUT
from ivim_bnnet.io.tables.reader import MAX_CELLS
from ivim_bnnet.io.text import counts_rows, is_missing, is_number, to_numbers
from ivim_bnnet.physics.acquisition import COLUMNS, Acquisition
from ivim_bnnet.physics.protocol import MAX_VOLUMES, within_jitter

_PER_VOLUME = ("bvals", "te", "cvals", "averages", "x", "y", "z")


@dataclass(frozen=True)
class TableColumn:
    """`kind` is from `kinds_of`; a column without one is a curve, unless its cells say not."""

    heading: str
    kind: str | None
    cells: list[str]


@dataclass(eq=False)
class Reading:
    """One way to read a table. `signals` is (curves, volumes), with NaN for an empty cell."""

    names: list[str]
    acquisition: Acquisition
    signals: np.ndarray
    empty: int  # cells
    notes: list[str] = field(default_factory=list)


def sort_columns(columns: list[TableColumn]) -> list[TableColumn]:
    """Tell row numbers, labels and remarks from curves, by what the cells hold."""
    first = next(i for i, column in enumerate(columns) if column.kind == "bvals")
    bvals = _values(columns[first])
    return [
        column if column.kind in (*_PER_VOLUME, "other") else _sorted(column, bvals, i < first)
        for i, column in enumerate(columns)
    ]


def _sorted(column: TableColumn, bvals: np.ndarray, before_b: bool) -> TableColumn:
    labels = _unmerged(column.cells, bvals)
    given = [cell for cell in column.cells if not is_missing(cell)]
    text = 2 * sum(map(is_number, given)) < len(given)
    # A column headed ROI may hold a region's signal. Its label would be the same for several b.
    repeated = 0 < 2 * len(set(labels) - {""}) <= len(set(zip(labels, bvals, strict=True)))
    if column.kind == "key" and repeated:
        if "" in labels:
            raise InputError(f"The column {column.heading[:40]!r} has an empty cell. Fill it in.")
        return replace(column, cells=labels)
    if _divides_into_curves(labels, bvals):
        return replace(column, kind="key" if text else "divider", cells=labels)
    if text or counts_rows(column.cells) or (before_b and column.kind in ("index", "key")):
        return replace(column, kind="other")
    if not column.heading:
        raise InputError(f"The column that starts with {column.cells[0]!r} has no heading.")
    return replace(column, kind=None)


def _unmerged(cells: list[str], bvals: np.ndarray) -> list[str]:
    """Merged cells label a curve in its first row only."""
    if any(cell and b != bvals[0] for cell, b in zip(cells, bvals, strict=True)):
        return cells
    above = ""
    return [above := cell or above for cell in cells]


def _divides_into_curves(labels: list[str], bvals: np.ndarray) -> bool:
    """Whether rows of one label make a curve: several b-values, from the lowest up."""
    groups = defaultdict(set)
    for label, b in zip(labels, bvals, strict=True):
        groups[label].add(b)
    lowest = np.nanmin(bvals)
    whole = all(len(b) > 2 and within_jitter(min(b), lowest) for b in groups.values())
    return whole and len(groups) > 1 and "" not in groups


def read_columns(columns: list[TableColumn], layout: str) -> Reading:
    """The curves of sorted columns. `layout` says how they lie, for the user."""
    rows_of, keys = _groups(columns)
    blocks = _blocks(columns)
    curves = [(block, curve) for block, own in enumerate(blocks) for curve in own[1]]
    if not curves:
        raise InputError(f"There is no column of signals beside the b-values. {LAYOUT}")
    signals = _signals([(curve, blocks[block][0]["bvals"]) for block, curve in curves])

    # Curves with b-values of their own share the volumes that they have in common.
    volumes: dict[tuple[float, ...], int] = {}
    settings = [np.column_stack([*map(_values, own.values())]) for own, _ in blocks]
    places = {}
    for block, (own, _) in enumerate(blocks):
        measured = np.isfinite(signals[[of == block for of, _ in curves]]).any(axis=0)
        _require_settings(own, settings[block], measured)
        for label, rows in rows_of.items():
            rows = [row for row in rows if np.isfinite(settings[block][row]).all()]
            seen: Counter[tuple[float, ...]] = Counter()
            at = []
            for setting in map(tuple, settings[block][rows].tolist()):
                seen[setting] += 1
                at.append(volumes.setdefault((*setting, seen[setting]), len(volumes)))
            places[block, label] = rows, at
    if len(volumes) > MAX_VOLUMES or len(volumes) * len(curves) * len(rows_of) > MAX_CELLS:
        raise InputError(
            f"The curves have {len(volumes)} different volumes between them. The limits are "
            f"{MAX_VOLUMES}, and {MAX_CELLS:,} for volumes times curves."
        )

    names, table, empty = [], np.full((len(rows_of) * len(curves), len(volumes)), np.nan), 0
    for row, (label, (i, (block, curve))) in enumerate(product(rows_of, enumerate(curves))):
        rows, at = places[block, label]
        table[row, at] = signals[i, rows]
        empty += int(np.isnan(signals[i, rows]).sum())
        names.append(" ".join([*label, curve.heading] if len(curves) > 1 or not keys else label))
    known = dict(zip(blocks[0][0], np.array(list(volumes)).T, strict=False))
    axes = [known.pop(axis) for axis in "xyz" if axis in known]
    acquisition = Acquisition(**known, bvecs=np.column_stack(axes) if len(axes) == 3 else None)
    notes = [layout + (f", told apart by {_listed(keys)}." if keys else ".")]
    if len(blocks) > 1:
        notes.append("Each curve has the b-values of its own column headed b.")
    notes += [
        f"The {COLUMNS[name].words} are from the table."
        for name in acquisition.columns
        if name in COLUMNS
    ]
    if unused := [c for c in columns if c.kind in ("other", "divider") and c not in keys]:
        notes.append(f"Not fitted, as row numbers, remarks or statistics: {_listed(unused)}.")
    return Reading(_distinct(names), acquisition, table, empty, notes)


def _groups(
    columns: list[TableColumn],
) -> tuple[dict[tuple[str, ...], list[int]], list[TableColumn]]:
    """The rows of each curve of a long table by its labels, and the columns that hold those."""

    def count(keys: list[TableColumn]) -> int:
        return len(set(zip(*(key.cells for key in keys), strict=True)))

    keys = [column for column in columns if column.kind == "key"]
    for column in columns:  # a subject's age divides the rows too, but no further
        if column.kind == "divider" and count([*keys, column]) > count(keys):
            keys.append(column)
    rows_of = defaultdict(list)
    for row in range(len(columns[0].cells)):
        rows_of[tuple(key.cells[row] for key in keys)].append(row)
    if keys and min(map(len, rows_of.values())) < 3 <= max(map(len, rows_of.values())):
        label = min(rows_of, key=lambda label: len(rows_of[label]))
        raise InputError(
            f"The curve {' '.join(label)[:40]!r} has fewer than three rows. If that is a misspelt "
            "label, mend it. If it is a total or a remark, delete it."
        )
    return rows_of, keys


def _blocks(columns: list[TableColumn]) -> list[tuple[dict[str, TableColumn], list[TableColumn]]]:
    """For each column of b-values, what is known of its volumes by kind, and its curves."""
    columns = [column for column in columns if column.kind in (None, *_PER_VOLUME)]
    starts = [i for i, column in enumerate(columns) if column.kind == "bvals"]
    cuts = starts[1:] if columns[-1].kind != "bvals" else [i + 1 for i in starts[:-1]]
    parts = [columns[i:j] for i, j in pairwise([0, *cuts, len(columns)])]
    blocks = [
        (
            {kind: c for kind in _PER_VOLUME for c in part if c.kind == kind},
            [c for c in part if c.kind is None],
        )
        for part in parts
    ]
    alike = all(own.keys() == blocks[0][0].keys() and curves for own, curves in blocks)
    at_an_end = "bvals" in (columns[0].kind, columns[-1].kind)
    if len(blocks) > 1 and not (alike and at_an_end):
        raise InputError(
            "Several columns are headed as b-values, and it is unclear which curves go with each. "
            "Keep one, or put each before its own curves."
        )
    if sum(len(own) + len(curves) for own, curves in blocks) < len(columns):
        raise InputError("Two columns are headed as the same setting, such as the echo time.")
    return blocks


def _values(column: TableColumn) -> np.ndarray:
    """Of a column that describes the volumes, with NaN for an empty cell."""
    values, wrong = _parse(column.cells)
    if wrong is not None:
        what = "b-values" if column.kind == "bvals" else f"values of {column.heading[:40]!r}"
        raise InputError(
            f"Among the {what} is {column.cells[wrong][:40]!r}, which is not a number."
        )
    return np.nan_to_num(values) if column.kind in ("x", "y", "z") else values


def _signals(curves: list[tuple[TableColumn, TableColumn]]) -> np.ndarray:
    """(curves, rows) from pairs of a curve and its b-values. All share one decimal mark."""
    values, wrong = _parse([cell for curve, _ in curves for cell in curve.cells])
    if wrong is not None:
        number, row = divmod(wrong, len(curves[0][0].cells))
        curve, bvals = curves[number]
        raise InputError(
            f"Curve {curve.heading[:40]!r} holds {curve.cells[row][:40]!r} at b = "
            f"{bvals.cells[row]}, which is not a number."
        )
    return values.reshape(len(curves), -1)


def _parse(cells: list[str]) -> tuple[np.ndarray, int | None]:
    """The numbers, and the first cell that is neither a number nor empty."""
    present = np.array([is_number(cell) for cell in cells], bool)
    values = np.full(len(cells), np.nan)
    values[present] = to_numbers(list(compress(cells, present)))
    return values, next(
        (int(i) for i in np.flatnonzero(~present) if not is_missing(cells[i])), None
    )


def _require_settings(
    own: dict[str, TableColumn], settings: np.ndarray, measured: np.ndarray
) -> None:
    for column, values in zip(own.values(), settings.T, strict=True):
        if (lacking := np.flatnonzero(np.isnan(values) & measured)).size:
            cell = column.cells[lacking[0]]
            what = "b-values" if column.kind == "bvals" else f"values of {column.heading[:40]!r}"
            raise InputError(
                f"Among the {what} is {repr(cell) if cell else 'an empty cell'} (number "
                f"{lacking[0] + 1}), but it has a signal."
            )


def _distinct(names: list[str]) -> list[str]:
    uses = Counter(names)
    return [f"{name} ({i})" if uses[name] > 1 else name for i, name in enumerate(names, 1)]


def _listed(columns: list[TableColumn]) -> str:
    headings = [repr(c.heading[:40]) if c.heading else "the one without a heading" for c in columns]
    return ", ".join(headings[:8]) + (f" and {len(headings) - 8} more" if len(headings) > 8 else "")
