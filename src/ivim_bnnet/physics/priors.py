"""Priors: what each parameter may be before the data are seen. Also the classical fits' bounds."""

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.ranges import Range


class Prior(Mapping[str, Range]):
    """Ranges by parameter name. Parameters that are left out keep their `broad` range.

    >>> Prior(D=(0.5e-3, 2e-3), Dstar=Range(0.01, 0.5, log=True))
    """

    def __init__(self, **ranges: Range | Sequence[float]) -> None:
        self._ranges = {name: _as_range(name, given) for name, given in ranges.items()}

    def __getitem__(self, name: str) -> Range:
        return self._ranges[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ranges)

    def __len__(self) -> int:
        return len(self._ranges)

    def __hash__(self) -> int:
        return hash(frozenset(self.items()))

    def __repr__(self) -> str:
        return f"Prior({', '.join(f'{name}={span}' for name, span in self.items())})"


def _as_range(name: str, given: Range | Sequence[float]) -> Range:
    if isinstance(given, Range):
        return given
    try:
        low, high = given
        return Range(float(low), float(high))
    except (TypeError, ValueError) as error:
        raise InputError(f"The prior of {name} must be (low, high): {error}") from error


PriorLike = str | Mapping[str, Range | Sequence[float]]

NAMED = {"broad": Prior(), "paper": Prior(D=(0.3e-3, 2.5e-3), f=(0.01, 0.5), Dstar=(0.02, 0.2))}


def resolve_prior(prior: PriorLike, model: Model) -> Prior:
    """One range for each of the model's parameters, in the model's order."""
    known = [p.name for p in model.parameters]
    if isinstance(prior, Mapping):
        given = Prior(**prior)
        if unknown := [name for name in given if name not in known]:
            raise InputError(
                f"The prior names {', '.join(unknown)}, but the parameters of the {model.name} "
                f"model are {', '.join(known)}."
            )
    elif isinstance(prior, str) and prior in NAMED:
        given = NAMED[prior]
    else:
        raise InputError(
            f"Unknown prior {prior!r}. Choose broad or paper, or give your own ranges."
        )
    whole = Prior(**{p.name: given.get(p.name, p.broad) for p in model.parameters})
    for p in model.parameters:
        if whole[p.name].low < 0 <= p.broad.low:
            raise InputError(
                f"The prior of {p.name} needs 0 <= low < high, not {whole[p.name].low:g}."
            )
        if whole[p.name].high > p.largest:
            raise InputError(
                f"The prior of {p.name} reaches {whole[p.name].high:g}, above the limit of "
                f"{p.largest:g}. Rates are in mm²/s (tissue D is about 0.001) and fractions 0 to 1."
            )
    if not model.ordered([sum((span.low, span.high)) for span in whole.values()]):
        raise InputError(f"The prior's ranges must rise in the order {', '.join(model.ascending)}.")
    return whole


def draw_units(model: Model, prior: Prior, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws from a resolved prior as points of the unit cube, (parameters, count)."""
    units = np.empty((len(prior), count))
    missing = np.arange(count)
    while missing.size:
        units[:, missing] = [rng.beta(*span.beta, missing.size) for span in prior.values()]
        ordered = model.ordered(values_at(prior, units[:, missing]))
        missing = missing[~np.broadcast_to(ordered, missing.shape)]
    return units


@functools.lru_cache(16)
def log_mass(model: Model, prior: Prior) -> float:
    """The logarithm of the share of the ranges' product in which the rates are in order."""
    rng = np.random.default_rng(0)
    units = np.array([rng.beta(*span.beta, 4096) for span in prior.values()])
    return float(np.log(np.mean(model.ordered(values_at(prior, units)))))


def values_at(prior: Prior, units: np.ndarray) -> list[np.ndarray]:
    """The parameters at points of the unit cube, (parameters, ...)."""
    return [span.value(np, unit) for span, unit in zip(prior.values(), units, strict=True)]


def quantity_bounds(model: Model, prior: Prior) -> np.ndarray:
    """(2, quantities): the lowest and highest value of each, in float32."""
    ends = [(span.low, span.high) for span in prior.values()]
    draws = values_at(prior, draw_units(model, prior, 4096, np.random.default_rng(0)))
    # A derived quantity declares no range. The prior shows whether it is a size or a share.
    for values in model.following(np, draws):
        ends.append((0 if values.min() >= 0 else -np.inf, 1 if 0.5 < values.max() <= 1 else np.inf))
    return np.array([*ends, (0, np.inf)], np.float32).T
