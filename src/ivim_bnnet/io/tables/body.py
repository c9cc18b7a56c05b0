"""Find a table of numbers and its header among titles, comments and notes."""

from dataclasses import dataclass
from statistics import median

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.tables.headings import b_value_in, is_unit, kinds_of
from ivim_bnnet.io.tables.reader import Table, is_comment
from ivim_bnnet.io.text import counts_rows, is_missing, is_number

LAYOUT = (
    "Put the b-values in a column headed b, beside a named column for each curve, or in the "
    "header, above rows that each start with a name."
)


@dataclass(frozen=True)
class Body:
    """Rows of one length. The first is the header, if there is one."""

    rows: list[list[str]]
    skipped: list[int]  # the lines of titles, comments and notes


def find_body(table: Table) -> Body:
    """The header and the rows of numbers, without empty columns."""
    rows = [_uncommented(row, table.spaced) for row in table.rows]
    remarks = {i for i, row in enumerate(table.rows) if _is_remark(row, table.spaced)}
    numeric = [i for i, row in enumerate(rows) if i not in remarks and any(map(is_number, row))]
    # A title may hold a number too, but it is shorter than the rows below.
    usual = median([len(rows[i]) - rows[i].count("") for i in numeric] or [0])
    start = next((i for i in numeric if _is_data(rows[i], usual)), None)
    if start is None:
        raise InputError(f"There is no table of numbers in it. {LAYOUT}")
    while start - 1 in numeric and all(is_number(c) or is_missing(c) for c in rows[start - 1]):
        start -= 1  # a first row with empty cells
    end = numeric[-1]
    while end + 1 < len(rows) and _is_unmeasured(rows[end + 1]):
        end += 1
    kept = [i for i in range(start, end + 1) if i not in remarks]
    width = max(map(_extent, (rows[i] for i in kept)))
    above = [] if _is_header(rows, kept) else _header_above(rows, start, width)
    body = [rows[i] for i in above[:1] + kept]
    body[0] = _aligned(body, table.lines[(above + kept)[0]])
    if table.spaced and (odd := [i for i in kept[1:] if len(rows[i]) != len(body[0])]):
        raise InputError(
            f"Line {table.lines[odd[0]]} has {len(rows[odd[0]])} cells, and the first row "
            f"{len(body[0])}. Spaces cannot mark an empty cell or stand in a name: write NA and "
            "put names in quotes, or separate the cells with tabs or commas."
        )
    width = max(map(len, body))
    body = [row + [""] * (width - len(row)) for row in body]
    for i in above[1:]:  # pandas puts the index's name in a row of its own
        if "bvals" in kinds_of(rows[i][:1]):
            body[0][0] = rows[i][0]
    filled = [any(column) for column in zip(*body, strict=True)]
    body = [[cell for cell, keep in zip(row, filled, strict=True) if keep] for row in body]
    used = {*above[:1], *kept}
    return Body(body, [line for i, line in enumerate(table.lines) if i not in used])


def _is_remark(row: list[str], spaced: bool) -> bool:
    """A comment, or numbers that are commented out. `#1` and `# liver` can be names."""
    first = row[0].lstrip("# ")
    return (
        is_comment(row) or (row[0] == "#" and spaced) or (row[0][:2] == "# " and is_number(first))
    )


def _uncommented(row: list[str], spaced: bool) -> list[str]:
    """NumPy writes the header as a comment."""
    return row[1:] if spaced and row[0] == "#" and len(row) > 1 else row


def _extent(row: list[str]) -> int:
    return next((i for i in range(len(row), 0, -1) if row[i - 1]), 0)


def _is_data(row: list[str], usual: float) -> bool:
    numbers, filled = sum(map(is_number, row)), len(row) - row.count("")
    enough = numbers >= 2 or (numbers == 1 and any(b_value_in(c) for c in row if not is_number(c)))
    return enough and filled > usual / 2


def _is_unmeasured(row: list[str]) -> bool:
    """A name, and NA in each cell."""
    return any(row[1:]) and all(map(is_missing, row[1:]))


def _is_header(rows: list[list[str]], kept: list[int]) -> bool:
    """Whether the first row of numbers is a header: it names b, or holds b = 0 above names."""
    first, below = rows[kept[0]], [rows[i] for i in kept[1:]]
    if "bvals" in kinds_of(first):
        return True
    if any("bvals" in kinds_of(row) and any(row[1:]) for row in rows[: kept[0]][-2:]):
        return False
    named = any(row[0] and not b_value_in(row[0]) for row in below)
    return named and any((b := b_value_in(cell)) and not b.strip("0.,") for cell in first)


def _header_above(rows: list[list[str]], start: int, width: int) -> list[int]:
    """The header's row, and any of units between it and the numbers."""
    margin = next(i for i, cell in enumerate(rows[start]) if cell)
    for i in range(start - 1, max(start - 4, -1), -1):
        row, filled = rows[i], len(rows[i]) - rows[i].count("")
        if all(map(is_unit, row)) or (filled == 1 and (is_comment(row) or kinds_of(row)[0])):
            continue
        named = "bvals" in kinds_of(row) or filled > (width - margin) / 2
        short = filled >= len(rows[start]) - rows[start].count("") - 1
        return list(range(i, start)) if named or short else []
    return []


def _aligned(body: list[list[str]], line: int) -> list[str]:
    """The first row over its columns. R leaves out the heading of the first."""
    header, *rows = body
    if not rows or len(header) + 1 != min(map(len, rows)) or len(header) >= max(map(_extent, rows)):
        return header
    first = [row[0] for row in rows]
    if "bvals" in kinds_of(header) and any(map(is_number, first)) and not counts_rows(first):
        raise InputError(
            f"The header in line {line} has {len(header)} cells, but the rows have "
            f"{len(header) + 1}. Give each column a heading."
        )
    return ["", *header]
