"""A number for each volume, from a file or typed on the command line."""

import re
from pathlib import Path

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.tables.headings import kinds_of
from ivim_bnnet.io.tables.reader import WORKBOOK_SUFFIXES, Table, read_table, split_table
from ivim_bnnet.io.text import counts_rows, is_missing, is_number, naming, read_text, to_numbers
from ivim_bnnet.physics.acquisition import COLUMNS

MAX_LIST_BYTES = 1_000_000
_TYPED = re.compile(r"(?i)(?:[-+.,;e\d\s\[\]()]|\b(?:nan?|inf)\b)*")

Row = tuple[int, list[str]]  # a line's number and its words


def read_list(source: str | Path, column: str) -> np.ndarray:
    """A column of `Acquisition`, such as "te", from a file or from a string such as `60, 80`."""
    name, text = read_source(source, COLUMNS[column].option)
    with naming(name):
        found = headed_columns(split_table(text))
        return without_nan(found[column] if column in found else one_list(number_rows(text)))


def read_source(source: str | Path, option: str) -> tuple[str, str]:
    """What to call a file or typed list in messages, and its text."""
    if isinstance(source, str) and _TYPED.fullmatch(source):
        return option, source
    if Path(source).suffix.lower() in WORKBOOK_SUFFIXES:
        rows = read_table(source, MAX_LIST_BYTES).rows
        return str(source), "\n".join(";".join(row) for row in rows)
    return str(source), read_text(source, MAX_LIST_BYTES)


def headed_columns(table: Table) -> dict[str, np.ndarray]:
    """In a table of several columns, those that the header names, by their kind."""
    # The header stands right above the first row of numbers.
    start = next((i for i, row in enumerate(table.rows) if _is_values(row)), 0) - 1
    header, rows = table.rows[start] if start >= 0 else [], table.rows[start + 1 :]
    kinds = kinds_of(header)
    named = {kind: kinds.index(kind) for kind in ("bvals", *COLUMNS, *"xyz") if kind in kinds}
    if named and len(header) > 1 and all(len(row) == len(header) for row in rows):
        if len(named) < sum(kind in named for kind in kinds):
            raise InputError("Two columns have the same heading.")
        for line, row in zip(table.lines[start + 1 :], rows, strict=True):
            _require_numbers(line, [row[at] for at in named.values()])
        return {kind: _numbers([row[at] for row in rows]) for kind, at in named.items()}
    return {}


def _is_values(row: list[str]) -> bool:
    return not row[0].startswith("#") and any(is_number(cell) or _is_nan(cell) for cell in row)


def without_nan(values: np.ndarray) -> np.ndarray:
    """`values`, if every volume has one."""
    if (lacking := np.flatnonzero(np.isnan(values))).size:
        raise InputError(
            f"The value of volume {lacking[0]} (counting from 0) is nan. Put the true value there. "
            f"If it has none, put any number and add --exclude-volumes {lacking[0]}."
        )
    return values


def one_list(rows: list[np.ndarray]) -> np.ndarray:
    """One row, one column, or a long row that was wrapped."""
    if len(rows) > 1 and 1 < max(map(len, rows)) <= 4:
        raise InputError(
            "This is a table. Give the values alone, in one row or one column, or head their "
            "column with its name, such as b."
        )
    return np.concatenate(rows)


def number_rows(text: str) -> list[np.ndarray]:
    """The numbers on each line, without comments, titles, labels and row numbers.

    A list needs no guess at its delimiter: every one separates, but for a decimal comma.
    """
    lines = [re.sub(r"(#(?![A-Z/]+[!\s])|%|//).*", "", line + " ") for line in text.splitlines()]
    lines = [re.sub(r"[\[\](){}]", " ", re.sub("[\"']", "", line)) for line in lines]
    lines = [line.strip("\t ,;|") for line in lines]
    commas = "" if _decimal_commas(lines) else ","
    rows = [(n, _words(line, commas)) for n, line in enumerate(lines, 1) if line.strip()]
    rows = _without_titles(rows)
    for line, words in rows:
        _require_numbers(line, words)
    if not rows:
        raise InputError("There are no numbers in it.")
    # R and pandas number the rows, and pandas heads a nameless column 0.
    numbered = rows[1:] if text.startswith(",0\n") else rows
    table = [words for _, words in rows]
    if len(numbered) > 2 and {len(words) for _, words in numbered} == {2}:
        numbers, values = zip(*(words for _, words in numbered), strict=True)
        table = [[value] for value in values] if counts_rows(numbers) else table
    flat = _numbers([word for words in table for word in words])
    return np.split(flat, np.cumsum([len(words) for words in table])[:-1])


def _words(line: str, commas: str) -> list[str]:
    """With an empty word where two delimiters have nothing between them."""
    if commas and re.search(r"[ \t;|]", line):  # among other delimiters, 1,000 is one number
        line = re.sub(r"(?<![\d.,])([1-9]),(?=\d{3}(?:\.\d+)?(?:,? |[\t;|]|$))", "\\1\0", line)
    words = re.split(rf"\s*[;|{commas}]\s*|\s+", line.strip())
    return [word.replace("\0", ",") for word in words]


def _decimal_commas(lines: list[str]) -> bool:
    """Commas are decimal in `0 9,8 10,3` and separate in `0,10,20`, `0, 10` and `0,10 20.5`."""
    lines = [line for line in lines if not re.match(r"(?!nan)[^\W\d]", line)] or lines[-1:]
    words = [word for line in lines for word in re.findall(r"(?<![^\s;|])[-+\d.][^\s;|]*", line)]
    if len(words) < 2 or not all(re.fullmatch(r"[^,.]+(,[^,.]+)?", word) for word in words):
        return False
    return not counts_rows([word.partition(",")[0] for word in words]) or "," not in words[0]


def _without_titles(rows: list[Row]) -> list[Row]:
    """Words before the first value are a title or a label, unless they stand for no value."""
    for start, (line, words) in enumerate(rows):
        text = [i for i, word in enumerate(words) if not (is_number(word) or is_missing(word))]
        if not text or (text[0] > 0 and 2 * len(text) < len(words)):
            return rows[start:]
        label, colon, values = words[text[-1]].replace(":", "=").rpartition("=")
        after = ([values] if colon and label and values else []) + words[text[-1] + 1 :]
        # As in `b = 0 10 20`. A title may end in a number or two, but is followed by the list.
        if len(after) > 2 or (after and start == len(rows) - 1):
            return [(line, after), *rows[start + 1 :]]
        if sum(map(is_number, words)) > max(len(text), 3):  # a label, and a slip among the values
            return [(line, words[text[0] + 1 :])]
    return []


def _is_nan(word: str) -> bool:
    return word.lower() in ("nan", "-nan")


def _numbers(words: list[str]) -> np.ndarray:
    values = to_numbers(["0" if _is_nan(word) else word for word in words])
    return np.where(list(map(_is_nan, words)), np.nan, values)


def _require_numbers(line: int, words: list[str]) -> None:
    for place, word in enumerate(words, 1):
        where = f" as value {place}" if len(words) > 1 else ""
        if not (is_number(word) or _is_nan(word)):
            raise InputError(
                f"Line {line} holds {repr(word[:40]) if word else 'nothing'}{where}, which is not "
                "a number. Every volume needs one."
            )
        if place > 1 and re.fullmatch(r"0\d\d", word) and re.fullmatch(r"[1-9]", words[place - 2]):
            raise InputError(
                f"In line {line}, {words[place - 2]} {word} may be one number. Write it without a "
                "thousands mark."
            )
