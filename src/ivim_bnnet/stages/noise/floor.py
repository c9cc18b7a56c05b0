"""The noise floor: from air where there is any, and from how the scatter falls in dark tissue."""

from typing import Literal, NamedTuple

import numpy as np

from ivim_bnnet.physics import magnitude
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.stages.noise.tiles import SIDE, Tiles

_FEWEST_AIR = 6  # tiles
# Most scanners combine their coils so that one channel's noise remains.
_COILS = np.array([1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32])
_COILS_PRIOR = np.where(_COILS == 1, 0.8, 0.02)
_AIR_DOUBT = 0.03  # ghosts, and the carrying of air's ratio into the body
_MOST_CELLS = 2000  # count as independent: beyond that, the model's own errors decide


class Floor(NamedTuple):
    """As the fields of Noise."""

    ratio: float  # over the thermal noise in a volume of level 1
    coils: float
    doubt: float
    source: Literal["air", "tissue", "none"]


NO_FLOOR = Floor(0.0, 1.0, 0.0, "none")


class Air(NamedTuple):
    """What tiles without signal show."""

    tiles: np.ndarray  # their numbers
    levels: np.ndarray  # (volumes,): of the scatter, over that of the noisiest volumes
    floor_levels: np.ndarray  # (volumes,)
    ratio: float  # of the mean to the scatter in those


def find_air(tiles: Tiles, acquisition: Acquisition, signed: bool) -> Air | None:
    """Air is the darkest part of a scan, has no structure, and is the same at every b-value."""
    values, means, b = tiles.values, tiles.means, acquisition.bvals
    variance = values.var(axis=(1, 2), ddof=1)
    usable = (
        np.ones_like(means) if tiles.weights is None else np.float32(tiles.weights.all(axis=(1, 2)))
    )
    if tiles.weights is not None:
        variance /= (1 / np.maximum(tiles.weights, 1e-3)).mean(axis=(1, 2))
    count = usable.sum(axis=0) + 1e-6
    mean, power = (
        (usable * means).sum(axis=0) / count,
        (usable * variance).sum(axis=0) / count + 1e-20,
    )
    # A picture common to the volumes makes their sum vary more than noise does.
    picture = np.einsum("vyxt,vt->yxt", values, usable).var(axis=(0, 1), ddof=1) / (count * power)
    trend = usable * (b[:, None] - b @ usable / count)
    decay = -(trend * means).sum(axis=0) / np.sqrt(
        (trend**2 * variance).sum(axis=0) / SIDE**2 + 1e-20
    )
    candidates = (picture < 2.2) & (count > len(b) / 2) & (power > 1e-14)
    flat = candidates & (decay < 3)
    if signed:
        flat &= mean**2 < power
    elif flat.sum() < _FEWEST_AIR and candidates.sum() >= _FEWEST_AIR:
        # Averaging before the magnitude lowers the floor with the scatter, which looks like decay.
        ratios = means / np.sqrt(variance + 1e-20)
        flat = candidates & ((usable * ratios).sum(axis=0) / count < 2.3)
        flat &= np.abs((trend * ratios).sum(axis=0)) < 1.5 * np.sqrt((trend**2).sum(axis=0))
    if flat.sum() < max(_FEWEST_AIR, 0.01 * flat.size):
        return None
    # Weak tissue can be flat within its noise, tile by tile, but not as a whole.
    ratio = mean / np.sqrt(power)
    air = np.flatnonzero(flat & (signed | (ratio < 1.25 * np.quantile(ratio[flat], 0.2))))
    seen = usable[:, air].sum(axis=1)
    scatter = np.sqrt((usable * variance / power)[:, air].sum(axis=1) / np.maximum(seen, 1))
    level = (usable * means / np.sqrt(power))[:, air].sum(axis=1) / np.maximum(seen, 1)
    scatter, level = (np.where(seen > 0, x, np.median(x[seen > 0])) for x in (scatter, level))
    ratios = level / scatter
    low, high = b <= np.quantile(b, 0.3), b >= np.quantile(b, 0.7)
    if (
        not signed
        and min(level[low].mean() / level[high].mean(), ratios[low].mean() / ratios[high].mean())
        > 1.1
    ):
        return None
    levels = pool_levels(scatter, 2 / np.sqrt(SIDE**2 * np.maximum(seen, 1)))
    # Ghosts fade with b, so the floor is read at high b. It follows the scatter, or stays.
    steady, following = np.std(np.log(np.abs([level, level / levels]) + 1e-9), axis=1)
    floor_levels = levels if following < steady else np.ones_like(levels)
    unit = np.sqrt(np.mean((scatter / levels) ** 2))
    return Air(air, levels, floor_levels, float(np.mean((level / floor_levels)[high]) / unit))


def pool_levels(measured: np.ndarray, error: np.ndarray | float) -> np.ndarray:
    """Each volume's noise over that of the noisiest. Volumes within their error share a level."""
    logs, levels = np.log(measured + 1e-12), np.zeros_like(measured)
    reach = np.maximum(2 * error, 0.08) * np.ones_like(logs)  # one average more in five is 0.09
    while (left := levels == 0).any():
        near = left & (np.abs(logs - np.quantile(logs[left], 0.5, method="nearest")) <= reach)
        levels[near] = np.sqrt(np.mean(measured[near] ** 2)) + 1e-12
    return np.maximum(levels / levels.max(), 0.03)


def candidates(air: Air | None, averages: float | None) -> list[tuple[Floor, float]]:
    """The floors that may hold, with their prior probabilities.

    `averages` are those of the noisiest volumes, if they are known.
    """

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
    choices = (
        {most: 0.7} if averages or most < 1.3 else {most: 0.7, round(most**0.5, 1): 0.1, 1.0: 0.2}
    )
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
        # A tile's volume gives its variance about ten degrees of freedom. No mean is below the floor.
        cost = 5 * weight * (np.log(expected) + scatter / expected)
        if floor.source == "tissue":
            cost += np.minimum((np.maximum(0.85 * level - signal, 0) * SIDE) ** 2 / variance, 8) / 2
        logs.append(np.log(chance) - cost.sum(dtype=float) * min(1, _MOST_CELLS / weight.sum()))
    posterior = np.exp(logs - np.max(logs))
    posterior /= posterior.sum()
    best = choices[int(np.searchsorted(posterior.cumsum(), 0.5))][0]
    # Well above the floor, this is what it adds to the square of the signal.
    added = np.array([f.ratio**2 * magnitude.coils(f.coils).excess for f, _ in choices])
    spread = np.sqrt(posterior @ (added - best.ratio**2 * magnitude.coils(best.coils).excess) ** 2)
    return best._replace(doubt=float(np.hypot(spread / best.ratio**2, max(best.doubt, _AIR_DOUBT))))
