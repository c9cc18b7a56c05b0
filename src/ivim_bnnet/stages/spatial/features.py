"""What the network is told of each voxel: its posterior, and how its residuals resemble others'.

Residuals correlate between voxels as the errors of the estimates do, whether from interpolation,
pulsation or motion. So they show how much neighbours can add, place by place.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ivim_bnnet.arrays import single
from ivim_bnnet.networks.spatial.graph import row_numbers, steps_of, walk
from ivim_bnnet.networks.spatial.network import SLOTS, VoxelInputs
from ivim_bnnet.physics.status import Status
from ivim_bnnet.result import VoxelFit
from ivim_bnnet.stages.planes import axes_of, spacing_of
from ivim_bnnet.stages.spatial.slots import Slots, Summaries

_VOLUMES = 24  # whose residuals are compared: more would cost time and show little more
_RUN = 3  # volumes next to each other in b: their sum shows errors that repeats share


class Slice(NamedTuple):
    """The voxels of one slice that have signal, as rows."""

    at: tuple  # their index in a map
    rows: np.ndarray  # (x, y): see `row_numbers`
    steps: np.ndarray
    voxels: Summaries
    common: np.ndarray  # (P, rows): the part of their std that is common to the scan
    residuals: np.ndarray  # (rows, columns); each group of columns has length 1
    powers: np.ndarray  # (groups, rows): the mean squares before that, over sigma²

    def facing(self, other: Slice | None) -> np.ndarray:
        """The row of `other` next to each of these rows, or -1."""
        own = self.rows >= 0
        return np.full(np.count_nonzero(own), -1) if other is None else other.rows[own]


class Reader:
    """Cuts a fit into slices, along the axis on which its voxels are longest."""

    def __init__(self, fit: VoxelFit) -> None:
        scan = fit.scan
        self.fit, self.slots, self.axis = fit, Slots(fit.model, fit.prior), axes_of(scan)[0]
        self.count = scan.shape[self.axis]
        by_b = np.argsort(scan.acquisition.bvals, kind="stable")
        runs = np.array_split(by_b, -(-len(by_b) // _RUN))
        chosen = np.linspace(0, len(runs) - 1, min(len(runs), _VOLUMES // _RUN)).round()
        runs = [runs[int(i)] for i in chosen]
        self.volumes = np.concatenate(runs)
        self.inputs = fit.model.inputs(scan.acquisition)[:, self.volumes]
        # Three groups of columns: the bright volumes, the dark ones, and the sums of runs.
        sums = np.array([np.isin(self.volumes, run) / len(run) ** 0.5 for run in runs])
        self.columns = np.vstack([np.eye(len(self.volumes)), sums]).T.astype(np.float32)
        half = len(self.volumes) // 2
        sizes = [half, len(self.volumes) - half, len(runs)]
        self.groups = np.repeat(np.eye(3, dtype=np.float32), sizes, axis=0)
        thickness, second, first = spacing_of(scan)
        self.constants = [
            1.0,
            *self.slots.filled[:-1],
            # The voxel's proportions alone, since a mouse is to be treated as a person is.
            np.log(np.clip(second / first, 0.5, 2)) * 2,
            np.log(np.clip(thickness / (first * second) ** 0.5, 1, 6) / 2) * (self.count > 1),
            np.log(len(by_b) / _VOLUMES),
            *self._of_the_scan(),
        ]

    def _of_the_scan(self) -> list[float]:
        """What the stages before the fit found. Resampling has smoothed noise and tissue alike."""
        noise, moved = self.fit.scan.noise, self.fit.scan.corrections.resampled
        if noise is None:
            return [moved, *[0.0] * 5]
        correlation = 2 * np.array(noise.correlation)
        within, through = np.delete(correlation, self.axis), correlation[self.axis]
        return [moved, 1.0, np.log(noise.freedom / 16) / 2, *within, through]

    def read(self, number: int) -> Slice:
        """A copy of one slice of the fit."""
        scan, maps = self.fit.scan, self.fit.maps
        plane = (slice(None),) * self.axis + (number,)
        unusable = int(Status.OUTSIDE_MASK | Status.INVALID | Status.NO_SIGNAL)
        inside = (maps.status[plane] & unusable == 0) & (maps.estimate[plane][..., -1] > 0)
        at: list = list(np.nonzero(inside))
        at.insert(self.axis, number)
        estimate, std, low, high, pairs, common = (
            np.stack([x[inside] for x in np.moveaxis(each[plane], -1, 0)])
            for each in (*maps[:5], maps.common)
        )
        voxels = Summaries(estimate, std, low, high, np.nan_to_num(pairs, copy=False))

        def samples(array: np.ndarray) -> np.ndarray:
            return array[plane][..., self.volumes][inside].astype(np.float32, copy=False)

        residuals = samples(scan.data) - single(self.fit.expected(self.inputs, estimate, tuple(at)))
        residuals /= np.maximum(maps.sigma[*at], 1e-6 * estimate[-1])[:, None]
        if scan.weights is not None:
            residuals *= np.sqrt(samples(scan.weights))
        if scan.noise is not None:
            residuals /= scan.noise.levels[self.volumes]
        residuals[~(np.abs(residuals) < 1e6)] = 0
        residuals = residuals @ self.columns
        squares = residuals**2 @ self.groups + 1e-6
        residuals *= squares**-0.5 @ self.groups.T
        powers = (squares / self.groups.sum(axis=0)).T
        graph = row_numbers(inside), steps_of(inside)
        return Slice(tuple(at), *graph, voxels, common, residuals, powers)

    def describe(self, here: Slice, beside: Sequence[Slice | None]) -> VoxelInputs:
        """The network's inputs for a slice, which has these two `beside` it."""
        slots, voxels, fit = self.slots, here.voxels, self.fit
        matrix = slots.split(voxels)[1]
        noise, common = slots.stds(voxels, matrix, here.common)
        own = np.arange(noise.shape[1])
        facing = [here.facing(other) for other in beside]
        signal = voxels.estimate[-1]
        features = [
            *(np.full(own.size, x, np.float32) for x in self.constants),
            *(step != own for step in here.steps),
            *(rows >= 0 for rows in facing),
            *self._against_prior(voxels),
            *self._correlations(matrix),
            *(common / np.hypot(noise, common)),
            _scaled_log(noise[-1] / 0.03),
            _scaled_log(fit.maps.sigma[here.at] / signal / 0.05),
            3 * (1 - fit.kept[here.at]),
            fit.maps.status[here.at] & int(Status.POOR_FIT) > 0,
            *_scaled_log(here.powers),
            *self._measured_errors(here),
            *self._likeness(here, beside, facing),
        ]
        arrays = (slots.space(voxels.estimate), noise, common)
        value, noise, common = (np.ascontiguousarray(array.T) for array in arrays)
        return VoxelInputs(value, noise, common, np.array(features, np.float32).T)

    def _measured_errors(self, here: Slice) -> np.ndarray:
        """Those that neighbours share: gains at low and at high b, and an uncertain floor."""
        noise, signal = self.fit.scan.noise, here.voxels.estimate[-1]
        if noise is None:
            return np.zeros((3, len(signal)), np.float32)
        at, snr = here.at, signal / noise.sigma[here.at]
        gains = [(2 * size[at] * snr) ** 2 for size in (noise.shared, noise.shared_high)]
        floor = 1000 * noise.floor_error * (noise.floor[at] / signal) ** 2
        return np.log1p(np.minimum([*gains, floor], 200)) / 2

    def _against_prior(self, voxels: Summaries) -> np.ndarray:
        """Posterior means lean towards the prior and away from its bounds, all alike."""
        slots = self.slots
        rows = slots.rows[:-1]
        mean, std = voxels.estimate[rows], voxels.std[rows] + 1e-12
        typical = np.array([[slots.model.parameters[i].typical] for i in rows], np.float32)
        width = slots.prior_std[rows, None]
        features = [
            _scaled_log((mean + std / 3) / typical),
            _scaled_log(5 * std / (mean + std)),
            _scaled_log(3 * std / width),
            np.tanh((mean - slots.prior_mean[rows, None]) / (2 * width)) * 2,
            3 * std / (np.abs(mean - slots.lowest[rows]) + std),
            3 * std / (np.abs(slots.highest[rows] - mean) + std),
        ]
        whole = np.zeros((SLOTS - 1, len(features), mean.shape[1]), np.float32)
        whole[slots.filled[:-1]] = np.stack(features, axis=1)
        return np.concatenate(whole)

    def _correlations(self, matrix: np.ndarray) -> np.ndarray:
        rows, filled = self.slots.rows, self.slots.filled
        std = np.sqrt(np.maximum(matrix[rows, rows], 1e-12))
        whole = np.zeros((SLOTS, SLOTS, matrix.shape[-1]), np.float32)
        whole[np.ix_(filled, filled)] = matrix[np.ix_(rows, rows)] / (std * std[:, None])
        return np.arctanh(0.99 * np.clip(whole[np.triu_indices(SLOTS, 1)], -1, 1))

    def _likeness(
        self, here: Slice, beside: Sequence[Slice | None], facing: Sequence[np.ndarray]
    ) -> np.ndarray:
        """The residuals' correlation at 1 and 4 voxels along each axis and with the next slices."""
        own = np.arange(len(here.residuals))

        def alike(other: Slice | None, rows: np.ndarray, valid: np.ndarray) -> np.ndarray:
            """(rows, groups + 1): the cosines, and 1 where there is a voxel to compare with."""
            found = np.zeros((own.size, 4), np.float32)
            if other is not None and valid.any():
                products = here.residuals * other.residuals.take(rows, axis=0, mode="clip")
                found[:, :3], found[:, 3] = products @ self.groups, 1
            return found * valid[:, None]

        two = walk(np, here.steps, 2)
        four = walk(np, two, 2)
        near = [alike(here, here.steps[i], here.steps[i] != own) for i in (0, 2)]
        far = sum(alike(here, four[i], four[i] != two[i]) for i in (1, 3))
        across = sum(alike(s, rows, rows >= 0) for s, rows in zip(beside, facing, strict=True))
        sums = np.concatenate([*near, far, across], axis=1)
        for steps in (here.steps, two, four):
            sums = sum((sums.take(step, axis=0) for step in steps), sums)
        by_lag = sums.T.reshape(4, 4, -1)
        return np.concatenate(by_lag[:, :3] * (4 / (by_lag[:, 3:] + 5)))


def _scaled_log(ratio: np.ndarray) -> np.ndarray:
    """Held within what training scenes reach."""
    return 0.7 * np.log(np.clip(ratio, 0.01, 30))
