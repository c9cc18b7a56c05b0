"""Write CSV that a spreadsheet opens without running any of it."""

import csv
import math
import os
import re
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

# Where a formula could begin. In many countries a spreadsheet also starts a cell at a semicolon.
_FORMULA = re.compile(r"""(?:^|[;\t\r\n])(?=[\s"]{0,64}[=+\-@＝＋－＠])""")


def write_table(path: str | os.PathLike[str], rows: Sequence[Mapping[str, Any]]) -> None:
    """One line for each row, under the rows' keys in the order in which they first appear.

    NaN, None and missing keys are empty cells. Text that a spreadsheet would take for a formula
    gets a leading apostrophe, so pass numbers as numbers.
    """
    columns = list(dict.fromkeys(key for row in rows for key in row))
    with Path(path).open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: Any) -> str:
    if isinstance(value, Integral):
        return str(int(value))
    if isinstance(value, np.float32) and not np.isnan(value):
        return str(value)  # the fewest digits that read back exactly
    if isinstance(value, Real):
        return "" if math.isnan(value) else f"{float(value):.7g}"
    return "" if value is None else _FORMULA.sub(r"\g<0>'", str(value))
