"""Load the results of `Fit.save`, `fit` and `study`."""

import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.arrays import own_copy
from ivim_bnnet.corrections import Corrections
from ivim_bnnet.errors import InputError, InputWarning
from ivim_bnnet.estimator import Estimator
from ivim_bnnet.fit import Fit
from ivim_bnnet.io.bids.output import names_beside
from ivim_bnnet.io.record import (
    Record,
    fingerprint,
    read_record,
    witnesses,
)
from ivim_bnnet.io.results import KINDS, RECORD, read_given, read_maps, write_fit
from ivim_bnnet.io.text import naming
from ivim_bnnet.physics.acquisition import COLUMNS, Acquisition
from ivim_bnnet.physics.priors import Prior
from ivim_bnnet.scan import Grid, Scan

_STORAGE = 1e-5  # of a sample: what float32 may have changed
_ROUNDING = 1e-3  # of the signal: more than processors differ by after registration


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StoredFit(Fit):
    """A fit that was loaded, with what else its files say."""

    record: Record
    grid: Grid | None
    names: tuple[str, ...] | None

    @property
    def _grid(self) -> Grid | None:
        return self.grid

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the maps, with the record that they were loaded with."""
        record = replace(self.record, study=None)
        write_fit(self, record, self.grid, self.names, Path(folder), overwrite)


def load_fit(path: str | os.PathLike[str], scan: Scan | ArrayLike | None = None) -> StoredFit:
    """The fit in a folder of results, or beside a record such as a study's `*_fit.json`.

    New regions and plots of curves need `scan`: the scan or array that was fitted. The volumes
    that were excluded are left out of it, and it is corrected under the fit's settings.
    """
    file = _find_record(Path(path))
    record = read_record(file)
    with naming(file):
        try:
            settings, prior = record.fit_settings(), Prior(**record.prior)
            acquisition = Acquisition(**(record.given or {"bvals": record.bvals}))
            used = np.array(record.used or [True] * len(acquisition))
            fitted = Acquisition(**(record.acquisition or {"bvals": record.bvals}))
            model = settings.model_for(fitted)
            counts = {len(fitted), len(acquisition[used]), len(record.volumes)}
            counts |= {
                len(x) for x in (record.fingerprint, record.input_fingerprint) if x is not None
            }
        except (TypeError, IndexError) as error:
            raise InputError(f"The record is damaged: {error}.") from error
        if list(model.names) != record.parameters or list(prior) != [
            p.name for p in model.parameters
        ]:
            raise InputError(f"Its parameters are not those of the {model.name} model.")
        if len(counts) > 1:
            raise InputError("The record is damaged: its lists of volumes differ in length.")
    maps, grid, names = read_maps(file.parent, record, names_beside(file))
    settings = replace(settings, **read_given(file.parent, record, names_beside(file)))  # type: ignore[arg-type]
    estimate, std, low, high = ({n: maps[n + end] for n in model.names} for end in KINDS.values())
    network = {"network_hash": record.network_hash} if record.network_hash else {}
    fit = StoredFit(
        estimate=estimate,
        std=std,
        low=low,
        high=high,
        pairs=maps["correlation"],
        sigma=maps["sigma"],
        status=maps["status"],
        kept=maps["kept"],
        scan=None,
        acquisition=acquisition,
        used=used,
        settings=settings,
        model=model,
        prior=prior,
        noise=record.noise,
        interval=record.interval,
        calibrated=record.calibrated,
        corrections=record.corrections,
        details={**network, **record.details},
        warnings=tuple(record.warnings),
        record=record,
        grid=grid,
        names=names,
    )
    if scan is None:
        return fit
    with naming(f"This is not the scan that was fitted in {path}"):
        given = _fitted_volumes(fit, scan, fitted)
        estimator = Estimator(fitted, **vars(replace(settings, network=None)))
        fit = replace(fit, scan=estimator.prepare(given))
        _check_samples(fit)
    if _corrected(fit.corrections) != _corrected(fit.samples.corrections) or not _as_fitted(fit):
        warnings.warn(
            f"This release corrects the scan otherwise than the one that made {path}. The maps are "
            "the stored ones, but new regions and curves use today's correction. Fit it again "
            "to make them agree.",
            InputWarning,
            stacklevel=2,
        )
    return fit


def _find_record(path: Path) -> Path:
    if path.is_file():
        return path
    if not path.is_dir():
        raise InputError(f"{path}: No such file or folder.")
    if (path / RECORD).is_file():
        return path / RECORD
    # A study, a participant, a session, or the folder of its scans.
    levels = ("", "dwi/", "ses-*/dwi/", "sub-*/dwi/", "sub-*/ses-*/dwi/")
    found = sorted(file for level in levels for file in path.glob(f"{level}sub-*_{RECORD}"))
    if not found:
        raise InputError(f"{path}: There is no {RECORD} in it, so it holds no finished fit.")
    if len(found) > 1:
        raise InputError(
            f"{path}: It holds {len(found)} fits. Name the record of one, such as {found[0]}."
        )
    return found[0]


def _fitted_volumes(fit: StoredFit, given: Scan | ArrayLike, acquisition: Acquisition) -> Scan:
    """The volumes of `given` that the fit used, with the acquisition that it had."""
    numbers = np.array(fit.record.volumes)
    data = given.data if isinstance(given, Scan) else own_copy(given)
    if not data.ndim or data.shape[:-1] != fit.status.shape:
        raise InputError(f"Its shape is {data.shape}, and that of the maps {fit.status.shape}.")
    present = given.volumes if isinstance(given, Scan) else np.arange(data.shape[-1])
    # An array that has lost the excluded volumes does not know the numbers of the others.
    keep = fit.used if len(present) == len(fit.used) else np.isin(present, numbers)
    if keep.sum() != len(numbers):
        raise InputError(f"It lacks volume {np.setdiff1d(numbers, present)[0]}.")
    if not isinstance(given, Scan):
        return Scan(data[..., keep], acquisition, fit.grid, numbers=numbers, names=fit.names)
    scan = given.select(keep)
    for name, values in scan.acquisition.columns.items():
        if not np.allclose(values, acquisition.columns.get(name, values), atol=1e-3):
            raise InputError(
                f"Its {COLUMNS[name].words if name in COLUMNS else 'b-values'} differ."
            )
    # Maps of a bare array lie on an assumed grid, which says nothing.
    placed = fit.grid is not None and fit.grid.is_known
    if (
        fit.grid
        and scan.grid
        and placed
        and not np.allclose(fit.grid.affine, scan.grid.affine, atol=0.01)
    ):
        raise InputError("It lies elsewhere: its affine differs from the maps'.")
    grid = scan.grid if placed and scan.grid else fit.grid
    return replace(scan, acquisition=acquisition, grid=grid, numbers=numbers)


def _corrected(found: Corrections) -> tuple[bool, ...]:
    """The stages that changed the samples' values."""
    return found.resampled, found.anisotropy, bool(found.noise and found.noise.drift)


