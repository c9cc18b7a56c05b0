"""Recognise data that were denoised across their volumes."""

import numpy as np


def is_denoised(residuals: np.ndarray, units: np.ndarray, weight: np.ndarray) -> bool:
    """Arrays are those of `tiles.detail`, in tissue."""
    return bool(_concentration(residuals, units, weight) > 1.5)


def _concentration(residuals: np.ndarray, units: np.ndarray, weight: np.ndarray) -> float:
    white = residuals * np.sqrt(weight / units)[:, None, None]
    white = white.reshape(len(white), -1, white.shape[-1])[..., :: 1 + white.shape[-1] // 500]
    grams = np.einsum("vpt,vqt->tpq", white, white)
    grams /= np.trace(grams, axis1=1, axis2=2)[:, None, None] + 1e-20
    own, pooled = (grams**2).sum(axis=(1, 2)), (grams.mean(axis=0) ** 2).sum()
    return np.median(own) / (pooled + (1 + pooled) / weight.sum(axis=0).mean())
