"""Find a table of numbers and its header among titles, comments and notes."""

from dataclasses import dataclass
from statistics import median

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.tables.headings import b_value_in, is_unit, kinds_of
from ivim_bnnet.io.tables.reader import Table, is_comment
from ivim_bnnet.io.text import counts_rows, is_missing, is_number, ungrouped

LAYOUT = (
    "Put the b-values in a column headed b, beside a named column for each curve, or in the "
    "header, above rows that each start with a name."
)
_REACH = 4  # how many rows above the numbers a header may stand

Cells = list[list[str]]


@dataclass(frozen=True)
class Body:
    """Rows of one length. The first is the header, if there is one."""

    rows: Cells
    skipped: list[int]  # the lines of titles, units, comments and notes


def find_body(table: Table) -> Body:
    """The header and the rows of numbers, without empty columns."""
    # NumPy writes the header as a comment.
    rows = [row[1:] or row if table.spaced and row[0] == "#" else row for row in table.rows]
    kept = _numeric_rows(table)
    header = _header(rows, kept)
    if header is not None:  # a row between it and the numbers has lost some of its cells
        lame = [i for i in range(header + 1, kept[0]) if any(map(is_number, rows[i]))]
        kept = [header, *(i for i in lame if not _is_remark(table.rows[i], table.spaced)), *kept]
    body = [rows[i] for i in kept]
    body[0] = _aligned(body, table.lines[kept[0]])
    if table.spaced and (odd := [i for i in kept[1:] if len(rows[i]) != len(body[0])]):
        raise InputError(
            f"Line {table.lines[odd[0]]} has {len(rows[odd[0]])} cells, and the first row "
            f"{len(body[0])}. Spaces cannot mark an empty cell or stand in a name: write NA and "
            "put names in quotes, or separate the cells with tabs or commas."
        )
    if header is not None and "bvals" in kinds_of(rows[header + 1][:1]):
        body[0] = [rows[header + 1][0], *body[0][1:]]  # pandas names its index in a row of its own
    width = max(map(len, body))
    columns = zip(*(row + [""] * (width - len(row)) for row in ungrouped(body)), strict=True)
    body = [list(row) for row in zip(*filter(any, columns), strict=True)]
    return Body(body, sorted({*table.lines} - {table.lines[i] for i in kept}))


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _is_remark(row: list[str], spaced: bool) -> bool:
    """A comment, or numbers that are commented out. `#1` and `# liver` can name a row."""
    if not row[0].startswith("#"):
        return False
    commented_out = row[0] == "#" if spaced else row[0][:2] == "# " and is_number(row[0][2:])
    return commented_out or is_comment(row) or not any(map(is_number, row))


def _numeric_rows(table: Table) -> list[int]:
    """All from the first row of numbers to the last, but for comments."""
    rows = table.rows
    plain = [i for i, row in enumerate(rows) if not _is_remark(row, table.spaced)]
    numeric = [i for i in plain if any(map(is_number, rows[i]))]
    # A title may hold a number too, but it is shorter than the rows below.
    usual = median([_filled(rows[i]) for i in numeric] or [0])
    start = next((i for i in numeric if _is_data(rows[i], usual)), None)
    if start is None:
        raise InputError(f"There is no table of numbers in it. {LAYOUT}")
    while start - 1 in numeric and all(is_number(c) or is_missing(c) for c in rows[start - 1]):
        start -= 1
    end = numeric[-1]
    while end + 1 < len(rows) and any(cells := rows[end + 1][1:]) and all(map(is_missing, cells)):
        end += 1  # a name, and NA in each cell
    return [i for i in plain if start <= i <= end]


def _is_data(row: list[str], usual: float) -> bool:
    values = sum(is_number(cell) or b_value_in(cell) is not None for cell in row)
    return values > 1 and _filled(row) > usual / 2


def _header(rows: Cells, kept: list[int]) -> int | None:
    """The row of headings, unless there is none or it is the first row of numbers."""
    first, above = rows[kept[0]], range(kept[0] - 1, max(kept[0] - 1 - _REACH, -1), -1)
    if "bvals" in kinds_of(first):
        return None
    for i in above:
        if "bvals" in kinds_of(rows[i]) and _filled(rows[i]) > 1 and len(rows[i]) <= len(first) + 1:
            return i
    named = any(rows[i][0] and not b_value_in(rows[i][0]) for i in kept[1:])
    if named and any((b := b_value_in(cell)) and not b.strip("0.,") for cell in first):
        return None  # b = 0 above names
    for i in above:
        row, filled = rows[i], _filled(rows[i])
        if all(map(is_unit, row)) or (filled == 1 and (is_comment(row) or kinds_of(row)[0])):
            continue
        return i if filled >= _filled(first) - 1 or filled > len(first) / 2 else None
    return None


def _aligned(body: Cells, line: int) -> list[str]:
    """The first row over its columns. R leaves out the heading of the first."""
    header, *rows = body
    short = rows and len(header) + 1 == min(map(len, rows))
    if not short or not any(any(row[len(header) :]) for row in rows):
        return header
    first = [row[0] for row in rows]
    if "bvals" in kinds_of(header) and any(map(is_number, first)) and not counts_rows(first):
        raise InputError(
            f"The header in line {line} has {len(header)} cells, but the rows have "
            f"{len(header) + 1}. Give each column a heading."
        )
    return ["", *header]