def _agree(found: Any, stored: list[float]) -> bool:
    return bool(np.abs(found - np.array(stored)).max() <= _ROUNDING * np.abs(stored).max())


def _as_fitted(fit: StoredFit) -> bool:
    return fit.record.fingerprint is None or _agree(fingerprint(fit), fit.record.fingerprint)


def _check_samples(fit: StoredFit) -> None:
    record = fit.record
    if record.input_fingerprint is not None:
        if not np.allclose(fit.samples.fingerprint, record.input_fingerprint, _STORAGE, 0):  # type: ignore[arg-type]
            raise InputError("Its samples differ.")
        return
    if record.fingerprint is not None:
        if _as_fitted(fit):
            return
        if not any(_corrected(fit.corrections) + _corrected(fit.samples.corrections)):
            raise InputError("Its samples differ.")
    if fit.corrections.resampled:  # by another registration, so neither samples nor maps compare
        return
    # Without a fingerprint that can be repeated, sigma is the size of the fit's residuals.
    at = witnesses(fit)
    values = {name: estimate[at] for name, estimate in fit.estimate.items()}
    curves = fit.expected(fit.model.signal(fit.samples.acquisition, values), at)
    sizes = np.sqrt(np.mean((fit.samples.data[at] - curves) ** 2, axis=-1))
    too_large = sizes > 2 * fit.sigma[at] + _ROUNDING * np.abs(values["S0"])
    if too_large.sum() > too_large.size / 4:
        raise InputError("The maps do not describe its samples.")
