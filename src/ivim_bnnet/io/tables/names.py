"""The names of labels."""

import re
from pathlib import Path

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.tables.reader import Table, is_comment, read_table
from ivim_bnnet.io.text import counts_rows, is_number, naming

_LABEL = re.compile(r"(\d{1,18})(?:[.,]0*)?:?")
# Headings in lower case and without spaces, the surest first.
_LABEL_HEADS = (
    *("labelvalue", "labelid", "labelindex", "roiid", "regionid", "index", "idx", "value"),
    *("label", "roi", "region", "id", "code", "number", "no", "nr"),
)
_NAME_HEADS = (
    *("name", "labelname", "roiname", "regionname", "region", "organ", "tissue", "structure"),
    *("label", "roi", "description"),
)
_NO_PAIRS = "No line gives a label's number and its name, such as `2,liver`."

Row = tuple[int, list[str]]


def read_names(path: str | Path) -> dict[int, str]:
    """Names by label, from a table or from the label file of ITK-SNAP, Slicer or FreeSurfer."""
    table = read_table(path, 5_000_000)
    names: dict[int, str] = {}
    with naming(path):
        header, rows = _body(table)
        label_at, name_at = _label_column(header, rows), _name_column(header, rows)
        for line, row in rows:
            label, name = _LABEL.fullmatch(row[label_at]), " ".join(row[name_at].split())
            if row[label_at].startswith("#"):  # commented out
                continue
            if not label:
                raise InputError(f"In line {line}, {row[label_at][:40]!r} is no label's number.")
            if name and names.setdefault(number := int(label[1]), name) != name:
                raise InputError(f"Label {number} has two names, {names[number]!r} and {name!r}.")
    return names


def _body(table: Table) -> tuple[list[str], list[Row]]:
    """The headings, blank if there are none, and the rows from the first label to the last."""
    rows = list(zip(table.lines, table.rows, strict=True))
    if table.spaced:
        rows = [(line, row) for line, row in rows if not row[0].startswith("#")]
    rows = [(line, row) for line, row in rows if not is_comment(row)]
    labelled = [i for i, (_, row) in enumerate(rows) if _has_label(row, table.spaced)]
    heads = [[re.sub(r"[\W_]", "", cell.lower()) for cell in row] for _, row in rows]
    # Above a header, a line with a number in it is a title.
    known = [
        i for i in range(labelled[-1] if labelled else 0)
        if i not in labelled and len({*heads[i]} & {*_LABEL_HEADS, *_NAME_HEADS}) > 1
    ]  # fmt: skip
    if not labelled:
        raise InputError(_NO_PAIRS)
    start = next(i for i in labelled if not known or i > known[0])
    header = heads[known[0] if known else start - 1] if start else []
    body = rows[known[0] + 1 if known else start : labelled[-1] + 1]
    width = max(len(row) for _, row in body)
    # R leaves out the heading of its row numbers.
    numbered = len(header) == width - 1 and counts_rows([row[0] for _, row in body])
    numbered = numbered and all(sum(map(_is_label, row)) > 1 for _, row in body)
    if table.spaced:  # a name may be several words, unless the header shows that none is
        headed = known or (numbered and all(_is_label(row[1]) for _, row in body))
        if not (headed and all(len(row) == len(header) + numbered for _, row in body)):
            return ["index", "name"], [(line, _label_and_name(row)) for line, row in body]
    header = ["", *header] if numbered else header
    header = header if len(header) - header.count("") > 1 or len(header) == width else []
    return (header + [""] * width)[:width], [
        (n, row + [""] * (width - len(row))) for n, row in body
    ]


def _has_label(row: list[str], spaced: bool) -> bool:
    labels = [
        cell for cell in (row[:1] + row[-1:] if spaced else row) if is_number(cell.rstrip(":"))
    ]
    return bool(labels) and any(cell and not is_number(cell.rstrip(":")) for cell in row)


def _label_and_name(words: list[str]) -> list[str]:
    """Of `3 left kidney` or `left kidney 3`, less any numbers of a colour."""
    label, *rest = words if _LABEL.fullmatch(words[0]) else [words[-1], *words[:-1]]
    if len(rest) > 3 and all(map(is_number, rest[:3])):
        rest = rest[-1:]
    elif len(rest) > 4 and all(map(is_number, rest[-4:])):
        rest = rest[:-4]
    return [label, " ".join(rest[1:] if rest[:1] in (["="], ["-"], [":"]) else rest)]


def _label_column(header: list[str], rows: list[Row]) -> int:
    columns = {at: [row[at] for _, row in rows] for at in range(len(header))}
    whole = [
        at for at, cells in columns.items() if 2 * sum(map(_is_label, cells)) > len(cells)
    ]  # fmt: skip
    # R and pandas number the rows in a first column without a heading.
    if len(whole) > 1 and any(header) and re.fullmatch(r"|x|1|unnamed\d+", header[0]):
        whole = [at for at in whole if at]
    named = [at for head in _LABEL_HEADS for at in whole if header[at] == head]
    if not whole:
        raise InputError(_NO_PAIRS)
    # BIDS calls the label `index`, and so does pandas its row numbers.
    candidates = named or whole
    best = candidates[0]
    rivals = [at for at in candidates if columns[at] != columns[best]]
    if len(whole) > 3 and not named:  # the others are a colour
        rivals = []
    if counts_rows(columns[best]) and rivals and not header[best].startswith("label"):
        raise InputError(
            f"Columns {best + 1} and {rivals[0] + 1} could both hold the labels. Head the right "
            "one `label_id`, and the names `name`."
        )
    return best


def _is_label(cell: str) -> bool:
    return _LABEL.fullmatch(cell) is not None


def _name_column(header: list[str], rows: list[Row]) -> int:
    worded = [
        at
        for at in range(len(header))
        if any(row[at] and not is_number(row[at].strip(":#")) for _, row in rows)
    ]
    if not worded:
        raise InputError(_NO_PAIRS)
    return next((at for head in _NAME_HEADS for at in worded if header[at] == head), worded[0])
