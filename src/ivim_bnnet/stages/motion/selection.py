"""Registers the scan under the simplest kind of motion that explains its residuals."""

from typing import NamedTuple

import numpy as np

from ivim_bnnet.stages.motion.detection import Signs, look_for_motion
from ivim_bnnet.stages.motion.kinds import AFFINE, DEFORMABLE, SLICES, Kind, credible
from ivim_bnnet.stages.motion.patterns import Patterns
from ivim_bnnet.stages.motion.registration import Registration
from ivim_bnnet.stages.motion.resampling import resample
from ivim_bnnet.stages.motion.stack import Stack

_EXPLAINED = 0.01  # of the motion's energy: resampling leaves as much at sharp edges
_CLEARLY = 0.9  # of the motion that a simpler kind leaves: a freer one must leave less than this


class _Trial(NamedTuple):
    kind: Kind
    patterns: Patterns
    left: Signs  # of motion, in a coarse copy of the scan that these patterns have corrected


def register(stack: Stack) -> tuple[Kind, Patterns]:
    """The motion of the scan, with fields on a grid that may be coarser than its own."""
    registration = Registration(stack)
    coarse = registration.coarse_copy()

    def trial(kind: Kind) -> _Trial:
        patterns = registration.rough(kind)
        data, weights = np.empty((2, *coarse.data.shape), np.float32)
        resample(coarse, credible(kind, patterns, stack), None, data, weights)
        return _Trial(kind, patterns, look_for_motion(coarse._replace(data=data, weights=weights)))

    best, before = trial(AFFINE), look_for_motion(coarse).energy
    # Where volumes moved mostly as a whole, shifts of single slices would explain less.
    as_a_whole = best.left.energy < before / 2 or len(stack.data) == 1
    for kind in (DEFORMABLE,) if as_a_whole else (SLICES, DEFORMABLE):
        if not best.left.positive or best.left.energy < _EXPLAINED * before:
            break
        enough = _CLEARLY * best.left.energy
        if best.kind is SLICES:  # free fields would only follow what resampling leaves at edges
            enough = min(enough, best.left.energy - _EXPLAINED * before)
        if (freer := trial(kind)).left.energy < enough:
            best = freer
    return best.kind, credible(best.kind, registration.fine(best.kind, best.patterns), stack)
