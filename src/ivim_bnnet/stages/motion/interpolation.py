"""The loops that put a volume back in place: within each slice, then through the slices."""

from typing import Any

import numpy as np

from ivim_bnnet.stages.motion.kernels import HALF, ONE, ZERO, cell, compiled, inline

FAR = np.float32(1e3)  # slices: how far away a sample is put that is not there
_RANGE = np.float32(1.8)  # slices: on a regular grid, kriging is then as sharp as a cubic spline
_NUGGET = np.float32(0.005)  # samples that nearly coincide are averaged, not differenced
_MEAN = np.float32(3)  # the variance of the local mean, over that of the detail
_POLE = 3**0.5 - 2  # of the filter that gives a cubic spline's coefficients
# The covariance of those coefficients at lags 0 to 3, for samples of white noise.
_C0, _C1, _C2, _C3 = np.float32([3 * _POLE**k * (k + 2 / 3**0.5) for k in range(4)])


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
def nearest_four(
    variances: Any, heights: Any, goals: Any, chosen: Any, distances: Any, there: Any
) -> None:
    """The four samples of a volume that lie closest to each voxel's goal in its column.

    `variances` and `heights` are (volumes, z, x) and `goals` (z, x). `chosen` and `distances`,
    (4, volumes, z, x), take the samples' flat indices and their heights above the goal. `there` is
    False where the closest is missing, or the goal lies outside the slices.
    """
    volumes, depth, columns = heights.shape
    found, order = np.empty(depth + 4, np.float32), np.zeros(depth + 4, np.uint32)
    for n in range(4):
        found[depth + n] = FAR * (n + 10)
    for v in range(volumes):
        for x in range(columns):
            for z in range(depth):  # by insertion, since they are nearly in order
                height, place = heights[v, z, x], z
                while place > 0 and found[place - 1] > height:
                    found[place], order[place] = found[place - 1], order[place - 1]
                    place -= 1
                found[place], order[place] = height, z
            first = 0
            for z in range(depth):
                goal = goals[z, x]
                while first > 0 and goal - found[first - 1] < found[first + 3] - goal:
                    first -= 1
                while found[first + 4] - goal < goal - found[first]:
                    first += 1
                measured, missing = FAR, FAR
                for n in range(4):
                    k, distance = order[first + n], found[first + n] - goal
                    if variances[v, k, x] > 0:
                        measured = min(measured, abs(distance))
                    else:
                        missing, distance = min(missing, abs(distance)), FAR * np.float32(n + 1)
                    chosen[n, v, z, x] = (v * depth + k) * columns + x
                    distances[n, v, z, x] = distance
                there[v, z, x] = (
                    measured < missing and found[0] - HALF <= goal <= found[depth - 1] + HALF
                )


@inline
def _covariance(distance: Any) -> Any:
    return ONE / (ONE + distance * distance * np.float32(_RANGE**-2))


@compiled
def krige(distances: Any, shares: Any) -> None:
    """Ordinary kriging: the weights, (4, n), that best interpolate samples at `distances`."""
    for n in range(distances.shape[1]):
        a, b, c, d = distances[0, n], distances[1, n], distances[2, n], distances[3, n]
        # The unknown mean adds to every covariance. A sample that is FAR is all noise.
        aa, bb, cc, dd = _variance(a), _variance(b), _variance(c), _variance(d)
        ab, ac, ad = (
            _MEAN + _covariance(a - b),
            _MEAN + _covariance(a - c),
            _MEAN + _covariance(a - d),
        )
        bc, bd, cd = (
            _MEAN + _covariance(b - c),
            _MEAN + _covariance(b - d),
            _MEAN + _covariance(c - d),
        )
        p, q = _MEAN + _covariance(a), _MEAN + _covariance(b)
        r, s = _MEAN + _covariance(c), _MEAN + _covariance(d)
        ab, ac, ad, p = ab / aa, ac / aa, ad / aa, p / aa
        bb, bc, bd, q = bb - ab * ab * aa, bc - ab * ac * aa, bd - ab * ad * aa, q - ab * p * aa
        cc, cd, dd = cc - ac * ac * aa, cd - ac * ad * aa, dd - ad * ad * aa
        r, s = r - ac * p * aa, s - ad * p * aa
        bc, bd, q = bc / bb, bd / bb, q / bb
        cc, cd, dd = cc - bc * bc * bb, cd - bc * bd * bb, dd - bd * bd * bb
        r, s = r - bc * q * bb, s - bd * q * bb
        s = (s - cd * r / cc) / (dd - cd * cd / cc)
        r = (r - cd * s) / cc
        q -= bc * r + bd * s
        p -= ab * q + ac * r + ad * s
        scale = ONE / (p + q + r + s)
        shares[0, n], shares[1, n], shares[2, n], shares[3, n] = (
            p * scale,
            q * scale,
            r * scale,
            s * scale,
        )


@inline
def _variance(distance: Any) -> Any:
    return _MEAN + ONE + _NUGGET if abs(distance) < HALF * FAR else np.float32(1e12)


@compiled
def combine(samples: Any, chosen: Any, shares: Any, out: Any) -> None:
    """`out`, (3, n): the weighted sums of the `samples`' values, variances and guides."""
    for n in range(chosen.shape[1]):
        value, variance, guide = ZERO, ZERO, ZERO
        for k in range(4):
            i, share = chosen[k, n], shares[k, n]
            value += share * samples[0, i]
            variance += share * share * samples[1, i]
            guide += share * samples[2, i]
        out[0, n], out[1, n], out[2, n] = value, variance, guide


@compiled
def fit_profiles(values: Any, gains: Any, nodes: Any, stiffness: float, profiles: Any) -> None:
    """The `profiles`, (layers, x), that times the `gains` best give the values at the `nodes`."""
    layers = len(profiles)
    diagonal, beside = np.zeros_like(profiles), np.zeros_like(profiles)
    profiles[:] = 0
    for v in range(nodes.shape[0]):
        for z in range(nodes.shape[1]):
            for x in range(nodes.shape[2]):
                k, k1, t = cell(nodes[v, z, x], layers)
                low, high = gains[v, z, x] * (ONE - t), gains[v, z, x] * t
                diagonal[k, x] += low * low
                diagonal[k1, x] += high * high
                beside[k, x] += low * high
                profiles[k, x] += low * values[v, z, x]
                profiles[k1, x] += high * values[v, z, x]
    for x in range(nodes.shape[2]):  # the tridiagonal system, down and up
        diagonal[0, x] += stiffness * 1.001
        for k in range(1, layers):
            beside[k - 1, x] -= stiffness
            factor = beside[k - 1, x] / diagonal[k - 1, x]
            diagonal[k, x] += stiffness * min(2, layers - k) - factor * beside[k - 1, x]
            profiles[k, x] -= factor * profiles[k - 1, x]
        above = ZERO
        for k in range(layers - 1, -1, -1):
            above = profiles[k, x] = (profiles[k, x] - beside[k, x] * above) / diagonal[k, x]


@compiled
def read_profiles(profiles: Any, nodes: Any, out: Any) -> None:
    """The `profiles`, (layers, x), at `nodes`, (volumes, z, x)."""
    for v in range(nodes.shape[0]):
        for z in range(nodes.shape[1]):
            for x in range(nodes.shape[2]):
                k, k1, t = cell(nodes[v, z, x], len(profiles))
                out[v, z, x] = profiles[k, x] + (profiles[k1, x] - profiles[k, x]) * t
