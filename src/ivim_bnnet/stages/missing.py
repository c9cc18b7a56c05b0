"""Samples that hold no measurement: not finite, zero-filled, or cut off at either end."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ivim_bnnet.arrays import TINY, single
from ivim_bnnet.corrections import Missing
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.model import ScanModel
from ivim_bnnet.stages.planes import apply, as_planes, blur

# Where more than this share of a neighbourhood is cut off, the samples that are left are a biased
# choice and go too. Below it, a cut sample is close to its bound and can stand there.
_CROWDED = 0.25
_NEIGHBOURHOOD = 1.2  # voxels: the std of its Gaussian
_FILLED = 0.8  # of a neighbourhood: so many zeros were filled in, however dark it is
_RAISED = 0.75  # of a threshold: about the mean of the magnitudes below it
_NEAR_TOP = 0.7  # of the clipping level: darker samples are no biased choice


class _Limits(NamedTuple):
    top: float | None  # the value at which samples are clipped
    least: float  # the smallest value above 0
    rounded: bool  # zeros come from rounding, and are as common as that value
    threshold: bool  # values below it were set to zero


def leave_out_missing(scan: Scan, bounds: bool) -> Scan:
    """Finite data, with the weight 0 for what is missing. `bounds` looks for more than NaN."""
    planes = as_planes(scan, scan.data)
    with np.errstate(invalid="ignore"):
        ends = np.array(
            on_all_cores(lambda plane: (plane.min(), plane.max(), not plane.all()), planes)
        )
    finite = np.isfinite(ends).all(axis=1)
    limits = _limits(planes, ends[:, 1]) if bounds else None
    suspect = ~finite
    if limits is not None:
        suspect |= (ends[:, 2] > 0) | (ends[:, 1] == limits.top)
    slices = np.flatnonzero(suspect)
    inspected = on_all_cores(lambda z: _inspect(planes[z], limits), slices)
    found = {z: each for z, each in zip(slices, inspected, strict=True) if each}
    if not found:
        return scan
    data = scan.data.astype(np.float32)
    weights = np.ones_like(data) if scan.weights is None else scan.weights.copy(order="K")
    for z, (lost, raised, _) in found.items():
        plane = as_planes(scan, data)[z]
        plane[lost], as_planes(scan, weights)[z][lost] = 0, 0
        if limits is not None:
            plane[raised] = _RAISED * limits.least
    scan = replace(scan, data=data, weights=weights)
    # Each voxel counts by its brightness, so that the air does not.
    brightness = ScanModel(scan).brightness.astype(float)
    counts = np.sum([np.tensordot(each[-1], brightness[z]) for z, each in found.items()], axis=0)
    absent, clipped, cut = (counts / (len(scan.acquisition) * brightness.sum() or 1)).tolist()
    return scan.noting(
        "missing", None, missing=Missing(absent, clipped, cut, limits and limits.top)
    )


def _limits(planes: np.ndarray, peaks: np.ndarray) -> _Limits:
    brightest = planes[np.argmax(np.where(np.isfinite(peaks), peaks, np.inf))]
    found = np.unique_counts(brightest[brightest >= 0.97 * _finite(brightest).max()])
    values, counts = (each[np.isfinite(found.values)] for each in found)
    # Measured values run up to a clipping level, and pile up on it.
    piled = len(values) > 3 and counts[-1] >= max(10, 5 * counts[:-1].max())
    some = _finite(planes[:: max(1, len(planes) // 3), :, :: 1 + planes.shape[2] // 64])
    least = float(some[some > 0].min(initial=np.inf))
    at, above, twice = (
        int(x.sum())
        for x in (some == least, (least < some) & (some < 1.9 * least), some == 2 * least)
    )
    rounded = min(at, twice) > 10 and not above
    # A threshold leaves many values just above the smallest, and about as many zeros.
    threshold = 0.003 * some.size < above < 5 * int(np.sum(some == 0))
    return _Limits(float(values[-1]) if piled else None, least, rounded, threshold)


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)


def _inspect(plane: np.ndarray, limits: _Limits | None) -> tuple[np.ndarray, ...] | None:
    """For a slice, (volumes, rows, columns): what to leave out, the zeros that stand for a small
    value, and how many of each voxel's samples are absent, clipped and thresholded."""
    absent = ~np.isfinite(plane)
    plane = _finite(plane)
    lost, raised, clipped = absent.copy(), np.zeros_like(absent), np.zeros_like(absent)
    cut = raised
    if limits is not None:
        matrices = [blur(np.arange(n), np.arange(n), _NEIGHBOURHOOD) for n in plane.shape[1:]]
        inside = plane.any(axis=0)  # a voxel that is always zero was masked
        area = apply(matrices, single(inside)) + TINY
        if (zero := (plane == 0) & inside & ~absent).any():
            share = apply(matrices, single(zero)) / area
            around = apply(matrices, np.abs(plane)) / (area * (1.001 - share))
            # Noise can take a sample below a threshold, or round it to zero, only in the dark.
            dark = around < (10 if limits.rounded else 3 * limits.threshold) * limits.least
            filled = zero & (~dark | (share > _FILLED))
            cut = zero & dark & limits.threshold
            crowded = (share > _CROWDED) & inside & (~dark | limits.threshold)
            raised, absent = cut & ~crowded, absent | filled & ~cut
            lost |= filled | crowded
        if limits.top is not None and (clipped := plane >= limits.top).any():
            crowded = apply(matrices, single(clipped)) > _CROWDED
            # A voxel that is clipped again and again may lie far above the level.
            lost |= crowded & (plane > _NEAR_TOP * limits.top) | clipped & (clipped.sum(axis=0) > 1)
    if not (lost.any() or raised.any() or clipped.any()):
        return None
    return lost, raised, np.array([x.sum(axis=0, dtype=np.uint16) for x in (absent, clipped, cut)])
