"""The posterior of each region's mean curve, by the engine of the voxel fit."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import ndtri

from ivim_bnnet.analysis.regions.pooling import block_curves, mean_curve
from ivim_bnnet.analysis.regions.scatter import lasting_gains, weigh_curves
from ivim_bnnet.arrays import single
from ivim_bnnet.methods.chunks import VoxelTable
from ivim_bnnet.methods.contract import Problem, Solver
from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.numerics.nodes import make_nodes
from ivim_bnnet.numerics.sums import Samples
from ivim_bnnet.physics import magnitude
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.noise import Noise
from ivim_bnnet.physics.priors import Prior, resolve_prior
from ivim_bnnet.regions import Coordinates
from ivim_bnnet.result import FitData
from ivim_bnnet.runtime import one_blas_thread

_FREEDOM = 2.0  # what the scan's noise says of a mean curve's, in samples
_OWN_FLOOR_ERROR = 0.03  # of a floor that comes from the region's own voxels


@dataclass(frozen=True)
class Pooled:
    """The fit to one region's mean signal. Arrays of (P,) follow `model.names`."""

    estimate: np.ndarray  # the posterior mean
    std: np.ndarray
    low: np.ndarray  # NaN, like `high`, where nothing is left to measure noise by
    high: np.ndarray
    ellipsoid: np.ndarray  # (P, P): the covariance, scaled to the interval's level
    signal: np.ndarray  # (fitted volumes,): the mean, floor included; NaN where no sample counts
    weights: np.ndarray  # (fitted volumes,): the share of the region's samples that count
    floor: float
    coils: float
    b_scale: float  # the region's mean

    def expected(self, signal: np.ndarray) -> np.ndarray:
        """What the mean of the region's samples scatters about, if `signal` is true."""
        return magnitude.mean(np, signal, self.floor, magnitude.coils(self.coils))


def region_prior(fit: FitData) -> Prior:
    """`broad`, unless the user named one: tissue can lie outside a network's training ranges."""
    return resolve_prior("broad", fit.model) if fit.settings.prior is None else fit.prior


def can_measure_noise(fit: FitData) -> bool:
    """Whether the scan's noise was measured, or there are more volumes than a fit needs."""
    acquisition = fit.samples.acquisition
    needed = min(len(fit.model.parameters) + 1, acquisition.repeats.max() + 1)
    return fit.samples.noise is not None or len(acquisition) > needed


def fit_pooled(fit: FitData, regions: Sequence[Coordinates]) -> list[Pooled]:
    """One result for each set of voxels. No set may be empty or hold an invalid voxel."""
    if not regions:
        return []
    scan, prior, level = fit.samples, region_prior(fit), fit.settings.level
    table, known = VoxelTable.of(scan), can_measure_noise(fit)
    noise, ones = scan.noise, np.ones(len(scan.acquisition))
    nodes = None
    if noise is None and fit.noise == "rician" and known:
        nodes = make_nodes(scan.acquisition, fit.model, prior)
    members = (np.sort(np.ravel_multi_index(at, scan.shape, order=table.order)) for at in regions)
    with one_blas_thread():
        each = [mean_curve(table, rows, nodes) for rows in members]
        coils = 1.0 if noise is None else noise.coils
        signals, weights, sigma = weigh_curves(each, scan, lasting_gains(block_curves(table), scan))
        of_means = Noise(
            sigma=single(sigma),
            levels=ones,
            floor=single([curve.floor for curve in each]),
            floor_levels=ones if noise is None else noise.floor_levels,
            coils=coils,
            floor_error=_OWN_FLOOR_ERROR if noise is None else noise.floor_error,
            shared=np.zeros(len(sigma), np.float32),
            shared_high=np.zeros(len(sigma), np.float32),
            freedom=_FREEDOM if noise else 0.0,
        )
        solver = _solver(scan.acquisition, fit.model, prior, fit.noise, level)
        errors = None if scan.edges is None else single([x.resampling for x in each])
        b_scale = None if scan.b_scale is None else single([x.b_scale for x in each])
        found = solver.solve(Samples(single(signals), single(weights), of_means, errors, b_scale))
    results, (rows, columns) = [], np.triu_indices(len(fit.model.names), 1)
    for i, curve in enumerate(each):
        estimate, std, low, high = (x[:, i].astype(float) for x in found[:4])
        correlation = np.eye(len(std))
        correlation[rows, columns] = correlation[columns, rows] = found.pairs[:, i]
        ellipsoid = correlation * np.outer(std, std) * ndtri((1 + level) / 2) ** 2
        spread = (x if known else x * np.nan for x in (std, low, high, ellipsoid))
        signal = np.where(curve.kept > 0, curve.signal, np.nan)
        data = signal, curve.kept, float(curve.floor), coils, float(curve.b_scale)
        results.append(Pooled(estimate, *spread, *data))  # type: ignore[call-arg]
    return results


@functools.lru_cache(2)
def _solver(
    acquisition: Acquisition, model: Model, prior: Prior, noise: str, level: float
) -> Solver:
    """The default method's, whichever fitted the voxels."""
    settings = Settings(model=model.name, level=level)
    return settings.definition.prepare(Problem(acquisition, model, prior, noise, settings, False))
