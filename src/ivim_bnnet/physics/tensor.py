"""A diffusion tensor as its mean diffusivity and five numbers for its shape.

The five are the coordinates of a symmetric matrix A without trace. With B = I + A/2 + A²/8, the
tensor is B² scaled to that mean. B has no eigenvalue below 1/2, so the tensor is positive definite
for any five numbers, and close to exp(A). No direction is preferred.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

Symmetric = Sequence[Any]  # xx, yy, zz, xy, xz, yz
_SPHERE = 1e-12  # keeps slopes finite where there is no anisotropy


def _square(m: Symmetric) -> list[Any]:
    xx, yy, zz, xy, xz, yz = m
    return [
        xx * xx + xy * xy + xz * xz,
        xy * xy + yy * yy + yz * yz,
        xz * xz + yz * yz + zz * zz,
        xy * (xx + yy) + xz * yz,
        xz * (xx + zz) + xy * yz,
        yz * (yy + zz) + xy * xz,
    ]


def departure(*shape: Any) -> list[Any]:
    """The matrix A. The five coordinates are orthonormal."""
    axial, planar, *mixed = (a * c for a, c in zip(shape, (6**-0.5, *[2**-0.5] * 4), strict=True))
    return [planar - axial, -planar - axial, 2 * axial, *mixed]


def elements(mean: Any, *shape: Any) -> list[Any]:
    """The tensor's six elements."""
    a = departure(*shape)
    tensor = _square(
        [(i < 3) + x / 2 + y / 8 for i, (x, y) in enumerate(zip(a, _square(a), strict=True))]
    )
    scale = 3 * mean / (tensor[0] + tensor[1] + tensor[2])
    return [scale * x for x in tensor]


def along(tensor: Symmetric, x: Any, y: Any, z: Any) -> Any:
    """The diffusivity in a direction of length 1, or the mean for a direction of length 0."""
    rest = (1 - x * x - y * y - z * z) / 3
    terms = (x * x + rest, y * y + rest, z * z + rest, 2 * x * y, 2 * x * z, 2 * y * z)
    return sum(term * element for term, element in zip(terms, tensor, strict=True))


def invariants(xp: Any, mean: Any, *shape: Any) -> tuple[Any, Any, Any]:
    """FA, and the axial and radial diffusivity."""
    xx, yy, zz, xy, xz, yz = elements(1, *shape)
    xx, yy, zz = xx - 1, yy - 1, zz - 1
    squares = xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz) + _SPHERE
    size = xp.sqrt(squares / 6)
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    # The largest eigenvalue is 1 + 2·size·c, where 4c³ − 3c = r. Newton's method, from a start
    # that is exact at both ends, is far quicker than the cosine of an arc cosine.
    r = xp.clip(determinant / (2 * size**3), -0.99999, 1)
    half = xp.sqrt((1 + r) / 2)
    c = 0.5 + half * (0.57735 + half * (0.0297 * half - 0.10705))
    c = c - (4 * c**3 - 3 * c - r) / (12 * c * c - 3)
    fa = (squares - _SPHERE) * xp.sqrt(1.5 / (squares * (squares + 3)))
    return fa, mean * (1 + 2 * size * c), mean * (1 - size * c)


def main_direction(*shape: np.ndarray) -> np.ndarray:
    """(..., 3): the eigenvector of the largest eigenvalue, with its largest component positive."""
    six = np.stack(elements(1, *shape), axis=-1)
    known = np.isfinite(six).all(axis=-1)
    vectors = np.linalg.eigh(six[known][:, [[0, 3, 4], [3, 1, 5], [4, 5, 2]]])[1][..., -1]
    vectors *= np.sign(np.take_along_axis(vectors, np.abs(vectors).argmax(axis=1)[:, None], 1))
    direction = np.full((*known.shape, 3), np.nan, np.float32)
    direction[known] = vectors
    return direction
