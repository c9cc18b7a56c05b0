"""Fit a scan and write its maps, with their uncertainty, and a report."""

import argparse
from dataclasses import replace
from pathlib import Path

from ivim_bnnet.cli.options import add_bval, add_fit_options, add_output, fit_options, say
from ivim_bnnet.errors import InputError
from ivim_bnnet.workflows.scan.options import ScanOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    dwi = parser.add_argument(
        "dwi",
        type=Path,
        metavar="DWI",
        help="a 4-D NIfTI file, a DICOM folder or a table of curves",
    )
    dwi.required = False  # see `run`
    add_output(parser)
    add_bval(parser, otherwise="the .bval file beside DWI")
    parser.add_argument("--mask", type=Path, metavar="FILE", help="fit only where this is not 0")
    parser.add_argument(
        "--rois",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="a label image, or a mask for each region; adds regions.csv",
    )
    parser.add_argument(
        "--roi-names", type=Path, metavar="TABLE", help="a table of the labels and their names"
    )
    parser.add_argument(
        "--title", default=ScanOptions.title, metavar="TEXT", help="the heading of the report"
    )
    add_fit_options(parser)
    dicom = parser.add_argument_group("DICOM")
    dicom.add_argument("--series", metavar="N", help="the series to fit, if there are several")
    dicom.add_argument(
        "--dicom-out", action="store_true", help="also write Parametric Maps, into DIR/dicom"
    )


def run(args: argparse.Namespace) -> int:
    from ivim_bnnet.analysis.verdict import VERDICTS
    from ivim_bnnet.workflows.scan.fit import fit_scan

    if args.dwi is None and len(args.rois) < 2:
        raise InputError("Name the scan to fit, as in: ivim-bnnet fit dwi.nii.gz -o maps")
    dwi = args.dwi or args.rois.pop()  # in `--rois FILE DWI`, the list takes both
    options = replace(fit_options(args), title=args.title)
    result = fit_scan(
        dwi,
        args.output,
        bval=args.bval,
        mask=args.mask,
        rois=args.rois,
        roi_names=args.roi_names,
        series=args.series,
        options=options,
        overwrite=args.overwrite,
        dicom_out=args.dicom_out,
    )
    doubts = [doubt for doubt in result.summary["doubts"] if doubt not in result.warnings]
    say(" ".join([f"{VERDICTS[result.summary['verdict']]}.", *doubts]))
    say(f"Open {args.output / 'report.html'}" if options.report else f"Wrote {args.output}")
    return 0
