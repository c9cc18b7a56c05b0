"""Pool the voxels of each region into one curve, and fit it free of the prior and the floor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ivim_bnnet.analysis.regions.noise import (
    mean_magnitude,
    relative_variance,
    solve_sigma,
    unexplained,
    unrest,
)
from ivim_bnnet.analysis.regions.profile import Curves, descend, profile, starting_points
from ivim_bnnet.physics.priors import Prior, resolve_prior
from ivim_bnnet.physics.protocol import nominal
from ivim_bnnet.physics.ranges import Range
from ivim_bnnet.regions import Coordinates
from ivim_bnnet.result import Fit

_SAMPLES_AT_ONCE = 2**16  # few enough to stay in the processor's cache
_FLOOR_ROUNDS = 4


@dataclass(frozen=True)
class Pooled:
    """The fit to one region's mean signal. Arrays of (P,) follow `model.names`."""

    estimate: np.ndarray
    low: np.ndarray  # NaN, like `high`, where the protocol leaves no residual to measure noise by
    high: np.ndarray
    at_bound: np.ndarray  # the estimate is on a bound
    unbounded: np.ndarray  # the interval reaches both bounds
    signal: np.ndarray  # (fitted volumes,): the mean over the voxels, floor included
    sigma: float  # of one voxel, as used for the floor; 0 where none was removed
    ellipsoid: np.ndarray  # (P, P): covariance × t². Linearised, so only for the curve's band

    def expected(self, signal: np.ndarray) -> np.ndarray:
        """What the mean of the region's samples scatters about, if `signal` is true."""
        return mean_magnitude(signal, self.sigma)[0]


