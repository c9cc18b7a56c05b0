"""The public way to fit: checks the input, applies the mask and spreads chunks over the cores."""

import math
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from ivim_bnnet.arrays import as_mask, own_copy
from ivim_bnnet.errors import InputError, InputWarning
from ivim_bnnet.methods.contract import Problem, Solver, Voxels
from ivim_bnnet.methods.requirements import check_protocol
from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.priors import resolve_prior
from ivim_bnnet.physics.protocol import describe, within_jitter
from ivim_bnnet.physics.status import Status
from ivim_bnnet.result import Fit
from ivim_bnnet.runtime import cores
from ivim_bnnet.scan import Grid, Scan
from ivim_bnnet.stages.prepare import prepare_scan

CHUNK = 16384


class Estimator:
    """Fits scans of one protocol. `bvals` is an array in s/mm² or DIPY's gradient table.

    The keywords are the fields of `Settings`: method, model, prior, noise, level, network, seed
    and more. `progress` shows bars on standard error; by default only in a terminal.
    """

    def __init__(self, bvals: Any, *, progress: bool | None = None, **settings: Any) -> None:
        self.settings = Settings(**settings)
        self.acquisition = Acquisition.of(bvals)
        self.bvals = self.acquisition.bvals
        self.model = get_model(self.settings.model)
        self.prior = resolve_prior(self.settings.chosen_prior, self.model)
        self.progress = sys.stderr.isatty() if progress is None else progress
        max_b = self.settings.max_b or self.model.max_b
        self.used = (self.bvals <= max_b) | within_jitter(self.bvals, max_b)
        self.warnings: tuple[str, ...] = ()
        if not self.used.all():
            self.warnings = (
                f"Left out the volumes above b = {max_b:g}, the limit for this fit (--max-b sets "
                f"it): b = {describe(self.bvals[~self.used])}.",
            )
        check_protocol(self.bvals, self.used, max_b, self.model, self.settings)
        for message in self.warnings:
            warnings.warn(message, InputWarning, stacklevel=2)
        self._solvers: dict[str, Solver] = {}

    def fit(
        self, data: Scan | ArrayLike, mask: ArrayLike | None = None, *, chunk: int = CHUNK
    ) -> Fit:
        """Fit `data`, (..., volumes), where `mask`, (...), is not zero. `data` is never changed.

        `chunk` voxels are worked on at a time; it has no effect on the result.
        """
        if chunk < 1:
            raise InputError(f"chunk must be at least 1, not {chunk}.")
        scan = self.prepare(data)
        signals, shape = scan.data, scan.shape
        # NIfTI data are in Fortran order. Numbering voxels in the data's own order saves a copy.
        order: Literal["C", "F"] = "F" if np.isfortran(signals) else "C"
        table = signals.reshape((-1, signals.shape[-1]), order=order)
        inside = as_mask(mask, shape).reshape(-1, order=order)
        noise = self._noise(table)
        solver = self._solver(noise)
        voxels = self._solve(solver, table, inside, chunk)

        def maps(rows: np.ndarray) -> dict[str, np.ndarray]:
            named = zip(self.model.names, rows, strict=True)
            return {name: row.reshape(shape, order=order) for name, row in named}

        return Fit(
            estimate=maps(voxels.estimate),
            std=maps(voxels.std),
            low=maps(voxels.low),
            high=maps(voxels.high),
            pairs=voxels.pairs.T.reshape((*shape, len(voxels.pairs)), order=order),
            sigma=voxels.sigma.reshape(shape, order=order),
            status=voxels.status.reshape(shape, order=order),
            kept=np.where(inside, np.float32(1), np.nan).reshape(shape, order=order),
            scan=scan,
            acquisition=self.acquisition,
            corrections=scan.corrections,
            used=self.used,
            settings=self.settings.resolved(scan.grid is not None),
            model=self.model,
            prior=self.prior,
            noise=noise,
            interval=solver.interval,
            calibrated=solver.calibrated,
            details=solver.details,
            warnings=self.warnings,
        )

    def prepare(self, data: Scan | ArrayLike) -> Scan:
        """The used volumes of `data` as they are fitted, after the whole-scan stages."""
        if isinstance(data, Scan):
            scan = replace(data, acquisition=self.acquisition)
        else:
            samples = own_copy(data)
            scan = Scan(samples, self.acquisition, Grid() if samples.ndim == 4 else None)
        return prepare_scan(scan.select(self.used), self.settings.resolved(scan.grid is not None))

    def _noise(self, table: np.ndarray) -> str:
        if self.settings.noise != "auto":
            return self.settings.noise
        # The whole scan decides, not the masked part, so that a mask changes no voxel's result.

        def signed(start: int) -> bool:
            rows = table[start : start + CHUNK]
            return not rows.min() >= 0 and (np.isfinite(rows) & (rows < 0)).any()

        with ThreadPoolExecutor(cores()) as pool:
            return "gaussian" if any(pool.map(signed, range(0, len(table), CHUNK))) else "rician"

    def _solver(self, noise: str) -> Solver:
        if noise not in self._solvers:
            problem = Problem(
                self.acquisition[self.used],
                self.model,
                self.prior,
                noise,
                self.settings,
                self.progress,
            )
            # The matrices are small, and on a busy machine BLAS's threads only wait for each other.
            with threadpool_limits(1, "blas"):
                self._solvers[noise] = self.settings.definition.prepare(problem)
        return self._solvers[noise]

    def _solve(self, solver: Solver, table: np.ndarray, inside: np.ndarray, chunk: int) -> Voxels:
        cuts = _cuts(inside, chunk)
        out = _empty(len(self.model.names), len(table))

        def work(start: int, stop: int) -> int:
            for whole in out[:-1]:
                whole[..., start:stop] = np.nan
            out.status[start:stop] = np.where(
                inside[start:stop], Status.INVALID, Status.OUTSIDE_MASK
            )
            rows = start + np.flatnonzero(inside[start:stop])
            if not rows.size:
                return 0
            with np.errstate(over="ignore"):  # too large for float32 is not finite: INVALID
                signals = _rows(table, rows).astype(np.float32, copy=False)
            peak = np.abs(signals).max(axis=1)
            valid = np.flatnonzero(np.isfinite(peak) & (peak >= np.finfo(np.float32).tiny))
            if valid.size:
                where = _compact(rows[valid])
                for whole, part in zip(out, solver.solve(_rows(signals, valid)), strict=True):
                    whole[..., where] = part
            return len(rows)

        total = np.count_nonzero(inside)
        bar = tqdm(total=total, desc="Fitting", unit=" voxels", disable=not self.progress)
        with bar, ThreadPoolExecutor(cores()) as pool:
            for done in pool.map(work, cuts, cuts[1:]):
                bar.update(done)
        return out


