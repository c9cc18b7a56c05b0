"""Leave alone a voxel that clearly differs from all those around it."""

import numpy as np

from ivim_bnnet.networks.spatial.graph import ring
from ivim_bnnet.networks.spatial.network import Inputs, Posterior

# In stds of the voxel fit, beyond the nearest of the eight neighbours' estimates. Noise alone
# reaches the first in about one voxel of a thousand, and the second hardly ever.
_DOUBTFUL, _CLEAR = 3.1, 4.1


def keep_spots(found: Posterior, inputs: Inputs, steps: np.ndarray) -> Posterior:
    """The network weighs a spot by how rare spots are. A reader must see it however rare."""
    value, std = inputs.value.T, np.hypot(inputs.noise, inputs.common).T
    near, own = ring(np, steps, 1).T, np.arange(steps.shape[1])
    # At an edge a step stays where it is. Another neighbour stands in there.
    last = near.max(axis=0)
    near = np.where(near == own, np.where(last > own, last, near.min(axis=0)), near)
    around = found.mean.take(near, axis=1)
    beyond = np.maximum(value - around.max(axis=1), around.min(axis=1) - value) / std
    kept = np.clip((beyond - _DOUBTFUL) / (_CLEAR - _DOUBTFUL), 0, 1)
    return found._replace(
        mean=found.mean + kept * (value - found.mean), std=found.std + kept * (std - found.std)
    )
