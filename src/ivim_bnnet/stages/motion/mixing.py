"""Widen the intervals where resampling has mixed unlike tissues.

A moving slice samples its neighbours' tissue too, and interpolation cannot take all of that back.
What remains is alike in every volume, so no residual shows it.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from ivim_bnnet.methods.flags import PARAMETER_FLAGS, parameter_flags
from ivim_bnnet.physics.model import Role
from ivim_bnnet.physics.priors import quantity_bounds
from ivim_bnnet.physics.status import Status
from ivim_bnnet.result import Fit

# The error's std as a share of the difference to a neighbour, over the share of the noise's
# variance that interpolation took away. From the phantom, with slices of 6 to 14 mm.
_MIXING = 0.6
_BRIGHTEST = 3.0  # a neighbour counts by its signal, up to this many times the voxel's own
_VOLUMES = 16  # enough to tell how much was interpolated


def _neighbours() -> Iterator[tuple[tuple, tuple]]:
    """For each of the six sides: the voxels that have a neighbour there, and those neighbours."""
    for axis, order in product(range(3), (1, -1)):
        own, other = ((slice(None),) * axis + (x,) for x in (np.s_[:-1], np.s_[1:])[::order])
        yield own, other


def with_rim(inside: np.ndarray) -> np.ndarray:
    """A mask and its neighbours, which have to be fitted so that the mask changes no result."""
    wider = inside.copy()
    for own, other in _neighbours():
        wider[own] |= inside[other]
    return wider


def allow_for_mixing(fit: Fit, inside: np.ndarray) -> None:
    """Write to the maps of a fit to `with_rim(inside)`, and clear that rim."""
    from scipy.special import ndtri

    assert fit.samples.weights is not None
    volumes = np.moveaxis(fit.samples.weights, -1, 0)[:: 1 + fit.used.sum() // _VOLUMES]
    smoothed = sum(1 - 1 / weights.clip(1, np.inf) for weights in volumes)
    share = _MIXING * smoothed / np.maximum(sum(np.sign(weights) for weights in volumes), 1)
    normal = np.float32(ndtri((1 + fit.settings.level) / 2))
    shrunk, bounds = [], quantity_bounds(fit.model, fit.prior)
    for name, lowest, highest in zip(fit.model.names, *bounds, strict=True):
        value, std, low, high = (x[name] for x in (fit.estimate, fit.std, fit.low, fit.high))
        error = share * _contrast(fit, name)
        low[:] = np.maximum(value - np.hypot(value - low, normal * error), np.minimum(lowest, low))
        high[:] = np.minimum(value + np.hypot(high - value, normal * error), highest)
        wider = np.hypot(std, error)
        shrunk.append(std / np.maximum(wider, np.finfo(np.float32).tiny))
        std[:] = wider
    for k, (i, j) in enumerate(zip(*np.triu_indices(len(shrunk), 1), strict=True)):
        fit.pairs[..., k] *= shrunk[i] * shrunk[j]
    estimates, stds = [*fit.estimate.values()], [*fit.std.values()]
    flags = parameter_flags(np, fit.model, fit.prior, estimates, stds, posterior=True)
    fit.status[:] = np.where(inside, fit.status & ~PARAMETER_FLAGS | flags, Status.OUTSIDE_MASK)
    by_name = (fit.estimate, fit.std, fit.low, fit.high)
    for values in (*(x for each in by_name for x in each.values()), fit.pairs, fit.sigma, fit.kept):
        values[~inside] = np.nan


def _contrast(fit: Fit, name: str) -> np.ndarray:
    """The root sum of squares of each voxel's differences to its neighbours, beyond noise."""
    value, std, signal = fit.estimate[name], fit.std[name], np.abs(fit.estimate["S0"])
    if name in fit.model.named(Role.PERFUSION):  # a rate belongs to the fast part of the signal
        signal = signal * sum(fit.estimate[each] for each in fit.model.named(Role.FRACTION))
    unit = np.nanmax(np.abs(value), initial=np.finfo(np.float32).tiny)  # squares must fit float32
    value, variance, has_signal = value / unit, (std / unit) ** 2, fit.has_signal
    total = np.zeros_like(value)
    for own, other in _neighbours():
        # Twice what noise gives on average, so that chance hardly ever widens an interval.
        excess = (value[other] - value[own]) ** 2 - 2 * (variance[other] + variance[own])
        if name != "S0":
            brighter = signal[other] / np.maximum(signal[own], signal[other] / _BRIGHTEST + 1e-37)
            excess *= brighter**2 * has_signal[other]
        np.add(total[own], excess, out=total[own], where=~np.isnan(excess))
    return unit * np.sqrt(np.maximum(total, 0))
