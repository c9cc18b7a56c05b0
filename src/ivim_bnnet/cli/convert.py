"""Turn a trained IVIM-NET into a network for ivim-net and bnnet-paper."""

import argparse
from pathlib import Path

from ivim_bnnet.cli.options import add_bval, add_output, say
from ivim_bnnet.io.bvals import read_bvals
from ivim_bnnet.io.text import naming
from ivim_bnnet.networks.file import check_target, save_network
from ivim_bnnet.networks.published.convert import OUTPUT_RANGES, convert, read_state_dict
from ivim_bnnet.networks.published.recipe import IVIM_NET_DROPOUT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "state_dict", type=Path, metavar="STATE_DICT", help="from torch.save(net.state_dict(), ...)"
    )
    add_bval(parser, required=True)
    add_output(parser, metavar="NETWORK")
    parser.add_argument(
        "--dropout",
        type=float,
        default=IVIM_NET_DROPOUT,
        metavar="P",
        help="the rate it was trained with, which a state dict does not record "
        "(default: IVIM-NET's %(default)s)",
    )
    parser.add_argument(
        "--ranges",
        choices=tuple(OUTPUT_RANGES),
        help="whether its output ranges were widened by 30%% at both ends (default: whichever "
        "rebuilds simulated signals)",
    )


def run(args: argparse.Namespace) -> int:
    bvals = read_bvals(args.bval)
    check_target(args.output, args.overwrite)
    with naming(args.state_dict):
        network = convert(read_state_dict(args.state_dict), bvals, args.dropout, args.ranges)
    save_network(network, args.output)
    say(
        f"Wrote {args.output}, with dropout {args.dropout:g} and {network.settings['range_kind']} "
        f"ranges. Fit with --network {args.output} and --method bnnet-paper or ivim-net."
    )
    return 0
