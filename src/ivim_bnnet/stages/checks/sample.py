"""What the data checks look at: a sample of the tissue, its mean curve, and that curve's error.

Nothing here uses the b-values, so wrong ones cannot hide themselves by inflating the error.
"""

from dataclasses import dataclass, replace

import numpy as np

# Drawn from the scan: the checks take the same time whatever its size.
_VOXELS, _SAMPLES = 20_000, 4_000_000
_SMALL_MASK = 500  # in fewer voxels, motion through the mask's edge passes for a fault
_PATCH_VOXELS = 40
_REGIONS = 16
_DROPOUT = 0.15  # a smaller loss in a patch is everyday motion


@dataclass(frozen=True, eq=False)
class Drawn:
    """Random voxels in the order of the file."""

    voxels: np.ndarray  # (voxels, volumes), with NaN for what is not finite
    patches: np.ndarray | None  # (voxels,): the square of a slice that each lies in

    def __getitem__(self, volumes: np.ndarray) -> Drawn:
        return replace(self, voxels=self.voxels[:, volumes])

    @property
    def brightness(self) -> np.ndarray:
        """Of each voxel. Choosing by all volumes shifts them alike, so it fakes no difference."""
        counts = np.isfinite(self.voxels).sum(axis=1)
        return np.nansum(self.voxels, axis=1, dtype=float) / np.maximum(counts, 1)

    @property
    def tissue(self) -> np.ndarray:
        """Which voxels are bright."""
        brightness = self.brightness
        if not brightness.max(initial=0) > 0:
            return np.zeros(brightness.size, bool)
        return (
            brightness > np.median(brightness[brightness >= 0.999 * brightness.clip(0).mean()]) / 2
        )

    @property
    def present(self) -> np.ndarray:
        """(volumes,): the share of the tissue that is neither missing nor filled with zeros."""
        tissue = self.voxels[self.tissue]
        return (np.nan_to_num(tissue) != 0).sum(axis=0) / max(len(tissue), 1)


@dataclass(frozen=True, eq=False)
class Sample:
    """The tissue's mean curve, without dropouts, on a scale where the unweighted signal is 1."""

    mean: np.ndarray  # (volumes,)
    error: float  # of `mean`, from its scatter between parts of the scan
    lost: np.ndarray  # (volumes,): the largest share of its signal that a patch has lost


def draw(data: np.ndarray, mask: np.ndarray | None) -> Drawn:
    """Voxels of `data`, (..., volumes), from inside the mask if that is large enough."""
    data = data if data.ndim > 1 else data[None]
    shape = data.shape[:-1]
    inside = None if mask is None else np.flatnonzero(np.ravel(mask, order="F"))
    if inside is not None and inside.size < _SMALL_MASK:
        inside = None
    count = int(np.prod(shape)) if inside is None else inside.size
    wanted = min(count, _VOXELS, _SAMPLES // data.shape[-1])
    chosen = np.sort(np.random.default_rng(0).choice(count, wanted, replace=False))
    where = np.unravel_index(chosen if inside is None else inside[chosen], shape, order="F")
    with np.errstate(over="ignore"):
        voxels = np.ma.filled(data[where].astype(np.float32), np.nan)
    voxels[np.isinf(voxels)] = np.nan
    if len(shape) != 3 or not wanted:
        return Drawn(voxels, None)
    side = round(np.sqrt(_PATCH_VOXELS * count / wanted))
    squares = (where[0] // side, where[1] // side, where[2])
    return Drawn(voxels, np.ravel_multi_index(squares, shape, order="F"))


def summarise(drawn: Drawn) -> Sample | None:
    """The tissue among drawn voxels, or None if there is no signal."""
    tissue = drawn.tissue
    if not tissue.any():
        return None
    curves, lost = _filled(drawn.voxels[tissue].astype(float)), np.zeros(drawn.voxels.shape[1])
    if drawn.patches is not None:
        curves, lost = _without_dropouts(curves, drawn.patches[tissue])
    level = np.sort(curves.mean(axis=0))[-2]  # the brightest volume may be the corrupt one
    if not level > 0:
        return None
    curves /= level
    # Neighbours share motion, which no number of them averages away. Scattered voxels do not.
    parts = min(_REGIONS, len(curves))
    together = _scatter([part.mean(axis=0) for part in np.array_split(curves, parts)])
    separate = _scatter([curves[first::parts].mean(axis=0) for first in range(parts)])
    shared = max(0.0, together**2 - 2 * separate**2)
    return Sample(curves.mean(axis=0), float(np.sqrt(shared + separate**2 / parts)), lost)


def _filled(curves: np.ndarray) -> np.ndarray:
    """With each missing sample as the voxel's brightness times the mean curve."""
    missing = np.isnan(curves)
    if not missing.any():
        return curves
    known, shape = np.nan_to_num(curves), np.ones(curves.shape[1])
    for _ in range(3):
        brightness = known.sum(axis=1) / np.maximum(~missing @ shape, 1e-30)
        shape = known.sum(axis=0) / np.maximum(brightness @ ~missing, 1e-30)
    return np.where(missing, np.outer(brightness, shape), curves)


def _without_dropouts(curves: np.ndarray, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give a patch back the signal that it alone has lost. Also gives each volume's largest loss.

    Each patch is a smooth function of the mean curve, whatever the b-values are. So a volume that
    is dark all over stays dark.
    """
    _, patch, sizes = np.unique(patches, return_inverse=True, return_counts=True)
    large = sizes >= _PATCH_VOXELS / 4
    if large.sum() < 4 or curves.shape[1] < 5:
        return curves, np.zeros(curves.shape[1])
    sums = np.add.reduceat(curves[np.argsort(patch, kind="stable")], np.cumsum(sizes) - sizes)
    measured = mended = sums / sizes[:, None]
    for _ in range(8):
        mean = sizes @ mended
        place = np.clip(mean / max(np.sort(mean)[-2], 1e-30), 0, 1)
        basis = np.stack([mean, mean * place])
        expected = mended @ np.linalg.pinv(basis) @ basis
        scatter = 1.5 * np.median(np.abs(measured - expected), axis=1, keepdims=True)
        scatter = np.minimum(scatter, 2 * np.median(scatter))  # a deep dropout inflates its own
        dark = expected - measured > np.maximum(_DROPOUT * np.abs(expected), 4 * scatter)
        mended = np.where(dark, expected, measured)
    lost = np.where(dark & (expected > 0), 1 - measured / np.maximum(expected, 1e-30), 0)
    return curves + (mended - measured)[patch], lost[large].max(axis=0)


def _scatter(means: list[np.ndarray]) -> float:
    """Of several curves, beyond the few patterns that decay and a corrupt volume make."""
    rows, volumes = len(means), len(means[0])
    rank = min(4, rows // 2, volumes // 2)
    left = np.linalg.svd(np.array(means), compute_uv=False)[rank:]
    return float(np.sqrt(left @ left / ((rows - rank) * (volumes - rank))))
