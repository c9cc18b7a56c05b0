"""The model of a sample, which stages, voxels, regions and neighbours share. See docs/noise.md.

A sample of weight w scatters about m, the magnitude expected of its true signal, with the variance

    thermal_variance(m) / w + shared_variance(m) + resampling_variance.

Two more errors are smooth in b and have the same sign in every voxel, so that no residual shows
them and no mean removes them: `Noise.floor_shift`, and `Edges.resampling_error`.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ivim_bnnet.arrays import single
from ivim_bnnet.physics import magnitude

# Interpolation's error over the second differences, if it averaged all noise away. Registered
# simulations of sharp edges give 0.2 to 0.3, of which half differs from volume to volume.
_BLUR = np.float32(0.3)
_NO_FLOOR = 1e-9  # of a signal of about 1: its ratio to this has a square that float32 holds
# Sigmas above the floor. Air's scatter is 0.7 sigma, so one sample in twenty passes.
_DETECTED = 1.2


@dataclass(frozen=True, eq=False)
class Noise:
    """Maps have the shape of the scan's voxels, and levels are (volumes,).

    The methods take maps of (voxels,) and expected magnitudes of (volumes, voxels).
    """

    sigma: np.ndarray  # thermal, in a volume of level 1
    levels: np.ndarray
    floor: np.ndarray  # the mean magnitude at zero signal; 0 for data that have no floor
    floor_levels: np.ndarray
    coils: float  # the effective number, which shapes how the signal rises from the floor
    floor_error: float  # the standard deviation of the floor's square, as a share of it
    shared: np.ndarray  # the standard deviation at the lowest b, as a share of the signal
    shared_high: np.ndarray  # and at the highest, where pulsation adds to it
    freedom: float  # the degrees of freedom with which this describes a single voxel
    correlation: tuple[float, ...] = (0.0, 0.0, 0.0)  # thermal, one voxel along each axis

    def where(self, take: Any) -> Noise:
        """With `take` applied to each map, as to choose or reshape voxels."""
        maps = ("sigma", "floor", "shared", "shared_high")
        return replace(self, **{name: take(getattr(self, name)) for name in maps})

    def over(self, unit: Any) -> Noise:
        """That of the signals divided by `unit`."""
        return replace(self, sigma=self.sigma / unit, floor=self.floor / unit)

    @property
    def faint(self) -> np.ndarray:
        """The signal up to which a voxel may be empty. Tissue is what exceeds it."""
        return detection_limit(self.sigma, self.floor)

    @property
    def floors(self) -> np.ndarray:
        """(volumes, voxels)."""
        return single(self.floor_levels[:, None]) * self.floor + _NO_FLOOR

    def thermal_variance(self, mean: np.ndarray) -> np.ndarray:
        """New in each voxel and volume. It falls by half as the signal sinks to the floor."""
        far_above = (single(self.levels[:, None]) * self.sigma) ** 2
        if not self.floor.any():
            return far_above * np.ones_like(mean)
        return far_above * near_floor(mean, self.floors, self.coils)

    def shared_variance(self, mean: np.ndarray, bvals: np.ndarray) -> np.ndarray:
        """New in each volume, but common to a patch: a gain, as from pulsation."""
        low, high = bands(bvals)[..., None]
        return (low * self.shared**2 + high * self.shared_high**2) * mean**2

    def floor_shift(self, mean: np.ndarray) -> np.ndarray:
        """What a floor that is one standard deviation higher adds to `mean`."""
        floors = self.floors
        return np.float32(self.floor_error / 2) * floors**2 / np.maximum(mean, floors)


class Edges(NamedTuple):
    """The second differences in space of a resampled scan's smooth curves.

    Interpolation blurs a sample by a share of them. They are `coefficients @ basis.T`.
    """

    coefficients: np.ndarray  # (..., modes)
    basis: np.ndarray  # (volumes, modes)

    def where(self, take: Any) -> Edges:
        """As `Noise.where`."""
        return self._replace(coefficients=take(self.coefficients))

    def resampling_error(self, weights: np.ndarray) -> np.ndarray:
        """(voxels, volumes): one standard deviation of that blur, with its sign.

        A weight above 1 tells how much of the sample's noise interpolation has averaged away.
        """
        error = np.einsum("nm,vm->nv", self.coefficients, _BLUR * self.basis, order="K")
        return error * (1 - 1 / np.maximum(weights, 1))


def resampling_variance(error: Any) -> Any:
    """That of the part of `Edges.resampling_error` which is new in each volume."""
    return 0 if error is None else (error / 3) ** 2


def detection_limit(sigma: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """See `Noise.faint`. Signed data have no floor, but scatter more."""
    return np.maximum(floor, sigma) + np.float32(_DETECTED) * sigma


def near_floor(mean: np.ndarray, floor: np.ndarray, coils: float) -> np.ndarray:
    """The variance of magnitudes with this `mean`, over that far above the floor."""
    return magnitude.variance_at_mean((mean / floor) ** 2, magnitude.coils(coils))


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
