"""Weighted fits of a curve that assumes no particular model, for many curves at once.

Noise and dropouts are measured about it, so that a model's misfit passes for neither.
"""

import functools
from typing import NamedTuple

import numpy as np

from ivim_bnnet.arrays import single
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.models import BLOOD_D

_TISSUES = 1000
_MOST_MODES = 20
MISFIT = 0.0045  # of the signal: what a smooth curve may miss. No parameter changes by more


class Modes(NamedTuple):
    """Principal directions of the curves that an acquisition may see."""

    basis: np.ndarray  # (volumes, modes), orthonormal
    spectrum: np.ndarray  # (modes,): the mean square along each
    centre: np.ndarray  # (volumes, 1): what they depart from


def _plausible(acquisition: Acquisition, floor: float) -> np.ndarray:
    """(tissues, volumes): two slow compartments and a fast one, above a noise floor."""
    rng, b = np.random.default_rng(0), acquisition.bvals

    def spread(low: float, high: float) -> np.ndarray:
        return np.exp(rng.uniform(np.log(low), np.log(high), (_TISSUES, 1)))

    def relaxed() -> np.ndarray | float:
        te = acquisition.te
        return 1.0 if te is None else np.exp((te.min() - te) / spread(25, 250))

    # Log-eigenvalues with this spread give an FA of about 0.3, as in muscle and kidney.
    g, shape = acquisition.directions, rng.normal(0, 0.15, (_TISSUES, 3, 3))
    shape -= np.eye(3) * np.trace(shape, axis1=1, axis2=2)[:, None, None] / 3
    slowing = np.exp(shape.reshape(-1, 9) @ (g[:, :, None] * g[:, None]).reshape(-1, 9).T * 1.4)
    slow = np.exp(-b * slowing * spread(0.5e-3, 3e-3))
    slow += rng.random((_TISSUES, 1)) ** 4 * np.exp(-b * spread(0.2e-3, 3e-3))
    fast = np.exp(-b * spread(5e-3, 0.3))
    if acquisition.cvals is not None:  # blood that turns during the gradients is not compensated
        fast = (fast * rng.random((_TISSUES, 1)) ** 2 + np.exp(
            -b * spread(BLOOD_D, 0.02) - (acquisition.cvals * spread(0.3, 5)) ** 2
        )) / 2  # fmt: skip
    signal = slow * relaxed() + spread(0.02, 1) * fast * relaxed()
    return np.hypot(signal / signal.max(axis=1, keepdims=True), spread(0.003, floor))


@functools.lru_cache(8)
def signal_modes(acquisition: Acquisition) -> Modes:
    """Of curves with a length of 1."""
    curves = _plausible(acquisition, 0.5)
    curves /= np.linalg.norm(curves, axis=1, keepdims=True)
    return _principal(curves, np.zeros(len(acquisition)), 1e-9)


def smooth_curves(acquisition: Acquisition) -> np.ndarray:
    """(volumes, modes): the modes that matter, or none if they would leave no residual."""
    modes = signal_modes(acquisition)
    count = min(int(np.sum(modes.spectrum > MISFIT**2)), len(acquisition) - 1)
    return modes.basis[:, : count if count > 2 else 0]


@functools.lru_cache(8)
def log_modes(acquisition: Acquisition) -> Modes:
    """Of the logarithm of curves of any brightness, to a fifth of a percent."""
    logs = np.log(_plausible(acquisition, 0.03))
    centre = logs.mean(axis=0)
    logs += np.random.default_rng(0).normal(0, 10, (_TISSUES, 1))
    return _principal(logs - centre, centre, 0.002**2 * len(acquisition))


def _principal(curves: np.ndarray, centre: np.ndarray, least: float) -> Modes:
    # Through the few directions that matter: a full decomposition is slow for many volumes.
    some = np.linalg.qr(curves[:96].T)[0]
    spectrum, vectors = np.linalg.eigh((curves @ some).T @ (curves @ some) / len(curves))
    keep = np.flatnonzero(spectrum > least)[::-1][:_MOST_MODES]
    return Modes(*map(single, (some @ vectors[:, keep], spectrum[keep], centre[:, None])))


def project(
    basis: np.ndarray, values: np.ndarray, precision: np.ndarray, ridge: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The fit to `values`, (volumes, ..., n), and its variance, (volumes, n).

    `precision` is (volumes, n), and `ridge`, (modes, n or 1), the prior's along each mode.
    """
    volumes, size = basis.shape
    products = (basis[:, :, None] * basis[:, None]).reshape(volumes, -1)
    normal = (products.T @ precision).reshape(size, size, -1).astype(float)
    diagonal = np.einsum("iin->in", normal)
    diagonal += ridge + 2e-6 * diagonal.max(axis=0)  # what float32 may have lost
    covariance = _invert(normal).astype(np.float32)
    rows = values.reshape(volumes, -1, values.shape[-1])
    along = basis.T @ (rows * precision[:, None]).reshape(volumes, -1)
    along = np.einsum("ijn,jpn->ipn", covariance, along.reshape(size, *rows.shape[1:]))
    fitted = basis @ along.reshape(size, -1)
    return fitted.reshape(values.shape), np.abs(products @ covariance.reshape(size**2, -1))


def _invert(matrices: np.ndarray) -> np.ndarray:
    """Of positive definite (size, size, n), in place. LAPACK would take one at a time."""
    for k in range(len(matrices)):
        pivot = 1 / matrices[k, k]
        column, row = matrices[:, k].copy(), matrices[k] * pivot
        matrices -= column[:, None] * row
        matrices[k], matrices[:, k] = row, -column * pivot
        matrices[k, k] = pivot
    return matrices
