"""Compare two visits, from their result folders to a folder of changes."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from ivim_bnnet.change import Change, compare_fits
from ivim_bnnet.io.folder import check_output, files_in, staged, write_json
from ivim_bnnet.io.nifti import write_image
from ivim_bnnet.io.record import plain
from ivim_bnnet.io.regions import read_regions
from ivim_bnnet.io.repeatability import read_repeatability
from ivim_bnnet.io.tables.spreadsheet import write_table
from ivim_bnnet.io.text import naming
from ivim_bnnet.report.change.page import write_change_report
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.scan import Scan
from ivim_bnnet.workflows.scan.store import load_fit

FORMAT_VERSION = 1
RECORD = "change.json"
_KINDS = {
    "estimate": "change",
    "low": "change_low",
    "high": "change_high",
    "direction": "direction",
}


def compare_folders(
    before: Path,
    after: Path,
    out: Path,
    *,
    rois: Sequence[Path] = (),
    rois_after: Sequence[Path] = (),
    roi_names: Path | None = None,
    register: bool = True,
    false_discovery: float = 0.05,
    repeatability: Path | None = None,
    report: bool = True,
    overwrite: bool = False,
) -> Change:
    """All of `ivim-bnnet compare`. If it fails, `out` is left as it was."""
    check_output(out, RECORD, overwrite=overwrite)
    first, second = load_fit(before), load_fit(after)
    drawn = []
    for path, fit, files in ((before, first, rois), (after, second, rois_after)):
        with naming(path):
            # The regions' reader places them by a scan's grid, and looks at none of its samples.
            blank = np.broadcast_to(np.float32(0), (*fit.status.shape, len(fit.acquisition)))
            scan = Scan(blank, fit.acquisition, fit.image_grid)
        drawn.append(read_regions(files, roi_names, scan) if files else None)
    stated = read_repeatability(repeatability, first.model.name) if repeatability else None
    change = compare_fits(
        first, second, register, false_discovery=false_discovery, repeatability=stated
    )
    table = change.region_table(drawn[0], after=drawn[1]) if drawn[0] else None
    maps = {
        f"{name}_{end}": values
        for kind, end in _KINDS.items()
        for name, values in getattr(change, kind).items()
    }
    inputs = [*rois, *rois_after, *filter(None, (roi_names, repeatability))]
    with staged(out, RECORD, overwrite=overwrite, inputs=inputs) as folder:
        maps["S0_aligned"], grid = change.aligned["S0"], first.image_grid
        on_all_cores(lambda name: write_image(folder / f"{name}.nii.gz", maps[name], grid), maps)
        if table:
            write_table(folder / "changes.csv", table.rows)
        if report:
            write_change_report(folder / "report.html", change, table)
        write_json(folder / RECORD, plain(_record(change) | {"files": [*files_in(folder), RECORD]}))
    return change


def _record(change: Change) -> dict[str, object]:
    return {
        "format_version": FORMAT_VERSION,
        "version": version("ivim-bnnet"),
        "model": change.before.model.name,
        "level": change.before.settings.level,
        "false_discovery": change.false_discovery,
        "alignment": {k: x for k, x in change.alignment._asdict().items() if k != "places"},
        "errors": {
            name: {
                "day_to_day_from": "unchanged tissue" if x.stated is None else "repeatability",
                "day_to_day": x.day_to_day,
                "misalignment_voxels": x.misalignment,
            }
            for name, x in change.errors.items()
        },
        "warnings": change.warnings,
    }
