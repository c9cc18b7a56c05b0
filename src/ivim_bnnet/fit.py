"""The result as users get it, which can also write and draw itself."""

import os
from dataclasses import dataclass
from typing import Any

from ivim_bnnet.result import FitData
lazy from ivim_bnnet.io.results import save_fit
lazy from ivim_bnnet.report.notebook import plot


@dataclass(frozen=True, eq=False, repr=False)
class Fit(FitData):
    """Maps with their uncertainty, and all that made them. docs/api.md lists the attributes."""

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the maps and fit.json, as `ivim-bnnet fit` does. `load_fit` reads them."""
        save_fit(self, folder, overwrite)

    def plot(self, voxel: int | tuple[int, ...] | None = None, **options: Any) -> Any:
        """A Matplotlib figure: the maps of an image, or the curve of one voxel."""
        return plot(self, voxel, **options)
