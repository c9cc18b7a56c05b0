"""Masks and regions as they were drawn, on any grid, brought onto the scan's."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.images.formats import stem_of
from ivim_bnnet.io.images.geometry import between, turned
from ivim_bnnet.io.nifti import describe_shape
from ivim_bnnet.io.regions.drawing import read_layers
from ivim_bnnet.io.regions.layer import Layer
from ivim_bnnet.io.regions.placing import place
from ivim_bnnet.io.regions.resampling import Relabel, distinct_values, resample
from ivim_bnnet.io.tables.names import read_names
from ivim_bnnet.io.text import naming
from ivim_bnnet.regions import (
    MAX_REGIONS,
    Coordinates,
    Regions,
    as_labels,
    check_count,
    distinct,
    voxels_by_label,
)
from ivim_bnnet.scan import Grid, Scan

_NOWHERE: Coordinates = (np.zeros(0, int),) * 3
_ELSEWHERE = (
    "Nothing that is drawn in it covers half of any voxel of the scan. Was it drawn on another "
    "exam, in a template's space, or on a thin slice?"
)

Drawn = tuple[int, str | None, Coordinates]  # a label, its name in the file, and its voxels


def read_mask(
    path: str | Path, scan: Scan, reference: str | None = None, what: str = "Mask"
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Where the file is neither 0 nor NaN, and notes on how it was read.

    `reference` is the Frame of Reference UID of a DICOM scan.
    """
    mask, notes, blank = np.zeros(scan.shape, bool), [], True
    for layer in read_layers(Path(path), scan, reference):
        values = distinct_values(layer.image.data, 2)
        blank &= not values.any()
        with naming(path):
            inside, said = _onto(scan, layer, partial(_is_drawn, _background(values)))
        mask |= inside > 0
        notes += said
    if not blank and not mask.any():
        raise InputError(f"{path}: {_ELSEWHERE}")
    return mask, _sentences(what, notes)


def read_regions(
    paths: Sequence[str | Path],
    names_table: str | Path | None,
    scan: Scan,
    reference: str | None = None,
) -> Regions:
    """One file is a label image. Several are masks, each called by its file's name.

    Regions that have a name in their file keep it, unless the table has another.
    """
    if len(paths) > 1 and names_table is not None:
        raise InputError("--roi-names goes with one label image. Masks are named by file.")
    table = {} if names_table is None else read_names(names_table)
    stems = distinct({place: stem_of(Path(path)) for place, path in enumerate(paths, 1)})
    called: list[tuple[int, str, Coordinates]] = []
    notes: list[str] = []
    for path, stem in zip(paths, stems.values(), strict=True):
        drawn, said = _read_labels(Path(path), scan, reference)
        notes += said
        for label, name, voxels in drawn or [(1, None, _NOWHERE)] * (len(paths) > 1):
            if name is None and len(paths) > 1:
                name = stem if len(drawn) < 2 else f"{stem}: {label}"
            called.append((label, table.get(label) or name or str(label), voxels))
    with naming(paths[0]):
        check_count(len(called))
        if not any(voxels[0].size for *_, voxels in called):
            raise InputError(_ELSEWHERE)
    labels = [label for label, *_ in called]
    numbers = labels if len(set(labels)) == len(labels) else range(1, len(called) + 1)
    names = distinct({n: name for n, (_, name, _) in zip(numbers, called, strict=True)})
    members = dict(zip(names.values(), (voxels for *_, voxels in called), strict=True))
    unnamed = [name for n, name, _ in called if table and n not in table and name == str(n)]
    warnings = [f"The table of names lacks the labels {', '.join(unnamed[:10])}."] * bool(unnamed)
    return Regions(scan.shape, members, tuple(warnings), _sentences("Regions", notes))


def _read_labels(path: Path, scan: Scan, reference: str | None) -> tuple[list[Drawn], list[str]]:
    found: list[Drawn] = []
    notes: list[str] = []
    for layer in read_layers(path, scan, reference):
        with naming(path):
            labels, to_labels = _labelling(layer.image.data)
            image, said = _onto(scan, layer, to_labels)
        voxels, names = voxels_by_label(image), layer.names or {}
        drawn = sorted({*labels[labels > 0].tolist(), *names})
        outside = [label for label in drawn if label not in voxels and label in labels]
        found += [(n, names.get(n), voxels.get(n, _NOWHERE)) for n in drawn]
        notes += said
        if outside:
            listed = ", ".join(names.get(n, str(n)) for n in outside[:10])
            notes.append(
                f"Outside the scan, or too thin to cover half a voxel: {listed}"
                f"{' and more' * (len(outside) > 10)}."
            )
    return found, notes


def _labelling(data: np.ndarray) -> tuple[np.ndarray, Relabel]:
    """The labels of an image, and the function from its values to them. NaN is no region."""
    binary = distinct_values(data, 2).size <= 2

    def tidy(values: np.ndarray) -> np.ndarray:
        """Interpolation can leave every voxel a little off its label."""
        if binary or values.dtype.kind != "f":
            return values
        return np.where(np.isclose(values, np.rint(values), 0, 0.01), np.rint(values), values)

    values = distinct_values(data, MAX_REGIONS + 1, tidy)
    labels = as_labels(np.where(values == _background(values), 0, values))
    if values.size > MAX_REGIONS + 1:
        raise InputError(f"There are over {MAX_REGIONS} regions. Is this a label image?")

    def to_labels(samples: np.ndarray) -> np.ndarray:
        samples = tidy(samples)
        at = np.searchsorted(values, samples)
        return np.append(labels, 0)[at] * (np.append(values, 0)[at] == samples)

    return labels, to_labels


def _is_drawn(zero: float, values: np.ndarray) -> np.ndarray:
    return (values != zero) & ~np.isnan(values)


def _background(values: np.ndarray) -> float:
    """Zero, or what a scale factor and an offset have made of it in a binary mask."""
    return values[0] if values.size == 2 and abs(values[0]) < 1e-4 * min(values[1], 100) else 0


def _onto(scan: Scan, layer: Layer, to_labels: Relabel) -> tuple[np.ndarray, list[str]]:
    image, grid = layer.image, scan.grid or Grid()
    if layer.placed:
        mapping = between(image.affine, grid.affine)
        return resample(image.data, mapping, scan.shape, to_labels), [layer.note]
    mapping, choice = place(image, grid, scan.shape)
    notes = [layer.note, choice]
    if turned(image.data, mapping, scan.shape) is None:
        size = " × ".join(f"{length:.3g}" for length in image.grid.spacing)
        notes.append(
            f"Resampled from {describe_shape(image.data.shape)} voxels of {size} mm: each voxel "
            "of the scan takes the label that covers most of it."
        )
    return resample(image.data, mapping, scan.shape, to_labels), notes


def _sentences(what: str, notes: list[str]) -> tuple[str, ...]:
    return tuple(f"{what}: {note}" for note in dict.fromkeys(notes) if note)
