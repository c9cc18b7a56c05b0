"""The mean of each voxel's neighbourhood in its slice, on a coarse grid."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ivim_bnnet.arrays import TINY, single
from ivim_bnnet.physics.noise import Noise, falloff
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.model import ScanModel
from ivim_bnnet.stages.planes import apply, as_planes, axes_of, blur, interpolation, spacing_of

_WIDTH = 0.01  # of the field of view: the std of a patch's Gaussian
_WIDTHS = (1.5, 6.0)  # its limits in voxels. With less, thermal noise hides a dropout
_IN_TISSUE = 0.3  # of a patch, or it is not used
_DARKEST = 1e-3  # of a patch's peak
_NEAR, _WIDE = 1.5, 2.5  # in patches


class Patches(NamedTuple):
    """Overlapping neighbourhoods on a coarse grid. Matrices go by the two axes of a slice."""

    gather: list[np.ndarray]  # from voxels
    scatter: list[np.ndarray]  # back to voxels
    near: list[np.ndarray]  # over about the smallest dropout
    wide: list[np.ndarray]  # over the distance in which shared errors change their size
    thermal: np.ndarray  # the variance of a patch's mean over that of a voxel


class Means(NamedTuple):
    """The n patches of a slice that lie in tissue, each over its brightest volume's mean."""

    tissue: np.ndarray  # where they are on the grid
    level: np.ndarray  # (volumes, n), above 0
    least: np.ndarray  # (n,): the lowest that it can be
    noise: Noise  # of their voxels
    thermal: np.ndarray  # (volumes, n): the thermal variance of a mean over that of a voxel
    known: np.ndarray  # (volumes, n): 1, and 0 where most samples are missing

    def on_grid(self, values: np.ndarray) -> np.ndarray:
        """From (..., n) to the grid, with 0 outside tissue."""
        return _on_grid(values, self.tissue)

    def smoother(self, matrices: list[np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
        """The weighted sums of (..., n) over each patch's neighbours."""
        lines = [np.flatnonzero(self.tissue.any(axis=axis)) for axis in (1, 0)]
        tissue = self.tissue[np.ix_(*lines)]  # the air around the body would only cost time
        within = [matrix[np.ix_(some, some)] for matrix, some in zip(matrices, lines, strict=True)]
        return lambda values: _in_tissue(apply(within, _on_grid(values, tissue)), tissue)


def _on_grid(values: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    grid = single(values).take(np.cumsum(tissue) - 1, axis=-1, mode="clip")
    grid *= single(tissue.ravel())
    return grid.reshape(*values.shape[:-1], *tissue.shape)


def _in_tissue(grid: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    return grid.reshape(*grid.shape[:-2], -1).take(np.flatnonzero(tissue), axis=-1, mode="clip")


def make_patches(scan: Scan, noise: Noise) -> Patches:
    """For a scan whose thermal noise is known."""
    sizes, spacing = as_planes(scan, scan.data).shape[2:], spacing_of(scan)[1:]
    widths = np.clip(_WIDTH * np.prod(sizes * spacing) ** 0.5 / spacing, *_WIDTHS)
    places = [
        np.arange(0.5 * (n > 1), n, round(w * 4 / 3)) for n, w in zip(sizes, widths, strict=True)
    ]
    gather = [blur(p, np.arange(n), w) for p, n, w in zip(places, sizes, widths, strict=True)]
    shares = []
    for matrix, axis in zip(gather, axes_of(scan)[1:], strict=True):
        lags = np.subtract.outer(*[np.arange(matrix.shape[1])] * 2)
        shares.append(((matrix @ falloff(noise.correlation[axis], lags)) * matrix).sum(axis=1))
    steps = [np.arange(len(p)) for p in places]
    near, wide = ([blur(s, s, width) for s in steps] for width in (_NEAR, _WIDE))
    return Patches(
        gather,
        [*map(interpolation, sizes, places, strict=True)],
        near,
        wide,
        single(np.outer(*shares)),
    )


def patch_means(model: ScanModel, patches: Patches, gains: np.ndarray, z: int) -> Means | None:
    """Of one slice, with its volumes times `gains`. None if it has no tissue."""
    assert model.noise is not None
    gather = partial(apply, patches.gather)
    noise = model.noise.where(lambda x: gather(as_planes(model.scan, x)[z]))
    # Air, and what was masked, would bend the curve of a patch at the body's edge.
    inside = single(model.tissue[z])
    have = inside if model.weights is None else single(model.weights[z] > 0) * inside
    area = gather(inside) + TINY
    means = gather(np.ascontiguousarray(model.data[z], np.float32) * have) / area
    means, present = means * gains[:, None, None], np.ones_like(means)
    if model.weights is not None:
        # A voxel's brightness stands in for its missing samples, so that gaps darken no patch.
        gaps = np.flatnonzero((have < inside).any(axis=(1, 2)))
        brightness = model.brightness[z] * inside / (model.brightness[z].max() or 1)
        present[gaps] = (gather(have[gaps] * brightness) + TINY) / (gather(brightness) + TINY)
    known, present = present > 0.5, np.maximum(present, 0.5)
    peak = np.abs(means / present * known).max(axis=0)
    tissue = (area > _IN_TISSUE) & (known.mean(axis=0) > 0.5) & (peak > noise.faint)
    if not tissue.any():
        return None
    take = partial(_in_tissue, tissue=tissue)
    noise = noise.where(take).over(take(peak))
    # Signed data have no floor to keep a logarithm finite, so they get one.
    least = np.maximum(noise.sigma - noise.floor, _DARKEST)
    level = np.hypot(take(means / present) / take(peak), least)
    thermal = take(patches.thermal / area) / take(present)
    return Means(tissue, level, least, noise, thermal, single(take(known)))
