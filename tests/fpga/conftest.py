import numpy as np
import pytest

from ivim_bnnet.networks.file import Network
from ivim_bnnet.networks.published.network import RANGES, widened
from ivim_bnnet.networks.published.recipe import Recipe
from ivim_bnnet.networks.published.training import cached_published
from ivim_bnnet.physics.protocol import PUBLISHED_BVALS


@pytest.fixture(scope="session")
def trained():
    """The default bnnet-paper network, at its full size."""
    return cached_published(PUBLISHED_BVALS, Recipe())


@pytest.fixture(scope="session")
def untrained():
    """Makes networks of any shape with random weights: arithmetic needs no training."""

    def make(volumes=20, width=24, depth=2, placement="inner", dropout=0.4, gain=1.0, seed=0):
        rng = np.random.default_rng(seed)
        sizes, weights = [volumes, *[width] * depth, 1], {}
        for i in range(depth + 1):
            shape = (4, sizes[i + 1])
            weights[f"weight{i}"] = gain * rng.uniform(-1, 1, (*shape, sizes[i])) / sizes[i] ** 0.5
            weights[f"bias{i}"] = rng.uniform(-0.3, 0.3, shape)
            if i < depth:
                weights[f"scale{i}"], weights[f"variance{i}"] = rng.uniform(0.5, 2, (2, *shape))
                weights[f"shift{i}"], weights[f"mean{i}"] = rng.uniform(-0.5, 0.5, (2, *shape))
        settings = {"dropout": dropout, "placement": placement, "depth": depth}
        return Network(
            "published",
            np.linspace(0, 800, volumes).round(),
            settings | {"ranges": widened(RANGES)},
            {name: array.astype(np.float32) for name, array in weights.items()},
        )

    return make
