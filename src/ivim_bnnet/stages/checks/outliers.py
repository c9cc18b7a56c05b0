"""Volumes that do not belong with the others.

Each volume is predicted from all the others, as a Gaussian process whose prior is any mix of
decays. Unlike a fit's residual, that needs no model, and the corrupt volume cannot pull it along.
"""

from typing import NamedTuple

import numpy as np

from ivim_bnnet.physics.protocol import nominal
from ivim_bnnet.stages.checks.sample import Sample

# Deviations below these shares of the unweighted signal are everyday drift and artefact.
_MEAN_FLOOR, _SLICE_FLOOR, _VOXEL_FLOOR = 0.02, 0.04, 0.03
# The scores above are divided by these, so that 1 is a clear fault on every scale.
_MEAN_LIMIT, _SLICE_LIMIT, _VOXEL_LIMIT = 5.5, 7.0, 3.0
_MANY_VOXELS = 100
_PEERS = 7


class Outlier(NamedTuple):
    """A `score` above 1 is clear. `what` completes "Volume 3 ..."."""

    volume: int
    score: float
    what: str


def misfit(bvals: np.ndarray, curves: np.ndarray) -> float:
    """How far the best of `curves` is from any mix of decays: summed squares, in units of 1%."""
    precision = _precision(bvals, np.full(bvals.size, 0.01))
    return float(np.min(np.sum(curves @ precision * curves, axis=-1)))


def worst_outlier(sample: Sample, bvals: np.ndarray, kept: np.ndarray) -> Outlier:
    """The least plausible of the volumes `kept`."""
    bvals, found = bvals[kept], []

    mean = sample.mean[None, kept]
    anisotropy = directional(mean, bvals, sample.wobble)
    error = np.hypot(np.hypot(_MEAN_FLOOR, sample.wobble), 0.7 * anisotropy)
    volume, score, sign = _worst(mean, bvals, error)
    found.append(Outlier(volume, score / _MEAN_LIMIT, f"is much {_shade(sign)} than"))

    if len(sample.voxels) >= _MANY_VOXELS:
        some = sample.voxels[:: len(sample.voxels) // 4000 + 1, kept]
        # The mean curve has been judged; what is left is each volume's pattern.
        brightness = some.mean(axis=1)
        pattern = some - np.outer(brightness / brightness.mean(), some.mean(axis=0))
        error = np.hypot(
            np.hypot(_VOXEL_FLOOR, sample.noise), directional(some, bvals, sample.noise)
        )
        volume, score, _ = _worst(pattern, bvals, error)
        found.append(Outlier(volume, score / _VOXEL_LIMIT, "shows another picture than"))

    for number, curve, wobble in zip(
        sample.slice_numbers, sample.slices, sample.slice_wobble, strict=True
    ):
        error = np.hypot(np.hypot(_SLICE_FLOOR, wobble), anisotropy)
        volume, score, sign = _worst(curve[None, kept], bvals, error)
        what = f"is much {_shade(sign)} in slice {number} than"
        found.append(Outlier(volume, score / _SLICE_LIMIT, what))

    # A fault of the whole volume shows on every scale; the first that is clear describes it best.
    worst = next((each for each in found if each.score > 1), max(found, key=lambda o: o.score))
    return worst._replace(volume=int(kept[worst.volume]))


def directional(curves: np.ndarray, bvals: np.ndarray, noise: float) -> np.ndarray:
    """The scatter that anisotropy gives each volume, judged from repeats of its b-value.

    A direction scales the rate of decay, so the scatter goes with the curve's slope against log b.
    """
    shells, member, repeats = np.unique(nominal(bvals), return_inverse=True, return_counts=True)
    mean = curves.mean(axis=0)
    levels = np.array([np.median(mean[member == shell]) for shell in range(shells.size)])
    left = np.clip(levels / max(levels.max(), 1e-6), 1e-3, 1)
    slopes = -left * np.log(left)
    repeated = np.flatnonzero((repeats > 1) & (shells > 0))
    scatter = np.zeros(shells.size + 1)
    for shell in repeated:
        variance = curves[:, member == shell].var(axis=1, ddof=1).mean()
        scatter[shell] = np.sqrt(max(0, variance - noise**2))
    # A corrupt volume scatters one shell only, so no shell is believed on its own.
    shares = sorted(scatter[shell] / slopes[shell] for shell in repeated if slopes[shell] > 0.02)
    share = min(shares[(len(shares) - 1) // 2], 1) if len(shares) > 1 else 0
    confirmed = np.minimum(scatter, np.maximum(np.roll(scatter, 1), np.roll(scatter, -1)))
    return np.maximum(share * slopes, confirmed[:-1])[member]


def _shade(sign: float) -> str:
    return "brighter" if sign > 0 else "darker"


def _worst(curves: np.ndarray, bvals: np.ndarray, error: np.ndarray) -> tuple[int, float, float]:
    """The volume that is predicted worst, by how many times the usual error, and to which side."""
    precision = _precision(bvals, error)
    errors = curves @ precision
    worst = int(np.argmax(np.mean(errors**2, axis=0) / np.diag(precision)))
    size = np.sqrt(np.mean(errors[:, worst] ** 2) / precision[worst, worst])

    # What is usual comes from the others, predicted without this one (a Schur complement).
    others = np.delete(np.arange(bvals.size), worst)
    share = precision[worst, others] / precision[worst, worst]
    rest = np.mean((errors[:, others] - np.outer(errors[:, worst], share)) ** 2, axis=0)
    rest /= np.diag(precision)[others] - share * precision[worst, others]
    # Anisotropy and pulsation grow with b, so volumes of a similar b-value set a scale as well.
    peers = np.argsort(np.abs(bvals[others] - bvals[worst]), kind="stable")[:_PEERS]
    usual = max(1.0, _typical(rest), _typical(rest[peers]))
    return worst, float(size / usual), float(errors[:, worst].mean())


def _typical(squares: np.ndarray) -> float:
    """A root mean square that one further corrupt volume in five does not raise."""
    return float(np.sqrt(np.mean(np.sort(squares)[: squares.size - squares.size // 5])))


def _precision(bvals: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The inverse covariance of mixes of decays, with `noise` added to each volume."""
    rates = np.geomspace(1e-4, 0.4, 24)
    weights = np.where(rates < 4e-3, 0.3, 0.15)  # tissue carries more of the signal than perfusion
    basis = weights * np.exp(-np.outer(bvals - bvals.min(), rates)) / noise[:, None]
    explained = basis @ np.linalg.solve(basis.T @ basis + np.eye(rates.size), basis.T)
    return (np.eye(bvals.size) - explained) / np.outer(noise, noise)
