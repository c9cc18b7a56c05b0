"""What the data checks look at: a sample of the tissue, its mean curves and how much they scatter.

Nothing here uses the b-values, so wrong ones cannot hide themselves by inflating the noise.
"""

from dataclasses import dataclass

import numpy as np

VOXELS = 20_000  # drawn from the scan: the checks take the same time whatever its size
_SMALL_MASK = 500  # in fewer voxels, motion through the mask's edge passes for a fault
_PATCHES = 16
_SLICE_VOXELS = 20


@dataclass(frozen=True, eq=False)
class Sample:
    """Curves of shape (rows, volumes), scaled so that the mean's unweighted signal is about 1."""

    voxels: np.ndarray
    mean: np.ndarray  # (volumes,)
    slices: np.ndarray  # the mean of each slice that has enough tissue, on a scale of its own
    slice_numbers: np.ndarray
    noise: float  # of one voxel
    wobble: float  # of `mean`, from noise and from motion
    slice_wobble: np.ndarray  # (slices,)


def draw(data: np.ndarray, mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Random voxels, (voxels, volumes), in the order of the file, and the slice of each."""
    shape = data.shape[:-1]
    inside = None if mask is None else np.flatnonzero(np.ravel(mask, order="F"))
    if inside is not None and inside.size < _SMALL_MASK:
        inside = None
    count = int(np.prod(shape)) if inside is None else inside.size
    chosen = np.sort(np.random.default_rng(0).choice(count, min(count, VOXELS), replace=False))
    where = np.unravel_index(chosen if inside is None else inside[chosen], shape, order="F")
    with np.errstate(over="ignore"):
        voxels = data[where].astype(np.float32)
    return voxels, where[2] if len(shape) == 3 else np.zeros_like(chosen)


def summarise(voxels: np.ndarray, slices: np.ndarray) -> Sample | None:
    """The tissue among drawn voxels, or None if there is no signal."""
    brightness = voxels.mean(axis=1, dtype=float)
    brightness[~np.isfinite(brightness)] = 0
    if not brightness.max() > 0:
        return None
    # Choosing by the mean of all volumes shifts them all alike, so it fakes no difference.
    threshold = 0.5 * np.median(brightness[brightness >= 0.999 * brightness.clip(0).mean()])
    tissue = brightness > threshold
    curves, slices = voxels[tissue].astype(float), slices[tissue]
    level = _level(curves.mean(axis=0))
    if not level > 0:
        return None
    curves /= level
    noise = _beyond_signal(curves)

    # Motion changes whole regions at once, so their means scatter more than the noise explains.
    patches = np.array_split(curves, min(_PATCHES, len(curves)))
    scatter = _beyond_signal(np.array([patch.mean(axis=0) for patch in patches]))
    motion = np.sqrt(max(0.0, scatter**2 - 1.5 * noise**2 / len(patches[-1])))

    numbers, starts, counts = np.unique(slices, return_index=True, return_counts=True)
    means = np.add.reduceat(curves, starts) / counts[:, None]
    levels = _level(means)
    full = (counts >= _SLICE_VOXELS) & (levels > 0) & (numbers.size > 1)
    return Sample(
        voxels=curves,
        mean=curves.mean(axis=0),
        slices=means[full] / levels[full, None],
        slice_numbers=numbers[full],
        noise=noise,
        wobble=float(np.hypot(motion, noise / np.sqrt(len(curves)))),
        slice_wobble=np.hypot(motion, noise / np.sqrt(counts[full]) / levels[full]),
    )


def _level(curves: np.ndarray) -> np.ndarray:
    """The second brightest volume: the brightest may be the corrupt one."""
    return np.sort(curves)[..., -2]


def _beyond_signal(curves: np.ndarray) -> float:
    """The scatter that is left after the few patterns that decay and a corrupt volume make."""
    rows, volumes = curves.shape
    rank = min(4, rows // 2, volumes // 2)
    energies = np.linalg.eigvalsh(curves.T @ curves if rows > volumes else curves @ curves.T)
    left = energies[: energies.size - rank].sum()
    return float(np.sqrt(max(left, 0) / ((rows - rank) * (volumes - rank))))
