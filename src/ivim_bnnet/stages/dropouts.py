"""Signal dropouts and shared errors, from the mean of each voxel's neighbourhood.

Pulsation darkens smooth patches of single slices, and never brightens them. So the logarithm of a
patch's mean either scatters about a smooth curve in b, by thermal noise and by errors that
neighbours share, or it has lost an unknown share of its signal. The curve, the size of the shared
errors and the chance of each loss are found in turns (expectation maximisation).
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ivim_bnnet.arrays import single
from ivim_bnnet.corrections import Dropouts
from ivim_bnnet.numerics.free_curve import log_modes, project
from ivim_bnnet.physics.noise import Noise, bands
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.noise.floor import relative_variance
from ivim_bnnet.stages.patches import Patches, make_patches, patch_means
from ivim_bnnet.stages.planes import apply, as_planes

_TURNS = 7
# Noise in overlapping patches would vouch for itself in a few samples of a thousand, so neighbours
# count less in a slice with fewer dropouts than this.
_COMMON = 0.03
# A sample's prior chance of a dropout is that of its neighbours in the slice, within these limits.
_RAREST, _COMMONEST = 1e-4, 0.6
_LOST = 0.4  # the chance from which a sample is left out: keeping a dropout is the worse mistake
_START = 0.02  # for the shared errors
_MISFIT = 0.003  # of the smooth curve, in the logarithm


class Slice(NamedTuple):
    """What one slice shows. Arrays on the grid of patches are 0 outside tissue."""

    tissue: np.ndarray
    chance: np.ndarray  # (volumes, ...): of a dropout, in percent
    shared: np.ndarray  # (2, ...): the shared errors' variance at low and at high b, times the next
    evidence: np.ndarray
    by_volume: np.ndarray  # (2, volumes): the sums of weighted residuals, and of their weights
    deepest: np.ndarray  # (volumes,)


def examine(scan: Scan) -> Slice:
    """Every slice of a scan whose thermal noise is known, stacked on a new first axis."""
    noise = scan.noise
    assert noise is not None
    work = partial(_examine, scan, noise, make_patches(scan, noise))
    found = on_all_cores(work, range(len(as_planes(scan, scan.data))))
    return Slice(*map(np.array, zip(*found, strict=True)))


def gains(found: Slice) -> np.ndarray:
    """The logarithm of each volume's signal over the smooth curves; NaN where none counts."""
    residual, weight = found.by_volume.sum(axis=0)
    return np.where(weight > 0, residual / (weight + 1e-20), np.nan)


def leave_out_dropouts(scan: Scan, found: Slice, reuse_weights: bool) -> Scan:
    """`scan` without its dropouts, and with the shared errors in its `noise`.

    `reuse_weights` gives up the scan's weights to the new one, which saves their memory.
    """
    noise, measured = scan.noise, scan.corrections.noise
    assert noise is not None and measured is not None
    tissue, chance, shared, evidence, _, deepest = found
    if not tissue.any():
        return scan
    patches = make_patches(scan, noise)

    # Where a patch says little, the scan as a whole decides. This is worth ten samples.
    overall = shared.sum(axis=(0, 2, 3)) / (evidence.sum(axis=(0, 2, 3)) + 1e-20)
    prior = 10 / len(scan.acquisition) * np.median(evidence.mean(axis=1)[tissue]) + 1e-20
    local = apply(patches.wide, shared) + prior * overall[:, None, None]
    sizes = np.sqrt(
        np.maximum(local / (apply(patches.wide, evidence) + prior), 0), dtype=np.float32
    )
    maps = np.empty_like(noise.sigma), np.empty_like(noise.sigma)
    for whole, size in zip(maps, sizes.swapaxes(0, 1), strict=True):
        as_planes(scan, whole)[:] = apply(patches.scatter, size)
    noise = replace(noise, shared=maps[0], shared_high=maps[1])

    lost = chance > 100 * _LOST
    weights = scan.weights
    if lost.any():
        if weights is None:
            weights = np.empty_like(scan.data, np.float32)
        weights = (
            weights.view() if reuse_weights or scan.weights is None else weights.copy(order="K")
        )
        weights.setflags(write=True)

        def leave_out(plane: np.ndarray, chance: np.ndarray, lost: np.ndarray) -> None:
            if scan.weights is None:
                plane[:] = 1
            hit = np.flatnonzero(lost.any(axis=(1, 2)))
            if hit.size:
                plane[hit] *= apply(patches.scatter, single(chance[hit])) <= 100 * _LOST

        on_all_cores(leave_out, as_planes(scan, weights), chance, lost)
    counts, areas = lost.sum(axis=(2, 3)), tissue.sum(axis=(1, 2))
    dropouts = Dropouts(
        share=float(counts.mean(axis=1).sum() / areas.sum()),
        by_slice=(counts.T / np.maximum(areas, 1)).round(4).tolist(),
        deepest=deepest.max(axis=0).astype(float).round(3).tolist(),
    )
    measured = replace(measured, shared=float(np.median(sizes.mean(axis=1)[tissue])))
    corrections = replace(scan.corrections, noise=measured, dropouts=dropouts)
    return replace(scan, weights=weights, noise=noise, corrections=corrections)


