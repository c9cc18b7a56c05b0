"""The files that hold a fit's values: NIfTI maps, a table of curves, or NumPy arrays."""

import csv
import math
import os
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib

from ivim_bnnet.analysis.verdict import summarise
from ivim_bnnet.errors import InputError
from ivim_bnnet.formatting import TITLE
from ivim_bnnet.io.folder import files_in, staged
from ivim_bnnet.io.images.directions import to_fsl
from ivim_bnnet.io.nifti import read_image, write_image
from ivim_bnnet.io.record import Record, make_record, write_record
from ivim_bnnet.io.tables.spreadsheet import write_table
from ivim_bnnet.methods.settings import MAPS
from ivim_bnnet.physics.status import Status
from ivim_bnnet.result import FitData, Maps
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.scan import Grid, Scan

RECORD, TABLE, ARRAYS = "fit.json", "parameters.csv", "maps.npz"
CORRECTED = "corrected"
KINDS = {"estimate": "", "std": "_std", "low": "_low", "high": "_high"}  # by field of Fit
MAX_UNNAMED_ROWS = 100_000  # beyond this, text takes longer to write than the fit took
_STRAY = 0.05  # of the voxels: a network's mean may lie outside the quantiles of its passes

Rename = Callable[[str], str]


class Stored(NamedTuple):
    """What the files hold. `maps` goes by the names of `maps_of`."""

    maps: Maps
    grid: Grid | None = None
    names: tuple[str, ...] | None = None


def maps_of(fit: FitData) -> Maps:
    """Every map, by the name of its file without `.nii.gz`."""
    return {
        **{n + end: getattr(fit, kind)[n] for n in fit.model.names for kind, end in KINDS.items()},
        "correlation": fit.pairs,
        **{name: getattr(fit, name) for name in ("sigma", "status", "kept", "uncertain")},
        **fit.vectors,
    }


def checksums(fit: FitData) -> dict[str, int]:
    """Of the maps that `read_maps` reads."""
    maps = maps_of(fit)
    return {name: _checksum(maps[name]) for name in (*_stored(fit.model.names), "kept")}


def _checksum(values: np.ndarray) -> int:
    return isal_zlib.crc32(np.asarray(values, "<f4").ravel(order="F"))


def _stored(parameters: Sequence[str]) -> list[str]:
    return [*(name + end for name in parameters for end in KINDS.values()), "sigma", "status"]


def save_fit(fit: FitData, folder: str | os.PathLike[str], overwrite: bool) -> None:
    """Write the maps and fit.json of a fit that has its scan."""
    scan = fit.samples
    record = make_record(fit, summarise(fit, scan.warnings), TITLE)
    write_fit(fit, record, scan.grid, scan.names, Path(folder), overwrite)


def write_fit(
    fit: FitData,
    record: Record,
    grid: Grid | None,
    names: Sequence[str] | None,
    folder: Path,
    overwrite: bool,
) -> None:
    """Write the maps, and this `record` of them."""
    with staged(folder, RECORD, overwrite=overwrite) as stage:
        write_maps(stage, fit, grid, names)
        files, shape = sorted([*files_in(stage), RECORD]), list(fit.status.shape)
        write_record(
            stage / RECORD, replace(record, shape=shape, files=files, checksums=checksums(fit))
        )


def write_maps(
    folder: Path, fit: FitData, grid: Grid | None, names: Sequence[str] | None, rename: Rename = str
) -> None:
    """NIfTI files on `grid`; without one a table, or arrays if the curves are no short list."""
    for name in MAPS:  # for `load_fit`, which prepares the scan again
        if (given := getattr(fit.settings, name)) and given.values.ndim:
            values = given.values if fit.scan is None else given.on(fit.scan)
            np.save(folder / rename(f"{name}.npy"), values, allow_pickle=False)
    if grid is not None:
        maps = maps_of(fit)
        paths = [folder / rename(f"{name}.nii.gz") for name in maps]
        on_all_cores(write_image, paths, maps.values(), repeat(grid))
    elif names is not None or (fit.status.ndim <= 1 and 0 < fit.status.size <= MAX_UNNAMED_ROWS):
        write_table(folder / rename(TABLE), _rows(fit, names or range(fit.status.size)))
    else:
        np.savez(folder / rename(ARRAYS), allow_pickle=False, **maps_of(fit))


def _rows(fit: FitData, names: Sequence[str | int]) -> list[dict[str, Any]]:
    """A row for each curve, with a column for each map, pair of parameters and component."""
    maps = {
        name: values.reshape(len(names), *values.shape[fit.status.ndim :])
        for name, values in maps_of(fit).items()
        if name != "uncertain"  # a rank among an image's voxels, which says nothing of a few curves
    }
    pairs = dict(zip(_pair_columns(fit.model.names), maps.pop("correlation").T, strict=True))
    parts = {f"{name}_{i}": x for name in fit.vectors for i, x in enumerate(maps.pop(name).T)}
    kept = maps.pop("kept")
    meanings = [Status(int(bits)).meaning for bits in maps["status"]]
    table: dict[str, Any] = {"curve": names, **maps, "status_text": meanings, **pairs}
    table |= {"kept": kept, **parts}
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def _pair_columns(parameters: Sequence[str]) -> list[str]:
    return [f"correlation_{a}_{b}" for a, b in combinations(parameters, 2)]