def fit_pooled(fit: Fit, regions: Sequence[Coordinates]) -> list[Pooled]:
    """One result for each set of voxels. No set may be empty or hold an invalid voxel."""
    order: Literal["C", "F"] = "F" if np.isfortran(fit.samples.data) else "C"
    table = fit.samples.data.reshape((-1, fit.used.sum()), order=order)
    members = [np.sort(np.ravel_multi_index(at, fit.status.shape, order=order)) for at in regions]
    batch = max(1, 8192 // int(fit.used.sum()))
    return [
        result
        for start in range(0, len(members), batch)
        for result in _fit_batch(fit, table, members[start : start + batch])
    ]


def spare_volumes(fit: Fit) -> int:
    """How many more volumes there are than the fit needs: the degrees of freedom of its noise."""
    return int(fit.used.sum()) - _rank(fit)


def _rank(fit: Fit) -> int:
    return min(len(fit.model.names), np.unique(nominal(fit.bvals[fit.used])).size)


def _bounds(fit: Fit) -> Prior:
    # The published networks default to their training ranges, which real tissue can lie outside.
    prior = resolve_prior("broad", fit.model) if fit.settings.prior is None else fit.prior
    return Prior(**{name: Range(span.low, span.high, span.log) for name, span in prior.items()})


def _blocks(table: np.ndarray, rows: np.ndarray, used: np.ndarray) -> Iterator[np.ndarray]:
    """The fitted volumes of `rows` as (volumes, some voxels), read along the table's own order."""
    size = max(1, _SAMPLES_AT_ONCE // table.shape[1])
    for start in range(0, len(rows), size):
        some = rows[start : start + size]
        block = table.T.take(some, axis=1) if np.isfortran(table) else table[some].T
        yield block.astype(float)


def _fit_batch(fit: Fit, table: np.ndarray, members: list[np.ndarray]) -> list[Pooled]:
    signals = np.array(
        [sum(b.sum(axis=1) for b in _blocks(table, rows, fit.used)) / len(rows) for rows in members]
    )
    peak = np.abs(signals).max(axis=1, keepdims=True)
    peak[peak == 0] = 1
    curves, shell = _condense(fit, signals / peak)
    starts = starting_points(curves)
    # Three b-values cannot tell D*. The estimate then takes perfusion to have decayed, as the
    # segmented method does, and the interval still allows for any D*.
    held = (np.array(fit.model.names) == "Dstar") & (_rank(fit) < len(fit.model.names))
    starts[..., held] = 1
    minima, costs = descend(curves, starts, held)

    if fit.noise == "rician" and spare_volumes(fit):
        # Tissue differs between voxels along the curve's derivatives; what is left over is noise.
        tangents = curves.linearise(minima[:, 0])[2] / np.sqrt(curves.repeats)
        bases = np.linalg.svd(tangents[..., shell], full_matrices=False)[2][:, : _rank(fit)]
        within = [
            unexplained(_blocks(table, rows, fit.used), signal, basis) / len(rows)
            for rows, signal, basis in zip(members, signals, bases, strict=True)
        ] / peak**2
        voxels = np.array([len(rows) for rows in members])
        freedom = 1 - (bases**2).sum(axis=1)
        for _ in range(_FLOOR_ROUNDS):
            # With the mean curve's own residuals added, noise that neighbours share counts in full.
            residuals = signals / peak - curves.expected(minima[:, 0])[:, shell]
            clean = curves.signal(minima[:, 0])
            sigma = solve_sigma(
                within + residuals**2, clean[:, shell], freedom, curves.bvals[shell], voxels
            )
            curves = replace(curves, sigma=sigma, variance=relative_variance(clean, sigma[:, None]))
            minima, costs = descend(curves, minima, held)

    residuals = signals / peak - curves.expected(minima[:, 0])[:, shell]
    factors = unrest(residuals / np.sqrt(curves.variance[:, shell]), curves.bvals, shell)
    curves = replace(curves, variance=curves.variance * factors)
    return _results(fit, curves, *descend(curves, minima, held), signals, peak)


def _condense(fit: Fit, signals: np.ndarray) -> tuple[Curves, np.ndarray]:
    """(N, volumes) as curves over the distinct b-values, and each volume's place among those."""
    bvals, shell, repeats = np.unique(fit.bvals[fit.used], return_inverse=True, return_counts=True)
    means = np.array([np.bincount(shell, signal) for signal in signals]) / repeats
    scatter = np.array([np.bincount(shell, each) for each in (signals - means[:, shell]) ** 2])
    noise = np.ones_like(means), np.zeros(len(means))
    return Curves(fit.model, _bounds(fit), bvals, repeats, means, scatter, *noise), shell


def _results(
    fit: Fit,
    curves: Curves,
    minima: np.ndarray,
    costs: np.ndarray,
    signals: np.ndarray,
    peak: np.ndarray,
) -> list[Pooled]:
    """The intervals, and everything in the data's units."""
    from scipy.special import stdtrit

    best, spare = minima[:, 0], spare_volumes(fit)
    allowed = np.full(len(best), np.nan)
    low = high = np.full_like(best, np.nan)
    if spare:
        allowed = (costs[:, 0] / spare + 1e-16) * stdtrit(spare, (1 + fit.settings.level) / 2) ** 2
        low, high = profile(curves, minima, costs, allowed)
    at_bound = (best <= 0) | (best >= curves.upper)
    unbounded = high - low > 0.999 * curves.upper

    units = np.column_stack([np.ones_like(best[:, 1:]), peak])
    estimate, low, high, moved = (
        np.column_stack(curves.values(points)) * units for points in (best, low, high, best + 1e-6)
    )
    slopes = (moved - estimate) / 1e-6
    jacobians = curves.linearise(best)[2]
    ellipsoid = np.linalg.pinv(jacobians @ jacobians.mT, hermitian=True, rtol=1e-11)
    ellipsoid *= allowed[:, None, None] * slopes[:, None] * slopes[..., None]
    sigma = curves.sigma * peak[:, 0]
    fields = (estimate, low, high, at_bound, unbounded, signals, sigma, ellipsoid)
    return [Pooled(*each) for each in zip(*fields, strict=True)]
