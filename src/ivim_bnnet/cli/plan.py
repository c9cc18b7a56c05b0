"""Say what precision a protocol can give, propose better b-values, or count subjects."""

import argparse
import math
import re
from collections.abc import Iterable

from ivim_bnnet.analysis.planning.precision import protocol_precision
from ivim_bnnet.analysis.planning.search import optimise_protocol
from ivim_bnnet.analysis.planning.tissue import complete_tissue
from ivim_bnnet.cli import subjects
from ivim_bnnet.cli.options import add_setting, say
from ivim_bnnet.cli.protocol import add_protocol, read_protocol
from ivim_bnnet.errors import InputError
from ivim_bnnet.physics.acquisition import COLUMNS, Acquisition
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.protocol import describe, within_jitter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_protocol(parser)
    parser.add_argument(
        "--snr", metavar="S", type=float, help="the SNR of one voxel in one image at b = 0"
    )
    parser.add_argument(
        "--tissue",
        metavar="NAME=VALUE",
        nargs="+",
        action="append",
        help="the tissue to plan for; repeat the option for more tissues (default: typical "
        "values, which for biexp are D=0.001 f=0.2 Dstar=0.05)",
    )
    add_setting(parser, "max_b")
    parser.add_argument(
        "--noise",
        choices=("rician", "gaussian"),
        default="rician",
        help="rician has the noise floor of one coil, and gaussian none (default: %(default)s)",
    )
    parser.add_argument(
        "--optimise", "--optimize", metavar="N", type=int, help="propose b-values for N volumes"
    )
    subjects.add_options(parser)


def run(args: argparse.Namespace) -> int:
    subjects.check_options(args)
    if args.pilot:
        print(
            subjects.title(args), _aligned(subjects.lines(args, subjects.of_pilot(args))), sep="\n"
        )
        return 0
    model = MODELS[args.model]
    tissues = [complete_tissue(model, _parse(model, words)) for words in args.tissue or [[]]]
    whole = read_protocol(args)
    limit = model.max_b if args.max_b is None else args.max_b
    used = (whole.bvals <= limit) | within_jitter(whole.bvals, limit)
    if not whole.bvals[used].any():
        raise InputError(f"No b-value lies above 0 and up to {limit:g}. Raise --max-b.")
    if not used.all():
        say(f"Left out, as fit would: b = {describe(whole.bvals[~used])}. --max-b sets the limit.")

    shared = {"model": args.model, "noise": args.noise}
    protocols = {"Protocol": whole[used]}
    if args.optimise is not None:
        among = whole[used] if model.columns else None
        protocols["Proposed"] = Acquisition.of(
            optimise_protocol(
                args.optimise,
                args.snr,
                tissue=tissues,
                max_b=limit,
                among=among,
                averaged_as=whole[used],
                **shared,
            )
        )
    bounds = [
        [protocol_precision(each, args.snr, tissue=tissue, **shared) for each in protocols.values()]
        for tissue in tissues
    ]

    for title, each in protocols.items():
        print(f"{title}: {len(each)} volumes, b = {describe(each.bvals)}")
    print(
        f"\nSmallest standard deviation in one voxel at SNR {args.snr:g} "
        f"(Cramér-Rao bound; {args.model}, {args.noise} noise)"
    )
    time = None if args.optimise is None else _images(protocols["Proposed"]) / _images(whole)
    for tissue, stds in zip(tissues, bounds, strict=True):
        print(f"\n{_table(model, tissue, stds, time)}")
        if args.change is not None:
            found = subjects.lines(args, subjects.of_bounds(args, model.complete(tissue), stds[0]))
            print(f"\n{subjects.title(args)}\n{_aligned(found)}")
    if args.change is not None and args.day_to_day is None:
        print("\nThis counts noise alone within a subject. Add --day-to-day, or use a --pilot.")
    if args.optimise is not None:
        _print_advice(model, *protocols.values())
    return 0


def _images(acquisition: Acquisition) -> float:
    return len(acquisition) if acquisition.averages is None else acquisition.averages.sum()


def _parse(model: Model, words: list[str]) -> dict[str, float]:
    names = {text.lower(): p.name for p in model.quantities for text in (p.name, p.label)}
    tissue = {}
    for word in re.split(r"[\s,;]+(?=[A-Za-z])", " ".join(words).strip()) if words else ():
        name, _, value = (part.strip() for part in word.partition("="))
        name = names.get(name.lower(), name)
        if name in tissue:
            raise InputError(f"--tissue gives {name} twice. Repeat --tissue for another tissue.")
        try:
            tissue[name] = float(value)
        except ValueError:
            raise InputError(
                f"--tissue takes NAME=VALUE with a decimal point, such as f=0.2, not {word!r}."
            ) from None
    return tissue


def _table(
    model: Model, tissue: dict[str, float], stds: list[dict[str, float]], time: float | None
) -> str:
    """One line for each parameter. `time` is the proposal's scan time over the protocol's."""
    lines = [["", "value", "unit", "protocol"]]
    if time is not None:
        lines[0] += ["proposed", "gain", *(["gain at equal time"] if time != 1 else [])]
    values = model.complete(tissue)
    for name, _, unit, _ in model.shown:
        value, unit = (values[name], unit) if name in values else (1.0, "")
        cells = [name, f"{value:.4g}", unit, *(_spread(std[name], value) for std in stds)]
        if time is not None:
            gain = stds[0][name] / stds[1][name]
            for each in (gain, gain / math.sqrt(time)):
                cells.append(f"{each:.2f}×" if 0 < each < math.inf else "")
        lines.append(cells)
    return _aligned(lines)


def _aligned(rows: Iterable[list[str]]) -> str:
    lines = list(rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=False)]
    return "\n".join(
        "   ".join(map(str.ljust, line, widths, strict=False)).rstrip() for line in lines
    )


def _spread(std: float, value: float) -> str:
    if math.isinf(std):
        return "not measurable"
    return f"{std:.3g}" + (f" ({std / value:.1%})" if 100 * value > std else "")


def _print_advice(model: Model, given: Acquisition, proposed: Acquisition) -> None:
    print(f"\nFor a .bval file: {' '.join(f'{b:g}' for b in proposed.bvals)}")
    for name in list(proposed.columns)[1:]:
        print(f"With {COLUMNS[name].option} {' '.join(f'{x:g}' for x in proposed.columns[name])}")
    if proposed.bvals.max() > given.bvals.max():
        print(
            "A higher b-value can lengthen the echo time and so lower the SNR, which the gain "
            f"ignores. To avoid that, add --max-b {given.bvals.max():g}."
        )
    if len(proposed) == len(model.parameters) + 1:
        print("With no volume to spare, a fit cannot measure the noise. Plan a few more.")
