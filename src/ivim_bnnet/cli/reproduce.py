"""Run the published experiments on IVIM-BNNET again, and judge their claims.

They are the five experiments and the timing of Zhang et al., ISMRM 2023, abstract 3876. An
interrupted run goes on from where it stopped when the command is given again.
"""

import argparse
from pathlib import Path

from ivim_bnnet.cli.options import add_bval, add_output, say
from ivim_bnnet.errors import InputError
lazy from ivim_bnnet.workflows.reproduce.plan import FULL, QUICK
lazy from ivim_bnnet.workflows.reproduce.run import reproduce


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output(parser)
    parser.add_argument(
        "--quick",
        action="store_true",
        help="one training seed, four dropout rates, fewer voxels and no variants of the network",
    )
    parser.add_argument(
        "--scan",
        type=Path,
        metavar="DWI",
        help="the scan that gets a square of added noise (default: a simulated abdomen)",
    )
    add_bval(parser, otherwise="the .bval file beside --scan")


def run(args: argparse.Namespace) -> int:
    if args.bval is not None and args.scan is None:
        raise InputError("--bval gives the b-values of --scan. Give that too.")
    plan = QUICK if args.quick else FULL
    claims = reproduce(args.output, plan, scan=args.scan, bval=args.bval, overwrite=args.overwrite)
    for claim in claims:
        verdict = "holds" if claim["holds"] else "does not hold"
        print(f"{claim['source']:<10}{verdict:<15}{claim['claim']}")
    say(f"The figures, their numbers and the rules behind these verdicts are in {args.output}.")
    return 0
