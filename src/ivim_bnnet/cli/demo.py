"""Simulate a scan of an abdomen, fit it and compare the maps with the truth."""

import argparse
from typing import TYPE_CHECKING

import numpy as np

from ivim_bnnet.cli.options import add_output, say
from ivim_bnnet.physics.phantom import REGIONS, SHAPE, Phantom
from ivim_bnnet.workflows.scan.options import ScanOptions

if TYPE_CHECKING:
    from ivim_bnnet.result import Fit

TITLE = "Demo: a simulated abdomen"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output(parser, default="ivim-demo")


def run(args: argparse.Namespace) -> int:
    from ivim_bnnet.io.folder import check_output, read_json
    from ivim_bnnet.io.results import RECORD
    from ivim_bnnet.workflows.scan.fit import fit_scan
    from ivim_bnnet.workflows.scan.simulation import simulate_scan

    out, scan = args.output, args.output / "phantom"
    # An earlier demo may go unasked, but no other results.
    overwrite = args.overwrite or read_json(out / RECORD).get("title", TITLE) == TITLE
    check_output(out, RECORD, overwrite=overwrite)
    say(f"Simulating a scan into {scan}")
    phantom = simulate_scan(scan, shape=SHAPE, overwrite=overwrite)
    say("Fitting it. The first run also trains a network, which later runs reuse.")
    result = fit_scan(
        scan / "dwi.nii.gz",
        out,
        mask=scan / "mask.nii.gz",
        rois=[scan / "rois.nii.gz"],
        roi_names=scan / "rois.csv",
        options=ScanOptions(title=TITLE),
        overwrite=overwrite,
    )
    print(_comparison(result.fit, phantom))
    say(f"Open {out / 'report.html'}")
    return 0


def _comparison(fit: "Fit", phantom: Phantom) -> str:
    parameters = fit.model.parameters
    lines = ["Median, fitted / true".ljust(22) + "".join(f"{p.label:>20}" for p in parameters)]
    for label, region in REGIONS.items():
        inside = phantom.labels == label
        cells = (
            " / ".join(f"{np.median(m[p.name][inside]):.3g}" for m in (fit.estimate, phantom.truth))
            for p in parameters
        )
        lines.append(f"{region:22}" + "".join(f"{cell:>20}" for cell in cells))
    organs = phantom.labels > 0
    held = (
        np.mean(((fit.low[p.name] <= true) & (true <= fit.high[p.name]))[organs])
        for p in parameters
        for true in [phantom.truth[p.name]]
    )
    heading = f"Truth in {fit.settings.level:.0%} interval"
    lines.append(f"{heading:22}" + "".join(f"{share:>20.0%}" for share in held))
    return "\n".join(lines)
