"""The options with which `plan` and `simulate` describe a scan that does not exist yet."""

import argparse

from ivim_bnnet.cli.options import add_bval, add_setting
from ivim_bnnet.io.bvals import read_bvecs, read_gradients
from ivim_bnnet.io.images.directions import from_fsl
from ivim_bnnet.io.lists import read_list
from ivim_bnnet.methods.requirements import check_columns
from ivim_bnnet.physics.acquisition import COLUMNS, Acquisition
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.protocol import PUBLISHED_BVALS
from ivim_bnnet.scan import Grid

_LISTS = {
    "averages": "images averaged into each volume",
    "te": "echo times in ms, for the t2 model",
    "cvals": "flow weightings in s/mm, for the ballistic model",
}


def add_protocol(parser: argparse.ArgumentParser) -> None:
    """Add `--model`, and everything that `read_protocol` reads."""
    group = parser.add_argument_group(
        "protocol", "A LIST is a file or typed numbers: one, or one for each volume."
    )
    add_setting(group, "model")
    add_bval(group, otherwise="the published protocol of 104 volumes")
    for name, meaning in _LISTS.items():
        group.add_argument(COLUMNS[name].option, dest=name, metavar="LIST", help=meaning)
    group.add_argument("--bvec", metavar="FILE", help="FSL's directions, for the tensor model")


def read_protocol(args: argparse.Namespace) -> Acquisition:
    """The acquisition that the options describe."""
    columns: dict = {"bvals": PUBLISHED_BVALS}
    if args.bval is not None:
        table = read_gradients(args.bval)
        columns = {"bvals": table.bvals, "bvecs": table.bvecs, "te": table.te}
    if args.bvec is not None:
        columns["bvecs"] = from_fsl(read_bvecs(args.bvec), Grid().affine)  # the phantom's axes
    for name in _LISTS:
        if (given := getattr(args, name)) is not None:
            columns[name] = read_list(given, name)
    acquisition = Acquisition(**columns)
    check_columns(acquisition, get_model(args.model))
    return acquisition
