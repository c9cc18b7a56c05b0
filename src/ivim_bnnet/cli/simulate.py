"""Write a simulated scan of an abdomen, with its true parameters."""

import argparse

from ivim_bnnet.cli.options import add_bval, add_output, add_setting, say
from ivim_bnnet.io.bvals import read_bvals
from ivim_bnnet.physics.phantom import SHAPE, SNR
from ivim_bnnet.physics.protocol import PUBLISHED_BVALS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output(parser)
    add_bval(parser, otherwise="the published protocol of 104 volumes")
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
    add_setting(parser, "seed")


def run(args: argparse.Namespace) -> int:
    from ivim_bnnet.workflows.scan.simulation import simulate_scan

    bvals = PUBLISHED_BVALS if args.bval is None else read_bvals(args.bval)
    simulate_scan(
        args.output,
        bvals,
        args.shape,
        args.snr,
        noise=args.noise,
        seed=args.seed,
        overwrite=args.overwrite,
    )
    say(f"The scan is in {args.output}.")
    return 0
