"""The loops that put a volume back in place: within each slice, then through the slices."""

from typing import Any

import numpy as np

from ivim_bnnet.stages.motion.kernels import HALF, ONE, ZERO, cell, compiled, inline

TAPS = 6  # samples along a column that make a voxel; with four, small lesions lose contrast
FAR = np.float32(1e4)  # slices: how far away a sample is put that is not there
_FALL = np.float32(1 / 7)  # on a regular grid, kriging is then as sharp as a cubic spline
_NUGGET = np.float32(0.01)  # samples that nearly coincide are averaged, not differenced
_MEAN = np.float32(3)  # the variance of the local mean, over that of the detail
_BATCH = 128
_POLE = 3**0.5 - 2  # of the filter that gives a cubic spline's coefficients
# The covariance of those coefficients at lags 0 to 3, for samples of white noise.
_C0, _C1, _C2, _C3 = (np.float32(3 * _POLE**k * (k + 2 / 3**0.5)) for k in range(4))


@inline
def _linear(plane: Any, x: Any, y: Any) -> Any:
    i, i1, a = cell(x, plane.shape[1])
    j, j1, b = cell(y, plane.shape[0])
    low = plane[j, i] + (plane[j, i1] - plane[j, i]) * a
    return low + (plane[j1, i] + (plane[j1, i1] - plane[j1, i]) * a - low) * b


@inline
def _spline(t: Any) -> tuple[Any, Any, Any, Any, Any]:
    """The weights of four coefficients for a point `t` past the second, and its noise variance."""
    s, sixth = ONE - t, np.float32(1 / 6)
    a, d = sixth * s * s * s, sixth * t * t * t
    b = np.float32(2 / 3) - t * t * (ONE - HALF * t)
    c = ONE - a - b - d
    pairs = _C1 * (a * b + b * c + c * d) + _C2 * (a * c + b * d) + _C3 * a * d
    return a, b, c, d, _C0 * (a * a + b * b + c * c + d * d) + pairs + pairs


@compiled
def in_plane(image: Any, spline: Any, variance: Any, shifts: Any, goals: Any, out: Any) -> None:
    """`out`, (3, y, x): a slice's value, variance and shift in z where it crosses each column.

    `spline` holds the `image`'s coefficients, with one more before it and two after along each
    axis. Each column lies at its own index plus `goals`. A variance of 0 marks a missing sample.
    """
    rows, columns = image.shape
    for y in range(rows):
        for x in range(columns):
            gx, gy = np.float32(x) + goals[0, y, x], np.float32(y) + goals[1, y, x]
            px, py = gx - shifts[0, y, x], gy - shifts[1, y, x]
            px, py = gx - _linear(shifts[0], px, py), gy - _linear(shifts[1], px, py)
            i, i1, s = cell(px, columns)
            j, j1, t = cell(py, rows)
            a, b, c, d, across = _spline(s)
            down, value = _spline(t), ZERO
            for n in range(4):
                row = spline[j + np.uint32(n)]
                value += down[n] * (a * row[i] + b * row[i + 1] + c * row[i + 2] + d * row[i + 3])
            closest = j if t < HALF else j1, i if s < HALF else i1
            inside = -HALF <= px <= columns - HALF and -HALF <= py <= rows - HALF
            out[0, y, x] = value if image[closest] != 0 else ZERO  # masked air stays masked
            out[1, y, x] = variance[closest] * across * down[4] if inside else ZERO
            out[2, y, x] = _linear(shifts[2], px, py)


