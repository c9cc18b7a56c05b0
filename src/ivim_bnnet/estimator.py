"""The public way to fit: checks the input, then runs the stages and the voxel fit."""

import os
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.arrays import as_mask, own_copy
from ivim_bnnet.errors import InputError, InputWarning
from ivim_bnnet.fit import Fit
from ivim_bnnet.methods.chunks import CHUNK, VoxelTable, fit_in_chunks
from ivim_bnnet.methods.contract import Problem, Solver, Voxels
from ivim_bnnet.methods.requirements import check_protocol
from ivim_bnnet.methods.settings import MAPS, Settings
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.priors import resolve_prior
from ivim_bnnet.physics.protocol import JITTER, JITTER_ABSOLUTE, describe, within_jitter
from ivim_bnnet.progress import Progress, as_progress, reporting, silent
from ivim_bnnet.result import VoxelFit
from ivim_bnnet.runtime import one_blas_thread, release_memory
from ivim_bnnet.scan import Grid, Scan
from ivim_bnnet.stages.noise.kind import has_floor
from ivim_bnnet.stages.prepare import prepare_scan
lazy from ivim_bnnet.io.voxel_maps import with_maps_read
lazy from ivim_bnnet.stages.spatial import use_neighbours


class Estimator:
    """Fits scans of one protocol. `bvals` is an Acquisition, an array or DIPY's gradient table.

    The keywords are the fields of `Settings`: method, model, prior, noise, level, network, seed
    and more. `progress` shows a bar on standard error, by default only in a terminal. Or it is a
    function, which is given each stage's name and the share done, and cancels by raising.
    """

    def __init__(
        self, bvals: Any, *, progress: bool | Progress | None = None, **settings: Any
    ) -> None:
        if any(isinstance(settings.get(name), str | os.PathLike) for name in MAPS):
            settings = with_maps_read(settings)
        self.settings = Settings(**settings)
        self.acquisition = Acquisition.of(bvals)
        self.bvals = self.acquisition.bvals
        self.model = get_model(self.settings.model)
        self.prior = resolve_prior(self.settings.chosen_prior, self.model)
        self.progress = as_progress(progress)
        max_b = self.settings.max_b or self.model.max_b
        self.used = (self.bvals <= max_b) | within_jitter(self.bvals, max_b)
        self.warnings: tuple[str, ...] = ()
        if not self.used.all():
            self.warnings = (
                f"Left out the volumes above b = {max_b:g}, the limit for this fit (--max-b sets "
                f"it): b = {describe(self.bvals[~self.used])}.",
            )
        check_protocol(self.acquisition, self.used, max_b, self.model, self.settings)
        self.model = self.settings.model_for(self.acquisition[self.used])
        for message in self.warnings:
            warnings.warn(message, InputWarning, stacklevel=2)
        self._solvers: dict[str, Solver] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy for another process leaves the compiled solvers behind."""
        return partial(type(self), progress=self.progress, **vars(self.settings)), (
            self.acquisition,
        )

    def fit(
        self, data: Scan | ArrayLike, mask: ArrayLike | None = None, *, chunk: int = CHUNK
    ) -> Fit:
        """Fit `data` where `mask` is not zero. `data` is never changed, and the fit keeps a copy.

        A Scan, or an array (x, y, z, volumes), is an image. Any other array, (..., volumes), is
        independent curves. `chunk` voxels are worked on at a time; it has no effect on the result.
        """
        if chunk < 1:
            raise InputError(f"chunk must be at least 1, not {chunk}.")
        scan = self._as_scan(data)
        settings = self.settings.resolved(scan.grid is not None)
        with reporting(self.progress) as progress:
            found = self._fit_voxels(scan, mask, settings, chunk, progress)
            if settings.spatial:
                release_memory()
                found = use_neighbours(found, settings.level, partial(progress, "neighbours"))
        return self._finish(found, settings)

    def voxel_fit(self, data: Scan | ArrayLike, mask: ArrayLike | None = None) -> VoxelFit:
        """What the neighbours' network is given: the fit as it stands before that stage."""
        scan = self._as_scan(data)
        settings = replace(self.settings.resolved(True), spatial=True)
        return self._fit_voxels(scan, mask, settings, CHUNK, silent)

    def _fit_voxels(
        self, scan: Scan, mask: ArrayLike | None, settings: Settings, chunk: int, progress: Progress
    ) -> VoxelFit:
        inside = as_mask(mask, scan.shape)
        scan, noise = self._prepare(scan, settings, progress)
        solver, table = self._solver(noise), VoxelTable.of(scan)
        needed = 3 if settings.definition.in_two_steps else len(self.prior) + 1
        voxels, kept = fit_in_chunks(
            solver,
            table,
            inside.reshape(-1, order=table.order),
            (len(self.model.names), needed),
            chunk,
            partial(progress, "voxels"),
            keep="common" if settings.spatial else "",
        )

        def as_map(values: np.ndarray) -> np.ndarray:
            return values.T.reshape((*scan.shape, *values.shape[:-1]), order=table.order)

        maps = Voxels(*(None if x is None else as_map(x) for x in voxels))
        return VoxelFit(scan, self.model, self.prior, noise, maps, as_map(kept))

    def _finish(self, found: VoxelFit, settings: Settings) -> Fit:
        scan, maps, solver = found.scan, found.maps, self._solver(found.noise)
        estimate, std, low, high = (
            {name: each[..., i] for i, name in enumerate(self.model.names)} for each in maps[:4]
        )
        measured = scan.corrections.noise
        return Fit(
            estimate=estimate,
            std=std,
            low=low,
            high=high,
            pairs=maps.pairs,
            sigma=maps.sigma,
            status=maps.status,
            kept=found.kept,
            scan=scan,
            acquisition=self.acquisition,
            used=self.used,
            settings=settings,
            model=self.model,
            prior=self.prior,
            noise=found.noise,
            interval=solver.interval,
            calibrated=solver.calibrated and not (measured and measured.denoised),
            corrections=scan.corrections,
            details=solver.details,
            warnings=self.warnings,
        )

    def prepare(self, data: Scan | ArrayLike) -> Scan:
        """The used volumes of `data` as they are fitted, after the whole-scan stages."""
        scan = self._as_scan(data)
        return self._prepare(scan, self.settings.resolved(scan.grid is not None), silent)[0]

    def _as_scan(self, data: Scan | ArrayLike) -> Scan:
        if not isinstance(data, Scan):
            samples = own_copy(data)
            return Scan(samples, self.acquisition, Grid() if samples.ndim == 4 else None)
        scan, given = replace(data, acquisition=self.acquisition), data.acquisition.columns
        for name, values in self.acquisition.columns.items():
            # Within a scanner's jitter, and a degree in direction.
            slack = JITTER_ABSOLUTE if name == "bvals" else 0.02
            if not np.allclose(given.get(name, values), values, JITTER, slack):
                raise InputError(
                    f"The scan's {name} are not the estimator's. Fit it with "
                    "Estimator(scan.acquisition), or give the right ones to read_scan."
                )
        # What only the scan knows, such as its directions, still counts.
        whole = Acquisition(**given | self.acquisition.columns)
        max_b = self.settings.max_b or self.model.max_b
        check_protocol(whole, self.used, max_b, self.model, self.settings)
        return replace(scan, acquisition=whole)

    def _prepare(self, scan: Scan, settings: Settings, progress: Progress) -> tuple[Scan, str]:
        scan, noise = scan.select(self.used), self.settings.noise
        if noise == "auto":  # the whole scan decides, so that a mask changes no voxel's result
            noise = "rician" if settings.floor or has_floor(scan.data) else "gaussian"
        return prepare_scan(scan, self.model, replace(settings, noise=noise), progress), noise

    def _solver(self, noise: str) -> Solver:
        if noise not in self._solvers:
            fitted = self.acquisition[self.used]
            problem = Problem(
                fitted, self.model, self.prior, noise, self.settings, self.progress is True
            )
            with one_blas_thread():
                self._solvers[noise] = self.settings.definition.prepare(problem)
        return self._solvers[noise]
