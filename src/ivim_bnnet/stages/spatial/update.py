"""Put what the neighbours add into the maps of a voxel fit."""

from dataclasses import replace

import numpy as np

from ivim_bnnet.corrections import Neighbours
from ivim_bnnet.methods.flags import PARAMETER_FLAGS, parameter_flags
from ivim_bnnet.networks.spatial.network import Posterior, shipped
from ivim_bnnet.result import FitData
from ivim_bnnet.stages.spatial.features import Reader, Slice
from ivim_bnnet.stages.spatial.sweep import sweep

_SAMPLED = 2048  # voxels of a slice at most, for the median gain


def use_neighbours(fit: FitData) -> FitData:
    """The fit of an image, with each voxel that has signal informed by those around it.

    It takes over the maps of `fit` and writes to them.
    """
    reader, (weights, checksum) = Reader(fit), shipped()
    names = fit.model.names

    def write(plane: Slice, found: Posterior) -> np.ndarray:
        new = reader.slots.update(plane.voxels, found, fit.settings.level)
        for maps, rows in zip((fit.estimate, fit.std, fit.low, fit.high), new, strict=False):
            for name, row in zip(names, rows, strict=True):
                maps[name][plane.at] = row
        fit.pairs[plane.at] = new.pairs.T
        flags = parameter_flags(np, fit.model, fit.prior, new.estimate, new.std, posterior=True)
        fit.status[plane.at] = fit.status[plane.at] & ~PARAMETER_FLAGS | flags
        return (new.std / np.maximum(plane.voxels.std, 1e-30))[:, ::stride].copy()

    stride = 1 + fit.status.size // (reader.count * _SAMPLED)
    # The network has seen no model without a diffusion coefficient, so such a fit stays as it is.
    gains = sweep(reader, weights, write) if reader.slots.filled[0] else []
    medians = np.median(np.hstack(gains), axis=1) if gains else np.ones(len(names))
    found = Neighbours(dict(zip(names, medians.tolist(), strict=True)), checksum)
    return replace(fit, corrections=replace(fit.corrections, neighbours=found))
