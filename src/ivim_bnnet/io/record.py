"""fit.json: all that is known of a fit but its maps. docs/outputs.md describes the keys."""

import math
import platform
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
lazy from cattrs import BaseValidationError, Converter, transform_error

from ivim_bnnet.corrections import Corrections
from ivim_bnnet.errors import InputError
from ivim_bnnet.io.folder import read_json, write_json
from ivim_bnnet.methods.settings import MAPS, STAGES, Settings
from ivim_bnnet.physics.model import S0
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.priors import Prior
from ivim_bnnet.physics.ranges import Range
from ivim_bnnet.physics.status import Status
from ivim_bnnet.result import FitData

FORMAT_VERSION = 1
_NO_LIMIT = 1e9  # JSON has no infinity
_WITNESSES = 64  # voxels: few enough that another draw of the noise changes their mean

Columns = dict[str, list[Any]]


@dataclass(frozen=True)
class StudyEntry:
    """What a study needs to tell whether a scan is up to date, and to sum it up."""

    inputs: dict[str, str]  # the digest of each file, by role
    choices: dict[str, Any]
    sources: dict[str, str]  # each file's place in its data set, by role
    sizes: dict[str, int]  # of the outputs
    regions: list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Record:
    """It holds no path. The first release wrote none of the fields that have a default."""

    format_version: int
    title: str
    versions: dict[str, str]
    settings: dict[str, Any]  # None for one that was not used
    equation: str
    parameters: list[str]
    units: dict[str, str]
    prior: dict[str, Range]
    prior_named: bool = False  # by the user, which regions heed even if it is the default
    noise: str
    interval: str
    calibrated: bool
    network_hash: str | None
    details: dict[str, Any] = field(default_factory=dict)
    bvals: list[float]  # of the fitted volumes
    volumes: list[int]  # their numbers in the input
    acquisition: Columns | None = None  # their other columns too
    given: Columns | None = None  # `Fit.acquisition`, with the volumes above `max_b`
    used: list[bool] | None = None  # which of those were fitted
    shape: list[int] | None = None
    fingerprint: list[float] | None = None  # of the samples as they were fitted
    input_fingerprint: list[float] | None = None  # and as they were given
    checksums: dict[str, int] = field(default_factory=dict)  # of the maps' values
    corrections: Corrections = Corrections()
    status_bits: dict[str, dict[str, Any]]
    correlation_pairs: list[list[str]]
    summary: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    warnings: list[str]
    files: list[str]
    study: StudyEntry | None = None

    def fit_settings(self) -> Settings:
        """As they were. Those that were not used have their defaults, as do maps in files."""
        known = {f.name: self.settings.get(f.name) for f in fields(Settings)}
        known |= {name: None for name in MAPS if isinstance(known[name], str)}
        settings = Settings(**{name: x for name, x in known.items() if x is not None})
        prior: Any = Prior(**self.prior) if settings.prior == "custom" else settings.prior
        max_b = math.inf if settings.max_b == _NO_LIMIT else settings.max_b
        named = self.prior_named or prior != settings.definition.default_prior
        return replace(
            settings,
            prior=prior if named else None,
            max_b=None if max_b == get_model(settings.model).max_b else max_b,
        )


