"""A study's repeatability.csv, as the input of a later comparison or plan."""

import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.tables.reader import read_records
from ivim_bnnet.io.text import MISSING, naming


class Pilot(NamedTuple):
    """One row. The two variations are standard deviations, as shares of the mean."""

    region: str
    parameter: str
    within: float
    between: float  # NaN if the table has no ICC


def read_pilot(path: str | Path, model: str | None = None) -> list[Pilot]:
    """The rows that have a wCV, and are of this `model` if they name one."""
    rows = [{key.casefold(): cell for key, cell in row.items()} for row in read_records(path)]
    found = []
    with naming(path):
        if not rows or not {"parameter", "wcv"} <= rows[0].keys():
            raise InputError("It needs the columns parameter and wcv, as repeatability.csv has.")
        for row in (
            row for row in rows if model is None or row.get("model", model).casefold() == model
        ):
            within, icc = (_number(row.get(name, ""), name) for name in ("wcv", "icc"))
            if within < 0 or within > 2:
                raise InputError(f"wcv is a fraction, such as 0.1 for 10%, not {within:g}.")
            between = within * math.sqrt(max(icc, 0) / (1 - icc)) if icc < 1 else math.nan
            if math.isfinite(within):
                found.append(Pilot(row.get("region", ""), row["parameter"], within, between))
        if not found:
            raise InputError(f"It has no wcv{f' for the {model} model' if model else ''}.")
    return found


def read_repeatability(path: str | Path, model: str | None = None) -> dict[str, dict[str, float]]:
    """The within-subject coefficients of variation by parameter, and then by region."""
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for row in read_pilot(path, model):
        found[row.parameter][row.region] = row.within
    return dict(found)


def _number(cell: str, column: str) -> float:
    if cell.casefold() in MISSING:
        return math.nan
    try:
        return float(cell.replace(",", ".").replace("−", "-"))  # neither ever reaches a thousand
    except ValueError:
        raise InputError(f"{cell!r} in the column {column} is no number.") from None
