"""What a file of regions holds, whatever its format: label images, each on a grid of its own."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.images.formats import format_of
from ivim_bnnet.io.nifti import Image, read_image
from ivim_bnnet.io.regions.layer import Layer
from ivim_bnnet.scan import Scan
lazy from ivim_bnnet.io.dicom import require_extra
lazy from ivim_bnnet.io.images.nrrd import read_nrrd
lazy from ivim_bnnet.io.regions.dicom import read_dicom_layers


def read_layers(path: Path, scan: Scan, reference: str | None) -> Iterator[Layer]:
    """`reference` is the Frame of Reference UID of a DICOM scan."""
    match format_of(path):
        case "dicom":
            require_extra()

            yield from read_dicom_layers(path, scan, reference)
        case "nrrd":
            image, fields = read_nrrd(path)
            yield from _segments(path, image, fields) or [_drawn_volume(path, image)]
        case _:
            yield _drawn_volume(path, read_image(path))


def _segments(path: Path, image: Image, fields: dict[str, Any]) -> list[Layer]:
    """3D Slicer's segments. Before version 4.11, each had a volume to itself and no label."""
    names: dict[int, dict[int, str]] = {}
    number = 0
    while {f"Segment{number}_Name", f"Segment{number}_ID"} & fields.keys():
        own = {key: fields.get(f"Segment{number}_{key}", "") for key in ("Layer", "LabelValue")}
        label = int(own["LabelValue"]) if own["LabelValue"].isdecimal() else None
        layer = int(own["Layer"]) if own["Layer"].isdecimal() else 0 if label else number
        if layer >= image.data.shape[3]:
            raise InputError(f"{path}: It lacks layer {layer}, which its header names.")
        label = label or int(image.data[..., layer].max()) or 1
        names.setdefault(layer, {})[label] = fields.get(f"Segment{number}_Name") or str(label)
        number += 1
    return [Layer(replace(image, data=image.data[..., at]), names[at]) for at in sorted(names)]


def _drawn_volume(path: Path, image: Image) -> Layer:
    """Viewers save a mask with the volumes of the scan on which it was drawn."""
    if image.data.ndim == 3:
        return Layer(image)
    volumes = np.moveaxis(image.data, 3, 0)
    drawn = [n for n, volume in enumerate(volumes) if ((volume > 0) | (volume < 0)).any()] or [0]
    first = volumes[drawn[0]]
    if other := [n for n in drawn if not np.array_equal(volumes[n], first, equal_nan=True)]:
        raise InputError(
            f"{path}: It has {len(volumes)} volumes, of which {drawn[0]} and {other[0]} hold "
            "different drawings. Save the one that is meant, or each as a file of its own."
        )
    note = f"Volume {drawn[0]} of {len(volumes)} holds the drawing." if len(volumes) > 1 else ""
    return Layer(replace(image, data=first), note=note)
