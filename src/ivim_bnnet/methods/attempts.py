"""Spend more work on the voxels that need it."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from ivim_bnnet.methods.contract import Voxels
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Condenser, Design
from ivim_bnnet.numerics.sums import Samples


class Attempt(NamedTuple):
    """`run` returns results and a quality for each voxel, of which `enough` counts as done."""

    run: Callable[[Design, Curves], tuple[Voxels, np.ndarray]]
    enough: float


def escalate(condense: Condenser, attempts: Sequence[Attempt], samples: Samples) -> Voxels:
    """Hand the voxels that an attempt fails on to the next, and keep the best of each."""
    design, curves = condense(samples)
    results, quality = attempts[0].run(design, curves)
    quality = np.nan_to_num(quality)
    pending = np.flatnonzero(quality < attempts[0].enough)
    for attempt in attempts[1:]:
        if not pending.size:
            break
        retried, new_quality = attempt.run(design, curves.map(itemgetter((..., pending))))
        better = new_quality >= quality[pending]
        for whole, part in zip((*results, quality), (*retried, new_quality), strict=True):
            if whole is not None:
                whole[..., pending[better]] = part[..., better]
        pending = pending[quality[pending] < attempt.enough]
    return results
