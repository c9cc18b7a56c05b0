"""Numbers as a reader wants them."""

import math
from collections.abc import Iterable
from itertools import groupby

TITLE = "IVIM fit"  # of a report. Not the file's name, which often holds the patient's


def number(value: float | None, digits: int = 3) -> str:
    """`digits` significant digits, with an exponent only for extremes. A dash for no value."""
    if value is None or not math.isfinite(value):
        return "–"
    if not 1e-4 <= abs(value) < 1e6:
        return f"{value:.{digits}g}".replace("-", "−")
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    return f"{value:.{decimals}f}".replace("-", "−")


def percent(share: float | None) -> str:
    """A share of 0 to 1, which never reads as 0% unless it is."""
    if share is None or math.isnan(share):
        return "–"
    if 0 < share < 0.001:
        return "under 0.1%"
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def count(amount: int, noun: str) -> str:
    """Such as `1 volume` or `1,200 volumes`."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Such as `volume 4`, or `volumes 0–2, 7, 8`."""
    ordered = sorted(set(map(int, numbers)))
    parts = []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [str(value) for _, value in pairs]
        parts += [f"{run[0]}–{run[-1]}"] if len(run) > 2 else run
    return f"{noun}{'' if len(ordered) == 1 else 's'} {', '.join(parts)}"


def plain_unit(unit: str) -> str:
    """In ASCII, since Excel does not take a CSV for UTF-8."""
    return unit.replace("²", "^2")
