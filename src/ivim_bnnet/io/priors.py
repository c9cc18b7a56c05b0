"""A user's prior from a TOML file."""

import tomllib
from dataclasses import fields
from pathlib import Path
from typing import Any

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.text import naming, read_text
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.priors import Prior, resolve_prior
from ivim_bnnet.physics.ranges import Range

_NAMES = {
    spelling.lower(): parameter.name
    for model in MODELS.values()
    for parameter in model.parameters
    for spelling in (parameter.name, parameter.label)
}


def read_prior(path: str | Path, model: str | None = None) -> Prior:
    """Read lines such as `D = [0.5e-3, 2e-3]` or `Dstar = {low = 0.01, high = 0.5, log = true}`.

    With a `model`, the ranges are checked against it here, where an error can name the file.
    """
    text = read_text(path, 100_000)
    with naming(path):
        try:
            entries = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"This is not valid TOML: {error}.") from error
        if not entries:
            raise InputError("The file holds no range. Write lines such as D = [0.0005, 0.002].")
        ranges = {}
        for key, entry in entries.items():
            name = _NAMES.get(key.lower(), key)
            if name in ranges:
                raise InputError(f"{name} is given twice.")
            with naming(name):
                ranges[name] = _range(entry)
        if model is not None:
            resolve_prior(ranges, MODELS[model])
        return Prior(**ranges)


def _range(entry: Any) -> Range:
    if isinstance(entry, list) and len(entry) == 2:
        entry = {"low": entry[0], "high": entry[1]}
    keys = [field.name for field in fields(Range)]
    if not (isinstance(entry, dict) and {"low", "high"} <= set(entry) <= set(keys)):
        raise InputError(f"A range is [low, high], or a table with the keys {', '.join(keys)}.")
    for key, value in entry.items():
        if type(value) not in ((bool,) if key == "log" else (int, float)):
            wanted = "true or false" if key == "log" else "a number"
            raise InputError(f"{key} must be {wanted}, not {value!r}.")
    return Range(**{**entry, "low": float(entry["low"]), "high": float(entry["high"])})
