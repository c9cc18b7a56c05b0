"""Puts every sample back where its tissue belongs.

A cubic spline within each slice brings the samples onto the columns of the grid. Along a column
they then lie at uneven heights, and even out of order, so they are kriged.
"""

import functools
from itertools import product

import numpy as np
from scipy.ndimage import spline_filter1d

from ivim_bnnet.arrays import TINY
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.stages import planes
from ivim_bnnet.stages.motion import interpolation
from ivim_bnnet.stages.motion.patterns import Patterns
from ivim_bnnet.stages.motion.profiles import anatomy
from ivim_bnnet.stages.motion.stack import Stack

# What interpolation misses of the anatomy is added only where it exceeds this share of the signal,
# or twice that share of the image's mean. Less may be noise, or a lesion that shows at one b only.
_EDGE = 0.03
_BRIGHTEST = 4.0  # times a volume's usual gain: a bound for where the anatomy is empty
_VOLUMES = 8  # at a time, which the processor's cache holds


def resample(
    stack: Stack, patterns: Patterns, reference: int | None, data: np.ndarray, weights: np.ndarray
) -> None:
    """Fill `data` and `weights`, as `stack.data`, for the mean position or the `reference`'s."""
    depth, volumes, rows, columns = stack.data.shape
    lifts = np.empty(stack.data.shape, np.float16)
    goals = np.zeros((depth, 3, rows, columns), np.float32)
    if reference is not None:
        own = slice(reference, reference + 1)
        goals = np.concatenate([patterns.shifts(z, stack.spacing, own) for z in range(depth)])
    levels = np.arange(depth, dtype=np.float32)[:, None]
    goal_levels = levels[:, 0] + goals[:, 2].mean((1, 2))

    def within(z: int, first: int) -> None:
        some = slice(first, first + _VOLUMES)
        images = stack.filled(z, some)[0].copy()  # read-only arrays would be compiled for anew
        variances = np.ones_like(images)  # 0 where missing
        if stack.weights is not None:
            given = stack.weights[z, some]
            variances[:] = (given > 0) / np.where(given > 0, given, 1)
        shifts = patterns.shifts(z, stack.spacing, some)
        splines = planes.apply([_prefilter(rows), _prefilter(columns)], images)
        out = np.empty((3, rows, columns), np.float32)
        for n in range(len(images)):
            goal = goals[np.abs(goal_levels - z - shifts[n, 2].mean()).argmin()]
            interpolation.in_plane(images[n], splines[n], variances[n], shifts[n], goal, out)
            data[z, first + n], weights[z, first + n], lifts[z, first + n] = out
        means[z, some], lowest[z, some] = np.abs(images).mean((1, 2)), images.min((1, 2))

    means, lowest = np.empty((2, depth, volumes), np.float32)
    on_all_cores(within, *zip(*product(range(depth), range(0, volumes, _VOLUMES)), strict=True))
    brightness, signed = means.mean(0) + TINY, lowest.min() < 0
    unit = brightness.mean()

    def through(y: int) -> None:
        values, variances, heights = (
            np.array(each[:, :, y].swapaxes(0, 1), np.float32, order="C")
            for each in (data, weights, lifts)
        )
        values, worth = _along_columns(
            values / unit, variances, heights + levels, goals[:, 2, y] + levels, brightness / unit
        )
        data[:, :, y] = unit * (values if signed else np.maximum(values, 0)).swapaxes(0, 1)
        weights[:, :, y] = worth.swapaxes(0, 1)

    on_all_cores(through, range(rows))
    if reference is not None:
        data[:, reference] = stack.data[:, reference]
        weights[:, reference] = 1 if stack.weights is None else stack.weights[:, reference]


@functools.lru_cache(8)
def _prefilter(length: int) -> np.ndarray:
    """From samples to a cubic spline's coefficients, with one more before and two after."""
    matrix = spline_filter1d(np.eye(length), axis=0, mode="reflect").round(7)
    return np.pad(matrix, ((1, 2), (0, 0)), "symmetric").astype(np.float32)


def _along_columns(
    values: np.ndarray,
    variances: np.ndarray,
    heights: np.ndarray,
    goals: np.ndarray,
    gains: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The values and weights at the `goals`, (z, x), of samples at `heights`, (volumes, z, x)."""
    guides, wanted = anatomy(values, variances > 0, heights, goals, gains)
    chosen = np.empty((interpolation.TAPS, goals.size), np.uint32)
    distances, shares = np.empty((2, *chosen.shape), np.float32)
    there, out = np.empty(values.shape, bool), np.empty((len(values), 3, goals.size), np.float32)
    for v in range(len(values)):
        interpolation.nearest(variances[v], heights[v], goals, chosen, distances, there[v])
        interpolation.krige(distances, shares)
        samples = values[v].ravel(), variances[v].ravel(), guides[v].ravel()
        interpolation.combine(*samples, chosen, shares, out[v])
    value, variance, guide = out.swapaxes(0, 1).reshape(3, *values.shape)
    missed = wanted - guide
    missed *= missed**2 / (missed**2 + (_EDGE * (np.abs(wanted) + 2)) ** 2)
    gain = np.clip(value / np.maximum(guide, TINY), 0, _BRIGHTEST * gains[:, None, None])
    return value + gain * missed, there / np.maximum(variance, TINY)
