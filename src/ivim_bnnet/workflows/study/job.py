"""One scan of a study: skip it if its results are up to date, or fit it and put them in place."""

import errno
import functools
import hashlib
import os
import threading
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ivim_bnnet.errors import InputError, InputWarning
from ivim_bnnet.io.bids.layout import Sources
from ivim_bnnet.io.bids.output import DESCRIPTION, Outputs, write_sidecars
from ivim_bnnet.io.folder import claimed, staged, write_json
from ivim_bnnet.io.record import (
    Record,
    StudyEntry,
    describe_settings,
    plain,
    read_record,
    write_record,
)
from ivim_bnnet.io.results import CORRECTED, RECORD
from ivim_bnnet.io.text import naming
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.priors import resolve_prior
from ivim_bnnet.workflows.scan import fit as steps
from ivim_bnnet.workflows.scan.options import ScanOptions
from ivim_bnnet.workflows.study.sources import read_sources

ERROR, PAGE = "error.json", "group.html"

# Bounded, since jitter can give every scan b-values of its own. They still share one network.
_estimators = functools.lru_cache(maxsize=2)(steps.make_estimator)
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
    notes: tuple[str, ...] = ()
    seconds: float = 0.0


def digest(path: str | os.PathLike[str]) -> str:
    """A file is known by its content, since copies and checkouts change its dates."""
    with naming(path):
        try:
            with Path(path).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ELOOP):
                raise
            raise InputError(f"{error.strerror}.") from error


def describe_choices(options: ScanOptions) -> dict[str, Any]:
    """The options that may shape a result, for JSON: files by content, and priors in full."""
    settings = options.settings.resolved(image=True)
    used = describe_settings(settings, regions=True)
    return plain(
        {
            **used,
            "prior": resolve_prior(settings.chosen_prior, get_model(settings.model)),
            "network": used["network"] and settings.network and digest(settings.network),
            "checks": options.checks,
            "exclude_volumes": options.exclude_volumes,
        }
    )


def _choices(record: Record, study: StudyEntry) -> dict[str, Any]:
    """Of a finished scan. The first release also kept the settings that had no effect."""
    used = describe_settings(record.fit_settings(), regions=True)
    ignored = {name: None for name, value in used.items() if value is None}
    return study.choices | ignored | {"max_b": used["max_b"]}


def describe_inputs(sources: Sources) -> dict[str, str]:
    """The digest of each of a scan's files, by role."""
    return {role: digest(file.path) for role, file in sources.files.items()}


def finished(outputs: Outputs) -> tuple[Record, StudyEntry] | None:
    """The scan's record, if every file that it lists is there, whole."""
    with suppress(OSError, InputError):
        record = read_record(outputs.path(RECORD))
        if (study := record.study) and all(
            (outputs.folder / name).stat().st_size == size for name, size in study.sizes.items()
        ):
            return record, replace(study, choices=_choices(record, study))
    return None


def run_job(job: Job) -> Outcome:
    """Bring one scan's results up to date. A failure is returned, and noted for `group`."""
    if not (job.out / DESCRIPTION).exists():
        return Outcome(job.name, "failed", "The output folder is not at the same path here.")
    with _one_at_a_time, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InputWarning)  # they go back with the scan's name
        start = time.perf_counter()
        try:
            with claimed(job.outputs.path(RECORD)):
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
    digests = describe_inputs(job.sources)
    notes = []
    if (earlier := finished(outputs)) and not job.overwrite:
        record, study = earlier
        extras = {
            "report.html": job.options.report,
            f"{CORRECTED}.bval": job.options.save_corrected,
            "spectrum.csv": job.options.spectrum,
        }
        whole = all(outputs.name(name) in record.files for name in extras if extras[name])
        if wanted := job.options.compare_models:
            done = record.settings.get("compare_models")
            whole &= bool(done) and (wanted is True or list(wanted) == done)
        if changed := [
            key for key, value in job.choices.items() if study.choices.get(key) != value
        ]:
            notes.append(f"Its earlier results, with another {', '.join(changed)}, are replaced.")
        elif whole and study.inputs == digests:
            return Outcome(job.name, "up to date")

    def estimator(*arguments: Any) -> Any:
        # A saved network may be replaced under its name while a cluster's worker lives on.
        saved = job.options.settings.network is not None
        return (steps.make_estimator if saved else _estimators)(*arguments)

    inputs = read_sources(job.sources, job.options.exclude_volumes, job.expects_derivatives)
    result = steps.analyse(inputs, replace(job.options, title=job.name), estimator)
    files, name = job.sources.files, outputs.name(RECORD)
    spared = [file.path for file in files.values()]
    with staged(outputs.folder, name, overwrite=True, inputs=spared) as folder:
        overview = "../" * len(job.sources.dwi.relative.parent.parts) + PAGE
        record = steps.write_results(result, folder, outputs.name, overview)
        write_sidecars(folder, outputs, result.fit, record)
        study = StudyEntry(
            inputs=digests,
            choices=job.choices,
            sources={role: file.relative.as_posix() for role, file in files.items()},
            sizes={file.name: file.stat().st_size for file in sorted(folder.iterdir())},
            regions=list(result.regions or ()),
        )
        write_record(
            folder / name, replace(record, study=study, files=sorted([*study.sizes, name]))
        )
    return Outcome(job.name, "fitted", warnings=result.warnings, notes=(*notes, *record.notes))
