"""Levels the receiver gain of a scan's pieces, from the volumes that they have in common."""

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.protocol import LOW_B

_PATCHES = 16  # of tissue, whose scatter shows what motion and noise do to the ratio
_LEAST_STEP = 0.002  # moves f by a tenth of its usual uncertainty
_DOUBTFUL = 0.02  # an error of the gain that would move f by as much as noise does


def level_gain(
    data: np.ndarray, acquisition: Acquisition, piece_of: np.ndarray, kind: str
) -> tuple[list[str], list[str]]:
    """Scale `data` in place to the first piece's gain. Returns notes and warnings.

    `piece_of` gives each volume's piece, counting from 0, and `kind` says what a piece is.
    """
    repeats = acquisition.repeats
    echoes = np.zeros(len(piece_of)) if acquisition.te is None else np.round(acquisition.te)
    waiting = np.unique(piece_of).tolist()
    done = piece_of == waiting.pop(0)
    steps, warnings, notes = [], [], []
    while waiting:
        linked = (p for p in waiting if np.isin(repeats[piece_of == p], repeats[done]).any())
        piece = next(linked, waiting[0])
        own = piece_of == piece
        if (common := np.intersect1d(repeats[own], repeats[done])).size:
            # Dropouts and the noise floor leave the low b-values alone.
            low = np.intersect1d(common, repeats[acquisition.bvals < LOW_B])
            groups = [repeats == group for group in (low if low.size else common)]
            step, error = _log_ratio(data, [(at & own, at & done) for at in groups])
            if abs(step) > max(3 * error, _LEAST_STEP):
                for volume in np.flatnonzero(own):
                    data[..., volume] /= np.exp(step)
                steps.append(f"{np.exp(step):.3f} in {kind} {piece + 1}")
            if error > _DOUBTFUL:
                warnings.append(
                    f"The gain of {kind} {piece + 1} is poorly known: at the same b-value, its "
                    "picture differs from the others'. Check that the patient had not moved."
                )
        elif np.isin(echoes[own], echoes[done]).any():
            raise InputError(
                f"{kind.capitalize()} {piece + 1} has no b-value in common with the others, so a "
                "step in the receiver's gain cannot be told from decay. Each needs a b = 0. If "
                "the gain was the same throughout, say so with --same-gain."
            )
        else:
            notes = ["The gain is taken to be the same at every echo time."]
        done |= own
        waiting.remove(piece)
    if steps:
        found = ", ".join(steps)
        notes.append(f"Steps in gain were measured at common b-values and divided out: {found}.")
    elif not notes and not warnings:
        notes.append("Their common b-values show no step in gain.")
    return notes, warnings


def _log_ratio(data: np.ndarray, pairs: list[tuple[np.ndarray, np.ndarray]]) -> tuple[float, float]:
    """The logarithm of the first volumes' gain over the second's, and its standard error."""
    ratios: list[float] = []
    for pair in pairs:
        images = np.array([_mean(data, volumes).ravel("F") for volumes in pair])
        images = images[:, np.isfinite(images).all(axis=0) & (images > 0).all(axis=0)]
        if not images.size:
            continue
        # Tissue is chosen by both alike: by one alone, its noise would pass for gain.
        brightness = (images / images.mean(axis=1, keepdims=True)).mean(axis=0)
        tissue = images[:, brightness > 0.5]
        # Sums, since motion carries signal from voxel to voxel but keeps its total.
        for patch in np.array_split(tissue, min(_PATCHES, tissue.shape[1]), axis=1):
            ratios.append(np.log(patch[0].sum() / patch[1].sum()))
    if not ratios:
        raise InputError("The volumes that the pieces have in common are blank.")
    step = np.median(ratios)
    spread = 1.483 * np.median(np.abs(np.array(ratios) - step))
    return float(step), float(1.253 * spread / np.sqrt(len(ratios)))


def _mean(data: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    total = np.zeros(data.shape[:3], order="F")
    for volume in np.flatnonzero(volumes):
        total += data[..., volume]
    return total / volumes.sum()
