"""How far two visits differ where nothing has changed.

A voxel's difference has the variance

    std₁² + std₂²  +  (day-to-day share × value)²  +  Σ (misalignment × step to the next voxel)²

Most tissue does not change, so the scan itself shows the sizes of the last two terms.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize, signal

from ivim_bnnet.arrays import TINY

_SAMPLED = 20_000  # voxels
_CHANGED, _BROADER = 0.05, 6.0  # the prior share of voxels that changed, and their spread in stds
_NOISE = 4.0  # times a voxel's variance: twice that of a step between two of one tissue
# Of the fits' own std: the least that may differ between visits. Tissue in which the prior
# decides would otherwise narrow it for all.
_NARROWEST = 0.6
_OUTLYING = 3.5  # stds, beyond which a voxel tells nothing of unchanged tissue


class Errors(NamedTuple):
    """Of one quantity."""

    std: np.ndarray  # of each voxel's difference
    null: np.ndarray  # the same without what both visits share, such as the prior's pull
    day_to_day: float  # as a share of the value, for the difference of two days
    misalignment: tuple[float, float]  # in voxels: within the slices, and through them
    border: np.ndarray  # the part of `std` from that. It has one sign along a border
    stated: np.ndarray | None  # the part of `std` that a study's repeatability gave


def find_errors(
    before: np.ndarray, after: np.ndarray, variances: list[np.ndarray], share: float | None
) -> Errors:
    """Maps are NaN where they have no value. `share` is the day-to-day share, if it is known."""
    change, size = after - before, np.abs(before + after) / 2
    # Only a border that both visits have can be misaligned, and it may lie a voxel further on.
    steps = [
        np.fmin(
            _steps(before, variances[0], axis),
            ndimage.maximum_filter1d(_steps(after, 0 * variances[1], axis), 3, axis),
        )
        for axis in range(3)
    ]
    # Where a value is near zero, as f in fluid, it can still vary by a share of the usual one.
    terms = np.array([np.maximum(size, np.nanmedian(size) / 2) ** 2, steps[0] + steps[1], steps[2]])
    base = variances[0] + variances[1] + (1e-6 * np.nanmedian(size)) ** 2 + TINY
    stated = None
    if share is not None:
        stated = share * np.sqrt(terms[0])
        base, terms[0] = base + stated**2, 0
    at = np.flatnonzero(np.isfinite(change))
    at = at[:: 1 + len(at) // _SAMPLED]
    squares, known, parts = change.ravel()[at] ** 2.0, base.ravel()[at], terms.reshape(3, -1)[:, at]

    def cost(logs: np.ndarray) -> float:
        variance = np.exp(2 * logs[3]) * known + np.exp(2 * logs[:3]) @ parts
        same = np.log1p(-_CHANGED) - squares / variance / 2
        other = np.log(_CHANGED / _BROADER) - np.log1p(squares / variance / _BROADER**2)
        return float(np.mean(np.log(variance) / 2 - np.logaddexp(same, other)))

    bounds = [*[(-9, 1)] * 3, (np.log(_NARROWEST) * (share is None), 0)]
    found = np.exp(optimize.minimize(cost, np.log([0.03, 0.2, 0.2, 1]), bounds=bounds).x)
    sizes = found[:3] * parts.any(axis=1)
    added = np.tensordot(sizes**2, terms, 1)
    std, null = (np.sqrt(x * base + added).astype(np.float32) for x in (1, found[3] ** 2))
    border = np.sqrt(np.tensordot(sizes[1:] ** 2, terms[1:], 1)).astype(np.float32)
    return Errors(
        std,
        null,
        float(sizes[0]) if share is None else share,
        (float(sizes[1]), float(sizes[2])),
        border,
        stated,
    )


def _steps(values: np.ndarray, variance: np.ndarray, axis: int) -> np.ndarray:
    """The larger square of the steps to the two neighbours, beyond what noise gives."""
    ends = [(1, 1) if each == axis else (0, 0) for each in range(3)]
    squares = np.pad(np.nan_to_num(np.diff(values, axis=axis) ** 2), ends)
    larger = np.delete(ndimage.maximum_filter1d(squares, 2, axis), 0, axis)
    return np.maximum(larger - _NOISE * variance, 0)


class Correlation:
    """How the errors of unchanged voxels go together, at every distance: by the neighbours, by
    shared errors and resampling, and by what differs from day to day."""

    def __init__(self, change: np.ndarray, errors: Errors) -> None:
        self.errors = errors
        self.standard = standard = change / errors.std
        # The rim of what changed has changed a little too.
        outlying = ndimage.binary_dilation(np.abs(standard) > _OUTLYING)
        same = np.isfinite(standard) & ~outlying
        products, pairs = (_lags(np.where(same, x, 0)) for x in (standard, 1))
        self.by_lag = products / np.maximum(pairs, 1)

    def variance(self, at: tuple[np.ndarray, ...]) -> float:
        """Of the mean change in these voxels."""
        std, corner = self.errors.std[at], [axis.min() for axis in at]
        box = np.zeros([np.ptp(axis) + 1 for axis in at], np.float32)
        box[tuple(axis - start for axis, start in zip(at, corner, strict=True))] = std / std.sum()
        near = (
            slice(n // 2 + 1 - m, n // 2 + m)
            for n, m in zip(self.by_lag.shape, box.shape, strict=True)
        )
        found = float(np.sum(_lags(box) * self.by_lag[tuple(near)], dtype=float))
        single = self.by_lag[tuple(n // 2 for n in self.by_lag.shape)]
        # Where the prior decides, as for D* in muscle, estimates scatter by less than their std.
        # So a region may scatter more than the scan as a whole does, up to that std.
        own = np.clip(
            self.standard[at].var() / max(single - found, TINY), 1, max(1 / (single + TINY), 1)
        )
        # The far lags are noisy, and must not take it below what independent voxels would have.
        found = own * max(found, single * np.sum(box**2))
        border = self.errors.border[at].mean()
        stated = 0 if self.errors.stated is None else self.errors.stated[at].mean()
        return float(found * std.mean(dtype=float) ** 2 + stated**2 + border**2)


def _lags(values: np.ndarray) -> np.ndarray:
    """The sum of products at each lag, with lag 0 in the middle."""
    values = values.astype(float)
    return signal.fftconvolve(values, values[::-1, ::-1, ::-1])