@compiled
def nearest(
    variances: Any, heights: Any, goals: Any, chosen: Any, distances: Any, there: Any
) -> None:
    """The TAPS samples of one volume that lie closest to each voxel's goal in its column.

    `variances`, `heights` and `goals` are (z, x). `chosen` and `distances`, (TAPS, z · x), take the
    samples' flat indices and their heights above the goal. `there` is False where the closest is
    missing, or the goal lies outside the slices.
    """
    depth, columns = heights.shape
    found, penalty = np.full(depth + TAPS, FAR), np.full(depth + TAPS, FAR)
    order = np.zeros(depth + TAPS, np.uint32)
    for x in range(columns):
        for z in range(depth):  # sorted by insertion, since they are nearly in order
            height, place = heights[z, x], z
            while place > 0 and found[place - 1] > height:
                found[place], order[place] = found[place - 1], order[place - 1]
                place -= 1
            found[place], order[place] = height, z
        for z in range(depth):
            penalty[z] = ZERO if variances[order[z], x] > 0 else FAR
            order[z] = order[z] * columns + x
        above = 0
        for z in range(depth):
            goal = goals[z, x]
            while above > 0 and found[above - 1] >= goal:
                above -= 1
            while found[above] < goal:
                above += 1
            first = max(min(above - TAPS // 2, depth - TAPS), 0)
            for n in range(TAPS):
                i, voxel = np.uint32(first + n), np.uint32(z * columns + x)
                chosen[n, voxel], distances[n, voxel] = order[i], found[i] - goal + penalty[i]
            closest = (
                above - 1 if above and goal - found[above - 1] < found[above] - goal else above
            )
            inside = found[0] - HALF <= goal <= found[depth - 1] + HALF
            there[z, x] = inside and penalty[closest] == 0


@inline
def _covariance(distance: Any) -> Any:
    """Nearly a Gaussian, and a constant for the unknown mean."""
    root = ONE + distance * distance * _FALL
    return _MEAN + ONE / ((root * root) * (root * root))


@compiled
def krige(distances: Any, shares: Any) -> None:
    """The weights, (TAPS, n), that best interpolate samples at `distances`, and sum to 1.

    The loop over voxels is innermost throughout, so that it is vectorised.
    """
    system = np.empty((TAPS, TAPS + 1, _BATCH), np.float32)  # upper triangle, and right side
    factor = np.empty(_BATCH, np.float32)
    for start in range(0, distances.shape[1], _BATCH):
        count = min(_BATCH, distances.shape[1] - start)
        for i in range(TAPS):
            own, diagonal, right = distances[i, start:], system[i, i], system[i, TAPS]
            for n in range(count):  # a sample that is FAR is all noise
                diagonal[n] = _MEAN + ONE + (_NUGGET if own[n] < HALF * FAR else FAR**4)
                right[n] = _covariance(own[n])
            for j in range(i + 1, TAPS):
                other, entry = distances[j, start:], system[i, j]
                for n in range(count):
                    entry[n] = _covariance(own[n] - other[n])
        for i in range(TAPS):
            for j in range(i + 1, TAPS):
                for n in range(count):
                    factor[n] = system[i, j, n] / system[i, i, n]
                for k in range(j, TAPS + 1):
                    entry, pivot = system[j, k], system[i, k]
                    for n in range(count):
                        entry[n] -= factor[n] * pivot[n]
        factor[:] = 0
        for i in range(TAPS - 1, -1, -1):
            right = system[i, TAPS]
            for j in range(i + 1, TAPS):
                entry, known = system[i, j], system[j, TAPS]
                for n in range(count):
                    right[n] -= entry[n] * known[n]
            for n in range(count):
                right[n] /= system[i, i, n]
                factor[n] += right[n]
        for i in range(TAPS):
            share, right = shares[i, start:], system[i, TAPS]
            for n in range(count):
                share[n] = right[n] / factor[n]


@compiled
def combine(values: Any, variances: Any, guides: Any, chosen: Any, shares: Any, out: Any) -> None:
    """`out`, (3, n): the weighted sums of the chosen values, variances and guides."""
    for n in range(chosen.shape[1]):
        value, variance, guide = ZERO, ZERO, ZERO
        for k in range(TAPS):
            i, share = chosen[k, n], shares[k, n]
            value += share * values[i]
            variance += share * share * variances[i]
            guide += share * guides[i]
        out[0, n], out[1, n], out[2, n] = value, variance, guide
