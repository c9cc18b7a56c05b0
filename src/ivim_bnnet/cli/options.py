"""Options that several commands share."""

import argparse
import re
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from ivim_bnnet.methods.registry import METHODS
from ivim_bnnet.methods.settings import NOISES, Settings
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.priors import NAMED
from ivim_bnnet.physics.protocol import MAX_VOLUMES
from ivim_bnnet.workflows.scan.options import ScanOptions
lazy from ivim_bnnet.io.voxel_maps import with_maps_read


def say(text: str) -> None:
    """Tell the user something, on standard error."""
    print(text, file=sys.stderr, flush=True)


def _prior(given: str) -> str | Path:
    """`main` reads a file once the model is known."""
    return given if given in NAMED else Path(given)


def _number_or_path(given: str) -> float | Path:
    try:
        return float(given)
    except ValueError:
        return Path(given)


def _volumes(given: str) -> list[int]:
    volumes: list[int] = []
    for word in re.findall(r"[^\s,;]+", given):
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", word)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last < MAX_VOLUMES:
            raise argparse.ArgumentTypeError(
                f"{word!r} is no volume number or range. Count from 0, as in 3,7,10-12."
            )
        volumes += range(first, last + 1)
    return volumes


_SETTINGS: dict[str, dict[str, Any]] = {
    "method": {"choices": tuple(METHODS), "help": "the fitting method"},
    "model": {"choices": tuple(MODELS), "help": "the signal model"},
    "prior": {
        "type": _prior,
        "metavar": "{broad,paper,FILE.toml}",
        "help": "the parameters' ranges (default: broad, or paper for bnnet-paper and ivim-net)",
    },
    "noise": {
        "choices": NOISES,
        "help": "rician is for magnitude images, which have a noise floor from one coil or many; "
        "gaussian has no floor; auto chooses rician unless the noise runs through zero",
    },
    "level": {"type": float, "metavar": "P", "help": "the probability of the intervals"},
    "network": {
        "metavar": "FILE",
        "help": "a file from train or convert (default: bnnet has a shipped network; bnnet-paper "
        "and ivim-net train one on first use, and cache it)",
    },
    "seed": {"type": int, "metavar": "N", "help": "the same seed gives the same result"},
    "passes": {"type": int, "metavar": "N", "help": "dropout passes for each voxel"},
    "max_b": {
        "type": float,
        "metavar": "B",
        "help": "leave out volumes above this b-value (default: 1000, or 3000 for kurtosis)",
    },
    "split_b": {
        "type": float,
        "metavar": "B",
        "help": "the segmented method fits D from this b-value up",
    },
    "uncertain_percentile": {
        "type": float,
        "metavar": "P",
        "help": "mark voxels whose std/estimate is above this percentile as uncertain",
    },
    **{
        name: {
            "action": argparse.BooleanOptionalAction,
            "help": f"{text} (default: on for images fitted by bnnet or bayes)",
        }
        for name, text in (
            ("robust", "measure noise and floor from the scan, and leave out signal dropouts"),
            ("motion", "correct head motion, eddy currents and breathing, where the scan shows it"),
            ("spatial", "inform each voxel by its neighbours, which lowers the error"),
        )
    },
    "reference": {
        "type": int,
        "metavar": "N",
        "help": "correct motion to the position of this volume, counting from 0 (default: the "
        "mean position)",
    },
    "noise_map": {
        "type": _number_or_path,
        "metavar": "FILE",
        "help": "the noise's standard deviation, sigma, as a number or an image on any grid "
        "(default: measured)",
    },
    "floor": {
        "type": float,
        "metavar": "X",
        "help": "the mean magnitude at zero signal, in units of sigma: 1.25 for one coil "
        "(default: measured)",
    },
    "b_scale": {
        "type": _number_or_path,
        "metavar": "FILE",
        "help": "an image of the true b-value over the listed one, for gradient non-linearity",
    },
    "derived": {
        "nargs": "+",
        "action": "extend",
        "metavar": "NAME",
        "help": "also write maps of these quantities, with intervals: fDstar, ADC",
    },
    "adc_b": {
        "type": float,
        "nargs": 2,
        "metavar": "B",
        "help": "the two b-values of the ADC (default: the lowest and the highest fitted)",
    },
}


def add_setting(parser: argparse._ActionsContainer, *names: str) -> None:
    """Add fields of `Settings` as options, with its defaults."""
    for name in names:
        default = getattr(Settings, name)
        keywords = dict(_SETTINGS[name])
        if default is not None:
            keywords["help"] += " (default: %(default)s)"
        parser.add_argument(f"--{name.replace('_', '-')}", default=default, **keywords)


def add_bval(
    parser: argparse._ActionsContainer, required: bool = False, otherwise: str | None = None
) -> None:
    """Add `--bval`, for `read_bvals`. `otherwise` tells the user what applies without it."""
    parser.add_argument(
        "--bval",
        metavar="FILE",
        required=required,
        help="the b-values in s/mm², as a file or a list such as 0,10,50,200,800"
        + (f" (default: {otherwise})" if otherwise else ""),
    )


def add_output(
    parser: argparse.ArgumentParser,
    metavar: str = "DIR",
    overwrite: bool = True,
    default: str | None = None,
) -> None:
    """Add `-o`, which is required unless it has a default, and `--overwrite`."""
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar=metavar,
        default=default,
        required=default is None,
        help="where to write" + (" (default: %(default)s)" if default else ""),
    )
    if overwrite:
        parser.add_argument("--overwrite", action="store_true", help="replace earlier results")


def add_fit_options(parser: argparse.ArgumentParser) -> None:
    """Add everything that `fit_options` reads."""
    parser.add_argument("--no-report", action="store_true", help="write no HTML report")
    parser.add_argument(
        "--save-corrected",
        action="store_true",
        help="also write the volumes as they were fitted, with NaN for samples that were left out",
    )
    models = parser.add_argument_group("which model")
    models.add_argument(
        "--compare-models",
        nargs="*",
        choices=tuple(MODELS),
        default=False,
        metavar="MODEL",
        help="also map the probability of these models, or of all that the b-values allow",
    )
    models.add_argument(
        "--spectrum",
        action="store_true",
        help="also write each region's distribution of decay rates; needs regions",
    )
    add_setting(parser.add_argument_group("fitting"), *(field.name for field in fields(Settings)))
    checks = parser.add_argument_group("data checks")
    checks.add_argument(
        "--exclude-volumes",
        type=_volumes,
        action="extend",
        default=[],
        metavar="LIST",
        help="leave out these volumes, counting from 0, such as 3,7,10-12",
    )
    checks.add_argument(
        "--no-checks", action="store_true", help="fit even if the data contradict the b-values"
    )


def fit_options(args: argparse.Namespace) -> ScanOptions:
    """The choices made with the options of `add_fit_options`."""
    chosen = {field.name: getattr(args, field.name) for field in fields(Settings)}
    return ScanOptions(
        settings=Settings(**with_maps_read(chosen)),
        checks=not args.no_checks,
        exclude_volumes=args.exclude_volumes,
        report=not args.no_report,
        save_corrected=args.save_corrected,
        compare_models=args.compare_models,
        spectrum=args.spectrum,
    )
