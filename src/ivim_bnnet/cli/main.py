"""The `ivim-bnnet` command: picks the subcommand and turns errors into exit statuses."""

import argparse
import atexit
import gc
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import ivim_bnnet
from ivim_bnnet.cli.options import say
from ivim_bnnet.errors import InputError, InputWarning
from ivim_bnnet.io.priors import read_prior
from ivim_bnnet.methods.settings import Settings

COMMANDS = (
    "demo",
    "fit",
    "train",
    "simulate",
    "compare",
    "study",
    "plan",
    "convert",
    "reproduce",
    "fpga",
)
# Their numbers may be typed as separate words.
LIST_OPTIONS = ("--bval", "--averages", "--te", "--cval", "--exclude-volumes")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. Returns 0 when done, 2 for the user's input and 1 for anything else."""
    if argv is None:  # the process is ours
        # JAX makes many objects that all stay alive. Searching them for garbage while it is
        # imported, and again at exit, takes a fifth of a second.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    words = _join_lists(sys.argv[1:] if argv is None else argv)
    chosen = [word for word in words[:1] if word in COMMANDS]
    try:
        with _plain_warnings():
            args = _parser(chosen or COMMANDS).parse_args(words)
            if isinstance(getattr(args, "prior", None), Path):  # read once the model is known
                args.prior = read_prior(args.prior, getattr(args, "model", Settings.model))
            return args.run(args)
    except InputError as error:
        say(f"Error: {error}")
        return 2
    except (OSError, MemoryError) as error:  # a full disk or memory is not a fault of the program
        say(f"Error: {str(error) or 'Out of memory.'}")
        return 1
    except KeyboardInterrupt:
        say("Interrupted.")
        return 1


def _parser(commands: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ivim-bnnet",
        description=ivim_bnnet.__doc__,
        epilog="Start with `ivim-bnnet demo`. For research use only.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {ivim_bnnet.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in commands:
        module = import_module(f"ivim_bnnet.cli.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        subparser = subparsers.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def _join_lists(words: Sequence[str]) -> list[str]:
    """Make one word of `--bval 0 10 20`. With `nargs="+"` it would swallow a file name after it."""
    joined: list[str] = []
    for word in words:
        in_list = len(joined) > 1 and joined[-2] in LIST_OPTIONS
        if in_list and re.fullmatch(r"(?i)[-+.,;e\d\]]*(\d|nan|inf)[-+.,;e\d\]]*", word):
            joined[-1] += f" {word}"
        else:
            joined.append(word)
    return joined


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Print each InputWarning once, without the source line that Python adds."""
    seen = set()
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if not issubclass(category, InputWarning):
            show_others(message, category, *where, **more)
        elif str(message) not in seen:
            seen.add(str(message))
            say(f"Warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", InputWarning)
        warnings.showwarning = show
        yield
