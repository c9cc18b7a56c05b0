"""Leave alone a voxel that clearly differs from all those around it, and a slice of such."""

import numpy as np

from ivim_bnnet.networks.spatial.graph import ring
from ivim_bnnet.networks.spatial.network import Posterior, VoxelInputs

# In stds of the voxel fit, beyond the nearest of the eight neighbours' estimates. Noise alone
# reaches the first in about one voxel of a thousand, and the second hardly ever.
_DOUBTFUL, _CLEAR = 3.1, 4.1
# A slice has no anatomy if its neighbours differ by nearly as much as distant voxels do, and by
# clearly more than noise makes them.
_AS_DISTANT, _OVER_NOISE = 0.9, 1.3


def keep_spots(found: Posterior, inputs: VoxelInputs, steps: np.ndarray) -> Posterior:
    """The network weighs a spot by how rare spots are. A reader must see it however rare."""
    value, std = inputs.value.T, np.hypot(inputs.noise, inputs.common).T
    near, own = ring(np, steps, 1).T, np.arange(steps.shape[1])
    # At an edge a step stays where it is. Another neighbour stands in there.
    last = near.max(axis=0)
    near = np.where(near == own, np.where(last > own, last, near.min(axis=0)), near)
    around = found.mean.take(near, axis=1)
    beyond = np.maximum(value - around.max(axis=1), around.min(axis=1) - value) / std
    kept = np.clip((beyond - _DOUBTFUL) / (_CLEAR - _DOUBTFUL), 0, 1)
    if not _has_anatomy(value, std, steps):
        kept = np.ones_like(kept)
    return found._replace(
        mean=found.mean + kept * (value - found.mean), std=found.std + kept * (std - found.std)
    )


def _has_anatomy(value: np.ndarray, std: np.ndarray, steps: np.ndarray) -> bool:
    """Without any, the network would pull unlike tissues towards each other."""
    own = np.arange(steps.shape[1])[:: 1 + steps.shape[1] // 2048]
    others = steps[1::2, own]
    own, others = np.broadcast_to(own, others.shape)[others != own], others[others != own]
    if not own.size:
        return True
    distant = np.random.default_rng(0).permutation(others)
    near, far = (np.abs(value[:, own] - value[:, x]).mean(axis=1) for x in (others, distant))
    noise = (2 / np.pi) ** 0.5 * np.hypot(std[:, own], std[:, others]).mean(axis=1)
    return bool((near < _AS_DISTANT * far).any() or (near < _OVER_NOISE * noise).all())
