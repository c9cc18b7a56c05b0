"""The change between two visits as users get it, which can also draw itself."""

from dataclasses import dataclass
from typing import Any

from ivim_bnnet.analysis.change.maps import ChangeData, Repeatability, find_change
from ivim_bnnet.result import FitData
lazy from ivim_bnnet.report.change.figure import plot


@dataclass(frozen=True, eq=False, repr=False)
class Change(ChangeData):
    """After minus before, on the grid of `before`. docs/change.md lists the attributes."""

    def plot(self, parameter: str = "D", slice: int | None = None) -> Any:
        """A Matplotlib figure of both visits, and of the change over the anatomy."""
        return plot(self, parameter, slice)


def compare_fits(
    before: FitData,
    after: FitData,
    register: bool = True,
    *,
    false_discovery: float = 0.05,
    repeatability: Repeatability | None = None,
) -> Change:
    """Each voxel's change between two fits of one subject, and where it rose or fell.

    Variation from day to day is measured in the tissue that did not change, unless
    `repeatability` gives it, as `read_repeatability` does from a study's table.
    """
    return Change(**vars(find_change(before, after, register, false_discovery, repeatability)))
