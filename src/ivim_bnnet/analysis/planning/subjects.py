"""How many subjects a study needs, from the power of the t-test."""

import math
from bisect import bisect_left
from typing import NamedTuple

lazy from scipy import stats

from ivim_bnnet.errors import InputError

ALPHA = 0.05  # two-sided
MOST = 100_000  # subjects


class Subjects(NamedTuple):
    """For three designs. None where even MOST would not do, or a variation is unknown."""

    paired: int | None  # one group, scanned before and after
    groups: int | None  # in each of two groups, scanned once
    changes: int | None  # in each of two groups, whose changes are compared


def subjects_needed(
    change: float, within: float, between: float = math.nan, power: float = 0.8
) -> Subjects:
    """To find a `change` with this `power`. It is in the unit of the two standard deviations: that
    of one subject's scans, and that of the subjects' true values."""
    if not (math.isfinite(change) and change and 0 < within < math.inf) or between < 0:
        raise InputError("The change must not be 0, and the variations must be above 0.")
    if not ALPHA < power < 1:
        raise InputError(f"The power must lie between {ALPHA} and 1, not {power:g}.")

    def fewest(std: float, groups: int) -> int | None:
        def achieved(count: int) -> float:
            freedom, shift = groups * (count - 1), abs(change) / std * (count / groups) ** 0.5
            limit = stats.t.isf(ALPHA / 2, freedom)
            return stats.ncf.sf(limit**2, 1, freedom, shift**2)

        found = 2 + bisect_left(range(2, MOST), power, key=achieved) if std < math.inf else MOST
        return found if found < MOST else None

    twice = math.sqrt(2) * within
    return Subjects(fewest(twice, 1), fewest(math.hypot(within, between), 2), fewest(twice, 2))
