"""The noise floor: from air where there is any, and from how the scatter falls in dark tissue."""

from typing import Literal, NamedTuple

import numpy as np

from ivim_bnnet.arrays import single
from ivim_bnnet.physics import magnitude
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.stages.noise.air import Air
from ivim_bnnet.stages.noise.tiles import FREEDOM, SIDE

# Most scanners combine their coils so that one channel's noise remains.
_COILS = np.array([1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32])
_COILS_PRIOR = np.where(_COILS == 1, 0.8, 0.02)
# Scatter from voxel to voxel in proportion to the signal would pass for a higher floor. Its sizes,
# with their chances: most such errors are smooth, and hardly reach a tile's differences.
_EXTRAS = {0.0: 0.6, 0.01: 0.25, 0.02: 0.1, 0.04: 0.05}
_AIR_DOUBT = 0.03  # ghosts, and the carrying of air's ratio into the body
# So many of the tiles' volumes count as independent. Beyond that the model's own errors decide,
# which are as large as what tells two floors of one height apart.
_MOST_CELLS = {"tissue": 2000, "air": 300}


class Floor(NamedTuple):
    """As the fields of Noise."""

    ratio: float  # over the thermal noise in a volume of level 1
    coils: float
    doubt: float
    source: Literal["air", "tissue", "none"]


NO_FLOOR = Floor(0.0, 1.0, 0.0, "none")


def chance_of_averaging(acquisition: Acquisition) -> float:
    """A scanner that exports its repeats one by one has hardly averaged as well."""
    return 0.01 if len(acquisition) >= 2 * len(acquisition.shells.values) else 0.6


def candidates(air: Air | None, acquisition: Acquisition) -> list[tuple[Floor, float]]:
    """The floors that may hold, with their prior probabilities."""
    averages = None if acquisition.averages is None else acquisition.averages.min()

    def quiet(coils: float) -> float:
        """The scatter at zero signal, over sigma."""
        return float(magnitude.variance(np, 0.0, magnitude.coils(coils))) ** 0.5

    single = np.array([magnitude.coils(float(c)).power ** -0.5 for c in _COILS])
    if air is None:
        return [
            (Floor(float(ratio) * (averages or 1) ** 0.5, float(coils), 0.0, "tissue"), chance)
            for ratio, coils, chance in zip(single, _COILS, _COILS_PRIOR, strict=True)
        ]
    # Air cannot tell many coils from averaged magnitudes, which rise differently from the floor.
    seen = single / [quiet(float(c)) for c in _COILS]
    most = round(float(np.interp((air.ratio**2 / (averages or 1)), seen**2, _COILS)), 1)
    averaged = chance_of_averaging(acquisition)
    choices = {most: 1 - averaged}
    if not averages and most >= 1.3:
        choices |= {round(most**0.5, 1): averaged / 4, 1.0: averaged * 3 / 4}
    return [
        (Floor(air.ratio * quiet(c), c, _AIR_DOUBT, "air"), chance) for c, chance in choices.items()
    ]


def relative_variance(signal: np.ndarray, floor: np.ndarray, coils: float) -> np.ndarray:
    """That of magnitudes with the mean `signal`, over sigma²."""
    return magnitude.variance_at_mean((signal / floor) ** 2, magnitude.coils(coils))


class Cells(NamedTuple):
    """Arrays are (volumes, T), for the darkest tiles."""

    signal: np.ndarray  # a tile's mean
    scatter: np.ndarray  # its variance, over that of the volume's level as far as that is known
    weight: np.ndarray
    floor_levels: np.ndarray  # (volumes,)


def choose_floor(
    choices: list[tuple[Floor, float]], cells: Cells, levels: np.ndarray, uneven: float
) -> Floor:
    """The posterior's median, with its spread as the doubt.

    Averaging, too, lowers the scatter at high b. `uneven` is the chance of that, in which case the
    volumes have about the `levels` that their scatter shows.
    """
    if len(choices) == 1:
        return choices[0][0]
    source = choices[0][0].source
    extras = {0.0: 1.0} if source == "air" else _EXTRAS

    def evidence(levels: np.ndarray | None) -> np.ndarray:
        costs = [[_cost(f, extra, cells, levels) for extra in extras] for f, _ in choices]
        fitted = 0 if levels is None else len(levels)  # Akaike's penalty
        logs = -min(1, _MOST_CELLS[source] / cells.weight.sum()) * (np.array(costs) + fitted)
        return np.logaddexp.reduce(logs + np.log(list(extras.values())), axis=1)

    logs = evidence(None)
    if uneven:
        logs = np.logaddexp(np.log(1 - uneven) + logs, np.log(uneven) + evidence(levels))
    logs += np.log([chance for _, chance in choices])
    posterior = np.exp(logs - np.max(logs))
    posterior /= posterior.sum()
    best = choices[int(np.searchsorted(posterior.cumsum(), 0.5))][0]
    # Well above the floor, this is what it adds to the square of the signal.
    added = np.array([f.ratio**2 * magnitude.coils(f.coils).excess for f, _ in choices])
    spread = np.sqrt(posterior @ (added - best.ratio**2 * magnitude.coils(best.coils).excess) ** 2)
    return best._replace(doubt=float(np.hypot(spread / best.ratio**2, max(best.doubt, _AIR_DOUBT))))


def _cost(floor: Floor, extra: float, cells: Cells, levels: np.ndarray | None) -> float:
    """Minus the log-likelihood of the variances, with further scatter of `extra` × the signal.

    Any `levels` are fitted again for this floor.
    """
    signal, scatter, weight, floor_levels = cells
    by_volume = start = np.float32(1) if levels is None else single(levels[:, None] ** 2)
    variance = np.average(scatter / start, axis=0, weights=weight) + 1e-20
    for _ in range(4):
        level = single(floor.ratio * floor_levels[:, None]) * np.sqrt(variance)
        expected = variance * relative_variance(signal, level, floor.coils) + (extra * signal) ** 2
        if levels is not None:
            again = np.average(scatter / (expected * start), axis=1, weights=weight)[:, None] + 1e-9
            by_volume = start * again / np.quantile(again, 0.75)
        change = np.average(scatter / (expected * by_volume), axis=0, weights=weight) + 1e-9
        variance = variance * change
    expected = expected * by_volume * change
    cost = FREEDOM / 2 * weight * (np.log(expected) + scatter / expected)
    if floor.source == "tissue":  # no mean lies below the floor
        cost += np.minimum((np.maximum(0.85 * level - signal, 0) * SIDE) ** 2 / variance, 8) / 2
    return float(cost.sum(dtype=float))
