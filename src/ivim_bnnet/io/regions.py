"""Regions from a label image with a table of names, or from several masks."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.nifti import Image, read_on_grid
from ivim_bnnet.io.tables.names import read_names
from ivim_bnnet.io.text import naming
from ivim_bnnet.regions import Regions


def read_regions(
    paths: Sequence[str | Path], names_table: str | Path | None, image: Image
) -> Regions:
    """One file is a label image. Several are masks, each called by its file's name."""
    if len(paths) > 1:
        if names_table is not None:
            raise InputError("--roi-names goes with one label image. Masks are named by file.")
        return _read_masks(paths, image)
    labels = read_on_grid(paths[0], image)
    names = None if names_table is None else read_names(names_table)
    with naming(paths[0]):
        regions = Regions.from_labels(labels, names)
    if names is None:
        return regions
    unnamed = [name for name in regions.members if name.isdigit() and name not in names.values()]
    notes = (f"The table of names lacks the labels {', '.join(unnamed[:10])}.",) if unnamed else ()
    return replace(regions, warnings=notes)


def _read_masks(paths: Sequence[str | Path], image: Image) -> Regions:
    stems = [re.sub(r"(?i)\.(nii|hdr|img)(\.gz|\.bz2)?$", "", Path(path).name) for path in paths]
    shared, members = Counter(stems), {}
    for place, (path, stem) in enumerate(zip(paths, stems, strict=True), 1):
        name = f"{stem} ({place})" if shared[stem] > 1 else stem
        mask = read_on_grid(path, image)
        with naming(path):
            empty = not np.nan_to_num(mask).any()
            found = Regions.from_masks([(name, mask)]) if empty else Regions.from_labels(mask)
        for label, voxels in found.members.items():
            members[name if len(found.members) == 1 else f"{name}: {label}"] = voxels
    return Regions(image.data.shape[:3], members)
