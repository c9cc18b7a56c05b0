"""The mean of each voxel's neighbourhood in its slice, on a coarse grid."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ivim_bnnet.arrays import single
from ivim_bnnet.physics.noise import Noise, falloff
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.planes import apply, as_planes, axes_of, blur, interpolation, spacing_of

_WIDTH = 1.5  # the std of a patch's Gaussian, in voxels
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
    peak: np.ndarray  # (n,): that mean
    level: np.ndarray  # (volumes, n), above 0
    variance: np.ndarray  # (volumes, n): thermal, far above the floor
    floor: np.ndarray  # (volumes, n)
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
        shares.append(((matrix @ falloff(noise.correlation[axis], lags)) * matrix).sum(axis=1))
    steps = [np.arange(len(p)) for p in places]
    near, wide = ([blur(s, s, width) for s in steps] for width in (_NEAR, _WIDE))
    return Patches(
        gather, [*map(interpolation, sizes, places)], near, wide, single(np.outer(*shares))
    )


def patch_means(scan: Scan, noise: Noise, patches: Patches, z: int) -> Means:
    """Of one slice."""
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

    peak, means, variance, present, sigma, floor = (
        _in_tissue(x, tissue) for x in (peak, means, variance, present, sigma, floor)
    )
    # Signed data have no floor to keep a logarithm finite, so they get one.
    level = np.hypot(means, np.maximum(sigma - floor, 1e-3 * peak)) / peak
    floors = floor / peak * single(noise.floor_levels[:, None]) + 1e-6
    known = np.broadcast_to(single(present > 0.5), level.shape)
    return Means(tissue, peak, level, variance / peak**2, floors, known)
