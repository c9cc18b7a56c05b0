"""The names of labels."""

import csv
import re
from pathlib import Path

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.text import is_number, naming, read_text

_LABEL = re.compile(r"(\d{1,18})(?:[.,]0*)?:?")
_LABEL_HEADS = ("index", "idx", "labelvalue", "value", "id", "label", "number")
_NAME_HEADS = ("name", "region", "organ", "label")


def read_names(path: str | Path) -> dict[int, str]:
    """Names by label, from a CSV or TSV, or the label table of ITK-SNAP, Slicer or FreeSurfer."""
    lines = [line.strip(" ") for line in read_text(path, 5_000_000).splitlines(True)]
    lines = [
        line for line in lines if line.strip(' \t\n;,|"') and not re.match(r"#(?![,;\t])", line)
    ]
    names: dict[int, str] = {}
    with naming(path):
        try:
            # Names hold spaces and commas, so the separator is the one that gives most pairs.
            separator = max("\t;,| ", key=lambda mark: len(_pairs(lines, mark)))
            pairs = _pairs(lines, separator)
        except csv.Error as error:
            raise InputError(f"This cannot be read as a table: {error}.") from error
        if not pairs:
            raise InputError("No line gives a label's number and its name, such as `2,liver`.")
        for label, name in pairs:
            if names.setdefault(label, name) != name:
                raise InputError(f"Label {label} has two names, {names[label]!r} and {name!r}.")
    return names


def _pairs(lines: list[str], separator: str) -> list[tuple[int, str]]:
    pairs, columns = [], None
    for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        cells = [cell.strip() for cell in row]
        if separator == " ":
            cells = _join_words([word for cell in cells for word in cell.split("\t") if word])
        if not any(_LABEL.fullmatch(cell) for cell in cells):
            columns = _columns(cells) or columns
            continue
        if columns:
            cells = [cells[i] for i in columns if i < len(cells)]
        labels = [match for cell in cells if (match := _LABEL.fullmatch(cell))]
        words = [cell for cell in cells if cell and not is_number(cell.rstrip(":"))]
        if labels and words:
            pairs.append((int(labels[0][1]), " ".join(words[0].split())))
    return pairs


def _columns(header: list[str]) -> tuple[int, int] | None:
    """Where a header puts the label and the name."""
    heads = [cell.lower() for cell in header]
    label = next((heads.index(head) for head in _LABEL_HEADS if head in heads), None)
    names = [heads.index(head) for head in _NAME_HEADS if head in heads]
    name = next((i for i in names if i != label), None)
    return None if label is None or name is None else (label, name)


def _join_words(words: list[str]) -> list[str]:
    """The words of `3 left kidney` as a label and one name, less any numbers of a colour."""
    if len(words) < 2 or not _LABEL.fullmatch(words[0]):
        return []
    label, *rest = words
    if len(rest) > 3 and all(map(is_number, rest[:3])):
        rest = rest[-1:]
    elif len(rest) > 4 and all(map(is_number, rest[-4:])):
        rest = rest[:-4]
    return [label, " ".join(rest)]
