"""Text and numbers, as people type them and spreadsheets save them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
lazy from bs4 import UnicodeDammit

from ivim_bnnet.errors import InputError

MAX_TEXT_BYTES = 100_000_000
# What people, R, pandas and spreadsheets write for no value, in lower case.
MISSING = frozenset(
    {"", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "null", "none"}
    | {"#n/a", "#nv", "#div/0!", "#value!", "#num!", "inf", "-inf"}
)

_SPACERS = " \u00a0\u202f\u2009'’"  # between thousands
_NUMBER = re.compile(
    rf"[-+−]?(?:\d+[.,]?|\d*[.,]\d+|[1-9]\d{{0,2}}([.,{_SPACERS}])\d{{3}}(?:\1\d{{3}})*"
    r"(?:(?!\1)[.,]\d+)?)(?:[eE][-+]?\d+)?"
)
_PLAIN = str.maketrans("−,", "-.", _SPACERS)
_GROUPED = {mark: re.compile(rf"[-+−]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+") for mark in ".,"}


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the file's name before the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def read_bytes(path: str | Path, limit: int) -> bytes:
    """The content of a file of up to `limit` bytes."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    if len(content) > limit:
        raise InputError(f"{path}: The file is larger than the limit of {limit / 1e6:g} MB.")
    return content


def read_text(path: str | Path, limit: int = MAX_TEXT_BYTES) -> str:
    """The text of a file of up to `limit` bytes, with plain line ends."""
    content = read_bytes(path, limit)
    with naming(path):
        return decode(content).replace("\r\n", "\n").replace("\r", "\n")


def decode(content: bytes) -> str:
    """Text from UTF-8, UTF-16 with its byte-order mark, or Windows-1252."""
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if (text and decoded.contains_replacement_characters) or "\0" in text:
        raise InputError("This is not text. Save it as plain text or CSV in UTF-8.")
    return text


def is_number(word: str) -> bool:
    """Whether `word` is a number, with a decimal point or comma."""
    return _NUMBER.fullmatch(word) is not None


def is_missing(word: str) -> bool:
    """Whether `word` stands for no value."""
    return word.lower() in MISSING


def counts_rows(words: Sequence[str]) -> bool:
    """Whether `words` are row numbers: 0, 1, 2, ... or 1, 2, 3, ..."""
    first = 0 if words and words[0].startswith("0") else 1
    return bool(words) and all(
        re.sub(r"[.,]0*$", "", word) == str(number) for number, word in enumerate(words, first)
    )


def ungrouped(rows: list[list[str]]) -> list[list[str]]:
    """Without the marks between thousands, if some cell shows that the other mark is decimal."""
    cells = [cell for row in rows for cell in row]
    for mark, pattern in _GROUPED.items():
        grouped = {cell for cell in cells if mark in cell and pattern.fullmatch(cell)}
        if grouped and _decimal_marks(list(filter(is_number, cells))) == [_other(mark)]:
            return [[c.replace(mark, "") if c in grouped else c for c in row] for row in rows]
    return rows


def _decimal_marks(words: Sequence[str]) -> list[str]:
    """A mark that is not always followed by three digits cannot be one that groups thousands."""
    return [
        mark
        for mark in ".,"
        if any(
            w.rfind(mark) > w.rfind(_other(mark)) and not _GROUPED[mark].fullmatch(w) for w in words
        )
    ]


def to_numbers(words: Sequence[str]) -> np.ndarray:
    """Words that pass `is_number` as floats. They must agree on the decimal mark."""
    marked = {mark: [word for word in words if mark in word] for mark in ".,"}
    decimal = _decimal_marks(marked["."] + marked[","])
    if len(decimal) == 2 or (not decimal and all(marked.values())):
        raise InputError(
            f"The numbers mix points ({marked['.'][0]}) and commas ({marked[','][0]}). Use one "
            "decimal mark throughout."
        )
    if not decimal:  # a mark that stands twice in a number groups thousands
        decimal = [_other(m) for m in ".," if any(word.count(m) > 1 for word in marked[m])]
    mark = decimal[0] if decimal else "," if marked[","] else "."
    try:
        values = np.array([float(w.replace(_other(mark), "").translate(_PLAIN)) for w in words])
    except ValueError as error:
        raise InputError(f"A number cannot be read ({error}).") from error
    if not decimal and 0 < len(marked[mark]) < len(words):
        has_mark = np.array([mark in word for word in words])
        plain = values[~has_mark & (values != 0)]
        if plain.size and np.median(values[has_mark]) < 0.1 * np.median(plain):
            raise InputError(
                f"In {marked[mark][0]} the '{mark}' may mark decimals or thousands. Write the "
                "numbers without a thousands mark, or with another count of decimals than three."
            )
    return values


def _other(mark: str) -> str:
    return "," if mark == "." else "."
