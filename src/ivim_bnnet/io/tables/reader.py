"""The one reader of tables: delimited text or an Excel workbook becomes rows of cells."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy import openpyxl

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.text import MAX_TEXT_BYTES, is_number, naming, read_bytes, read_text

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
MAX_CELLS = 20_000_000
# In the order that settles a tie: a comma may be a decimal mark, and a space part of a name.
_DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_UNSPLIT = re.compile(r"^[-+]?[\d.]+[\t;|, ]|[\t;|,] ?[-+]?[\d.]+$")  # a number and a delimiter
_SWALLOWED = re.compile(r"\n(?:[\d.]+[\t;|, ]|.*[\t;|,][\d.]+$)", re.M)  # a row inside a cell


@dataclass(frozen=True)
class Table:
    """The rows that are not empty, titles and comments too, without space around the cells."""

    rows: list[list[str]]
    lines: list[int]  # of each row in the file, counting from 1
    form: str  # such as "separated by commas"
    spaced: bool = False  # separated by spaces, which cannot mark an empty cell


def read_table(path: str | Path, limit: int = MAX_TEXT_BYTES) -> Table:
    """Read a workbook, or text with any usual delimiter, of up to `limit` bytes."""
    suffix = Path(path).suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path}: Save the sheet as .xlsx or CSV, and give that.")
    content = read_bytes(path, limit) if suffix in WORKBOOK_SUFFIXES else read_text(path, limit)
    with naming(path):
        return _from_workbook(content) if isinstance(content, bytes) else split_table(content)


def read_records(path: str | Path) -> list[dict[str, str]]:
    """The rows of a table that has a header, each by heading."""
    table = read_table(path)
    filled = [sum(map(bool, row)) for row in table.rows]
    # A title or a comment fills fewer cells than the header.
    wide = (i for i, count in enumerate(filled) if count > max(filled) / 2)
    start = next((i for i in wide if not table.rows[i][0].startswith("# ")), None)
    if start is None:
        raise InputError(f"{path}: The table is empty.")
    header = table.rows[start]
    if twice := [heading for heading in header if heading and header.count(heading) > 1]:
        raise InputError(f"{path}: Two columns are headed {twice[0][:40]!r}.")
    records = []
    for line, row in zip(table.lines[start + 1 :], table.rows[start + 1 :], strict=True):
        if is_comment(row):
            continue
        if any(row[len(header) :]):
            raise InputError(f"{path}: Line {line} has more cells than the header.")
        records.append({h: row[i] if i < len(row) else "" for i, h in enumerate(header) if h})
    return records


def is_comment(row: list[str]) -> bool:
    """Whether a row is a comment, and not the cells after a name that starts with `#`."""
    return row[0].startswith("#") and not any(row[1:])


def split_table(text: str) -> Table:
    """Split text at the delimiter that divides the most rows cleanly."""

    def score(delimiter: str) -> tuple[int, bool]:
        rows = [row for _, row in _split(text[:100_000], delimiter) if sum(map(bool, row)) > 1]
        if delimiter in ", ":  # these also stand in numbers, names and comments
            rows = [row for row in rows if all(is_number(c) or not _UNSPLIT.search(c) for c in row)]
            rows = [row for row in rows if not row[0].startswith("#") or is_number(row[-1])]
        if delimiter == " ":
            rows = [
                row for row in rows if row[0] != "#" and any(is_number(c.rstrip(":")) for c in row)
            ]
        return len(rows), delimiter in text

    try:
        delimiter = max(_DELIMITERS, key=score)
        form = f"separated by {_DELIMITERS[delimiter]}"
        table = _table(_split(text, delimiter), form, spaced=delimiter == " ")
    except csv.Error as error:
        raise InputError(f"This cannot be read as a table: {error}.") from error
    for line, row in zip(table.lines, table.rows, strict=True):
        if any(_SWALLOWED.search(cell) for cell in row if "\n" in cell):
            raise InputError(f"A quotation mark in line {line} is not closed.")
    return table


def _split(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    if delimiter == " ":
        text = "\n".join(line.strip(" ") for line in text.replace("\t", " ").split("\n"))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for row in reader:
        yield line, [cell.strip() for cell in row]
        line = reader.line_num + 1


def _table(rows: Iterable[tuple[int, list[str]]], form: str, spaced: bool = False) -> Table:
    kept, lines, cells = [], [], 0
    for line, row in rows:
        if (cells := cells + 1 + len(row)) > MAX_CELLS:
            raise InputError(f"The table has more than the limit of {MAX_CELLS:,} cells.")
        if any(row):
            kept.append(row)
            lines.append(line)
    return Table(kept, lines, form, spaced)


def _from_workbook(content: bytes) -> Table:
    try:
        unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())
        if unpacked > MAX_TEXT_BYTES:
            raise InputError(f"Unpacked, it is above the limit of {MAX_TEXT_BYTES / 1e6:g} MB.")
        with warnings.catch_warnings(action="ignore"):  # about styles that it does not know
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            tables = {
                sheet.title: _table(_cells(sheet), f"sheet {number} of {len(book.worksheets)}")
                for number, sheet in enumerate(book.worksheets, 1)
            }
    except InputError:
        raise
    except Exception as error:  # openpyxl lets the errors of zip and XML through
        raise InputError(f"This cannot be read as an Excel workbook ({error}).") from error
    full = [name for name, table in tables.items() if sum(map(_has_values, table.rows)) > 1]
    if len(full) > 1:
        raise InputError(
            f"The sheets {full[0]!r} and {full[1]!r} both hold a table. Save the one that you mean "
            "as a file of its own."
        )
    if full:
        return tables[full[0]]
    return max(tables.values(), key=lambda table: len(table.rows), default=Table([], [], ""))


def _cells(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # some programs state them wrongly
    for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
        yield line, [_cell(value) for value in row]


def _cell(value: object) -> str:
    if isinstance(value, float):
        # A workbook's 1.234 is never 1234, and a fourth decimal says so.
        return re.sub(r"\.\d{3}$", r"\g<0>0", f"{value:.15g}")
    return "" if value is None else str(value).strip()


def _has_values(row: list[str]) -> bool:
    return sum(map(bool, row)) > 1 and any(map(is_number, row))
