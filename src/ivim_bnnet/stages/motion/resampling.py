"""Puts every sample back where its tissue belongs.

A cubic spline within each slice brings the samples onto the columns of the grid. Along a column
they then lie at uneven heights, and even out of order, so they are kriged.
"""

import functools
from concurrent.futures import Executor

import numpy as np

from ivim_bnnet.stages.motion import interpolation
from ivim_bnnet.stages.motion.patterns import Patterns
from ivim_bnnet.stages.motion.planes import blur, separable
from ivim_bnnet.stages.motion.stack import Stack

_FINER = 2  # nodes of a profile a slice
_MARGIN = 2  # slices of a profile beyond each end
_STIFFNESS = 0.06  # of a profile, for each volume
_TURNS = 3
_EDGE = 0.03


def resample(
    stack: Stack, patterns: Patterns, reference: int | None, pool: Executor
) -> tuple[np.ndarray, np.ndarray]:
    """The data and their weights, as `stack.data`, at the mean position or the `reference`'s."""
    depth, volumes, rows, columns = stack.data.shape
    data, weights, lifts = (
        np.empty((volumes, depth, rows, columns), dtype).swapaxes(0, 1) for dtype in "ffe"
    )
    goals = np.zeros((depth, 3, rows, columns), np.float32)
    if reference is not None:
        own = patterns._replace(amplitudes=patterns.amplitudes[:, [reference]])
        goals = np.concatenate([own.shifts(z, stack.spacing) for z in range(depth)])
    levels = np.arange(depth, dtype=np.float32)[:, None]
    goal_levels = levels[:, 0] + goals[:, 2].mean((1, 2))

    def within(z: int) -> tuple[np.ndarray, bool]:
        images, variances = _measured(stack, z)
        shifts, out = patterns.shifts(z, stack.spacing), np.empty((3, rows, columns), np.float32)
        splines = separable(images, _prefilter(rows), _prefilter(columns))
        for v in range(volumes):
            goal = goals[np.abs(goal_levels - z - shifts[v, 2].mean()).argmin()]
            interpolation.in_plane(images[v], splines[v], variances[v], shifts[v], goal, out)
            data[z, v], weights[z, v], lifts[z, v] = out
        return np.abs(images).mean((1, 2)), images.min() < 0

    means, signed = zip(*pool.map(within, range(depth)), strict=True)
    brightness = np.mean(means, 0) + np.float32(1e-30)

    def through(y: int) -> None:
        samples = np.empty((3, volumes, depth, columns), np.float32)
        samples[0], samples[1] = data[:, :, y].swapaxes(0, 1), weights[:, :, y].swapaxes(0, 1)
        heights = np.ascontiguousarray(lifts[:, :, y].swapaxes(0, 1), np.float32) + levels
        values, worth = _along_columns(samples, heights, goals[:, 2, y] + levels, brightness)
        data[:, :, y] = (values if any(signed) else np.maximum(values, 0)).swapaxes(0, 1)
        weights[:, :, y] = worth.swapaxes(0, 1)

    list(pool.map(through, range(rows)))
    if reference is not None:
        data[:, reference] = stack.data[:, reference]
        weights[:, reference] = 1 if stack.weights is None else stack.weights[:, reference]
    return data, weights


def _measured(stack: Stack, z: int) -> tuple[np.ndarray, np.ndarray]:
    """A slice with its gaps filled from around them, and its variances, which are 0 there."""
    images = np.ascontiguousarray(stack.data[z], np.float32)
    if stack.weights is None:
        return images.copy(), np.ones_like(images)
    weights = np.ascontiguousarray(stack.weights[z], np.float32)
    there = weights > 0
    around = blur(images * there, 0.7) / (blur(there.astype(np.float32), 0.7) + 1e-12)
    return np.where(there, images, around), there / np.where(there, weights, 1)


@functools.lru_cache(8)
def _prefilter(length: int) -> np.ndarray:
    """From samples to a cubic spline's coefficients, with one more before and two after."""
    from scipy.ndimage import spline_filter1d

    matrix = spline_filter1d(np.eye(length), axis=0, mode="reflect").round(7)
    return np.pad(matrix, ((1, 2), (0, 0)), "symmetric").astype(np.float32)


def _along_columns(
    samples: np.ndarray, heights: np.ndarray, goals: np.ndarray, brightness: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The values and weights at the `goals`, (z, x), of samples at `heights`, (volumes, z, x).

    `samples` holds their values and variances, and room for a third such array.
    """
    chosen = np.empty((4, *heights.shape), np.uint32)
    distances, there = np.empty(chosen.shape, np.float32), np.empty(heights.shape, bool)
    interpolation.nearest_four(samples[1], heights, goals, chosen, distances, there)
    shares, out = np.empty((4, heights.size), np.float32), np.empty_like(samples)
    interpolation.krige(distances.reshape(4, -1), shares)
    wanted, gains = _anatomy(samples, heights, goals, brightness)
    interpolation.combine(samples.reshape(3, -1), chosen.reshape(4, -1), shares, out.reshape(3, -1))
    values, variances, guide = out
    missed = wanted - guide
    missed *= missed**2 / (missed**2 + (_EDGE * (np.abs(wanted) + 2)) ** 2)
    ratio = np.clip(values / (guide + 1e-6), 0, 4 * brightness[:, None, None])
    return values + ratio * missed, there / np.maximum(variances, 1e-12)


def _anatomy(
    samples: np.ndarray, heights: np.ndarray, goals: np.ndarray, brightness: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    volumes, depth, columns = heights.shape
    scale = brightness.mean()
    values, there, seen = samples[0] / scale, samples[1] > 0, samples[2]
    profiles = np.empty(((depth - 1 + 2 * _MARGIN) * _FINER + 1, columns), np.float32)
    nodes, gains = (heights + _MARGIN) * _FINER, (brightness / scale)[:, None, None]
    near = (
        np.exp(-0.5 * (np.arange(depth)[:, None] - np.arange(depth)).clip(-6, 6) ** 2)
        .round(4)
        .astype(np.float32)
    )
    for turn in range(_TURNS):
        if turn:
            seen *= there
            gains = (near @ (values * seen)) / (near @ (seen * seen) + 1e-6)
        interpolation.fit_profiles(values, gains * there, nodes, _STIFFNESS * volumes, profiles)
        interpolation.read_profiles(profiles, nodes, seen)
    wanted = np.empty((1, depth, columns), np.float32)
    interpolation.read_profiles(profiles, (goals[None] + _MARGIN) * _FINER, wanted)
    return wanted, gains
