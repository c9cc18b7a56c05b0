"""Anisotropy: each direction has its own decay rate, so the volumes of one b-value differ.

It would count as noise or as dropouts, and the mean over directions decays more slowly than the
mean diffusivity. So a model without directions is fitted after it has been taken out.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ivim_bnnet.arrays import TINY, single
from ivim_bnnet.corrections import Evidence
from ivim_bnnet.methods.chunks import VoxelTable
from ivim_bnnet.numerics.free_curve import project
from ivim_bnnet.physics import tensor
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.noise.tiles import Tiles

_SPREAD = 0.3e-3  # mm²/s: the prior std of each of a tensor's five departures from a sphere
# That prior is a Student-t with these degrees of freedom: white matter lies far out in its tail.
# The first turn hardly uses it, or a strong anisotropy would be taken for noise and stay so.
_TAIL, _FIRST_RIDGE = 3.0, 0.02
_SIGNIFICANT = 3.0  # standard errors
# Of the contrasts between repeats, at most. Pulsation also has its favourite directions, but it
# hits them irregularly, so patterns explain little more of it than the tenth that chance gives.
_LEFT = 0.75
_LEAST_RATE = 0.02e-3  # mm²/s between directions: less changes no signal by more than 2%
_FINER = 2.0  # the std in single voxels of the most anisotropic tissue, over that of all tiles
_DARKEST = 1e-3  # of a voxel's peak: a shell that is darker shows no shape
_ROUNDING = 1e-8  # the variance of float32's, for a curve with a peak of 1
_LEAST_FREE = 0.1  # of a sample's noise, which is what its residual is taken to keep at least
_AT_ONCE = 2048


class Anisotropy(NamedTuple):
    """A voxel's logarithm departs from that of its mean diffusivity by `design` @ z, where each z
    is standard normal."""

    design: np.ndarray  # (volumes, patterns)
    member: np.ndarray  # (volumes, groups): 1 for the volumes that differ only in direction

    @property
    def contrasts(self) -> np.ndarray:
        """The part of `design` that shows, as differences within a group."""
        return self.design - self.member @ (
            self.member.T @ self.design / self.member.sum(0)[:, None]
        )

    @property
    def removable(self) -> bool:
        """Whether some b-value was measured in several directions."""
        return np.abs(self.contrasts).max() > _DARKEST

    def out_of_tiles(self, tiles: Tiles) -> Tiles:
        """`tiles` as if every direction had the mean diffusivity."""
        values = tiles.values.reshape(len(tiles.values), -1)
        weights = np.ones_like(values) if tiles.weights is None else tiles.weights
        change = _correction(self, values, weights.reshape(values.shape))
        return tiles._replace(values=(values + change).reshape(tiles.values.shape))

    def out_of_scan(self, scan: Scan) -> Scan:
        """The same for a scan. Each voxel is treated on its own."""
        table = VoxelTable.of(scan)
        data = np.empty(table.data.shape, np.float32, order=table.order)

        def work(start: int) -> None:
            rows = np.arange(start, min(start + _AT_ONCE, len(data)))
            signals, weights, *_ = table.take(rows)
            have = np.ones_like(signals.T) if weights is None else weights.T
            data[rows] = table.data[rows] + _correction(self, signals.T, have).T

        on_all_cores(work, range(0, len(data), _AT_ONCE))
        return replace(scan, data=data.reshape(scan.data.shape, order=table.order))


def of_directions(acquisition: Acquisition) -> Anisotropy | None:
    """That of a diffusion tensor, or None if no direction is known."""
    if not acquisition.directions.any():
        return None
    each = [tensor.along(tensor.departure(*one), *acquisition.directions.T) for one in np.eye(5)]
    return _with_rates(acquisition, _SPREAD * np.column_stack(each))


def _with_rates(acquisition: Acquisition, rates: np.ndarray) -> Anisotropy:
    group = acquisition.without_directions.repeats
    member = np.eye(group.max() + 1, dtype=np.float32)[group]
    return Anisotropy(single(-acquisition.bvals[:, None] * rates), member)


def find_anisotropy(tiles: Tiles, acquisition: Acquisition) -> tuple[Anisotropy | None, Evidence]:
    """For unknown directions, if the n-th repeat of every b-value has the same one.

    Its contrast with the other repeats then comes back at each b-value, in proportion to b. That
    of noise, motion or a dropout does not.
    """
    test = "standard errors by which the repeats' contrasts recur between b-values"
    b, repeats = acquisition.bvals, acquisition.repeats
    groups = [np.flatnonzero(repeats == group) for group in range(repeats.max() + 1)]
    groups = [group for group in groups if len(group) > 1 and b[group[0]] > 0]
    if len(groups) < 2:
        return None, Evidence(test, 0.0, _SIGNIFICANT)
    means, most = tiles.means.astype(float), max(map(len, groups))
    contrasts = np.zeros((len(groups), most, means.shape[1]))
    effects, counted = np.zeros((len(groups), means.shape[1])), np.zeros((len(groups), most))
    for i, group in enumerate(groups):
        whole = 1 if tiles.weights is None else tiles.weights[group].all(axis=(0, 1, 2))
        effects[i] = b[group].mean() * means[group].mean(axis=0) * whole  # of a change in rate
        contrasts[i, : len(group)] = (means[group] - means[group].mean(axis=0)) * whole
        counted[i, : len(group)] = 1
    # A dropout lies in one slice, so slices are independent. Each pair of b-values counts once.
    first, second = np.triu_indices(len(groups), 1)
    weight = b[[group[0] for group in groups]] ** 0.5
    weight, total, variance = weight[first] * weight[second], 0.0, TINY
    for z in np.unique(tiles.slices):
        here = contrasts[..., tiles.slices == z].reshape(len(groups) * most, -1)
        cross = (here @ here.T).reshape(len(groups), most, -1, most)[first, :, second]
        total += weight @ (np.einsum("pjj->p", cross) / (np.linalg.norm(cross, axis=(1, 2)) + TINY))
        variance += weight**2 @ (1 / (counted.sum(axis=1)[[first, second]].max(axis=0) - 1))
    evidence = Evidence(test, float(total / variance**0.5), _SIGNIFICANT)
    if not evidence.shown:
        return None, evidence

    # The covariance of the directions' rates, from products between b-values, which hold no noise.
    scaled, power = contrasts * effects[:, None], effects**2
    products = scaled.sum(axis=0) @ scaled.sum(axis=0).T - np.einsum("sjt,skt->jk", scaled, scaled)
    exposure = counted.T @ (power @ power.T * (1 - np.eye(len(groups)))) @ counted
    variances, patterns = np.linalg.eigh(products / (exposure + TINY))
    real = np.flatnonzero(variances > most * _LEAST_RATE**2)[-5:]  # a tensor has five
    explained = np.einsum("jk,sjt->skt", patterns[:, real], scaled).sum(axis=0) ** 2
    ratio = 1 - (explained / (power.sum(axis=0) + TINY)).sum() / (contrasts**2).sum()
    evidence = replace(evidence, residuals=float(ratio), applied=bool(ratio < _LEFT))
    rates = np.zeros((len(b), real.size))
    for group in groups:
        rates[group] = _FINER * patterns[: len(group), real] * variances[real] ** 0.5
    return _with_rates(acquisition, rates) if evidence.applied else None, evidence


def _correction(anisotropy: Anisotropy, signals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What to add to signals, (volumes, voxels). Dividing would change their noise."""
    design, member = anisotropy
    peak = np.abs(signals).max(axis=0) + np.finfo(np.float32).tiny
    signals, total = signals / peak, member.T @ weights
    share = (total > 0) / (total + TINY)
    spare = np.count_nonzero(weights, axis=0) - np.count_nonzero(total, axis=0)

    def level_under(factor: np.ndarray) -> np.ndarray:
        """By least squares, over the volumes that differ only in direction."""
        sums = [member.T @ (weights * factor * x) for x in (signals, factor)]
        return member @ (sums[0] / (sums[1] + TINY))

    # Gauss-Newton on level × exp(design · shape). Only differences within a group tell the shape.
    contrasts = anisotropy.contrasts
    to_shape = np.linalg.pinv(contrasts, rcond=_DARKEST)
    factor, fitted, used = np.ones_like(signals), np.zeros_like(signals), 0.0
    rank = np.linalg.matrix_rank(contrasts, rtol=_DARKEST)
    ridge = np.full((1, 1), _FIRST_RIDGE)
    for _ in range(4):
        model = np.maximum(level_under(factor), _DARKEST) * factor
        residual = signals - model
        variance = ((weights * residual**2).sum(axis=0) + _ROUNDING) / np.maximum(spare - used, 1)
        precision = weights * model**2 / variance
        fitted, spread = project(contrasts, fitted + residual / model, precision, ridge)
        shape = to_shape @ fitted
        ridge = (_TAIL + rank) / (_TAIL + (shape**2).sum(axis=0, keepdims=True))
        factor = np.exp(np.clip(design @ shape, -3, 3))  # beyond any tissue's
        used = (precision * spread).sum(axis=0)
    level = level_under(factor)
    # The shape took some of the noise with it, and the fit must still find all of it.
    within = np.maximum(1 - weights * (member @ share), _LEAST_FREE)
    restored = np.clip(1 - precision * spread / within, _LEAST_FREE, 1) ** -0.5
    return (level + (signals - level * factor) * restored - signals) * peak * (weights > 0)
