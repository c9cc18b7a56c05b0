"""Linear algebra on tiny matrices whose entries are arrays of voxels.

Written out entry by entry, it runs on many voxels per instruction; LAPACK would take one at a time.
A symmetric or triangular matrix is a list of rows that each end at the diagonal.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

Vector = Sequence[jax.Array]
Triangle = Sequence[Vector]


def triangle(size: int, entry: Callable[[int, int], Any]) -> list[list[jax.Array]]:
    """The matrix with `entry(i, j)` for j <= i."""
    return [[entry(i, j) for j in range(i + 1)] for i in range(size)]


def product(a: jax.Array, b: jax.Array) -> jax.Array:
    """A matrix product in full float32, which a GPU does not give by default."""
    return jnp.matmul(a, b, precision="highest")


def total(rows: jax.Array) -> jax.Array:
    """The sum over the first axis. Written out, a short one vectorises along the others."""
    if len(rows) > 24:
        return product(jnp.ones((1, len(rows))), rows.reshape(len(rows), -1)).reshape(
            rows.shape[1:]
        )
    return functools.reduce(jnp.add, list(rows))


def dot(a: Vector, b: Vector) -> Any:
    """The inner product over the entries that both have."""
    return sum(x * y for x, y in zip(a, b, strict=False))


def symmetric(matrix: Triangle) -> list[list[jax.Array]]:
    """The whole rows of a symmetric matrix."""
    size = len(matrix)
    return [[matrix[max(i, j)][min(i, j)] for j in range(size)] for i in range(size)]


def cholesky(matrix: Triangle) -> list[list[jax.Array]]:
    """L with L Lᵀ = matrix. Pivots that rounding would make negative stay just positive."""
    lower: list[list[jax.Array]] = []
    for row in matrix:
        new = solve_lower(lower, row[:-1])
        pivot = jnp.maximum(row[-1] - dot(new, new), 1e-6 * row[-1] + 1e-30)
        lower.append([*new, jnp.sqrt(pivot)])
    return lower


def solve_lower(lower: Triangle, right: Sequence[Any]) -> list[jax.Array]:
    """x with L x = right."""
    x: list[jax.Array] = []
    for row, value in zip(lower, right, strict=True):
        x.append((value - dot(row, x)) / row[-1])
    return x


def solve(lower: Triangle, right: Vector) -> list[jax.Array]:
    """x with L Lᵀ x = right."""
    x = solve_lower(lower, right)
    for i in reversed(range(len(x))):
        x[i] = (x[i] - dot([row[i] for row in lower[i + 1 :]], x[i + 1 :])) / lower[i][i]
    return x


def invert_lower(lower: Triangle) -> list[list[jax.Array]]:
    """The inverse of L."""
    size = len(lower)
    columns = [solve_lower(lower, [float(i == j) for i in range(size)]) for j in range(size)]
    return triangle(size, lambda i, j: columns[j][i])


def inverse(matrix: Triangle) -> list[list[jax.Array]]:
    """The inverse of a positive definite matrix."""
    rows = invert_lower(cholesky(matrix))
    return triangle(len(rows), lambda i, j: sum(row[i] * row[j] for row in rows[i:]))
