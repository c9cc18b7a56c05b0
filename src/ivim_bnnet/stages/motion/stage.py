"""The motion stage: from a scan to the same scan without its motion."""

from dataclasses import replace
from functools import partial

import numpy as np

from ivim_bnnet.corrections import Evidence, Motion
from ivim_bnnet.errors import InputError
from ivim_bnnet.runtime import one_blas_thread
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.motion.detection import LEAST_SHARE, look_for_motion, residual_ratio
from ivim_bnnet.stages.motion.edges import find_edges, sharpen
from ivim_bnnet.stages.motion.filters import enlarge
from ivim_bnnet.stages.motion.stack import Stack
from ivim_bnnet.stages.planes import as_planes, axes_of, from_planes, spacing_of
lazy from ivim_bnnet.stages.motion import kinds
lazy from ivim_bnnet.stages.motion.patterns import Patterns
lazy from ivim_bnnet.stages.motion.resampling import resample
lazy from ivim_bnnet.stages.motion.selection import register


def motion_evidence(scan: Scan) -> Evidence:
    """Whether an image moved. Nothing is registered."""
    with one_blas_thread():
        signs = look_for_motion(Stack.of(scan))
    return Evidence("the share of the residuals that shifts explain", signs.share, signs.needed)


def correct_motion(scan: Scan, reference: int | None = None) -> Scan:
    """The image `scan` at its mean position, or at that of the input's volume `reference`.

    A scan that shows no motion, or that fits no better without it, keeps its very data. Otherwise
    the weights tell how interpolation changed each sample's thermal noise, and are 0 for samples
    from outside the field of view.
    """
    index, evidence = _position(scan, reference), motion_evidence(scan)
    if evidence.shown:
        with one_blas_thread():
            moved, motion = _registered(scan, index, reference)
            ratio = residual_ratio(Stack.of(scan), Stack.of(moved))
        evidence = replace(evidence, residuals=ratio, applied=ratio < 1 - LEAST_SHARE)
        if evidence.applied:
            return moved.noting("motion", evidence, motion=motion)
    still = Motion(False, [0.0] * len(scan.volumes), reference)
    return scan.noting("motion", evidence, motion=still)


def _registered(scan: Scan, index: int | None, reference: int | None) -> tuple[Scan, Motion]:
    stack = Stack.of(scan)
    kind, coarse = register(stack)
    patterns = kind.on_grid(coarse, stack, stack.data.shape[2:])
    data, weights = (np.empty(scan.data.shape, np.float32, order="F") for _ in range(2))
    resample(stack, patterns, index, as_planes(scan, data), as_planes(scan, weights))
    relative = coarse.amplitudes - (0 if index is None else coarse.amplitudes[:, [index]])
    patterns, coarse = (each._replace(amplitudes=relative) for each in (patterns, coarse))
    if kind is kinds.AFFINE:
        gain = kinds.compression(patterns, stack.spacing).astype(np.float32)
        data /= gain
        weights *= gain**2
    moved = replace(scan, data=data, weights=weights)
    edges, noise = find_edges(Stack.of(moved))
    sharpen(Stack.of(moved), edges, noise, as_planes(scan, data))
    unit = float(spacing_of(scan).min())
    distances = (unit * _distances(stack, patterns)).round(3).tolist()
    displacement = partial(_displacement, coarse, axes_of(scan), stack.data.shape[2:], unit)
    return (
        replace(moved, edges=edges.where(partial(from_planes, scan)), displacement=displacement),
        Motion(True, distances, reference, kinds.name_of(kind, patterns)),
    )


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


def _distances(stack: Stack, patterns: Patterns) -> np.ndarray:
    """By volume: the displacement's root mean square, weighted by the squared signal."""
    signal, amplitudes = stack.brightness(), patterns.amplitudes.astype(float)
    signal = (signal / (np.linalg.norm(signal) or 1)).astype(np.float32)
    fields = (patterns.fields * signal[:, None, None]).reshape(*patterns.fields.shape[:2], -1)
    return np.sqrt(np.einsum("zvk,zkl,zvl->v", amplitudes, fields @ fields.mT, amplitudes).clip(0))


def _displacement(
    patterns: Patterns, axes: list[int], shape: tuple[int, ...], unit: float, volume: int
) -> np.ndarray:
    """See `Scan.displacement`."""
    field = np.einsum("zk,zkayx->azyx", patterns.amplitudes[:, volume], patterns.fields)
    order = np.argsort(axes)
    return unit * enlarge(field, shape)[::-1][order].transpose(*order + 1, 0)
