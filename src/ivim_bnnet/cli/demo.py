"""Simulate an abdomen with the faults of real scans, fit it and compare with the truth."""

import argparse

import numpy as np

from ivim_bnnet.cli.options import add_output, say
from ivim_bnnet.methods.settings import STAGES
from ivim_bnnet.physics.faults import Faults
from ivim_bnnet.physics.phantom import REGIONS, Phantom
from ivim_bnnet.workflows.scan.options import ScanOptions
lazy from ivim_bnnet.estimator import Estimator
lazy from ivim_bnnet.fit import Fit
lazy from ivim_bnnet.io.folder import check_output, read_json
lazy from ivim_bnnet.io.results import RECORD
lazy from ivim_bnnet.workflows.accuracy import score
lazy from ivim_bnnet.workflows.scan.fit import fit_scan
lazy from ivim_bnnet.workflows.scan.simulation import simulate_scan

TITLE = "Demo: a simulated abdomen"
SHAPE = (80, 80, 14)
# Repeats are interleaved, as a scanner takes them.
BVALS = np.tile([0.0, 10, 20, 40, 75, 150, 400, 700], 8)
FAULTS = Faults(coils=8, dropouts=0.4, shared=0.01, noise_map=0.3, drift=0.03, breathing=12)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output(parser, default="ivim-demo")


def run(args: argparse.Namespace) -> int:
    out, scan = args.output, args.output / "phantom"
    # An earlier demo may go unasked, but no other results.
    overwrite = args.overwrite or read_json(out / RECORD).get("title", TITLE) == TITLE
    check_output(out, RECORD, overwrite=overwrite)
    say(f"Simulating a scan with breathing, signal dropouts and a raised noise floor into {scan}")
    phantom = simulate_scan(scan, BVALS, SHAPE, faults=FAULTS, overwrite=overwrite)
    say("Fitting it with the defaults, and for comparison voxel by voxel.")
    result = fit_scan(
        scan / "dwi.nii.gz",
        out,
        mask=scan / "mask.nii.gz",
        rois=[scan / "rois.nii.gz"],
        roi_names=scan / "rois.csv",
        options=ScanOptions(title=TITLE),
        overwrite=overwrite,
    )
    plain = Estimator(BVALS, progress=False, **dict.fromkeys(STAGES, False))
    print(_comparison(plain.fit(phantom.data, phantom.labels > 0), result.fit, phantom))
    say(f"Open {out / 'report.html'}")
    return 0


def _comparison(before: Fit, after: Fit, phantom: Phantom) -> str:
    parameters, organs = after.model.parameters, phantom.labels > 0
    scale = {p.name: 1e3 if p.unit == "mm²/s" else 1 for p in parameters}
    lines = [" " * 24 + "".join(f"{p.label:^24}" for p in parameters)]

    def add(title: str, cells: list[str]) -> None:
        lines.append(
            f"{title:24}"
            + "".join(f"{cell:>7}" + " " * 3 * (i % 3 == 2) for i, cell in enumerate(cells))
        )

    add("Median", ["true", "before", "after"] * len(parameters))
    for label, region in REGIONS.items():
        maps = (phantom.truth, before.estimate, after.estimate)
        medians = (np.median(m[n][phantom.labels == label]) * scale[n] for n in scale for m in maps)
        add(region, [f"{median:#.3g}".rstrip(".") for median in medians])
    errors, held = [], []
    for name in scale:
        true = phantom.truth[name]
        scores = [score(fit, {name: true}, organs)[name] for fit in (before, after)]
        errors += ["", *(f"{each.rmse / true[organs].mean():.0%}" for each in scores)]
        held += ["", *(f"{each.coverage:.0%}" for each in scores)]
    add("Error of a voxel (RMS)", errors)
    add(f"Truth in {after.settings.level:.0%} interval", held)
    lines.append("\nBefore: each voxel on its own. After: the defaults. D and D* in 10⁻³ mm²/s.")
    return "\n".join(line.rstrip() for line in lines)
