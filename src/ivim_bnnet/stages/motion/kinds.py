"""The kinds of motion that are tried, from the simplest, and how much of each can be believed."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ivim_bnnet.stages.motion.filters import enlarge
from ivim_bnnet.stages.motion.patterns import Patterns, by_slice, by_volume
from ivim_bnnet.stages.motion.stack import Stack

# Rows x, y and z of the displacement, by 1, x, y and z of the position. Three shifts and three
# turns come first. The stretches and shears of eddy currents follow.
_AFFINE = np.zeros((11, 3, 4), np.float32)
_AFFINE[[0, 1, 2], [0, 1, 2], 0] = 1
_AFFINE[[3, 4, 5], [1, 2, 0], [1, 2, 3]], _AFFINE[[3, 4, 5], [0, 1, 2], [2, 3, 1]] = 1, -1
_AFFINE[[6, 7, 8, 8, 9, 10], [0, 1, 0, 1, 0, 1], [1, 2, 2, 1, 3, 3]] = 1
_RIGID, _IN_PLANE = 6, slice(6, 9)
# In voxels: the shift or turn that changing contrast usually passes for, and the most that it can.
_FEIGNED, _MOST_FEIGNED = 0.04, 0.3


class Kind(NamedTuple):
    """A model of motion. An amplitude of 1 is about one voxel."""

    name: str
    fields: Callable[[Stack, tuple[int, ...]], np.ndarray]  # on a grid of this shape
    step: Callable[..., np.ndarray]  # for the amplitudes: as `by_slice`, after a Stack
    free: bool = False  # the fields are only a start, and are estimated too

    def still(self, stack: Stack, shape: tuple[int, ...]) -> Patterns:
        """No motion yet."""
        fields = self.fields(stack, shape)
        return Patterns(np.zeros((*stack.data.shape[:2], fields.shape[1]), np.float32), fields)

    def on_grid(self, patterns: Patterns, stack: Stack, shape: tuple[int, ...]) -> Patterns:
        """The same motion, with fields of this `shape`."""
        fields = enlarge(patterns.fields, shape) if self.free else self.fields(stack, shape)
        return patterns._replace(fields=fields)


def _affine(stack: Stack, shape: tuple[int, ...]) -> np.ndarray:
    """Positions count from the signal's centre, in units of its radius."""
    signal, axes, variance = stack.brightness(), [], 0.0
    for axis, count in enumerate((len(signal), *shape)):
        profile, step = np.moveaxis(signal, axis, 0).sum(axis=(1, 2)), stack.spacing[2 - axis]
        index = np.arange(len(profile)) + 0.5
        centre = profile @ index
        variance += profile @ ((index - centre) * step) ** 2
        axes.append(((np.arange(count) + 0.5) * len(profile) / count - centre) * step)
    z, y, x = np.array(np.meshgrid(*axes, indexing="ij")) / max(variance, 1) ** 0.5
    positions = np.array([np.ones_like(x), x, y, z], np.float32)
    return np.einsum("kap,pzyx->zkayx", _AFFINE, positions, order="C")


def _affine_step(stack: Stack, *equations: np.ndarray) -> np.ndarray:
    """A sheet that fades moves an outline inwards on all sides, by any amount. So a stretch is
    followed only as far as it differs between the volumes of one b-value, or where
    there are none, from a smooth course in b."""
    amplitudes, alike = by_volume(*equations), stack.shells[:, None] == stack.shells
    each, repeats = np.eye(len(alike)), alike.sum(axis=1)
    irregular = each - alike / repeats if np.median(repeats) > 1 else stack.detrend(each)
    amplitudes[..., _RIGID:] = irregular @ amplitudes[..., _RIGID:]
    return amplitudes


def _slice_step(_: Stack, *equations: np.ndarray) -> np.ndarray:
    return by_slice(*equations)


def _shifts(stack: Stack, shape: tuple[int, ...]) -> np.ndarray:
    everywhere = np.ones((len(stack.data), 1, 1, *shape), np.float32)
    return np.eye(2, 3, dtype=np.float32)[..., None, None] * everywhere


def _breaths(stack: Stack, shape: tuple[int, ...]) -> np.ndarray:
    """Fields from which any can grow: shifts of the whole, and of the middle."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, length) for length in shape), indexing="ij")
    fields = np.zeros((len(stack.data), 6, 3, *shape), np.float32)
    for k in range(6):
        fields[:, k, k % 3] = 1 if k < 3 else np.exp(-2 * (x**2 + y**2))
    if len(fields) == 1:  # in place of motion through the slice: a turn and a stretch
        fields[0, 2], fields[0, 5] = (y, -x, 0 * x), (x, y, 0 * x)
    return fields


AFFINE = Kind("affine", _affine, _affine_step)
SLICES = Kind("slices", _shifts, _slice_step)
DEFORMABLE = Kind("deformable", _breaths, _slice_step, free=True)


def credible(kind: Kind, patterns: Patterns, stack: Stack) -> Patterns:
    """`patterns` without the motion that changing contrast may have feigned.

    That motion is smooth in b. Real motion has such a part too, about as large as its irregular
    part predicts, or as large as it likes after a jump. Free fields allow for this as they grow.
    """
    if kind.free:
        return patterns
    amplitudes, volumes = patterns.amplitudes.astype(float), len(stack.bvals)
    irregular = stack.detrend(np.eye(volumes))
    smooth = np.eye(volumes) - 1 / volumes - irregular
    seen, rest = (((x @ amplitudes) ** 2).mean(axis=(0, 1)) for x in (smooth, irregular))
    expected = rest * np.trace(smooth) / max(np.trace(irregular), 1)
    too_large = seen**4 / (seen**4 + _MOST_FEIGNED**8)
    kept = np.maximum(expected / (expected + _FEIGNED**2), too_large)
    believed = amplitudes - (1 - kept) * (smooth @ amplitudes)
    # A stretch changes the intensity too, so one that is only an error of measurement would harm.
    stretches = amplitudes[..., _RIGID:]
    squares = (stretches**2).mean(axis=(0, 1))
    believed[..., _RIGID:] = stretches * squares**2 / (squares**2 + _FEIGNED**4)
    return patterns._replace(amplitudes=believed.astype(np.float32))


def name_of(kind: Kind, patterns: Patterns) -> str:
    """The kind's own, or `rigid`."""
    rigid = kind is AFFINE and patterns.amplitudes[0, :, _IN_PLANE].std(axis=0).max() < _FEIGNED
    return "rigid" if rigid else kind.name


def compression(patterns: Patterns, spacing: np.ndarray) -> np.ndarray:
    """(volumes,): how much brighter affine distortion within the slices has made each volume."""
    corner = patterns.fields[0, :, :2, :2, :2]
    slopes = np.stack([corner[..., 0, 1], corner[..., 1, 0]], -1) - corner[..., :1, 0]
    return np.linalg.det(np.eye(2) + np.tensordot(patterns.amplitudes[0], slopes / spacing[:2], 1))
