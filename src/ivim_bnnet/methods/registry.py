"""The fitting methods by name, and all that the rest of the package needs to know of each."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

from ivim_bnnet.errors import InputError


@dataclass(frozen=True)
class Method:
    """A way to fit. `prepare` turns a Problem into a Solver; see contract.py."""

    name: str
    prepare: Callable[[Any], Any]
    description: str  # completes "was fitted by". It may hold fields of Settings, such as {passes}
    reads: tuple[str, ...] = ()  # the fields of Settings that it uses, beyond those that all do
    prior_role: Literal["prior", "bounds", "training"] = "bounds"
    default_prior: str = "broad"
    models: tuple[str, ...] | None = None  # None: any
    network: str | None = None  # the kind of network that it takes
    # It gives a calibrated posterior. `robust` and `motion` are then on unless switched off.
    posterior: bool = False
    weighted: bool = True  # it can take weights and measured noise, as `robust` needs
    in_two_steps: bool = False  # D from the high b-values first, so three b-values are enough
    spread: str = "Std"  # what a report calls its `std`
    caveat: str = ""  # what a reader must know of its intervals


def _from(module: str) -> Callable[[Any], Any]:
    """A module's `prepare`, imported when it is called, so that JAX loads only for a fit."""
    return lambda problem: import_module(f"ivim_bnnet.methods.{module}").prepare(problem)


METHODS: dict[str, Method] = {}


def register_method(method: Method) -> None:
    """Make `method` available under its name."""
    METHODS[method.name] = method


def get_method(name: str) -> Method:
    """The method of that name."""
    if not isinstance(name, str) or name not in METHODS:
        raise InputError(f"Unknown method {name!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[name]


_BNNET = "Zhang et al., ISMRM 2023, abstract 3876"
_POSTERIOR = ("spatial", "noise_map", "floor", "b_scale", "derived")
_PUBLISHED: dict[str, Any] = {
    "prepare": _from("published"),
    "prior_role": "training",
    "default_prior": "paper",
    "models": ("biexp",),
    "network": "published",
    "weighted": False,
}
for _method in (
    Method(
        "bnnet",
        _from("bnnet"),
        f"a Monte-Carlo-dropout network (after {_BNNET}) whose {{passes}} passes were weighted by "
        "their posterior probability",
        ("noise", "level", "network", "seed", "passes", *_POSTERIOR),
        prior_role="prior",
        network="calibrated",
        posterior=True,
    ),
    Method(
        "bnnet-paper",
        description=f"IVIM-BNNET ({_BNNET}), a self-supervised network evaluated {{passes}} times "
        "with dropout",
        reads=("noise", "level", "network", "seed", "passes"),
        spread="Spread",
        caveat="The spread of bnnet-paper is not a calibrated interval: it shows dropout, not the "
        "scan's noise.",
        **_PUBLISHED,
    ),
    Method(
        "ivim-net",
        description="IVIM-NET (Kaandorp et al., Magn Reson Med 2021, doi:10.1002/mrm.28852), a "
        "self-supervised network",
        reads=("noise", "network", "seed"),
        **_PUBLISHED,
    ),
    Method(
        "bayes",
        _from("bayes"),
        "Bayesian inference",
        ("noise", "level", "seed", *_POSTERIOR),
        prior_role="prior",
        posterior=True,
    ),
    Method(
        "lsq",
        _from("lsq"),
        "bounded non-linear least squares",
        ("level", "noise_map", "b_scale", "derived"),
    ),
    Method(
        "segmented",
        _from("segmented"),
        "a segmented fit, with D from b ≥ {split_b:g} s/mm² and f from its intercept",
        ("split_b",),
        models=("biexp",),
        in_two_steps=True,
    ),
):
    register_method(_method)
