"""Read the files that a BIDS data set holds for one scan."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.bids.layout import BidsFile, Sources, has_derivatives
from ivim_bnnet.io.images.files import ImageFiles
from ivim_bnnet.io.regions import read_mask
from ivim_bnnet.regions import Regions
from ivim_bnnet.workflows.scan.inputs import Inputs, read_inputs


def read_sources(sources: Sources, excluded: Sequence[int], expects_derivatives: bool) -> Inputs:
    """The scan with its mask and regions."""
    inputs = read_inputs(
        [_files(image) for image in sources.echoes or [sources]],
        mask=_path(sources.mask),
        rois=[sources.dseg.path] if sources.dseg else [],
        roi_names=_path(sources.names),
        exclude_volumes=excluded,
    )
    scan, regions = inputs.scan, inputs.regions
    for name, file in sources.region_masks.items():
        regions = regions or Regions(scan.shape, {})
        if name in regions.members:
            raise InputError(
                f"Both the label image and a mask define {name}. Choose with --rois-desc."
            )
        mask, notes = read_mask(file.path, scan, what=f"Region {name}")
        regions = replace(regions, members={**regions.members, name: np.nonzero(mask)})
        scan = replace(scan, notes=(*scan.notes, *notes))
    if expects_derivatives and not has_derivatives(sources):
        note = "The derivatives hold no mask and no regions for this scan."
        scan = replace(scan, warnings=(*scan.warnings, note))
    return replace(inputs, scan=scan, regions=regions)


def _files(image: Sources) -> ImageFiles:
    return ImageFiles(
        image.dwi.path,
        bval=_path(image.bval),
        bvec=_path(image.bvec),
        cval=_path(image.cval),
        sidecars=tuple(file.path for file in image.sidecars),
        imaginary=_path(image.imaginary),
    )


def _path(file: BidsFile | None) -> Path | None:
    return None if file is None else file.path
