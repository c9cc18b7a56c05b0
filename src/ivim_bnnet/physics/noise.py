"""The noise of a scan as three things: thermal scatter, a floor, and shared errors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Noise:
    """Maps have the shape of the scan's voxels, and levels are (volumes,).

    Far above the floor, a sample of signal S and weight w has the variance
    (sigma · level)² / w + shared_variance · S².
    """

    sigma: np.ndarray  # thermal, in a volume of level 1
    levels: np.ndarray
    floor: np.ndarray  # the mean magnitude at zero signal; 0 for data that have no floor
    floor_levels: np.ndarray
    coils: float  # the effective number, which shapes how the signal rises from the floor
    floor_doubt: float  # the std of the floor's square, as a share of it
    shared: np.ndarray  # the std at the lowest b, as a share of the signal
    shared_high: np.ndarray  # and at the highest, where pulsation and anisotropy add to it
    freedom: float  # the number of samples of a voxel's own that this knowledge is worth
    correlation: tuple[float, ...] = (0.0, 0.0, 0.0)  # thermal, one voxel along each axis

    def where(self, take: Any) -> "Noise":
        """With `take` applied to each map, as to choose or reshape voxels."""
        maps = ("sigma", "floor", "shared", "shared_high")
        return replace(self, **{name: take(getattr(self, name)) for name in maps})

    def shared_variance(self, bvals: np.ndarray) -> np.ndarray:
        """(b-values, voxels), for maps of (voxels,)."""
        low, high = bands(bvals)[..., None]
        return low * self.shared**2 + high * self.shared_high**2


def bands(bvals: np.ndarray) -> np.ndarray:
    """(2, b-values): the share of each in the lowest and in the highest b."""
    high = (bvals - bvals.min()) / max(np.ptp(bvals), 1)
    return np.array([1 - high, high], np.float32)


def falloff(neighbours: float, lags: np.ndarray | int) -> np.ndarray:
    """The noise's correlation `lags` voxels apart, from that of `neighbours`.

    It is a Gaussian's, but the mildest filter, of three taps, leaves more than that at lag 2.
    """
    least = neighbours**2 / 4 * (np.abs(lags) == 2)
    return np.asarray(np.maximum(neighbours ** np.square(lags), least))
