"""The noise of a region: its Rician floor, its level, and how it differs between b-values."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.physics.protocol import nominal

# Neighbours share noise, so this many voxels count as one sample of its variance.
_VOXELS_PER_SAMPLE = 8


def mean_magnitude(signal: np.ndarray, sigma: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The expected magnitude of `signal`, and its derivative. `sigma` = 0 means no floor.

    Exact, unlike the voxel kernels' formula: a mean over many voxels would show its error.
    """
    from scipy.special import i0e, i1e

    if not np.any(sigma):
        return signal, np.ones_like(signal)
    sigma = np.maximum(sigma, 1e-5 * np.abs(signal) + 1e-30)
    ratio = signal / sigma
    half = ratio**2 / 4
    zeroth, first = i0e(half), i1e(half)
    mean = np.sqrt(np.pi / 2) * sigma * (zeroth + 2 * half * (zeroth + first))
    return mean, np.sqrt(np.pi / 8) * ratio * (zeroth + first)


def relative_variance(signal: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """The variance of the magnitude over σ²: 0.43 without signal, 1 far above the noise."""
    ratio = np.divide(signal, sigma, out=np.full_like(signal, np.inf), where=sigma > 0)
    ratio = np.clip(ratio, 0, 1e3)
    return ratio**2 + 2 - mean_magnitude(ratio, 1.0)[0] ** 2


def unexplained(blocks: Iterable[np.ndarray], mean: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """By volume, the squares of (volumes, voxels) about `mean`, outside orthonormal `basis`."""
    total = np.zeros_like(mean)
    for block in blocks:
        block = block - mean[:, None]
        block -= basis.T @ (basis @ block)
        total += np.einsum("ij,ij->i", block, block)
    return total


def solve_sigma(
    squares: np.ndarray,
    signal: np.ndarray,
    freedom: np.ndarray,
    bvals: np.ndarray,
    voxels: np.ndarray,
) -> np.ndarray:
    """The σ, (N,), at which magnitudes of `signal` leave mean residual `squares`, (N, volumes).

    `freedom`, (N, volumes), is the share of each volume's noise that a fit leaves over. Motion and
    pulsation add scatter but no floor, so σ is at most what the quietest b-value allows.
    """
    from scipy.special import chdtri

    member = _groups(bvals)[1]
    member = member[:, member.sum(axis=0) >= 3]
    samples = np.maximum(voxels / _VOXELS_PER_SAMPLE, 1)[:, None] * (member.sum(axis=0) - 1)
    upper = squares @ member * samples / chdtri(samples, 0.99)
    expected = freedom
    for _ in range(4):
        quietest = (upper / (expected @ member)).min(axis=1, initial=np.inf)
        sigma = np.sqrt(np.minimum(squares.sum(axis=1) / expected.sum(axis=1), quietest))
        expected = freedom * relative_variance(signal, sigma[:, None])
    return sigma


def unrest(residuals: np.ndarray, bvals: np.ndarray, shell: np.ndarray) -> np.ndarray:
    """Factors, (N, b-values), on the variance of `residuals`, (N, volumes), at `bvals[shell]`.

    In a living body, motion makes the repeats of some b-values scatter far more than others. The
    factors are 1 unless Bartlett's test shows that.
    """
    from scipy.special import chdtri

    group, member = _groups(bvals)
    member = member[shell]
    freedom = member.sum(axis=0) - 1
    repeated = freedom[freedom > 0]
    if repeated.size < 2:
        return np.ones((len(residuals), len(bvals)))
    squares = (residuals - (residuals @ member / (freedom + 1)) @ member.T) ** 2 @ member + 1e-20
    ratio = squares / squares.sum(axis=1, keepdims=True) * freedom.sum() / np.maximum(freedom, 1)
    bartlett = -np.log(ratio) @ freedom / (1 + np.mean(1 / repeated) / 3)
    # A few repeats give a rough variance, so the neighbouring b-values count half.
    near = sum(w * np.eye(freedom.size, k=k) for k, w in ((-1, 0.5), (0, 1), (1, 0.5)))
    smooth = (ratio * freedom @ near + 0.1) / (freedom @ near + 0.1)
    return np.where(bartlett[:, None] > chdtri(repeated.size - 1, 0.01), smooth, 1)[:, group]


def _groups(bvals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each b-value's group of repeats: as an index, and as a row with a single 1."""
    group = np.unique(nominal(bvals), return_inverse=True)[1]
    return group, np.eye(group.max() + 1)[group]
