"""Map what changed between two visits of one subject, from the folders that `fit` wrote."""

import argparse
from pathlib import Path

import numpy as np

from ivim_bnnet.cli.options import add_output, say
from ivim_bnnet.errors import InputError
from ivim_bnnet.formatting import percent
lazy from ivim_bnnet.analysis.change.errors import Errors
lazy from ivim_bnnet.workflows.compare import compare_folders


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", type=Path, metavar="BEFORE_DIR", help="the results get its grid")
    parser.add_argument("after", type=Path, metavar="AFTER_DIR", help="or a study's *_fit.json")
    add_output(parser)
    for option, text in (
        ("--rois", "regions drawn on the first visit, as for fit; adds changes.csv"),
        ("--rois-after", "the same regions drawn on the second, for their volumes"),
    ):
        parser.add_argument(
            option, type=Path, nargs="+", action="extend", default=[], metavar="FILE", help=text
        )
    parser.add_argument(
        "--roi-names", type=Path, metavar="TABLE", help="a table of the labels and their names"
    )
    parser.add_argument(
        "--no-register",
        action="store_true",
        help="the visits are aligned already, by their affines",
    )
    parser.add_argument(
        "--false-discovery",
        type=float,
        default=0.05,
        metavar="Q",
        help="the share of the voxels called changed that may be so by chance (default: 0.05)",
    )
    parser.add_argument(
        "--repeatability",
        type=Path,
        metavar="FILE",
        help="a study's repeatability.csv, for the variation from day to day (default: measured "
        "in the tissue that did not change)",
    )
    parser.add_argument("--no-report", action="store_true", help="write no HTML report")


def run(args: argparse.Namespace) -> int:
    if not args.rois and (args.rois_after or args.roi_names):
        raise InputError("--rois-after and --roi-names go with --rois, on the first visit.")
    change = compare_folders(
        args.before,
        args.after,
        args.output,
        rois=args.rois,
        rois_after=args.rois_after,
        roi_names=args.roi_names,
        register=not args.no_register,
        false_discovery=args.false_discovery,
        repeatability=args.repeatability,
        report=not args.no_report,
        overwrite=args.overwrite,
    )
    for name, label, *_ in change.quantities:
        found = change.direction[name][np.isfinite(change.direction[name])]
        say(
            f"{label} rose in {percent(np.mean(found > 0))} of the voxels and fell in "
            f"{percent(np.mean(found < 0))}. {_day_to_day(change.errors[name])}"
        )
    say(f"Wrote {args.output}" if args.no_report else f"Open {args.output / 'report.html'}")
    return 0


def _day_to_day(errors: Errors) -> str:
    allowed = f"The intervals allow for {percent(errors.day_to_day)} of variation from day to day"
    if errors.stated is not None:
        return f"{allowed}, as in the study."
    if errors.day_to_day < 0.001:
        return "In unchanged tissue, the visits differ by no more than noise and alignment explain."
    return f"{allowed}, as unchanged tissue shows."