def _cuts(inside: np.ndarray, chunk: int) -> list[int]:
    """Where to cut the voxels so that every core gets as many, in chunks of at most `chunk`."""
    indices = np.flatnonzero(inside)
    turns = max(1, math.ceil(len(indices) / (chunk * cores())))
    size = min(chunk, max(1024, math.ceil(len(indices) / (turns * cores()))))
    return [0, *indices[size::size].tolist(), len(inside)]


def _compact(indices: np.ndarray) -> slice | np.ndarray:
    """Rising indices as a slice where they have no gap: that copies nothing."""
    gapless = indices[-1] - indices[0] == len(indices) - 1
    return slice(indices[0], indices[-1] + 1) if gapless else indices


def _rows(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`table[rows]` in the table's own memory order: JAX transposes faster than NumPy."""
    where = _compact(rows)
    if isinstance(where, slice) or table.strides[0] >= table.strides[1]:
        return table[where]
    return np.stack([volume[rows] for volume in table.T]).T


def _empty(parameters: int, voxels: int) -> Voxels:
    estimate, std, low, high = (np.empty((parameters, voxels), np.float32) for _ in range(4))
    pairs = np.empty((math.comb(parameters, 2), voxels), np.float32)
    sigma, status = np.empty(voxels, np.float32), np.empty(voxels, np.uint8)
    return Voxels(estimate, std, low, high, pairs, sigma, status)
