"""One scan of a study: skip it if its results are up to date, or fit it and put them in place."""

import functools
import hashlib
import json
import math
import os
import threading
import time
import warnings
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ivim_bnnet.errors import InputError, InputWarning
from ivim_bnnet.io.bids.layout import Sources
from ivim_bnnet.io.bids.output import DESCRIPTION, Outputs, locked, write_sidecars
from ivim_bnnet.io.folder import read_json, staged, write_json
from ivim_bnnet.io.results import RECORD
from ivim_bnnet.io.text import naming
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.priors import resolve_prior
from ivim_bnnet.workflows.scan import fit as steps
from ivim_bnnet.workflows.scan.inputs import Inputs
from ivim_bnnet.workflows.scan.options import ScanOptions
from ivim_bnnet.workflows.study.sources import read_sources

ERROR = "error.json"

# Bounded, since jitter can give every scan b-values of its own. They still share one network.
_estimators = functools.lru_cache(maxsize=4)(steps.make_estimator)
# A fit uses every core, so a worker with many threads would only multiply its memory.
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Job:
    """All that a worker needs for one scan."""

    sources: Sources
    out: Path
    options: ScanOptions
    choices: dict[str, Any]  # from `describe_choices`
    expects_derivatives: bool = False
    overwrite: bool = False

    @property
    def name(self) -> str:
        return self.sources.dwi.stem or self.sources.dwi.relative.name

    @property
    def outputs(self) -> Outputs:
        return Outputs(self.out, self.sources.dwi, self.options.settings.model)


@dataclass(frozen=True)
class Outcome:
    """What became of a scan. `refused` blames its files; `failed`, anything else."""

    scan: str
    state: Literal["fitted", "up to date", "refused", "failed"]
    error: str = ""
    warnings: tuple[str, ...] = ()
    seconds: float = 0.0


def digest(path: str | os.PathLike[str]) -> str:
    """A file is known by its content, since copies and checkouts change its dates."""
    with naming(path):
        try:
            with Path(path).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise InputError(f"{error.strerror}.") from error


def describe_choices(options: ScanOptions) -> dict[str, Any]:
    """The options that shape a result, as JSON holds them: files by content, priors in full."""
    settings = options.settings
    prior = resolve_prior(settings.chosen_prior, get_model(settings.model))
    choices = {
        **vars(settings),
        "prior": {name: asdict(span) for name, span in prior.items()},
        "network": None if settings.network is None else digest(settings.network),
        "max_b": None if settings.max_b is None else min(settings.max_b, 1e9),
        "checks": options.checks,
        "exclude_volumes": options.exclude_volumes,
    }
    return json.loads(json.dumps(choices))


def describe_inputs(sources: Sources) -> dict[str, str]:
    """The digest of each of a scan's files, by role."""
    return {role: digest(file.path) for role, file in sources.files.items()}


def finished_record(outputs: Outputs) -> dict[str, Any]:
    """The scan's fit.json if every file that it lists is there, whole. Otherwise empty."""
    record = read_json(outputs.path(RECORD))
    with suppress(OSError, KeyError):
        sizes = record["study"]["sizes"]
        if all((outputs.folder / name).stat().st_size == size for name, size in sizes.items()):
            return record
    return {}


def run_job(job: Job) -> Outcome:
    """Bring one scan's results up to date. A failure is returned, and noted for `group`."""
    if not (job.out / DESCRIPTION).exists():
        return Outcome(job.name, "failed", "The output folder is not at the same path here.")
    with _one_at_a_time, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InputWarning)  # they go back with the scan's name
        start = time.perf_counter()
        try:
            with locked(job.out, job.outputs.path(RECORD)):
                outcome = _update(job)
                job.outputs.path(ERROR).unlink(missing_ok=True)
        except Exception as error:
            outcome = failure(job, error)
        notes = dict.fromkeys([*outcome.warnings, *(str(note.message) for note in caught)])
        return replace(outcome, warnings=tuple(notes), seconds=time.perf_counter() - start)


def failure(job: Job, error: BaseException) -> Outcome:
    """Leave the cause beside the results, so that `group` does not take earlier ones as current."""
    refused = isinstance(error, InputError)
    text = str(error) if refused else f"{type(error).__name__}: {error}"
    roots = {job.out, *(file.root for file in job.sources.files.values())}
    for root in sorted(map(str, roots), key=len, reverse=True):
        text = text.replace(root + os.sep, "")  # the overview is shared; its maker's paths are not
    with suppress(OSError):  # the disk may be full
        job.outputs.folder.mkdir(parents=True, exist_ok=True)
        write_json(job.outputs.path(ERROR), {"error": text})
    return Outcome(job.name, "refused" if refused else "failed", text)


def _update(job: Job) -> Outcome:
    if job.sources.problem:
        raise InputError(job.sources.problem)
    outputs = job.outputs
    # Taken before the files are read: one that changes in between is then fitted again.
    stamp = {"inputs": describe_inputs(job.sources), "choices": job.choices}
    earlier = finished_record(outputs)
    if earlier and not job.overwrite and stamp.items() <= earlier["study"].items():
        has_report = outputs.name("report.html") in earlier["files"]
        if has_report or not job.options.report:
            return Outcome(job.name, "up to date")

    def estimator(*arguments: Any) -> Any:
        # A saved network may be replaced under its name while a cluster's worker lives on.
        saved = job.options.settings.network is not None
        return (steps.make_estimator if saved else _estimators)(*arguments)

    result = steps.analyse(_load(job), replace(job.options, title=job.name), estimator)
    outputs.folder.mkdir(parents=True, exist_ok=True)
    inputs = [file.path for file in job.sources.files.values()]
    with staged(outputs.folder, outputs.name(RECORD), overwrite=True, inputs=inputs) as folder:
        write_sidecars(folder, outputs, result.fit, steps.record(result))
        steps.write_results(result, folder, outputs.name)
        path = folder / outputs.name(RECORD)
        study = {
            **stamp,
            "sources": {role: f.relative.as_posix() for role, f in job.sources.files.items()},
            "sizes": {file.name: file.stat().st_size for file in folder.iterdir() if file != path},
            "regions": [_for_json(row) for row in result.regions or ()],
        }
        write_json(path, {**read_json(path), "study": study})
    return Outcome(job.name, "fitted", warnings=result.warnings)


def _load(job: Job) -> Inputs:
    return read_sources(job.sources, job.options.exclude_volumes, job.expects_derivatives)


def _for_json(row: dict[str, Any]) -> dict[str, Any]:
    return {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in row.items()
    }
