"""Write a simulated scan of an abdomen, with its true parameters."""

import argparse
from dataclasses import fields

from ivim_bnnet.cli.options import add_output, add_setting, say
from ivim_bnnet.cli.protocol import add_protocol, read_protocol
from ivim_bnnet.physics.faults import Faults
from ivim_bnnet.physics.phantom import SHAPE, SNR
lazy from ivim_bnnet.workflows.scan.simulation import simulate_scan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output(parser)
    parser.add_argument(
        "--snr", type=float, default=SNR, metavar="S", help="of the liver at b = 0 (default: 30)"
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
        "--noise", choices=("rician", "gaussian"), default="rician", help="(default: rician)"
    )
    parser.add_argument(
        "--vessels",
        action=argparse.BooleanOptionalAction,
        help="add small vessels and bowel (default: only with --breathing)",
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
    simulate_scan(
        args.output,
        read_protocol(args),
        args.shape,
        args.snr,
        noise=args.noise,
        seed=args.seed,
        model=args.model,
        faults=Faults(**{f.name: getattr(args, f"fault_{f.name}") for f in fields(Faults)}),
        vessels=args.vessels,
        overwrite=args.overwrite,
    )
    say(f"The scan is in {args.output}.")
    return 0
