"""Train a network for a protocol and save it.

A fit does not need this: bnnet ships with networks for every protocol, and bnnet-paper and ivim-net
train theirs on first use. Train one to choose its settings, to learn from your own scans, or to
keep the very network that a study used. The t2, ballistic and tensor models cannot be trained here.
"""

import argparse
import sys
from pathlib import Path

from ivim_bnnet.cli.options import add_bval, add_output, add_setting, say
from ivim_bnnet.methods.registry import METHODS
from ivim_bnnet.methods.settings import NOISES, Settings
from ivim_bnnet.networks.published.network import PLACEMENTS
from ivim_bnnet.networks.published.recipe import SCHEDULES
lazy from ivim_bnnet.networks.file import check_target, save_network
lazy from ivim_bnnet.workflows.training import train

_SETTINGS = ("model", "prior", "seed", "max_b")
_RECIPE = ("dropout", "snr", "placement", "width", "depth", "schedule", "epochs")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bval(parser, otherwise="those of the first scan in --data")
    add_output(parser, metavar="NETWORK")
    parser.add_argument(
        "--method",
        choices=[name for name, method in METHODS.items() if method.network],
        default="bnnet",
        help="the method that will use it (default: %(default)s)",
    )
    parser.add_argument(
        "--dropout",
        type=float,
        metavar="P",
        help="the dropout rate (default: 0.05 for bnnet, 0.4 for bnnet-paper, 0.1 for ivim-net)",
    )
    add_setting(parser, *_SETTINGS)
    add = parser.add_argument_group("bnnet-paper and ivim-net only").add_argument
    add(
        "--snr",
        type=float,
        nargs="+",
        action="extend",
        metavar="S",
        help="of the simulation; several are mixed (default: 50, or 5 15 20 30 50 for ivim-net)",
    )
    add(
        "--noise",
        choices=NOISES,
        default=Settings.noise,
        help="of the simulation (default: auto, which is gaussian, as published)",
    )
    add(
        "--data",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="DWI",
        help="train on these scans instead of a simulation",
    )
    add(
        "--placement",
        choices=PLACEMENTS,
        help="dropout after every hidden layer but the last, or after all (default: inner)",
    )
    add("--width", type=int, metavar="N", help="units in a layer (default: the number of volumes)")
    add("--depth", type=int, metavar="N", help="hidden layers (default: 2)")
    add(
        "--schedule",
        choices=tuple(SCHEDULES),
        help="of the learning rate; the published one takes far longer (default: one-cycle)",
    )
    add("--epochs", type=int, metavar="N", help="the limit (default: 20; published: 1000)")


def run(args: argparse.Namespace) -> int:
    check_target(args.output, args.overwrite)
    network = train(
        args.bval,
        args.data,
        {name: getattr(args, name) for name in ("method", "noise", *_SETTINGS)},
        {name: value for name in _RECIPE if (value := getattr(args, name)) is not None},
        progress=sys.stderr.isatty(),
    )
    save_network(network, args.output)
    say(f"Wrote {args.output}. Fit with --method {args.method} --network {args.output}")
    return 0
