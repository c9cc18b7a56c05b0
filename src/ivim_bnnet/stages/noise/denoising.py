"""Recognise data that were denoised across their volumes, as by MP-PCA.

Such a filter keeps the noise that looks like a curve and removes the rest, by which noise is
measured. A filter within each volume leaves the volumes independent, and does no such harm.
"""

import numpy as np

from ivim_bnnet.arrays import TINY
from ivim_bnnet.numerics.free_curve import Modes, project
from ivim_bnnet.stages.noise.tiles import SIDE, Tiles

_MOST_TILES = 500
# Over what noise gives. The lower quartile of unfiltered scans stays below both.
_REPEATED, _SMOOTH = 1.15, 3.0
_EMPTY = 1e-11  # of the largest variance: float32's rounding


def is_denoised(tiles: Tiles, modes: Modes, white: np.ndarray, weight: np.ndarray) -> bool:
    """For tiles in tissue. `white` is their residuals over their std, times √`weight`."""
    some = slice(None, None, 1 + len(tiles.cells) // _MOST_TILES)
    values = tiles.values[..., some]
    if len(values) < 6:  # too few to filter across
        return False
    # Some tiles of any scan hold little but noise, so the lower quartile speaks for the whole.
    return _spans_few_curves(values) or bool(
        np.quantile(_repetition(white[..., some], weight[:, some]), 0.25) > _REPEATED
        and np.quantile(_smoothness(values, modes), 0.25) > _SMOOTH / SIDE**2
    )


def _spans_few_curves(values: np.ndarray) -> bool:
    """A filter for the whole image leaves a third of the volumes' directions empty, or more."""
    detail = (
        (values - values.mean(axis=(1, 2), keepdims=True)).reshape(len(values), -1).astype(float)
    )
    spectrum = np.linalg.eigvalsh(detail @ detail.T)
    return detail.shape[1] > 2 * len(values) and spectrum[len(values) // 3] < _EMPTY * spectrum[-1]


def _repetition(white: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """How far a tile's volumes show the same patterns: 1 for noise, however smooth.

    A filter in patches leaves copies of the few patterns that it kept.
    """
    white = white.reshape(len(white), SIDE**2, -1)
    grams = np.einsum("vpt,vqt->tpq", white, white)
    grams /= np.trace(grams, axis1=1, axis2=2)[:, None, None] + TINY
    pooled, volumes = (grams.mean(axis=0) ** 2).sum(), np.sqrt(weight).sum(axis=0)
    by_chance = ((volumes + 1) * pooled + 1) / (volumes + 2 * pooled + TINY)  # a Wishart's moments
    return (grams**2).sum(axis=(1, 2)) / by_chance


def _smoothness(values: np.ndarray, modes: Modes) -> np.ndarray:
    """The square of a tile's mean residual over its variance in the darkest volumes, where shared
    errors are least: 1 / SIDE² for white noise. A filter in patches keeps each patch's mean."""
    basis, means = modes.basis[:, : min(6, len(values) - 2)], values.mean(axis=(1, 2))
    residuals = values - project(basis, values, np.ones_like(means), np.zeros((1, 1)))[0]
    dark = residuals[np.argsort(np.abs(means).mean(axis=1))[: len(values) // 3 + 1]]
    return (dark.mean(axis=(1, 2)) ** 2).sum(axis=0) / (dark.var(axis=(1, 2)).sum(axis=0) + TINY)
