"""Whether a tensor is a sphere. Under a smooth prior alone, noise would always give it some FA."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ivim_bnnet.numerics.design import Design

_CHANCE = 0.1  # the prior probability of exactly no anisotropy, as in fluid, gel and most glands


def shape_rows(design: Design) -> list[int]:
    """The parameters that are all 0 in isotropic tissue, if the prior allows that."""
    names = design.model.zero_if_isotropic
    allowed = all(design.prior[name].low < 0 < design.prior[name].high for name in names)
    return [design.model.names.index(name) for name in names] if allowed else []


def anisotropic(xp: Any, design: Design, shape: Sequence[Any], weights: Any) -> Any:
    """1 for most draws, and 0 for as many as the posterior probability of isotropy.

    `shape` are the draws of `shape_rows`, each (voxels, draws). The Bayes factor is the density at
    0 of their posterior, taken as Gaussian, over that of their prior (the Savage-Dickey ratio).
    """
    odds: Any = math.log(_CHANCE / (1 - _CHANCE))
    rest: list[Any] = []  # the part of each earlier parameter that those before it do not explain
    for name, values in zip(design.model.zero_if_isotropic, shape, strict=True):
        mean = (weights * values).sum(axis=-1, keepdims=True)
        centred = values - mean
        for other, its_mean, variance in rest:
            slope = (weights * centred * other).sum(axis=-1, keepdims=True) / variance
            centred, mean = centred - slope * other, mean - slope * its_mean
        variance = (weights * centred**2).sum(axis=-1, keepdims=True) + 1e-12
        rest.append((centred, mean, variance))
        odds -= (mean**2 / variance + xp.log(2 * np.pi * variance)) / 2
        odds -= math.log(design.prior[name].density(0.0))
    turn = (np.arange(weights.shape[-1]) * (5**0.5 - 1) / 2 + 0.5 / weights.shape[-1]) % 1
    return (odds < np.float32(np.log(turn / (1 - turn)))).astype(np.float32)
