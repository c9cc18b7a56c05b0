"""Read the files that a BIDS data set holds for one scan."""

from collections.abc import Sequence
from dataclasses import replace

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.bids.layout import Sources, has_derivatives
from ivim_bnnet.io.nifti import Image, read_on_grid
from ivim_bnnet.regions import Regions
from ivim_bnnet.workflows.scan.inputs import Inputs, read_inputs


def read_sources(sources: Sources, excluded: Sequence[int], expects_derivatives: bool) -> Inputs:
    """The scan with its mask and regions."""
    paths = {role: file.path for role, file in sources.files.items()}
    inputs = read_inputs(
        paths["dwi"],
        bval=paths["bval"],
        bvec=paths.get("bvec"),
        mask=paths.get("mask"),
        rois=[paths["dseg"]] if "dseg" in paths else [],
        roi_names=paths.get("names"),
        exclude_volumes=excluded,
    )
    scan, regions = inputs.scan, inputs.regions
    if scan.grid is not None and sources.region_masks:
        masks, image = sources.region_masks.items(), Image(scan.data, scan.grid.affine)
        drawn = Regions.from_masks((name, read_on_grid(f.path, image)) for name, f in masks)
        labelled = regions or replace(drawn, members={})
        if twice := sorted(labelled.members.keys() & drawn.members.keys()):
            raise InputError(
                f"Both the label image and a mask define {', '.join(twice)}. Choose with "
                "--rois-desc."
            )
        regions = replace(labelled, members=labelled.members | drawn.members)
    if expects_derivatives and not has_derivatives(sources):
        note = "The derivatives hold no mask and no regions for this scan."
        scan = replace(scan, warnings=(*scan.warnings, note))
    return replace(inputs, scan=scan, regions=regions)
