"""The report of a comparison: a single HTML file that needs no network."""

import base64
import io
import os
from itertools import groupby, islice
from typing import Any

import numpy as np
from PIL import Image

from ivim_bnnet.analysis.change.maps import ChangeData
from ivim_bnnet.analysis.regions.table import RegionTable
from ivim_bnnet.report.change.panels import Picture, alignment_panels, parameter_panels, view_of
from ivim_bnnet.report.colours import gradient
from ivim_bnnet.report.page import MAX_TABLE_ROWS
from ivim_bnnet.report.quantities import quantity
from ivim_bnnet.report.rendering import render
from ivim_bnnet.runtime import on_all_cores

_PIXELS = 600_000  # of one panel in all its slices, which keeps the page under 30 MB


def write_change_report(
    path: str | os.PathLike[str], change: ChangeData, regions: RegionTable | None = None
) -> None:
    """`regions` is from `change.region_table`."""
    view, index = view_of(change)
    skip = 1 + int(np.prod([len(x) for x in view.places])) // _PIXELS
    view, index = view.only(slice(index % skip, None, skip)), index // skip
    rows = {name: parameter_panels(change, name, view) for name in change.estimate}
    groups = groupby(regions or (), lambda row: row["region"])
    render(
        path,
        "change.html",
        title="Change between two visits",
        change=change,
        level=f"{change.before.settings.level * 100:g}%",
        shown={name: quantity(name) for name in change.estimate},
        shares={
            name: [np.sum(x == sign) / np.isfinite(x).sum() for sign in (1, -1)]
            for name, x in change.direction.items()
        },
        view=view,
        index=index,
        panels={name: on_all_cores(_pictured, panels) for name, panels in rows.items()},
        checks=on_all_cores(_pictured, alignment_panels(change, view)),
        regions=[list(each) for _, each in islice(groups, MAX_TABLE_ROWS)],
        gradient=gradient,
    )


def _pictured(panel: Picture) -> dict[str, Any]:
    """With its slices one below the other, in a PNG."""
    file = io.BytesIO()
    Image.fromarray(np.concatenate(panel.pixels)).save(file, "PNG", compress_level=3)
    return panel._asdict() | {"pixels": base64.b64encode(file.getvalue()).decode()}
