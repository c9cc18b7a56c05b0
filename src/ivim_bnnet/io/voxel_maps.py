"""Maps that the user gives with a scan, such as that of its noise."""

import os
from collections.abc import Mapping
from typing import Any

from ivim_bnnet.io.nifti import read_image
from ivim_bnnet.io.text import naming
from ivim_bnnet.methods.settings import MAPS
from ivim_bnnet.voxel_map import VoxelMap


def with_maps_read(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """`keywords` with the image in place of each path to a map."""
    read = dict(keywords)
    for name in MAPS:
        if isinstance(path := read.get(name), str | os.PathLike):
            image = read_image(os.fspath(path))
            with naming(os.fspath(path)):
                read[name] = VoxelMap.of(image.data, name, image.affine)
    return read