def _examine(scan: Scan, noise: Noise, patches: Patches, z: int) -> Slice:
    means = patch_means(scan, noise, patches, z)
    volumes, count = means.level.shape
    if not count:
        chance, nothing = np.zeros((volumes, *means.tissue.shape), np.uint8), np.zeros((2, volumes))
        blank = np.zeros((2, *means.tissue.shape), np.float32)
        return Slice(means.tissue, chance, blank, blank, nothing, nothing[0])
    modes, shares = log_modes(scan.acquisition), bands(scan.acquisition.bvals)
    # The typical curve, above this patch's floor.
    above = np.exp(2 * modes.centre) * (1 - np.clip(means.floor, 0, 0.9) ** 2)
    centre = np.log(above + means.floor**2) / 2
    logs, thermal = np.log(means.level) - centre, means.variance / means.level**2
    near, wide = map(means.smoother, (patches.near, patches.wide))
    per_area = 1 / near(np.ones(count))
    ends = np.full((2, count), _START**2, np.float32)  # the shared variance at low and at high b
    kept, least, prior = means.known, 1e-4 * means.known, np.float32(0.1)
    for turn in range(_TURNS):
        shared = shares.T @ (ends + _MISFIT**2)
        precision = (kept + least) / (thermal + shared)
        fitted, spread = project(modes.basis, logs, precision, 1 / modes.spectrum[:, None])
        if turn < 3:  # by then the curve is close enough for this
            level = np.exp(np.clip(fitted + centre, -7, 2))
            thermal = means.variance / level**2 * relative_variance(level, means.floor, noise.coils)
        # As if each sample had not helped to fit the curve.
        apart = 1 / np.clip(1 - precision * spread, 0.01, 1)
        error, total = (logs - fitted) * apart, thermal + shared + spread * apart
        chance = _chance_of_loss(error, total, prior) * means.known
        kept = means.known - chance
        around = near(chance) * per_area
        prior = np.clip(around * min(1, chance.mean() / _COMMON), _RAREST, _COMMONEST)

        if not turn:  # dropouts would still pass for shared errors
            continue
        # Fisher scoring for the shared variance, among the samples that count. Weights are evened
        # out between patches, or those that are quiet by chance would decide.
        weight = kept / (total**2 * apart)
        even = (ends + thermal.mean(axis=0)) ** 1.5
        evidence = shares @ weight * even
        score = shares @ (weight / apart * (error**2 - total)) * even
        sums = np.stack([ends * evidence + score, evidence])
        top, bottom = wide(sums)
        ends = np.clip(top / (bottom + 1e-20), 0, 0.25)
    by_volume = np.array([(kept * (logs - fitted)) @ means.peak, kept @ means.peak], float)
    core = (around > 0.8 * around.max(axis=1, keepdims=True)) & (chance > _LOST)
    deepest = ((1 - np.exp(np.clip(error, -80, 0))) * core).max(axis=1)
    top, bottom = means.on_grid(sums)
    chance = (100 * means.on_grid(chance)).astype(np.uint8)
    return Slice(means.tissue, chance, top, bottom, by_volume, deepest)


def _chance_of_loss(error: np.ndarray, variance: np.ndarray, prior: Any) -> np.ndarray:
    """A dropout keeps any share of the signal with equal chance. Rarely, a sample is too bright."""
    std = np.sqrt(variance)
    # That density in the logarithm, with its edge blurred by the noise.
    standard = np.clip(error / std, -9, 9)
    dark = np.exp(np.clip(error, -80, 0)) / (1 + np.exp(1.7 * standard))
    over_normal = (2 * np.pi) ** 0.5 * std * np.exp(0.5 * standard**2)
    odds = (prior * dark + 1e-6) * over_normal
    return odds / (odds + 1 - prior)
