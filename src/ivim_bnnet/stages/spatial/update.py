"""Put what the neighbours add into the maps of a voxel fit."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ivim_bnnet.corrections import Evidence, Neighbours
from ivim_bnnet.methods.flags import PARAMETER_FLAGS, parameter_flags
from ivim_bnnet.networks.spatial.network import Posterior, shipped
from ivim_bnnet.result import VoxelFit
from ivim_bnnet.stages.spatial.features import Reader, Slice
from ivim_bnnet.stages.spatial.scoring import score, weigh_in
from ivim_bnnet.stages.spatial.sweep import sweep

_SAMPLED = 2048  # voxels of a slice at most, for the median gain
_TEST = "the share of the fitted curves' squared error that the neighbours remove"


class _Tally(NamedTuple):
    """Of one slice."""

    voxels: int
    benefit: float
    own: float  # the share of voxels that kept their own answer
    gains: np.ndarray  # (quantities, some voxels)


def use_neighbours(fit: VoxelFit, level: float, done: Callable[[float], object]) -> VoxelFit:
    """The fit of an image, with each voxel that has signal informed by those around it.

    It takes over the maps of `fit` and writes to them, since a copy would raise the peak memory.
    """
    reader, (weights, checksum), maps = Reader(fit), shipped(), fit.maps
    if not reader.slots.filled[0]:  # the network has seen no model without a diffusion coefficient
        return fit
    stride = 1 + maps.status.size // (reader.count * _SAMPLED or 1)

    def write(plane: Slice, found: Posterior) -> _Tally:
        informed = reader.slots.update(plane.voxels, found, level)
        scored = score(reader, plane, informed)
        new = reader.slots.bounded(weigh_in(plane.voxels, informed, scored, level))
        for whole, rows in zip(maps, new, strict=False):
            for i, row in enumerate(rows):
                whole[..., i][plane.at] = row
        flags = parameter_flags(np, fit.model, fit.prior, new.estimate, new.std, posterior=True)
        maps.status[plane.at] = maps.status[plane.at] & ~PARAMETER_FLAGS | flags
        own = np.mean(scored.own > 0.5) if scored.benefit > 0 else 1
        gains = new.std[:, ::stride] / plane.voxels.std[:, ::stride].clip(np.finfo(np.float32).tiny)
        return _Tally(len(flags), scored.benefit, float(own), gains)

    tallies = []
    done(0.0)
    for number, tally in enumerate(sweep(reader, weights, write), 1):
        tallies += [tally] if tally else []
        done(number / reader.count)
    if not tallies:
        return fit
    voxels, benefits, owns, gains = zip(*tallies, strict=True)
    benefit, own = np.average([benefits, owns], axis=1, weights=voxels).tolist()
    medians = dict(zip(fit.model.names, np.median(np.hstack(gains), axis=1).tolist(), strict=True))
    evidence = Evidence(_TEST, benefit, 0.0, applied=max(benefits) > 0)
    found = Neighbours(medians, checksum, own)
    return fit._replace(scan=fit.scan.noting("neighbours", evidence, neighbours=found))
