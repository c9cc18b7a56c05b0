"""From the voxel posterior of any model to the network's four slots, and back."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ivim_bnnet.arrays import TINY
from ivim_bnnet.networks.spatial.network import LOGARITHMIC, SLOTS, Posterior
from ivim_bnnet.physics.model import Model, Role
from ivim_bnnet.physics.priors import Prior, draw_units, quantity_bounds, values_at

ROLES = (Role.DIFFUSION, Role.FRACTION, Role.PERFUSION)
_ROUNDING = 1e-6  # of a value: a smaller std is rounding


class Summaries(NamedTuple):
    """Posteriors with voxels on the last axis. P counts the model's quantities."""

    estimate: np.ndarray  # (P, voxels), as the next three
    std: np.ndarray
    low: np.ndarray
    high: np.ndarray
    pairs: np.ndarray

    def take(self, rows: np.ndarray) -> Summaries:
        """Those of some voxels."""
        return Summaries(*(x[:, rows] for x in self))


class Slots:
    """A model's first parameter of each role, and S0. A slot that it lacks stays empty."""

    def __init__(self, model: Model, prior: Prior) -> None:
        self.model, size = model, len(model.names)
        names = [*(next(iter(model.named(role)), None) for role in ROLES), "S0"]
        self.filled = np.array([name is not None for name in names])
        self.rows = [model.names.index(name) for name in names if name]
        self.others = [i for i in range(size) if i not in self.rows]
        self.logarithmic = LOGARITHMIC[self.filled, None]
        draws = values_at(prior, draw_units(model, prior, 4096, np.random.default_rng(0)))
        self.prior_mean = np.mean(draws, axis=1).astype(np.float32)
        self.prior_std = np.std(draws, axis=1).astype(np.float32)
        self.lowest, self.highest = quantity_bounds(model, prior)[..., None]

    def spread(self, values: np.ndarray, empty: float = 0.0) -> np.ndarray:
        """(SLOTS, ...) from a row for each filled slot."""
        whole = np.full((SLOTS, *values.shape[1:]), empty, np.float32)
        whole[self.filled] = values
        return whole

    def space(self, values: np.ndarray) -> np.ndarray:
        """The slots of `values`, (P, voxels), as the network holds them."""
        chosen = values[self.rows]
        return self.spread(np.log(chosen, out=chosen, where=self.logarithmic))

    def unit(self, estimate: np.ndarray) -> np.ndarray:
        """What one unit of each filled slot is worth, at this estimate."""
        return np.where(self.logarithmic, estimate[self.rows], np.float32(1))

    def split(self, voxels: Summaries) -> tuple[np.ndarray, np.ndarray]:
        """The correlation matrix, (P, P, voxels), and the part of it that comes from noise.

        As far as the data leave a further parameter at its prior, such as K with few high
        b-values, that prior's error is the same next door, and so is its effect on the slots.
        """
        whole = _matrix(voxels.pairs, len(voxels.std))
        noise = whole
        for j in (j for j in self.others if j < len(self.prior_std)):
            own = noise[j, j]
            unmeasured = np.minimum((voxels.std[j] / self.prior_std[j]) ** 2 / own, 0.95)
            noise = noise - noise[:, None, j] * (noise[j] * (unmeasured / own))
        return whole, noise

    def stds(
        self, voxels: Summaries, noise: np.ndarray, common: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The slots' std from noise, and that which is common to neighbours.

        `noise` is from `split`, and `common` is that of `Voxels`.
        """
        std = voxels.std[self.rows] / self.unit(voxels.estimate)
        std = np.maximum(std, _ROUNDING * np.where(self.logarithmic, 1, self.highest[self.rows]))
        of_scan = (common[self.rows] / (voxels.std[self.rows] + TINY)) ** 2
        share = np.clip(noise[self.rows, self.rows] * (1 - of_scan), _ROUNDING, 1)
        return self.spread(std * np.sqrt(share), 1), self.spread(std * np.sqrt(1 - share))

    def update(self, voxels: Summaries, found: Posterior, level: float) -> Summaries:
        """The slots become what the network `found`, and the other quantities follow them."""
        rows, normal = self.rows, float(ndtri((1 + level) / 2))
        estimate, std, low, high = (array.copy() for array in voxels[:4])
        for whole, part in (
            (estimate, found.mean),
            (low, found.quantile(np, -normal)),
            (high, found.quantile(np, normal)),
        ):
            chosen = part[self.filled]
            whole[rows] = np.exp(chosen, out=chosen, where=self.logarithmic)
        estimate = np.clip(estimate, self.lowest, self.highest)
        std[rows] = found.std[self.filled] * self.unit(estimate)
        root = [found.root[i] for i in np.flatnonzero(self.filled)]
        matrix = np.array(
            [[sum(x * y for x, y in zip(a, b, strict=False)) for b in root] for a in root]
        )
        if self.others:
            matrix = self._condition(voxels, Summaries(estimate, std, low, high, matrix))
        else:
            matrix = matrix[np.ix_(*[np.argsort(rows)] * 2)]
        pairs = np.clip(matrix[np.triu_indices(len(matrix), 1)], -1, 1)
        return Summaries(estimate, std, low, high, pairs)

    def bounded(self, voxels: Summaries) -> Summaries:
        """With the rates in order, and intervals that hold the estimate and stay in the prior."""
        estimate = voxels.estimate
        for fast, slow in pairwise(map(self.model.names.index, reversed(self.model.ascending))):
            estimate[slow] = np.minimum(estimate[slow], estimate[fast] * np.float32(1 - 1e-6))
        return voxels._replace(
            low=np.minimum(np.maximum(voxels.low, self.lowest), estimate),
            high=np.maximum(np.minimum(voxels.high, self.highest), estimate),
        )

    def _condition(self, old: Summaries, new: Summaries) -> np.ndarray:
        """Fill in the other quantities of `new` by Gaussian conditioning on the slots.

        `new.pairs` is the slots' correlation matrix. Returns that of all quantities.
        """
        rows, others = self.rows, self.others
        unit = np.maximum(old.std, np.finfo(np.float32).tiny)
        whole, noise, informed = (np.moveaxis(m, -1, 0) for m in (*self.split(old), new.pairs))
        # The ridge keeps the sampling error of strong correlations out of the slopes.
        ridge = 0.01 * np.eye(len(rows))
        slopes = np.linalg.solve(noise[:, rows][:, :, rows] + ridge, noise[:, rows]).mT
        slopes[:, rows] = np.eye(len(rows))
        # The slots' old errors are mapped linearly onto their new ones, and the others move along.
        before, after = (
            np.linalg.cholesky(m + ridge / 100) for m in (whole[:, rows][:, :, rows], informed)
        )
        shrink = (new.std / unit)[rows].T[:, :, None] * after @ np.linalg.inv(before)
        change = np.eye(len(unit)) + slopes @ (shrink - np.eye(len(rows))) @ np.eye(len(unit))[rows]
        covariance = change @ whole @ change.mT
        ratio = np.sqrt(np.maximum(np.einsum("vii->iv", covariance), _ROUNDING**2))
        shift = np.einsum("vij,jv->iv", slopes, ((new.estimate - old.estimate) / unit)[rows])
        moved = np.clip(old.estimate + unit * shift, self.lowest, self.highest)
        new.estimate[others] = moved[others]
        new.std[others] = (old.std * ratio)[others]
        # An interval that reached a bound, such as no anisotropy at all, still does.
        low = np.where(old.low > self.lowest, moved + ratio * (old.low - old.estimate), old.low)
        new.low[others] = low[others]
        new.high[others] = (moved + ratio * (old.high - old.estimate))[others]
        return np.moveaxis(covariance, 0, -1) / (ratio * ratio[:, None])


def _matrix(pairs: np.ndarray, size: int) -> np.ndarray:
    matrix = np.ones((size, size, pairs.shape[-1]), np.float32)
    rows, columns = np.triu_indices(size, 1)
    matrix[rows, columns] = matrix[columns, rows] = pairs
    return matrix
