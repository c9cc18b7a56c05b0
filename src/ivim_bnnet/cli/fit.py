"""Fit a scan and write its maps, with their uncertainty, and a report."""

import argparse
from dataclasses import replace
from pathlib import Path

from ivim_bnnet.cli.options import add_bval, add_fit_options, add_output, fit_options, say
from ivim_bnnet.errors import InputError
from ivim_bnnet.workflows.scan.options import ScanOptions
lazy from ivim_bnnet.analysis.verdict import VERDICTS
lazy from ivim_bnnet.workflows.scan.fit import fit_scan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    dwi = parser.add_argument(
        "dwi",
        type=Path,
        nargs="+",
        metavar="DWI",
        help="a NIfTI, NRRD or PAR file, a DICOM folder or a table of curves; several images or "
        "folders are joined into one scan",
    )
    dwi.required = False  # see `run`
    add_output(parser)
    add_bval(parser, otherwise="the .bval file beside DWI")
    volumes = parser.add_argument_group("the volumes (default: from headers and files beside DWI)")
    volumes.add_argument("--bvec", type=Path, metavar="FILE", help="directions, as FSL has them")
    volumes.add_argument("--te", metavar="LIST", help="echo times in ms")
    volumes.add_argument("--averages", metavar="LIST", help="the images averaged into each volume")
    volumes.add_argument("--cval", metavar="FILE", help="flow weightings in s/mm")
    volumes.add_argument(
        "--same-gain",
        action="store_true",
        help="join files or series as they are: the receiver's gain was the same in all",
    )
    parser.add_argument("--mask", type=Path, metavar="FILE", help="fit only where this is not 0")
    parser.add_argument(
        "--rois",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="a label image, .seg.nrrd, DICOM SEG or RTSTRUCT, or a mask for each region; adds "
        "regions.csv",
    )
    parser.add_argument(
        "--roi-names", type=Path, metavar="TABLE", help="a table of the labels and their names"
    )
    parser.add_argument(
        "--title", default=ScanOptions.title, metavar="TEXT", help="the heading of the report"
    )
    add_fit_options(parser)
    dicom = parser.add_argument_group("DICOM")
    dicom.add_argument(
        "--series",
        nargs="+",
        action="extend",
        default=[],
        metavar="N",
        help="the series to fit, if the folder has several; two or more are joined",
    )
    dicom.add_argument(
        "--dicom-out", action="store_true", help="also write Parametric Maps, into DIR/dicom"
    )


def run(args: argparse.Namespace) -> int:

    dwi = args.dwi or _taken_by_a_list(args)
    options = replace(fit_options(args), title=args.title)
    result = fit_scan(
        dwi,
        args.output,
        bval=args.bval,
        bvec=args.bvec,
        te=args.te,
        averages=args.averages,
        cval=args.cval,
        same_gain=args.same_gain,
        mask=args.mask,
        rois=args.rois,
        roi_names=args.roi_names,
        series=args.series,
        options=options,
        overwrite=args.overwrite,
        dicom_out=args.dicom_out,
    )
    for note in result.inputs.scan.notes:
        say(note)
    doubts = [doubt for doubt in result.summary["doubts"] if doubt not in result.warnings]
    say(" ".join([f"{VERDICTS[result.summary['verdict']]}.", *doubts]))
    for sentence in result.summary.get("done", []):
        say(sentence)
    say(f"Open {args.output / 'report.html'}" if options.report else f"Wrote {args.output}")
    return 0


def _taken_by_a_list(args: argparse.Namespace) -> list[Path]:
    """In `--rois FILE DWI` and `--series 7 DWI`, the option's list takes the scan too."""
    if len(args.series) > 1 and Path(args.series[-1]).exists():
        return [Path(args.series.pop())]
    if len(args.rois) > 1:
        return [args.rois.pop()]
    raise InputError("Name the scan to fit, as in: ivim-bnnet fit dwi.nii.gz -o maps")
