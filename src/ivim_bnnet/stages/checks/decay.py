"""How far a mean curve is from any mix of decays.

The curve is a Gaussian process whose prior is such a mix. That needs no tissue model, and gives in
closed form what leaving out a volume, or scaling a block of them, would mend.
"""

import numpy as np

from ivim_bnnet.physics.acquisition import shells_of

_RATES = np.geomspace(1e-4, 0.4, 24)
# The prior std of each rate's share: tissue carries more of the signal than perfusion.
_SHARES = np.where(_RATES < 4e-3, 0.3, 0.15)


class Decays:
    """The prior for curves at `bvals` that start near 1 and have independent `errors`."""

    def __init__(self, bvals: np.ndarray, errors: np.ndarray | float) -> None:
        self.errors = np.broadcast_to(errors, bvals.shape)
        basis = _SHARES * np.exp(-np.outer(bvals - bvals.min(), _RATES)) / self.errors[:, None]
        factor = np.linalg.cholesky(basis.T @ basis + np.eye(_RATES.size))
        # In units of the errors, the inverse covariance is I − modes modesᵀ.
        self._modes = np.linalg.solve(factor, basis.T).T

    def _unexplained(self, curves: np.ndarray) -> np.ndarray:
        scaled = curves / self.errors
        return scaled - scaled @ self._modes @ self._modes.T

    def misfit(self, curves: np.ndarray) -> np.ndarray:
        """A χ² for each of `curves`, (..., volumes)."""
        return np.sum(self._unexplained(curves) * curves / self.errors, axis=-1)

    def surprise(self, curve: np.ndarray) -> np.ndarray:
        """How many stds each volume is above what all the others predict."""
        return self._unexplained(curve) / np.sqrt(1 - np.sum(self._modes**2, axis=1))

    def best_gains(self, curve: np.ndarray, block: np.ndarray) -> np.ndarray:
        """The gain of each block against the first. `block` numbers that of each volume."""
        parts = curve * (block == np.arange(block.max() + 1)[:, None])
        products = self._unexplained(parts) @ (parts / self.errors).T
        own, counts = products[1:, 1:], np.bincount(block)[1:]
        factors = np.ones(counts.size)
        for _ in range(3):
            # Scaling a block down shrinks its errors too. Its count of volumes makes up for that.
            pull = counts / factors - products[0, 1:]
            factors = np.clip(np.linalg.lstsq(own, pull)[0], 1e-3, 1e3)
        return np.append(1, 1 / factors)


def anisotropy(mean: np.ndarray, bvals: np.ndarray, error: float, least: float = 0) -> np.ndarray:
    """The scatter that directions give each volume, judged from repeats of its b-value.

    A direction scales the rate of decay, by a share of at least `least`, so the scatter goes with
    the curve's slope against log b.
    """
    shells, member, repeats = shells_of(bvals)
    levels = np.array([np.median(mean[member == shell]) for shell in range(shells.size)])
    left = np.clip(levels / max(levels.max(), 1e-6), 1e-3, 1)
    slopes = -left * np.log(left)
    repeated = np.flatnonzero((repeats > 1) & (shells > 0))
    scatter = np.zeros(shells.size + 1)
    for shell in repeated:
        scatter[shell] = np.sqrt(max(0, mean[member == shell].var(ddof=1) - error**2))
    # A corrupt volume scatters one shell only, so no shell is believed on its own.
    shares = sorted(scatter[shell] / slopes[shell] for shell in repeated if slopes[shell] > 0.02)
    share = min(shares[(len(shares) - 1) // 2], 1) if len(shares) > 1 else 0
    confirmed = np.minimum(scatter, np.maximum(np.roll(scatter, 1), np.roll(scatter, -1)))
    return np.maximum(max(share, least) * slopes, confirmed[:-1])[member]
