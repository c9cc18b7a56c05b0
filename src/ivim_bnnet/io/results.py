"""The files that hold a fit's values: NIfTI maps, a table of curves, or NumPy arrays."""

import csv
import math
import zipfile
from collections.abc import Callable, Sequence
from itertools import combinations, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.images.directions import to_fsl
from ivim_bnnet.io.nifti import read_image, write_image
from ivim_bnnet.io.record import Record
from ivim_bnnet.io.tables.spreadsheet import write_table
from ivim_bnnet.physics.status import Status
from ivim_bnnet.result import Fit, Maps
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.scan import Grid, Scan

RECORD, TABLE, ARRAYS = "fit.json", "parameters.csv", "maps.npz"
CORRECTED = "corrected"
KINDS = {"estimate": "", "std": "_std", "low": "_low", "high": "_high"}  # by field of Fit
MAX_UNNAMED_ROWS = 100_000  # beyond this, text takes longer to write than the fit took

Rename = Callable[[str], str]


class Stored(NamedTuple):
    """What the files hold. `maps` goes by the names of `maps_of`."""

    maps: Maps
    grid: Grid | None = None
    names: tuple[str, ...] | None = None


def maps_of(fit: Fit) -> Maps:
    """Every map, by the name of its file without `.nii.gz`."""
    return {
        **{n + end: getattr(fit, kind)[n] for n in fit.model.names for kind, end in KINDS.items()},
        "correlation": fit.pairs,
        **{name: getattr(fit, name) for name in ("sigma", "status", "kept", "uncertain")},
        **fit.vectors,
    }


def write_maps(
    folder: Path, fit: Fit, grid: Grid | None, names: Sequence[str] | None, rename: Rename = str
) -> None:
    """NIfTI files on `grid`; without one a table, or arrays if the curves are no short list."""
    if grid is not None:
        maps = maps_of(fit)
        paths = [folder / rename(f"{name}.nii.gz") for name in maps]
        on_all_cores(write_image, paths, maps.values(), repeat(grid))
    elif names is not None or (fit.status.ndim <= 1 and 0 < fit.status.size <= MAX_UNNAMED_ROWS):
        write_table(folder / rename(TABLE), _rows(fit, names or range(fit.status.size)))
    else:
        np.savez(folder / rename(ARRAYS), allow_pickle=False, **maps_of(fit))


def _rows(fit: Fit, names: Sequence[str | int]) -> list[dict[str, Any]]:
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
    wanted = [name + end for name in record.parameters for end in KINDS.values()]
    wanted += ["sigma", "status", *(["kept"] if record.shape is not None else [])]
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
    if "kept" not in maps:  # the first release fitted every sample of a voxel, or none
        outside = maps["status"] & int(Status.OUTSIDE_MASK) != 0
        maps["kept"] = np.where(outside, np.float32("nan"), np.float32(1))
    return stored._replace(maps=maps)


def _read_images(folder: Path, wanted: list[str], rename: Rename) -> Stored:
    images = on_all_cores(read_image, [folder / rename(f"{name}.nii.gz") for name in wanted])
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