def write_probabilities(folder: Path, maps: Maps, scan: Scan, rename: Rename = str) -> None:
    """A map for each model, or one table for curves."""
    named = {f"probability_{model}": values for model, values in maps.items()}
    if scan.grid is not None:
        for name, values in named.items():
            write_image(folder / rename(f"{name}.nii.gz"), values, scan.grid)
        return
    table = {"curve": scan.names or range(math.prod(scan.shape)), **named}
    rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    write_table(folder / rename("probabilities.csv"), rows)


def write_corrected(folder: Path, scan: Scan, rename: Rename = str) -> None:
    """The volumes as they were fitted. What was left out is NaN, so that none passes as good."""
    data = scan.data
    if scan.weights is not None:
        data = np.where(scan.weights > 0, data, np.float32("nan"))
    grid = scan.grid or Grid()
    write_image(folder / rename(f"{CORRECTED}.nii.gz"), data, grid)
    for name, values in scan.acquisition.columns.items():
        if name == "bvecs":
            values = np.round(to_fsl(values, grid.affine), 8).T + 0.0
        elif name != "bvals" and not np.ptp(values):
            continue
        suffix = {"bvals": "bval", "bvecs": "bvec", "cvals": "cval"}.get(name, name)
        np.savetxt(folder / rename(f"{CORRECTED}.{suffix}"), np.atleast_2d(values), fmt="%.10g")


def read_maps(folder: Path, record: Record, rename: Rename = str) -> Stored:
    """What `write_maps` wrote, but for the maps that follow from others."""
    wanted = _stored(record.parameters) + (["kept"] if record.shape is not None else [])
    path = folder / rename(TABLE if rename(TABLE) in record.files else ARRAYS)
    try:
        if path.name not in record.files:
            path, stored = folder, _read_images(folder, [*wanted, "correlation"], rename)
        elif path.name == rename(TABLE):
            stored = _read_table(path, wanted, record.parameters)
        else:
            with np.load(path, allow_pickle=False) as arrays:
                stored = Stored({name: arrays[name] for name in (*wanted, "correlation")})
        shape = stored.maps["status"].shape if record.shape is None else tuple(record.shape)
        maps = {name: stored.maps[name].reshape(shape) for name in wanted}
        pairs = math.comb(len(record.parameters), 2)
        maps["correlation"] = stored.maps["correlation"].reshape(*shape, pairs)
    except InputError:
        raise
    except (OSError, EOFError, KeyError, ValueError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: This is missing, or was changed ({error}).") from error
    if path.name != rename(TABLE):  # a table's text is rounded
        _check_maps(folder, maps, record, rename)
    if "kept" not in maps:  # the first release fitted every sample of a voxel, or none
        outside = maps["status"] & int(Status.OUTSIDE_MASK) != 0
        maps["kept"] = np.where(outside, np.float32("nan"), np.float32(1))
    return stored._replace(maps=maps)


def read_given(folder: Path, record: Record, rename: Rename) -> dict[str, np.ndarray]:
    """The maps that the user gave, by their keywords."""
    names = [name for name in MAPS if isinstance(record.settings.get(name), str)]
    try:
        return {name: np.load(folder / rename(f"{name}.npy"), allow_pickle=False) for name in names}
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"{folder}: A file is missing, or was changed ({error}).") from error


def _check_maps(folder: Path, maps: Maps, record: Record, rename: Rename) -> None:
    changed = [
        name for name, x in record.checksums.items() if name in maps and _checksum(maps[name]) != x
    ]
    # Earlier releases kept no checksums, but an estimate lies in its own interval.
    for name in () if record.checksums else record.parameters:
        value, low, high = (maps[name + KINDS[kind]] for kind in ("estimate", "low", "high"))
        if np.count_nonzero((value < low) | (high < value)) > _STRAY * np.isfinite(low).sum():
            changed.append(name)
    if changed:
        raise InputError(
            f"{folder}: The map {changed[0]} was changed or replaced, and no longer belongs to "
            f"{rename(RECORD)}."
        )


def _read_images(folder: Path, wanted: list[str], rename: Rename) -> Stored:
    images = on_all_cores(read_image, [folder / rename(f"{name}.nii.gz") for name in wanted])
    for name, image in zip(wanted, images, strict=True):
        other = images[name == wanted[0]]
        if image.data.shape[:3] != other.data.shape[:3] or not np.allclose(
            image.affine, other.affine
        ):
            raise InputError(
                f"{folder}: The maps {name} and {wanted[name == wanted[0]]} lie on different "
                "grids. One was re-oriented, resampled or replaced."
            )
    maps = {name: image.data for name, image in zip(wanted, images, strict=True)}
    return Stored(maps, Grid(images[0].affine, images[0].header))


def _read_table(path: Path, wanted: list[str], parameters: list[str]) -> Stored:
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))

    def column(name: str) -> np.ndarray:
        if name == "status":
            return np.array([int(row[name] or "") for row in rows], np.uint8)
        return np.array([float(row[name] or "nan") for row in rows], np.float32)

    maps = {name: column(name) for name in wanted}
    maps["correlation"] = np.column_stack([column(name) for name in _pair_columns(parameters)])
    return Stored(maps, names=tuple(row["curve"] for row in rows))
