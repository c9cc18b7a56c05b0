"""The names of labels."""

import re
from pathlib import Path

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.tables.headings import is_unit
from ivim_bnnet.io.tables.reader import is_comment, read_table
from ivim_bnnet.io.text import counts_rows, is_missing, is_number, naming

# Headings in lower case and without spaces, the surest first.
_SURE_HEADS = ("labelvalue", "labelid", "labelindex", "roiid", "regionid", "label")
_ROW_HEADS = ("number", "no", "nr")  # which may as well head row numbers
_LABEL_HEADS = (*_SURE_HEADS, "index", "idx", "roi", "region", "id", "value", "code", *_ROW_HEADS)
_NAME_HEADS = (
    *("name", "labelname", "roiname", "regionname", "region", "organ", "tissue", "structure"),
    *("label", "roi", "description"),
)
_NO_PAIRS = "No line gives a label's number and its name, such as `2,liver`."

Row = tuple[int, list[str]]  # a line's number and its cells


def read_names(path: str | Path) -> dict[int, str]:
    """Names by label, from a table or from the label file of ITK-SNAP, Slicer or FreeSurfer."""
    table = read_table(path, 5_000_000)
    rows = [
        (line, row)
        for line, row in zip(table.lines, table.rows, strict=True)
        if not (is_comment(row) or all(map(is_unit, row)) or (table.spaced and row[0][:1] == "#"))
    ]
    names: dict[int, str] = {}
    with naming(path):
        header, rows = _in_columns(*_body(rows, table.spaced), table.spaced)
        label_at, name_at = _label_column(header, rows), _name_column(header, rows)
        for line, row in rows:
            cell, name = row[label_at], " ".join(row[name_at].split())
            if cell.startswith("#") and not is_missing(cell):  # commented out
                continue
            if (label := _label(cell)) is None:
                raise InputError(f"In line {line}, {cell[:40]!r} is no label's number.")
            if name and names.setdefault(label, name) != name:
                raise InputError(f"Label {label} has two names, {names[label]!r} and {name!r}.")
    return names


def _label(cell: str) -> int | None:
    word = cell.removesuffix(":").replace(",", ".")
    if not re.fullmatch(r"\d{1,18}(\.\d{0,20})?([eE]\+?\d\d?)?", word):
        return None
    return int(word) if word.isdigit() else int(float(word)) if float(word).is_integer() else None


def _is_pair(row: list[str], spaced: bool) -> bool:
    """Whether a row holds a number and a word."""
    numeric = [is_number(cell.rstrip(":")) for cell in row if cell]
    return any(numeric[:1] + numeric[-1:] if spaced else numeric) and not all(numeric)


def _headings(row: list[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in row]


def _is_header(headings: list[str]) -> bool:
    return len({*headings} & {*_LABEL_HEADS, *_NAME_HEADS}) > 1


def _body(rows: list[Row], spaced: bool) -> tuple[list[str], list[Row]]:
    """The line above the first label, as headings, and the rows from there to the last label."""
    pairs = [i for i, (_, row) in enumerate(rows) if _is_pair(row, spaced)]
    if not pairs:
        raise InputError(_NO_PAIRS)
    # Above a header, a line with a number in it is a title.
    headers = (
        i
        for i, (_, row) in enumerate(rows[: pairs[-1]])
        if not _is_pair(row, spaced) and _is_header(_headings(row))
    )
    above = next(headers, pairs[0] - 1)
    return _headings(rows[above][1]) if above >= 0 else [], rows[above + 1 : pairs[-1] + 1]


def _in_columns(header: list[str], rows: list[Row], spaced: bool) -> tuple[list[str], list[Row]]:
    """Headings, blank where there are none, and rows of the same length."""
    cells = [row for _, row in rows]
    width = max(map(len, cells))
    # R leaves out the heading of its row numbers.
    numbered = len(header) == width - 1 and counts_rows([row[0] for row in cells])
    numbered &= all(any(_label(cell) is not None for cell in row[1:]) for row in cells)
    if spaced:  # a name may be several words, unless the header shows that none is
        headed = _is_header(header) or (numbered and all(is_number(row[1]) for row in cells))
        if not (headed and all(len(row) == len(header) + numbered for row in cells)):
            return ["label", "name"], [(line, _label_and_name(row)) for line, row in rows]
    header = ["", *header] if numbered else header
    blank = [""] * width
    return (header + blank)[:width], [(line, (row + blank)[:width]) for line, row in rows]


def _label_and_name(words: list[str]) -> list[str]:
    """Of `3 left kidney` or `left kidney 3`, less any numbers of a colour."""
    label, *rest = words if _label(words[0]) is not None else [words[-1], *words[:-1]]
    if len(rest) > 3 and all(map(is_number, rest[:3])):
        rest = rest[-1:]
    elif len(rest) > 4 and all(map(is_number, rest[-4:])):
        rest = rest[:-4]
    return [label, " ".join(rest[1:] if rest[:1] in (["="], ["-"], [":"]) else rest)]


def _label_column(header: list[str], rows: list[Row]) -> int:
    columns = [[row[at] for _, row in rows] for at in range(len(header))]
    whole = [
        at
        for at, cells in enumerate(columns)
        if 2 * sum(_label(cell) is not None for cell in cells) > len(cells)
    ]
    if not whole:
        raise InputError(_NO_PAIRS)
    # R and pandas number the rows in a first column without a heading.
    if len(whole) > 1 and any(header) and re.fullmatch(r"|x|1|unnamed\d+", header[0]):
        whole = [at for at in whole if at]
    named = [at for head in _LABEL_HEADS for at in whole if header[at] == head]
    best = (named or whole)[0]
    if header[best] in _SURE_HEADS or not counts_rows(columns[best]):
        return best
    # BIDS calls the label `index`, and so does pandas its row numbers. Three more are a colour.
    rivals = named if (named and header[best] not in _ROW_HEADS) or len(whole) > 3 else whole
    for rival in rivals:
        if columns[rival] != columns[best] and len({*columns[rival]}) == len(rows):
            raise InputError(
                f"Columns {best + 1} and {rival + 1} could both hold the labels. Head the right "
                "one `label`, and the names `name`."
            )
    return best


def _name_column(header: list[str], rows: list[Row]) -> int:
    worded = [
        at
        for at in range(len(header))
        if any(row[at] and not is_number(row[at].strip(":#")) for _, row in rows)
    ]
    if not worded:
        raise InputError(_NO_PAIRS)
    return next((at for head in _NAME_HEADS for at in worded if header[at] == head), worded[0])
