"""The part of `plan` that says how many subjects a study needs."""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

from ivim_bnnet.analysis.planning.subjects import ALPHA, subjects_needed
from ivim_bnnet.errors import InputError
lazy from ivim_bnnet.io.repeatability import read_pilot

type Variation = tuple[str, float, float]  # of what, within a subject and between them, as shares


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("how many subjects")
    for option, text in (
        ("--change", "the change or difference to be found, in percent"),
        ("--between", "the standard deviation between subjects, in percent"),
        ("--day-to-day", "that within a subject, beyond noise, in percent (default: 0)"),
    ):
        group.add_argument(option, type=_percent, metavar="PERCENT", help=text)
    group.add_argument(
        "--voxels", type=int, metavar="N", help="the number of voxels in the region (default: 1)"
    )
    group.add_argument(
        "--pilot",
        type=Path,
        metavar="FILE",
        help="the repeatability.csv of a test-retest study, instead of --snr, --voxels, --between "
        "and --day-to-day",
    )
    group.add_argument(
        "--power",
        type=float,
        default=0.8,
        metavar="P",
        help="the chance of finding the change (default: %(default)s)",
    )


def _percent(given: str) -> float:
    return float(given.removesuffix("%")) / 100


def check_options(args: argparse.Namespace) -> None:
    """Refuse those that would be ignored."""
    stated = [x for x in (args.between, args.day_to_day, args.voxels) if x is not None]
    if args.change is None and (stated or args.pilot):
        raise InputError("To count subjects, give the --change that the study is to find.")
    if args.pilot and (stated or args.snr is not None):
        raise InputError("With --pilot, leave out --snr, --voxels, --between and --day-to-day.")
    if not args.pilot and args.snr is None:
        raise InputError("Give the --snr of one voxel at b = 0, or a --pilot study.")
    if args.voxels is not None and args.voxels < 1:
        raise InputError(f"--voxels must be at least 1, not {args.voxels}.")


def of_pilot(args: argparse.Namespace) -> list[Variation]:
    """As a study has measured them."""
    rows = read_pilot(args.pilot, args.model)
    return [(f"{x.region} {x.parameter}".strip(), x.within, x.between) for x in rows if x.within]


def of_bounds(
    args: argparse.Namespace, tissue: dict[str, float], stds: dict[str, float]
) -> list[Variation]:
    """From the Cramér-Rao bound of one voxel."""
    between, voxels = math.nan if args.between is None else args.between, args.voxels or 1
    return [
        (name, math.hypot(stds[name] / value / voxels**0.5, args.day_to_day or 0), between)
        for name, value in tissue.items()
        if value and math.isfinite(stds.get(name, math.inf))
    ]


def lines(args: argparse.Namespace, variations: list[Variation]) -> Iterator[list[str]]:
    """The cells of a table."""
    yield [
        "",
        "within-subject CV",
        "before and after",
        "each of two groups",
        "each, comparing changes",
    ]
    for name, within, between in variations:
        found = subjects_needed(args.change, within, between, args.power)
        yield [name, f"{within:.1%}", *("" if count is None else str(count) for count in found)]


def title(args: argparse.Namespace) -> str:
    test = f"t-test, power {args.power:g}, two-sided α {ALPHA}"
    return f"Subjects to find a change of {args.change * 100:g}% ({test})"
