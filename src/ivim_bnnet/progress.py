"""How a fit reports its progress."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from ivim_bnnet.errors import InputError

# Takes the stage's name and the share of it that is done. What it raises cancels the fit.
Progress = Callable[[str, float], object]


def as_progress(given: bool | Progress | None) -> bool | Progress:
    """None is a bar in a terminal, and nothing elsewhere."""
    if not (given in (None, True, False) or callable(given)):
        raise InputError(f"progress must be True, False or a function, not {given!r}.")
    return sys.stderr.isatty() if given is None else given


def silent(stage: str, share: float) -> None:
    """Reports nothing."""


@contextmanager
def reporting(progress: bool | Progress) -> Iterator[Progress]:
    """The caller's own function, or one that draws a bar on standard error."""
    if callable(progress) or not progress:
        yield progress or silent
        return
    with tqdm(total=1, bar_format="{l_bar}{bar}| {elapsed}") as bar:

        def draw(stage: str, share: float) -> None:
            bar.n = share
            bar.set_description(stage.capitalize())

        yield draw
