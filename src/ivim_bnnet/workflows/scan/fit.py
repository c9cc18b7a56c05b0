"""Fit one scan, from its files to a folder of results: load, check, fit and write."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ivim_bnnet.analysis.model_maps import model_probabilities
from ivim_bnnet.analysis.regions.models import ModelTable, model_table, models_for
from ivim_bnnet.analysis.regions.spectrum import Spectrum, check_spectrum, spectra, spectrum_rows
from ivim_bnnet.analysis.regions.table import RegionTable, region_table
from ivim_bnnet.analysis.verdict import summarise
from ivim_bnnet.errors import InputError, InputWarning
from ivim_bnnet.estimator import Estimator
from ivim_bnnet.fit import Fit
from ivim_bnnet.io.folder import check_output, files_in, staged
from ivim_bnnet.io.record import Record, make_record, write_record
from ivim_bnnet.io.results import (
    RECORD,
    Rename,
    checksums,
    write_corrected,
    write_maps,
    write_probabilities,
)
from ivim_bnnet.io.tables.spreadsheet import write_table
from ivim_bnnet.io.text import naming
from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.status import Status
from ivim_bnnet.progress import Progress
from ivim_bnnet.report.page import write_report
from ivim_bnnet.stages.checks.findings import check_scan
from ivim_bnnet.workflows.scan.inputs import Inputs, PathLike, read_inputs
from ivim_bnnet.workflows.scan.options import ScanOptions
lazy from ivim_bnnet.io.dicom.maps import write_parametric_maps


@dataclass(frozen=True, eq=False)
class Result:
    """A fitted scan, ready to be written."""

    inputs: Inputs
    options: ScanOptions
    fit: Fit
    regions: RegionTable | None
    summary: dict[str, Any]
    warnings: tuple[str, ...]
    models: ModelTable | None = None  # of the regions
    probabilities: dict[str, np.ndarray] = field(default_factory=dict)  # maps, by model
    spectra: dict[str, Spectrum] = field(default_factory=dict)  # by region


def fit_scan(
    dwi: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    overwrite: bool = False,
    dicom_out: bool = False,
    progress: bool | Progress | None = None,
    options: ScanOptions = ScanOptions(),  # noqa: B008 (it is frozen)
    **keywords: Any,
) -> Result:
    """All of `ivim-bnnet fit`. If it fails, `out` is left as it was.

    The keywords are the command's options: those of `Estimator` and `read_inputs`, and
    `title`, `report`, `checks`, `save_corrected`, `compare_models` and `spectrum`.
    They override `options`.
    """
    options, reading = options.changed(keywords)
    out = Path(out)
    paths = [Path(dwi)] if isinstance(dwi, str | os.PathLike) else list(map(Path, dwi))
    check_output(out, RECORD, overwrite=overwrite)
    with _importing_jax(paths):
        inputs = read_inputs(dwi, exclude_volumes=options.exclude_volumes, **reading)
    if dicom_out and inputs.dicom is None:
        raise InputError(f"{inputs.source}: --dicom-out needs a DICOM folder as input.")
    if options.save_corrected and inputs.scan.grid is None:
        raise InputError(f"{inputs.source}: Only images are corrected. Leave out --save-corrected.")
    check_output(out, RECORD, overwrite=overwrite, inputs=inputs.files)
    result = analyse(inputs, options, partial(make_estimator, progress=progress))
    with staged(out, RECORD, overwrite=overwrite, inputs=inputs.files) as folder:
        if dicom_out and inputs.dicom is not None:
            write_parametric_maps(result.fit, inputs.dicom, folder / "dicom")
        write_record(folder / RECORD, write_results(result, folder))
    return result


@contextmanager
def _importing_jax(paths: list[Path]) -> Iterator[None]:
    """Import JAX on another core while a large file is decompressed, which takes as long."""
    interval = sys.getswitchinterval()
    # The reader needs the interpreter for a moment after each block, and must not queue for it.
    sys.setswitchinterval(5e-5)
    try:
        with ThreadPoolExecutor(1) as pool:
            if sum(path.stat().st_size for path in paths if path.is_file()) > 10_000_000:
                pool.submit(import_module, "jax")
            yield
    finally:
        sys.setswitchinterval(interval)


def make_estimator(
    acquisition: Acquisition, settings: Settings, progress: bool | Progress | None = None
) -> Estimator:
    """An Estimator from hashable arguments, so that a study can keep one for each protocol."""
    return Estimator(acquisition, progress=progress, **vars(settings))


def analyse(
    inputs: Inputs,
    options: ScanOptions,
    make_estimator: Callable[[Acquisition, Settings], Estimator] = make_estimator,
) -> Result:
    """Check the data against their b-values, fit them and sum up the regions."""
    scan = inputs.scan
    notes = _warn(scan.warnings)
    try:
        with naming(inputs.bval_source):
            estimator = make_estimator(scan.acquisition, options.settings)
    except InputError:
        if options.checks:  # rounding, or b-values in the .bvec, may be why there are too few
            _check(inputs, options, None)
        raise
    named = None if isinstance(options.compare_models, bool) else options.compare_models
    chosen = models_for(estimator.acquisition[estimator.used], estimator.model, named)
    if options.spectrum:
        check_spectrum(estimator.model, inputs.regions is not None)
    notes += _warn(_check(inputs, options, estimator.used))
    fit = estimator.fit(scan, inputs.mask)
    notes += [*fit.warnings, *_warn(_unfitted(fit, inputs))]
    regions = None if inputs.regions is None else region_table(fit, inputs.regions)
    notes += _warn(regions.warnings if regions else ())
    result = Result(
        inputs, options, fit, regions, summarise(fit, notes), tuple(dict.fromkeys(notes))
    )
    if regions and regions.curves:
        models = model_table(regions.curves, list(regions.pooled), chosen)
        result = replace(
            result, models=models, spectra=spectra(regions) if options.spectrum else {}
        )
    if options.compare_models:
        result = replace(result, probabilities=model_probabilities(fit, chosen))
    return result


def _check(inputs: Inputs, options: ScanOptions, used: np.ndarray | None) -> list[str]:
    robust = bool(options.settings.resolved(inputs.scan.grid is not None).robust)
    findings = check_scan(inputs.scan, used=used, mask=inputs.mask, robust=robust)
    for finding in findings:
        if finding.clear and options.checks:
            raise InputError(
                f"{inputs.source}: {finding.message} --no-checks fits the scan as it is."
            )
    return [finding.message for finding in findings]


def _warn(messages: Sequence[str]) -> list[str]:
    for message in messages:
        warnings.warn(message, InputWarning, stacklevel=3)
    return list(messages)


def _unfitted(fit: Fit, inputs: Inputs) -> list[str]:
    scan = inputs.scan
    invalid = fit.status == Status.INVALID
    if (invalid | (fit.status == Status.OUTSIDE_MASK)).all():
        raise InputError(
            f"{inputs.source}: Nothing can be fitted: every curve is all zero, or has too few "
            "finite samples."
        )
    if scan.names is None or not invalid.any():
        return []
    names = ", ".join(np.array(scan.names)[invalid][:5])
    return [
        f"{invalid.sum()} of the curves are all zero or have too few finite samples, and were "
        f"not fitted: {names}{', ...' if invalid.sum() > 5 else ''}."
    ]


def write_results(
    result: Result, folder: Path, rename: Rename = str, overview: str | None = None
) -> Record:
    """Write all files but the record, which is returned. `rename` maps their names to others."""
    fit, scan, options = result.fit, result.inputs.scan, result.options
    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(write_maps, folder, fit, scan.grid, scan.names, rename)]
        if options.save_corrected:
            jobs.append(pool.submit(write_corrected, folder, fit.samples, rename))
        if result.regions is not None:
            write_table(folder / rename("regions.csv"), result.regions.rows)
        if result.models is not None:
            write_table(folder / rename("models.csv"), result.models.rows)
        if result.spectra:
            write_table(folder / rename("spectrum.csv"), spectrum_rows(result.spectra))
        if result.probabilities:
            write_probabilities(folder, result.probabilities, scan, rename)
        if options.report:
            write_report(
                folder / rename("report.html"),
                fit,
                title=options.title,
                affine=scan.affine,
                regions=result.regions,
                warnings=result.warnings,
                names=scan.names,
                summary=result.summary,
                volumes=scan.volumes,
                excluded=options.exclude_volumes,
                overview=overview,
                models=result.models,
                spectra=result.spectra,
            )
        for job in jobs:
            job.result()
    record = make_record(fit, result.summary, options.title, result.regions is not None)
    choices = {
        "checks": options.checks,
        "exclude_volumes": list(options.exclude_volumes),
        "mask": result.inputs.mask is not None,
        "compare_models": list(result.probabilities) or None,
        "spectrum": options.spectrum or None,
    }
    return replace(
        record,
        settings=record.settings | choices,
        warnings=list(result.warnings),
        checksums=checksums(fit),
        files=sorted([*files_in(folder), rename(RECORD)]),
    )
