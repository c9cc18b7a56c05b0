"""The step that improves the displacement fields, for given amplitudes.

The prior is total variation over all fields together, so that they can slide, and along the same
surfaces. Fields that have needed little detail so far are held stiffer: those that the scan does
not call for flatten into shifts, instead of fitting its noise. So do those whose amplitude
merely follows b, instead of fitting its contrast.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from ivim_bnnet.arrays import TINY
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.stages.motion.kernels import relax, smooth
from ivim_bnnet.stages.motion.matching import Comparison
from ivim_bnnet.stages.motion.patterns import Patterns
from ivim_bnnet.stages.motion.stack import Stack

_STIFFNESS = 0.5  # times the root of the number of volumes, whose errors are partly shared
_STRAIN = 0.01  # beyond this gradient a field's cost grows only linearly
_BREATH = 0.06  # about the gradient of a breath: a field that has less is held stiffer
_LEAST_STRAIN = 0.003  # that any field is allowed, so that a flat one can grow again
# Without repeats much of the true motion may happen to follow b, so only some trend is removed.
_SOME_TREND, _ALL_TREND = 0.3, 10.0
_SUSPECT = 0.1  # a pattern with less of its variance beside the trend is held stiffer
_DAMPING = 0.3  # of the steps, whose equations hold only on average over a slice
_SWEEPS = 10
_PAIRS = ((0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2))


class Separated(NamedTuple):
    """Patterns mixed so that each field can be solved for alone, and all with one precision."""

    patterns: Patterns
    courses: np.ndarray  # the amplitudes without their trend in b, which alone teach the fields
    leverage: np.ndarray  # (z, volumes): how much each slice teaches, 1 on average
    stiffness: np.ndarray  # (patterns,)


def improve(
    patterns: Patterns,
    share: np.ndarray,
    matches: list[Comparison],
    stack: Stack,
    spacing: np.ndarray,
) -> Patterns:
    """One Gauss-Newton step. `share`, (z, volumes), is each slice's in the precision."""
    separated = _separate(patterns.whitened(), share, stack, spacing)
    each = on_all_cores(partial(_equations, separated), range(len(matches)), matches)
    precision, pulls = map(np.array, zip(*each, strict=True))
    return _solve(separated, precision, pulls, spacing).whitened()


def _separate(
    patterns: Patterns, share: np.ndarray, stack: Stack, spacing: np.ndarray
) -> Separated:
    courses = stack.detrend(patterns.amplitudes, share, _SOME_TREND)
    overlap = np.einsum("zv,zvk,zvl->kl", share, courses, patterns.amplitudes) / share.size
    strains = (_strains(patterns.fields, axis, spacing) for axis in (0, 1))
    flat = (each.reshape(*each.shape[:2], -1) for each in strains)
    roughness, axes = np.linalg.eigh(sum(3 * (f @ f.mT).mean(0, float) / f.shape[-1] for f in flat))
    roughness = roughness.clip(0) + _LEAST_STRAIN**2
    prior = axes * np.sqrt(max(roughness.max(), _BREATH**2) / roughness) @ axes.T
    irregular = stack.detrend(patterns.amplitudes, trend=_ALL_TREND)
    left, axes = np.linalg.eigh(
        np.einsum("zvk,zvl->kl", irregular, patterns.amplitudes) / share.size
    )
    prior += axes * (_SUSPECT / np.maximum(left, _SUSPECT / 30)) ** 2 @ axes.T
    stiffness, mixing = eigh(prior, overlap + _DAMPING * np.eye(len(prior)))
    courses = (courses @ mixing).astype(np.float32)
    leverage = (courses**2).sum(-1)
    leverage /= leverage.mean() + TINY
    return Separated(patterns.mixed(mixing), courses, leverage, stiffness.astype(np.float32))


def _equations(separated: Separated, z: int, match: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """Slice `z`'s precision by _PAIRS, (6, y, x), and its pulls, (patterns, 3, y, x)."""
    residual, _, gradient = match
    weighted = gradient * separated.leverage[z][:, None, None, None]
    precision = [np.einsum("vyx,vyx->yx", weighted[:, i], gradient[:, j]) for i, j in _PAIRS]
    pulls = np.tensordot(separated.courses[z].T, gradient * residual[:, None], 1)
    # Matching cannot tell motion that is finer than its windows, and such steps would run away.
    return smooth(np.array(precision)), smooth(pulls)


def _solve(
    separated: Separated, precision: np.ndarray, pulls: np.ndarray, spacing: np.ndarray
) -> Patterns:
    old, stiffness = separated.patterns, separated.stiffness
    links, by_voxel = _links(old, stiffness, spacing), np.moveaxis(precision, 1, -1).copy()

    def solve(k: int) -> np.ndarray:
        field, right = old.fields[:, k], pulls[:, k].copy()
        for n, (i, j) in enumerate(_PAIRS):
            right[:, i] += precision[:, n] * field[:, j]
            if i != j:
                right[:, j] += precision[:, n] * field[:, i]
        field, right = (np.moveaxis(each, 1, -1).copy() for each in (field, right))
        relax(field, by_voxel, right, links * stiffness[k], _SWEEPS)
        return np.moveaxis(field, -1, 1)

    fields = np.stack(on_all_cores(solve, range(len(stiffness))), 1)
    return old._replace(fields=np.ascontiguousarray(fields))


def _strains(fields: np.ndarray, axis: int, spacing: np.ndarray) -> np.ndarray:
    return np.diff(fields, axis=(4, 3, 0)[axis]) / spacing[axis]


def _links(patterns: Patterns, stiffness: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """(z, y, x, 3): how firmly each voxel's motion is tied to the next one's along each axis."""
    fields = patterns.fields * np.sqrt(stiffness)[:, None, None, None]
    links = np.zeros((len(fields), *fields.shape[-2:], 3), np.float32)
    scale = _STIFFNESS * patterns.amplitudes.shape[1] ** 0.5
    for axis, part in enumerate((links[:, :, :-1, 0], links[:, :-1, :, 1], links[:-1, ..., 2])):
        strains = _strains(fields, axis, spacing)
        squares = np.einsum("zkayx,zkayx->zyx", strains, strains)
        part[...] = scale / spacing[axis] ** 2 / np.sqrt(squares + _STRAIN**2)
    return links
