"""The noise floor: from air where there is any, and from how the scatter falls in dark tissue."""

from typing import Literal, NamedTuple

import numpy as np

from ivim_bnnet.physics import magnitude
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.stages.noise.air import Air
from ivim_bnnet.stages.noise.tiles import FREEDOM, SIDE

# Most scanners combine their coils so that one channel's noise remains.
_COILS = np.array([1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32])
_COILS_PRIOR = np.where(_COILS == 1, 0.8, 0.02)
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


def candidates(air: Air | None, acquisition: Acquisition) -> list[tuple[Floor, float]]:
    """The floors that may hold, with their prior probabilities."""
    averages = None if acquisition.averages is None else acquisition.averages.min()

    def quiet(coils: float) -> float:
        """The scatter at zero signal, over sigma."""
        return (1 - magnitude.coils(coils).dip) ** 0.5

    single = np.array([magnitude.coils(float(c)).power ** -0.5 for c in _COILS])
    if air is None:
        return [
            (Floor(ratio * (averages or 1) ** 0.5, float(coils), 0.0, "tissue"), chance)
            for ratio, coils, chance in zip(single, _COILS, _COILS_PRIOR, strict=True)
        ]
    # Air cannot tell many coils from averaged magnitudes, which rise differently from the floor.
    seen = single / [quiet(float(c)) for c in _COILS]
    most = round(float(np.interp((air.ratio**2 / (averages or 1)), seen**2, _COILS)), 1)
    # A scanner that exports its repeats one by one has hardly averaged as well.
    averaged = 0.01 if len(acquisition) >= 2 * len(acquisition.shells.values) else 0.6
    choices = {most: 1 - averaged}
    if not averages and most >= 1.3:
        choices |= {round(most**0.5, 1): averaged / 4, 1.0: averaged * 3 / 4}
    return [
        (Floor(air.ratio * quiet(c), c, _AIR_DOUBT, "air"), chance) for c, chance in choices.items()
    ]


def relative_variance(signal: np.ndarray, floor: np.ndarray, coils: float) -> np.ndarray:
    """That of magnitudes with the mean `signal`, over sigma²."""
    shape = magnitude.coils(coils)
    return magnitude.variance(np, magnitude.signal_power(np, (signal / floor) ** 2, shape), shape)


def choose_floor(
    choices: list[tuple[Floor, float]],
    signal: np.ndarray,
    scatter: np.ndarray,
    weight: np.ndarray,
    floor_levels: np.ndarray,
) -> Floor:
    """The posterior's median, with its spread as the doubt.

    Arrays are (volumes, T): a tile's mean, its variance at level 1, and that one's weight.
    """
    if len(choices) == 1:
        return choices[0][0]
    typical = (weight * scatter).sum(axis=0) / (weight.sum(axis=0) + 1e-9) + 1e-20
    logs = []
    for floor, chance in choices:
        variance = typical
        for _ in range(4):
            level = floor.ratio * np.sqrt(variance) * floor_levels[:, None]
            relative = relative_variance(signal, level, floor.coils)
            variance = (weight * scatter / relative).sum(axis=0) / (
                weight.sum(axis=0) + 1e-9
            ) + 1e-20
        expected = variance * relative
        # No mean lies below the floor.
        cost = FREEDOM / 2 * weight * (np.log(expected) + scatter / expected)
        if floor.source == "tissue":
            cost += np.minimum((np.maximum(0.85 * level - signal, 0) * SIDE) ** 2 / variance, 8) / 2
        logs.append(
            np.log(chance)
            - cost.sum(dtype=float) * min(1, _MOST_CELLS[floor.source] / weight.sum())
        )
    posterior = np.exp(logs - np.max(logs))
    posterior /= posterior.sum()
    best = choices[int(np.searchsorted(posterior.cumsum(), 0.5))][0]
    # Well above the floor, this is what it adds to the square of the signal.
    added = np.array([f.ratio**2 * magnitude.coils(f.coils).excess for f, _ in choices])
    spread = np.sqrt(posterior @ (added - best.ratio**2 * magnitude.coils(best.coils).excess) ** 2)
    return best._replace(doubt=float(np.hypot(spread / best.ratio**2, max(best.doubt, _AIR_DOUBT))))