def make_record(fit: FitData, summary: dict[str, Any], title: str, regions: bool = False) -> Record:
    """The record of a fit that still has its scan, without `files`."""
    scan = fit.samples
    packages = {name: version(name) for name in ("ivim-bnnet", "jax", "numpy", "nibabel")}
    units = {q.name: q.unit or "none" for q in fit.model.quantities}
    own_units = dict.fromkeys((S0.name, "sigma"), "the data's own")
    details = dict(fit.details)
    return Record(
        format_version=FORMAT_VERSION,
        title=title,
        versions={**packages, "python": platform.python_version()},
        settings={
            **describe_settings(fit.settings, regions),
            **dict.fromkeys(("checks", "exclude_volumes")),  # options of the command
            "mask": bool((fit.status & int(Status.OUTSIDE_MASK)).any()),
        },
        equation=fit.model.formula,
        parameters=list(fit.model.names),
        units={**units, **own_units, "bvals": "s/mm²"},
        prior=dict(fit.prior),
        prior_named=fit.settings.prior is not None,
        noise=fit.noise,
        interval=fit.interval,
        calibrated=fit.calibrated,
        network_hash=details.pop("network_hash", None),
        details=details,
        bvals=fit.bvals[fit.used].tolist(),
        volumes=scan.volumes.tolist(),
        acquisition=plain(scan.acquisition.columns),
        given=plain(fit.acquisition.columns),
        used=fit.used.tolist(),
        shape=list(fit.status.shape),
        fingerprint=fingerprint(fit).tolist(),
        input_fingerprint=plain(scan.fingerprint),
        corrections=fit.corrections,
        status_bits={str(int(b)): {"name": b.name, "meaning": b.meaning} for b in Status},
        correlation_pairs=[list(pair) for pair in fit.pair_names],
        summary=summary,
        notes=list(scan.notes),
        warnings=list(dict.fromkeys([*scan.warnings, *fit.warnings])),
        files=[],
    )


def describe_settings(settings: Settings, regions: bool) -> dict[str, Any]:
    """Resolved settings in plain values, with None for those that shape nothing."""
    used = {*settings.in_use(), *STAGES}
    used |= {"noise", "level", "adc_b"} if regions else {"noise"} if settings.robust else set()
    prior, network = settings.chosen_prior, settings.network
    values = {
        **vars(settings),
        "prior": prior if isinstance(prior, str) else "custom",
        "network": None if network is None else Path(network).name,
        **{name: getattr(settings, name) and getattr(settings, name).described for name in MAPS},
        "max_b": min(settings.max_b or get_model(settings.model).max_b, _NO_LIMIT),
    }
    return plain({name: value if name in used else None for name, value in values.items()})


def witnesses(fit: FitData) -> np.ndarray:
    """A mask of a few voxels with signal, from all over the scan."""
    found = np.flatnonzero(fit.has_signal if fit.has_signal.any() else np.ones_like(fit.status))
    chosen = np.zeros(fit.status.size, bool)
    chosen[found[:: math.ceil(found.size / _WITNESSES) or 1]] = True
    return chosen.reshape(fit.status.shape)


def fingerprint(fit: FitData) -> np.ndarray:
    """A mean of each volume, which tells scans apart and, unlike a digest, survives rounding."""
    samples = np.nan_to_num(fit.samples.data[witnesses(fit)].astype(float), posinf=0, neginf=0)
    weights = np.arange(1, len(samples) + 1)  # so that the voxels' order counts
    return weights @ samples / max(weights.sum(), 1)


def plain(value: Any) -> Any:
    """In JSON's own types, with None for a number that is not finite."""
    if is_dataclass(value):
        value = {f.name: getattr(value, f.name) for f in fields(value)}
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_record(path: Path, record: Record) -> None:
    """Write fit.json."""
    content = plain(record)
    if record.study is None:
        del content["study"]
    write_json(path, content)


def read_record(path: Path) -> Record:
    """The fit.json of this or an earlier release."""
    content = read_json(path)
    if not isinstance(found := content.get("format_version"), int):
        raise InputError(f"{path}: This is damaged, or is not the record of a fit.")
    if found > FORMAT_VERSION:
        raise InputError(
            f"{path}: It has format version {found}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade ivim-bnnet."
        )
    # The first release kept a method's details among the other keys, and had no stages.
    others = content.keys() - {f.name for f in fields(Record)}
    content.setdefault("details", {key: content[key] for key in sorted(others)})

    try:
        record = _converter().structure(content, Record)
    except BaseValidationError as error:
        raise InputError(f"{path}: The record is damaged: {transform_error(error)[0]}.") from error
    for chosen in (record.settings, record.study.choices if record.study else {}):
        for stage in STAGES:
            chosen.setdefault(stage, False)
    return record


@cache
def _converter() -> Any:
    converter = Converter()
    converter.register_structure_hook(float, lambda x, _: math.nan if x is None else float(x))
    return converter
