"""The noise floor: a posterior over numbers of coils and averages, from air and from tissue.

Air shows the floor over its own scatter. In tissue the scatter falls as the signal nears the
floor, no mean lies below it, and free fluid levels off at it.
"""

from typing import Literal, NamedTuple

import numpy as np

from ivim_bnnet.arrays import TINY, single
from ivim_bnnet.physics import magnitude
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.noise import near_floor
from ivim_bnnet.stages.noise.air import Air
from ivim_bnnet.stages.noise.tiles import FREEDOM, SIDE

_COILS = np.array([1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])
_ONE_COIL = 0.7  # most scanners combine their coils so that one channel's noise remains
# Averaged magnitudes rise differently from a floor of the same height. Coils and averages:
_AVERAGED = [(coils, averages) for coils in (1, 4, 16) for averages in (2, 3, 4, 6, 9, 16)]
_SCALED = 0.7  # the chance that suppressed air was only scaled, and still shows the floor
# Scatter from voxel to voxel in proportion to the signal would pass for a higher floor. Its sizes,
# with their chances: most such errors are smooth, and hardly reach a tile's differences.
_EXTRAS = {0.0: 0.6, 0.01: 0.25, 0.02: 0.1, 0.04: 0.05}
# So many of the tiles' volumes count as independent. Beyond that the model's own errors decide,
# which are as large as what tells two floors of one height apart.
_MOST_CELLS = {"tissue": 2000, "air": 300, "given": 300}
_BELOW = 0.85  # of the floor: no mean lies lower, even where the tile's own sigma is too high
_MOST_COST = 4.0  # of one tile that does, since it may hold an artefact
_TAIL = 0.04  # the floor's error reaches these quantiles of its posterior with 1.64 stds
LEAST_ERROR = (
    0.03  # of the floor's square: from ghosts, and from carrying air's ratio into the body
)


class Given(NamedTuple):
    """What the user knows."""

    sigma: np.ndarray | None
    floor: float | None  # over sigma


NOTHING_GIVEN = Given(None, None)


class Floor(NamedTuple):
    """As the fields of Noise."""

    ratio: float  # over the thermal noise in a volume of level 1
    coils: float
    source: Literal["air", "tissue", "given", "none"]
    error: float = LEAST_ERROR

    @property
    def excess(self) -> float:
        """What it adds to the square of a signal well above it, over sigma²."""
        return self.ratio**2 * magnitude.coils(self.coils).excess


NO_FLOOR = Floor(0.0, 1.0, "none", 0.0)
Choices = list[tuple[Floor, float]]  # with their prior probabilities, the likeliest first


def chance_of_averaging(acquisition: Acquisition) -> float:
    """That the export's volumes are averages, without a record of it."""
    if acquisition.averages is not None:
        return 0.0
    # A scanner that exports its repeats one by one has hardly averaged as well.
    return 0.01 if len(acquisition) >= 2 * len(acquisition.shells.values) else 0.6


def _height(coils: float) -> float:
    """The floor over sigma."""
    return magnitude.coils(float(coils)).power ** -0.5


def _quiet(coils: float) -> float:
    """The scatter at zero signal, over sigma."""
    return float(magnitude.variance(np, 0.0, magnitude.coils(float(coils)))) ** 0.5


def _least_averages(acquisition: Acquisition) -> float:
    return 1.0 if acquisition.averages is None else float(acquisition.averages.min())


def of_one_coil(acquisition: Acquisition) -> float:
    """The floor over sigma that is assumed where nothing can be measured."""
    return _height(1) * _least_averages(acquisition) ** 0.5


def _shapes(ratio: float, by_coils: list[float], acquisition: Acquisition) -> dict[float, float]:
    """The numbers of coils that give a `ratio`, alone or with averages, and their chances."""
    wanted, averaged = ratio**2 / _least_averages(acquisition), chance_of_averaging(acquisition)
    most = round(float(np.interp(wanted, np.square(by_coils), _COILS)), 1)
    if not averaged or round(most**0.5, 1) == 1:
        return {most: 1.0}
    return {most: 1 - averaged, round(most**0.5, 1): averaged / 4, 1.0: averaged * 3 / 4}


def of_height(ratio: float, acquisition: Acquisition) -> Choices:
    """For the floor that a user gave."""
    shapes = _shapes(ratio, list(map(_height, _COILS)), acquisition)
    return [(Floor(ratio, coils, "given"), chance) for coils, chance in shapes.items()]


