"""Evenly spread random points, which estimate an integral far better than independent ones."""

import functools

import numpy as np
from scipy.special import chdtr, fdtri, ndtri


@functools.cache
def _generator(count: int, size: int) -> np.ndarray:
    """The Korobov lattice with the least worst-case error, by the P2 criterion."""
    index = np.arange(count)[:, None]

    def error(generator: np.ndarray) -> float:
        x = index * generator % count / count
        return np.prod(1 + 6 * (x * x - x + 1 / 6), axis=1).sum()

    bases = [a for a in range(1, count // 2 + 1) if np.gcd(a, count) == 1]
    bases = bases[:: max(1, len(bases) // 64)]
    return min((np.array([pow(a, k, count) for k in range(size)]) for a in bases), key=error)


def _lattice(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """(size, count) points in the unit cube; every axis has one in each of `count` strata."""
    shift = rng.integers(count, size=(size, 1))
    return ((_generator(count, size)[:, None] * np.arange(count) + shift) % count + 0.5) / count


def _even_out(normal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move the points until they lie on the normal quantiles when seen from any direction."""
    size, count = normal.shape
    quantiles = ndtri((np.arange(count) + 0.5) / count)
    quantiles /= quantiles.std()
    for rate in np.linspace(1.5, 0.3, 40):
        directions = rng.normal(size=(64, size))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        seen = directions @ normal
        wanted = np.empty_like(seen)
        np.put_along_axis(wanted, seen.argsort(axis=1), quantiles, axis=1)
        normal = normal + rate * size / len(directions) * directions.T @ (wanted - seen)
    return normal


def student_points(
    count: int, size: int, dof: int, rng: np.random.Generator, final: bool = True
) -> np.ndarray:
    """(size + 1, count): a multivariate Student-t, and an independent normal for S0.

    `final` points give a result, not only the next proposal, and are worth evening out.
    """
    normal = ndtri(_lattice(count, size + 1, rng))
    if final and count <= 512:  # larger lattices are even enough
        normal = _even_out(normal, rng)
    squares = (normal[:-1] ** 2).sum(axis=0) + 1e-12
    stretch = np.sqrt(size * fdtri(size, dof, chdtr(size, squares)) / squares)
    return np.vstack([normal[:-1] * stretch, normal[-1]]).astype(np.float32)
