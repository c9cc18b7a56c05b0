"""Free fluid as a witness: it decays at one rate, so any levelling off is the floor's."""

import numpy as np

from ivim_bnnet.physics import magnitude
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.stages.noise.floor import Choices
from ivim_bnnet.stages.noise.tiles import Tiles

_RATES = (2.5e-3, 3.6e-3)  # mm²/s: water at body temperature has 3e-3, and no tissue is so fast
_FLOWING = 100  # s/mm²: below this b, fluid that moves loses signal too
_BRIGHT = 500  # s/mm²: where fluid is still well above any floor, and yet has shown its rate
_EVEN = 0.03  # of the signal: a tile that varies by more, beside its noise, holds some tissue
_FEWEST = 4  # tiles
_ERROR = 0.03  # of the signal at the highest b, from the noise map and the b-values
# The chances that the tiles hold fluid alone, that tissue in them adds signal, or neither.
_PURE, _MIXED, _NEITHER = 0.8, 0.19, 0.01


def fluid_likelihood(
    choices: Choices, tiles: Tiles, acquisition: Acquisition, sigma: np.ndarray
) -> np.ndarray:
    """Its logarithm for each choice, or 0 without such fluid. `sigma` is that of each tile."""
    b, member, _ = acquisition.shells
    first, middle = int(np.searchsorted(b, _FLOWING)), int(np.abs(b[:-1] - _BRIGHT).argmin())
    middle, nothing = max(middle, first + 1), np.zeros(len(choices))
    if middle >= len(b) - 1 or acquisition.repeats.max() >= len(b):  # or volumes differ otherwise
        return nothing
    shells = [first, middle, -1]
    images = (
        np.array([np.median(tiles.values[member == s % len(b)], axis=0) for s in shells]) / sigma
    )
    means = images.mean(axis=(1, 2), dtype=float)
    even = (images.var(axis=(1, 2)) < 2 + (_EVEN * means) ** 2).all(axis=0)
    slowest, fastest = np.exp(-np.multiply(_RATES, b[middle] - b[first]))
    fluid = even & (fastest * means[0] < means[1]) & (means[1] < slowest * means[0])
    if np.count_nonzero(fluid) < _FEWEST:
        return nothing
    means, onward = means[:, fluid], (b[-1] - b[middle]) / (b[middle] - b[first])
    likelihoods, typical = [], np.median(means[2])
    for floor, _ in choices:
        shape = magnitude.coils(floor.coils)
        early, late = np.sqrt(magnitude.signal_power(np, (means[:2] / floor.ratio) ** 2, shape))
        last = floor.ratio * late * (late / np.maximum(early, 1)) ** onward
        low, excess, high = np.quantile(
            means[2] - magnitude.mean(np, last, floor.ratio, shape), [0.25, 0.5, 0.75]
        )
        error = np.hypot((high - low) / 2, _ERROR * typical)
        pure = np.exp(-((excess / error) ** 2) / 2) / (error * np.sqrt(2 * np.pi))
        likelihoods.append(_PURE * pure + (_MIXED * (excess > 0) + _NEITHER) / typical)
    return np.log(likelihoods)