def of_air(air: Air, acquisition: Acquisition) -> Choices:
    """For the ratio of air's mean to its scatter."""
    shapes = _shapes(air.ratio, [_height(coils) / _quiet(coils) for coils in _COILS], acquisition)
    return [(Floor(air.ratio * _quiet(c), c, "air"), chance) for c, chance in shapes.items()]


def of_tissue(acquisition: Acquisition, suppressed: Air | None) -> Choices:
    """Any floor. Air that the scanner has `suppressed` makes some more likely."""
    averaged, known = chance_of_averaging(acquisition), _least_averages(acquisition)
    others = (1 - _ONE_COIL) / (len(_COILS) - 1)
    chances = {(c, known): (1 - averaged) * (_ONE_COIL if c == 1 else others) for c in _COILS}
    if averaged > others:
        each = 3 * averaged / len(_AVERAGED)
        chances |= {
            (c, n): each * (_ONE_COIL if c == 1 else (1 - _ONE_COIL) / 2) for c, n in _AVERAGED
        }
    choices = [(Floor(_height(c) * n**0.5, float(c), "tissue"), p) for (c, n), p in chances.items()]
    hints = of_air(suppressed, acquisition) if suppressed else []
    odds = _SCALED / (1 - _SCALED)
    return choices + [(floor._replace(source="tissue"), odds * chance) for floor, chance in hints]


class Cells(NamedTuple):
    """Arrays are (volumes, T), for the darkest tiles."""

    signal: np.ndarray  # a tile's mean
    scatter: np.ndarray  # its variance, over that of the volume's level as far as that is known
    weight: np.ndarray
    floor_levels: np.ndarray  # (volumes,)


def scatter_likelihood(
    choices: Choices, cells: Cells, levels: np.ndarray, uneven: float
) -> np.ndarray:
    """Its logarithm, for each choice.

    Averaging, too, lowers the scatter at high b. `uneven` is the chance of that, in which case the
    volumes have about the `levels` that their scatter shows.
    """
    source = choices[0][0].source
    extras = _EXTRAS if source == "tissue" else {0.0: 1.0}

    def evidence(levels: np.ndarray | None) -> np.ndarray:
        costs = [[_cost(f, extra, cells, levels) for extra in extras] for f, _ in choices]
        fitted = 0 if levels is None else len(levels)  # Akaike's penalty
        logs = -min(1, _MOST_CELLS[source] / cells.weight.sum()) * (np.array(costs) + fitted)
        return np.logaddexp.reduce(logs + np.log(list(extras.values())), axis=1)

    if not uneven:
        return evidence(None)
    return np.logaddexp(np.log(1 - uneven) + evidence(None), np.log(uneven) + evidence(levels))


def choose_floor(choices: Choices, log_likelihood: np.ndarray) -> Floor:
    """The posterior's median. That posterior is skewed, so the error follows its longer tail."""
    logs = log_likelihood + np.log([chance for _, chance in choices])
    excess = np.array([floor.excess for floor, _ in choices])
    order = np.argsort(excess)
    below = np.exp(logs - logs.max())[order].cumsum()
    low, middle, high = order[np.searchsorted(below / below[-1], [_TAIL, 0.5, 1 - _TAIL])]
    best = choices[middle][0]
    reach = np.abs(excess[[low, high]] - excess[middle]).max() / (best.ratio**2 + TINY)
    return best._replace(error=float(np.hypot(reach / 1.64, best.error)))


def _cost(floor: Floor, extra: float, cells: Cells, levels: np.ndarray | None) -> float:
    """Minus the log-likelihood of the variances, with further scatter of `extra` × the signal.

    Any `levels` are fitted again for this floor.
    """
    signal, scatter, weight, floor_levels = cells
    by_volume = start = np.float32(1) if levels is None else single(levels[:, None] ** 2)
    variance = np.average(scatter / start, axis=0, weights=weight) + TINY
    for _ in range(4):
        level = single(floor.ratio * floor_levels[:, None]) * np.sqrt(variance) + TINY
        expected = variance * near_floor(signal, level, floor.coils) + (extra * signal) ** 2
        if levels is not None:
            again = np.average(scatter / (expected * start), axis=1, weights=weight)[:, None] + TINY
            by_volume = start * again / np.quantile(again, 0.75)
        change = np.average(scatter / (expected * by_volume), axis=0, weights=weight) + TINY**0.5
        variance = variance * change
    expected = expected * by_volume * change
    cost = FREEDOM / 2 * weight * (np.log(expected) + scatter / expected)
    if floor.source == "tissue":
        below = np.maximum(_BELOW * level - signal, 0) * SIDE
        cost += np.minimum(below**2 / (2 * variance), _MOST_COST)
    return float(cost.sum(dtype=float))
