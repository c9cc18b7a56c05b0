"""Write a simulated scan of an abdomen, with its true parameters."""

import argparse
from dataclasses import fields
from pathlib import Path

from ivim_bnnet.cli.options import add_output, add_setting, say
from ivim_bnnet.cli.protocol import add_protocol, read_protocol
from ivim_bnnet.physics.faults import Faults
from ivim_bnnet.physics.phantom import SHAPE, SNR, SecondVisit
lazy from ivim_bnnet.workflows.scan.simulation import simulate_scan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output(parser)
    parser.add_argument(
        "--snr",
        type=float,
        default=SNR,
        metavar="S",
        help="the SNR of the liver at b = 0 (default: 30)",
    )
    parser.add_argument(
        "--shape",
        type=int,
        nargs=3,
        default=SHAPE,
        metavar=("X", "Y", "Z"),
        help="voxels along each axis (default: 144 144 21)",
    )
    parser.add_argument(
        "--noise",
        choices=("rician", "gaussian"),
        default="rician",
        help="rician gives magnitudes, and gaussian signed values (default: %(default)s)",
    )
    parser.add_argument(
        "--vessels",
        action=argparse.BooleanOptionalAction,
        help="add small vessels and bowel (default: only with --breathing)",
    )
    parser.add_argument(
        "--two-visits",
        action="store_true",
        help="write DIR/before, and DIR/after with the body moved and its lesion's D higher",
    )
    add_setting(parser, "seed")
    add_protocol(parser)
    group = parser.add_argument_group("faults of real scans (default: none)")
    for fault in fields(Faults):
        # --averages states the averages in a sidecar, and the fault is that nothing does.
        option = "unrecorded-averages" if fault.name == "averages" else fault.name
        group.add_argument(
            f"--{option.replace('_', '-')}",
            dest=f"fault_{fault.name}",
            type=type(fault.default),
            default=fault.default,
            metavar="N" if fault.type is int else "X",
            help=fault.metadata["meaning"],
        )


def run(args: argparse.Namespace) -> int:
    visits: dict[Path, SecondVisit | None] = {args.output: None}
    if args.two_visits:
        visits = {args.output / "before": None, args.output / "after": SecondVisit()}
    for folder, visit in visits.items():
        simulate_scan(
            folder,
            read_protocol(args),
            args.shape,
            args.snr,
            noise=args.noise,
            seed=args.seed + (visit is not None),
            model=args.model,
            faults=Faults(**{f.name: getattr(args, f"fault_{f.name}") for f in fields(Faults)}),
            vessels=args.vessels,
            visit=visit,
            overwrite=args.overwrite,
        )
        say(f"The scan is in {folder}.")
    return 0
