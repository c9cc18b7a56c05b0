"""The loops of the registration that NumPy cannot vectorise. Vectors are (x, y, z)."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

ONE, HALF, ZERO = np.float32(1), np.float32(0.5), np.float32(0)
inline = numba.njit(forceinline=True, error_model="numpy", fastmath=True)


def compiled(function: Callable[..., Any]) -> Any:
    """Compiled on first use, and kept on disk where there is a folder for it."""
    kernel = numba.njit(nogil=True, error_model="numpy", fastmath=True)(function)
    with contextlib.suppress(RuntimeError):
        kernel.enable_caching()
    return kernel


@inline
def cell(position: Any, length: int) -> tuple[Any, Any, Any]:
    """The grid points on both sides of a position, held to the grid, and the second's share."""
    held = min(max(np.float32(position), ZERO), np.float32(length - 1))
    low: Any = np.uint32(held)
    return low, np.uint32(min(low + 1, length - 1)), held - np.float32(low)


def smooth(images: np.ndarray) -> np.ndarray:
    """The binomial mean over 5 x 5 pixels of (..., y, x): a Gaussian with a std of one pixel."""
    flat = np.ascontiguousarray(images, np.float32).reshape(-1, *images.shape[-2:])
    out = np.empty_like(flat)
    _smooth(flat, out)
    return out.reshape(images.shape)


@inline
def _binomial(a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    return (a + e + np.float32(4) * (b + d) + np.float32(6) * c) * np.float32(1 / 16)


@compiled
def _smooth(images: Any, out: Any) -> None:
    count, rows, columns = images.shape
    line = np.empty(columns + 4, np.float32)
    for v in range(count):
        for y in range(rows):
            a, b, c = images[v, max(y - 2, 0)], images[v, max(y - 1, 0)], images[v, y]
            d, e = images[v, min(y + 1, rows - 1)], images[v, min(y + 2, rows - 1)]
            for x in range(columns):
                line[x + 2] = _binomial(a[x], b[x], c[x], d[x], e[x])
            line[0] = line[1] = line[2]
            line[columns + 2] = line[columns + 3] = line[columns + 1]
            for x in range(columns):
                out[v, y, x] = _binomial(
                    line[x], line[x + 1], line[x + 2], line[x + 3], line[x + 4]
                )


@compiled
def look_up(template: Any, shifts: Any, z: int, finer: int, out: Any) -> None:
    """`out`, (2, volumes, y, x): the template's two channels where each sample of a slice lands.

    `template`, (layers, y, x, 2), has `finer` layers a slice; `shifts` are (volumes, 3, y, x).
    """
    depth, rows, columns, _ = template.shape
    for v in range(len(shifts)):
        for y in range(rows):
            for x in range(columns):
                i, i1, a = cell(np.float32(x) + shifts[v, 0, y, x], columns)
                j, j1, b = cell(np.float32(y) + shifts[v, 1, y, x], rows)
                k, k1, c = cell((np.float32(z) + shifts[v, 2, y, x]) * np.float32(finer), depth)
                for n in range(2):
                    t00 = template[k, j, i, n] * (ONE - a) + template[k, j, i1, n] * a
                    t01 = template[k, j1, i, n] * (ONE - a) + template[k, j1, i1, n] * a
                    t10 = template[k1, j, i, n] * (ONE - a) + template[k1, j, i1, n] * a
                    t11 = template[k1, j1, i, n] * (ONE - a) + template[k1, j1, i1, n] * a
                    low, high = t00 + (t01 - t00) * b, t10 + (t11 - t10) * b
                    out[n, v, y, x] = low + (high - low) * c


@compiled
def spread(values: Any, weights: Any, shifts: Any, z: int, sums: Any) -> None:
    """The transpose of `look_up`: adds a slice's values and weights to the channels of `sums`."""
    depth, rows, columns, _ = sums.shape
    for v in range(len(shifts)):
        for y in range(rows):
            for x in range(columns):
                i, i1, a = cell(np.float32(x) + shifts[v, 0, y, x], columns)
                j, j1, b = cell(np.float32(y) + shifts[v, 1, y, x], rows)
                k, k1, c = cell(np.float32(z) + shifts[v, 2, y, x], depth)
                value, weight = values[v, y, x], weights[v, y, x]
                for layer, row, share in (
                    (k, j, (ONE - c) * (ONE - b)),
                    (k, j1, (ONE - c) * b),
                    (k1, j, c * (ONE - b)),
                    (k1, j1, c * b),
                ):
                    sums[layer, row, i, 0] += share * (ONE - a) * value
                    sums[layer, row, i, 1] += share * (ONE - a) * weight
                    sums[layer, row, i1, 0] += share * a * value
                    sums[layer, row, i1, 1] += share * a * weight


@compiled
def relax(field: Any, precision: Any, pull: Any, links: Any, sweeps: int) -> None:
    """Over-relaxation towards the field that solves (precision + Laplacian) field = pull.

    `field` and `pull` are (z, y, x, 3), and `precision` (z, y, x, 6): xx, xy, xz, yy, yz, zz.
    `links`, (z, y, x, 3), ties each voxel to the next along each axis, and is 0 at the far ends.
    """
    depth, rows, columns, _ = field.shape
    for sweep in range(2 * sweeps):
        for z in range(depth):
            for y in range(rows):
                for x in range((sweep + z + y) % 2, columns, 2):
                    p, q, r, tie = pull[z, y, x, 0], pull[z, y, x, 1], pull[z, y, x, 2], ZERO
                    for k, j, i, link in (
                        (z, y, x - 1, links[z, y, x - 1, 0]),
                        (z, y - 1, x, links[z, y - 1, x, 1]),
                        (z - 1, y, x, links[z - 1, y, x, 2]),
                        (z, y, min(x + 1, columns - 1), links[z, y, x, 0]),
                        (z, min(y + 1, rows - 1), x, links[z, y, x, 1]),
                        (min(z + 1, depth - 1), y, x, links[z, y, x, 2]),
                    ):
                        p += link * field[k, j, i, 0]
                        q += link * field[k, j, i, 1]
                        r += link * field[k, j, i, 2]
                        tie += link
                    xx, xy, xz = (
                        precision[z, y, x, 0] + tie,
                        precision[z, y, x, 1],
                        precision[z, y, x, 2],
                    )
                    yy, yz, zz = (
                        precision[z, y, x, 3] + tie,
                        precision[z, y, x, 4],
                        precision[z, y, x, 5] + tie,
                    )
                    a, b = xy / xx, xz / xx
                    yy, yz, zz, q, r = yy - a * xy, yz - a * xz, zz - b * xz, q - a * p, r - b * p
                    w = (r - yz / yy * q) / (zz - yz / yy * yz)
                    v = (q - yz * w) / yy
                    for axis, best in enumerate((p / xx - a * v - b * w, v, w)):
                        field[z, y, x, axis] += np.float32(1.7) * (best - field[z, y, x, axis])
