"""The motion stage: from a scan to the same scan without its motion."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ivim_bnnet.corrections import Motion
from ivim_bnnet.errors import InputError
from ivim_bnnet.runtime import one_blas_thread
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.motion.detection import look_for_motion
from ivim_bnnet.stages.motion.stack import Stack
from ivim_bnnet.stages.planes import as_planes

if TYPE_CHECKING:
    from ivim_bnnet.stages.motion.patterns import Patterns

# In-plane voxels. Changing contrast alone can pass for a third of one, so less is left alone.
_LEAST_SHIFT = 0.5


def correct_motion(scan: Scan, reference: int | None = None) -> Scan:
    """The image `scan` at its mean position, or at that of the input's volume `reference`.

    A scan that shows no motion keeps its very data. Otherwise the weights tell how interpolation
    changed each sample's thermal noise, and are 0 for samples from outside the field of view.
    """
    index = _position(scan, reference)
    stack = Stack.of(scan)
    still = _noting(scan, Motion(False, [0.0] * len(scan.volumes), reference))
    with one_blas_thread():
        if not look_for_motion(stack).positive:
            return still
        # Only now, since these import Numba.
        from ivim_bnnet.stages.motion.registration import register
        from ivim_bnnet.stages.motion.resampling import resample

        patterns = register(stack)
        if _displacements(stack, patterns, None).max() < _LEAST_SHIFT * stack.spacing[:2].min():
            return still
        motion = Motion(True, _displacements(stack, patterns, index).round(3).tolist(), reference)
    data, weights = (np.empty(scan.data.shape, np.float32, order="F") for _ in range(2))
    resample(stack, patterns, index, as_planes(scan, data), as_planes(scan, weights))
    return replace(_noting(scan, motion), data=data, weights=weights)


def _noting(scan: Scan, motion: Motion) -> Scan:
    return replace(scan, corrections=replace(scan.corrections, motion=motion))


def _position(scan: Scan, reference: int | None) -> int | None:
    """Where the volume that is number `reference` in the input lies among the fitted ones."""
    if reference is None:
        return None
    numbers = scan.volumes.tolist()
    if reference not in numbers:
        left_out = reference in range(max(numbers))
        cause = "is left out of the fit" if left_out else "is not among the fitted volumes"
        raise InputError(
            f"The reference volume {reference} {cause}. Choose one that is fitted: counting from "
            f"0, the first is {min(numbers)} and the last {max(numbers)}."
        )
    return numbers.index(reference)


def _displacements(stack: Stack, patterns: "Patterns", reference: int | None) -> np.ndarray:
    """By volume: the root mean square over the image in mm, weighted by the squared signal."""
    amplitudes = patterns.amplitudes.astype(float)
    if reference is not None:
        amplitudes = amplitudes - amplitudes[:, [reference]]
    brightest = int(stack.bvals.argmin())
    signal = np.ascontiguousarray(stack.data[:, brightest], float)
    if stack.weights is not None:
        signal = signal * (stack.weights[:, brightest] > 0)
    signal = (signal / (np.linalg.norm(signal) + 1e-300)).astype(np.float32)
    fields = (patterns.fields * signal[:, None, None]).reshape(*patterns.fields.shape[:2], -1)
    squares = np.einsum("zvk,zkl,zvl->v", amplitudes, fields @ fields.mT, amplitudes)
    return np.sqrt(squares.clip(0))
