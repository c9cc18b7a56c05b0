"""From the verdicts on each slice's patches to the samples that are left out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ivim_bnnet.arrays import TINY, single
from ivim_bnnet.corrections import Dropouts, Evidence
from ivim_bnnet.physics.noise import Noise
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.stages.dropouts.mixture import LOST, judge
from ivim_bnnet.stages.dropouts.patches import Patches, make_patches, patch_means
from ivim_bnnet.stages.model import ScanModel
from ivim_bnnet.stages.planes import apply, as_planes

_BY_CHANCE = 2e-4  # of the samples in tissue: noise alone makes up to this share seem lost
_OVERALL = 10  # samples: what the whole scan's shared errors count for in each patch


class Outliers(NamedTuple):
    """What the stage found."""

    noise: Noise  # with the shared errors
    shared: float  # their median size
    dropouts: Dropouts
    patches: Patches
    chance: np.ndarray  # (slices, volumes, ...) on the grid of patches, in percent

    def leave_out(self, weights: np.ndarray) -> None:
        """Set those of the outliers to 0 in `weights`, (slices, volumes, rows, columns)."""

        def work(plane: np.ndarray, chance: np.ndarray) -> None:
            if (hit := np.flatnonzero(chance.max(axis=(1, 2)) > 100 * LOST)).size:
                plane[hit] *= apply(self.patches.scatter, single(chance[hit])) <= 100 * LOST

        on_all_cores(work, weights, self.chance)


def find_dropouts(model: ScanModel, gains: np.ndarray) -> tuple[Outliers | None, Evidence | None]:
    """In the scan's volumes times `gains`. Its thermal noise must be known."""
    noise, scan, slices = model.noise, model.scan, range(len(model.data))
    assert noise is not None
    patches, volumes, _ = make_patches(scan, noise), len(gains), model.tissue
    grid = (len(slices), *patches.thermal.shape)
    tissue, chance = np.zeros(grid, bool), np.zeros((grid[0], volumes, *grid[1:]), np.uint8)
    shared, information = np.zeros((2, grid[0], 2, *grid[1:]), np.float32)
    counts, deepest = np.zeros((2, grid[0], volumes)), np.zeros((grid[0], volumes))

    def work(z: int) -> np.ndarray:
        if (means := patch_means(model, patches, gains, z)) is None:
            return np.zeros(2)
        found, tissue[z] = judge(model, patches, means), means.tissue
        chance[z] = 100 * means.on_grid(np.maximum(found.dark, found.bright))
        shared[z], information[z] = means.on_grid(np.array([found.shared, found.information]))
        counts[:, z], deepest[z] = np.sum([found.dark > LOST, found.bright], axis=2), found.deepest
        return found.squares

    before, after = np.sum(on_all_cores(work, slices), axis=0)
    if not tissue.any():
        return None, None
    areas = tissue.sum(axis=(1, 2))
    dark, bright = (counts.mean(axis=2).sum(axis=1) / areas.sum()).tolist()
    evidence = Evidence(
        "the share of the samples in tissue that are outliers", dark + bright, _BY_CHANCE
    )
    # A single dark slice is clear, however small a share of a long scan it is.
    if evidence.shown or (counts.sum(axis=0) > areas[:, None] / 2).any():
        evidence = replace(evidence, residuals=float(after / before), applied=bool(after < before))
    by_slice = (counts[0].T / np.maximum(areas, 1)).round(4)
    dropouts = Dropouts(dark, by_slice.tolist(), deepest.max(axis=0).round(3).tolist(), bright)
    if not evidence.applied:
        dropouts = Dropouts(0.0, (0 * by_slice).tolist(), [0.0] * volumes)

    # Where a patch says little of the shared errors, the scan as a whole decides.
    overall = shared.sum(axis=(0, 2, 3)) / (information.sum(axis=(0, 2, 3)) + TINY)
    prior = _OVERALL / volumes * np.median(information.mean(axis=1)[tissue]) + TINY
    local = apply(patches.wide, shared) + prior * overall[:, None, None]
    sizes = single(np.sqrt(np.maximum(local / (apply(patches.wide, information) + prior), 0)))
    low, high = np.empty_like(noise.sigma), np.empty_like(noise.sigma)
    for whole, size in zip((low, high), sizes.swapaxes(0, 1), strict=True):
        as_planes(scan, whole)[:] = apply(patches.scatter, size)
    noise = replace(noise, shared=low, shared_high=high)
    median = float(np.median(sizes.mean(axis=1)[tissue]))
    return Outliers(noise, median, dropouts, patches, chance), evidence
