"""Signal dropouts and shared errors, from the mean of each voxel's neighbourhood.

Pulsation darkens smooth patches of single slices, and never brightens them. So the logarithm of a
patch's mean either scatters about a smooth curve in b, by thermal noise and by errors that
neighbours share, or it has lost an unknown share of its signal. The curve, the size of the shared
errors and the chance of each loss are found in turns (expectation maximisation).
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ivim_bnnet.arrays import single
from ivim_bnnet.corrections import Dropouts
from ivim_bnnet.numerics.free_curve import log_modes, project
from ivim_bnnet.physics.noise import Noise, bands
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.noise.floor import relative_variance
from ivim_bnnet.stages.planes import apply, as_planes, axes_of, blur, interpolation, spacing_of

_TURNS = 7
_WIDTH = 1.5  # the std of a patch's Gaussian, in voxels
_NEAR, _WIDE = 1.5, 2.5  # in patches
# Noise in overlapping patches would vouch for itself in a few samples of a thousand, so neighbours
# count less in a slice with fewer dropouts than this.
_COMMON = 0.03
# A sample's prior chance of a dropout is that of its neighbours in the slice, within these limits.
_RAREST, _COMMONEST = 1e-4, 0.6
_LOST = 0.4  # the chance from which a sample is left out: keeping a dropout is the worse mistake
_START = 0.02  # for the shared errors
_MISFIT = 0.003  # of the smooth curve, in the logarithm


class Patches(NamedTuple):
    """Overlapping neighbourhoods on a coarse grid. Matrices go by the two axes of a slice."""

    gather: list[np.ndarray]  # from voxels
    scatter: list[np.ndarray]  # back to voxels
    near: list[np.ndarray]  # over about the smallest dropout
    wide: list[np.ndarray]  # over the distance in which shared errors change their size
    thermal: np.ndarray  # the variance of a patch's mean over that of a voxel


class Slice(NamedTuple):
    """What one slice shows. Arrays on the grid of patches are 0 outside tissue."""

    tissue: np.ndarray
    chance: np.ndarray  # (volumes, ...): of a dropout
    shared: np.ndarray  # (2, ...): the shared errors' variance at low and at high b, times the next
    evidence: np.ndarray
    by_volume: np.ndarray  # (2, volumes): the sums of weighted residuals, and of their weights
    deepest: np.ndarray  # (volumes,)


def make_patches(scan: Scan, noise: Noise) -> Patches:
    """A patch's Gaussian has a std of 1.5 voxels, and of 3.5 mm at least."""
    sizes, spacing = as_planes(scan, scan.data).shape[2:], spacing_of(scan)[1:]
    widths = np.clip(3.5 / spacing, _WIDTH, 6)
    places = [
        np.arange(0.5 * (n > 1), n, round(w * 4 / 3)) for n, w in zip(sizes, widths, strict=True)
    ]
    gather = [blur(p, np.arange(n), w) for p, n, w in zip(places, sizes, widths, strict=True)]
    shares = []
    for matrix, axis in zip(gather, axes_of(scan)[1:], strict=True):
        lags = np.subtract.outer(*[np.arange(matrix.shape[1])] * 2)
        shares.append(((matrix @ noise.correlation[axis] ** (lags**2)) * matrix).sum(axis=1))
    steps = [np.arange(len(p)) for p in places]
    near, wide = ([blur(s, s, width) for s in steps] for width in (_NEAR, _WIDE))
    return Patches(
        gather, [*map(interpolation, sizes, places)], near, wide, single(np.outer(*shares))
    )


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

    lost = chance > _LOST
    weights = scan.weights
    if lost.any():
        if weights is None:
            weights = np.ones_like(scan.data, np.float32)
        weights = (
            weights.view() if reuse_weights or scan.weights is None else weights.copy(order="K")
        )
        weights.setflags(write=True)

        def leave_out(plane: np.ndarray, chance: np.ndarray, lost: np.ndarray) -> None:
            hit = np.flatnonzero(lost.any(axis=(1, 2)))
            if hit.size:
                plane[hit] *= apply(patches.scatter, single(chance[hit])) <= _LOST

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
    plane = np.ascontiguousarray(as_planes(scan, scan.data)[z], np.float32)
    sigma, floor = (
        apply(patches.gather, as_planes(scan, x)[z]) for x in (noise.sigma, noise.floor)
    )
    weights = None if scan.weights is None else as_planes(scan, scan.weights)[z]
    have = None if weights is None else single(weights > 0)
    plane = plane if have is None else plane * have
    brightness = np.abs(plane.sum(axis=0)) / (
        len(plane) if have is None else have.sum(axis=0) + 1e-6
    )
    # Air, and what was masked, would bend the curve of a patch at the body's edge.
    inside = single(brightness > 1.25 * as_planes(scan, noise.floor)[z])
    plane, brightness = plane * inside, brightness * inside
    area = apply(patches.gather, inside) + 1e-6
    means, present = apply(patches.gather, plane) / area, np.ones((1, *area.shape), np.float32)
    variance = sigma**2 * patches.thermal / area * single(noise.levels[:, None, None] ** 2)
    if have is not None:
        # A voxel's brightness stands in for its missing samples, so that gaps darken no patch.
        gaps = np.flatnonzero((have < inside).any(axis=(1, 2)))
        present = np.ones_like(means)
        seen = apply(patches.gather, have[gaps] * brightness) + 1e-20
        present[gaps] = seen / (apply(patches.gather, brightness) + 1e-20)
        means[gaps] /= np.maximum(present[gaps], 0.5)  # a patch with less is not used
        variance /= np.maximum(present, 0.05)
    peak = np.abs(means * (present > 0.5)).max(axis=0)
    tissue = (peak**2 > floor**2 * 1.3 + 2 * sigma**2) & (area > 0.3)
    tissue &= (present > 0.5).mean(axis=0) > 0.5

    def on_grid(values: np.ndarray) -> np.ndarray:
        grid = np.zeros((*values.shape[:-1], tissue.size), np.float32)
        grid[..., cells] = values
        return grid.reshape(*values.shape[:-1], *tissue.shape)

    def of(grid: np.ndarray) -> np.ndarray:
        return grid.reshape(*grid.shape[:-2], -1).take(cells, axis=-1)

    cells, volumes = np.flatnonzero(tissue), len(plane)
    if not cells.size:
        blank = np.zeros((2, *tissue.shape), np.float32)
        return Slice(
            tissue,
            np.zeros(means.shape, np.float16),
            blank,
            blank,
            np.zeros((2, volumes)),
            np.zeros(volumes),
        )
    modes, unit = log_modes(scan.acquisition), of(peak)
    floors = of(floor) / unit * single(noise.floor_levels[:, None]) + 1e-6
    centre = np.log(np.exp(2 * modes.centre) * (1 - np.minimum(floors, 0.9) ** 2) + floors**2) / 2
    # Signed data have no floor to keep the logarithm finite, so they get one.
    level = np.hypot(of(means), np.maximum(of(sigma) - of(floor), 1e-3 * unit)) / unit
    logs, variance, known = np.log(level) - centre, of(variance) / unit**2, of(present) > 0.5
    near_area = of(apply(patches.near, single(tissue)))
    ridge = 1 / modes.spectrum[:, None]
    shares = bands(scan.acquisition.bvals)
    ends, chance = np.full((2, cells.size), _START**2, np.float32), np.zeros_like(logs)
    thermal, prior = variance / level**2, np.float32(0.1)
    for turn in range(_TURNS):
        shared = shares.T @ (ends + _MISFIT**2)
        own = thermal + shared
        precision = (1.0001 - chance) * known / own
        fitted, spread = project(modes.basis, logs, precision, ridge)
        if turn < 3:  # by then the curve is close enough for this
            level = np.exp(np.clip(fitted + centre, -7, 2))
            thermal = variance / level**2 * relative_variance(level, floors, noise.coils)
        # As if each sample had not helped to fit the curve.
        apart = 1 / np.maximum(1 - precision * spread, 0.01)
        error = (logs - fitted) * apart
        total = thermal + shared + spread * apart
        squares = error**2 / total
        # A dropout keeps any share of the signal with equal chance. Rarely, a sample is too bright.
        dark = np.exp(np.minimum(error, 0)) / (
            1 + np.exp(np.clip(1.7 * error / np.sqrt(total), -20, 20))
        )
        odds = (
            (prior * dark + 1e-6) * np.sqrt(2 * np.pi * total) * np.exp(np.minimum(squares / 2, 40))
        )
        chance = odds / (odds + 1 - prior) * known
        around = of(apply(patches.near, on_grid(chance))) / near_area
        prior = np.clip(around * min(1, chance.mean() / _COMMON), _RAREST, _COMMONEST)
        # Fisher scoring for the shared variance, among the samples that count.
        weight = (1 - chance) * known / (total**2 * apart)
        # Weights are evened out between patches, or those that are quiet by chance would decide.
        even = (ends + thermal.mean(axis=0)) ** 1.5
        evidence = shares @ weight * even
        sums = on_grid(
            np.stack(
                [ends * evidence + shares @ (weight / apart * (error**2 - total)) * even, evidence]
            )
        )
        if turn:
            top, bottom = of(apply(patches.wide, sums))
            ends = np.clip(top / (bottom + 1e-20), 0, 0.25)
    kept = (1 - chance) * known * unit
    by_volume = [kept * (logs - fitted), kept]
    deepest = (
        (1 - np.exp(np.minimum(error, 0)))
        * (around > 0.8 * around.max(axis=1, keepdims=True))
        * (chance > _LOST)
    ).max(axis=1)
    return Slice(
        tissue,
        on_grid(chance).astype(np.float16),
        sums[0],
        sums[1],
        np.sum(by_volume, axis=2, dtype=float),
        deepest,
    )
