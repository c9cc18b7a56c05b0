"""Fit every diffusion scan of a BIDS data set, or gather the results in one table.

Run again, it redoes only the scans that are unfinished or whose inputs or settings have changed.
"""

import argparse
from collections import Counter
from pathlib import Path

from ivim_bnnet.cli.options import add_fit_options, fit_options, say
from ivim_bnnet.errors import InputError
lazy from ivim_bnnet.io.bids.layout import Layout
lazy from ivim_bnnet.workflows.study.group import TABLE, summarise_study
lazy from ivim_bnnet.workflows.study.job import PAGE
lazy from ivim_bnnet.workflows.study.participants import fit_study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bids_dir", type=Path, metavar="BIDS_DIR", help="the BIDS data set")
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR", help="the folder for the results")
    parser.add_argument(
        "analysis_level",
        choices=("participant", "group"),
        help="participant fits the scans; group then writes the tables, statistics and group.html",
    )
    parser.add_argument(
        "--participant-label",
        "--participant_label",
        nargs="+",
        action="extend",
        default=[],
        metavar="LABEL",
        help="only these participants, as 01 or sub-01",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        action="extend",
        default=[],
        metavar="ENTITY",
        help="only scans with these in their names, such as acq-ivim",
    )
    parser.add_argument(
        "--derivatives",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="DIR",
        help="where to find masks (*_mask) and regions (*_dseg, *_label-NAME_mask)",
    )
    parser.add_argument(
        "--mask-desc", metavar="DESC", help="use only masks with this desc-, seg- or res-"
    )
    parser.add_argument(
        "--rois-desc", metavar="DESC", help="use only regions with this desc-, seg- or res-"
    )
    parser.add_argument(
        "--contrast",
        metavar="COLUMN",
        help="for group: compare the groups of this column of participants.tsv, or with `session` "
        "each subject's visits",
    )
    parser.add_argument(
        "--change",
        nargs=2,
        metavar=("FIRST", "SECOND"),
        help="for group: test the change between these two sessions; with --contrast, compare "
        "the groups' changes",
    )
    parser.add_argument(
        "--covariates",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="for group: adjust the contrast for these columns, such as age, site or protocol",
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="fit on this Dask cluster")
    parser.add_argument(
        "--overwrite", action="store_true", help="also redo the scans that are up to date"
    )
    add_fit_options(parser)


def run(args: argparse.Namespace) -> int:
    layout = Layout(args.bids_dir, args.derivatives, args.mask_desc, args.rois_desc, args.only)
    out, labels, options = args.out_dir, args.participant_label, fit_options(args)
    if args.analysis_level == "group":
        count, notes = summarise_study(
            layout,
            out,
            labels=labels,
            report=options.report,
            contrast=args.contrast,
            change=args.change,
            covariates=args.covariates,
        )
        for note in notes:
            say(f"Warning: {note}")
        page = f" The overview is {out / PAGE}" if options.report else ""
        say(f"Wrote {out / TABLE} from {count} of the scans.{page}")
        return 0
    for option in ("contrast", "change", "covariates"):
        if getattr(args, option):
            raise InputError(f"--{option} compares finished scans. Give it to `group`.")

    outcomes = fit_study(
        layout,
        out,
        options,
        labels=labels,
        scheduler=args.scheduler,
        overwrite=args.overwrite,
        say=say,
    )
    states = Counter(outcome.state for outcome in outcomes)
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    say(f"Scans: {counts or 'none for these participants'}. The results are in {out}.")
    if undone := [outcome.scan for outcome in outcomes if outcome.error]:
        say(f"Error: Not done: {', '.join(undone)}. The same command tries them again.")
    return 1 if states["failed"] else 2 if states["refused"] else 0
