"""What every method is given and what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.numerics.nodes import Nodes
from ivim_bnnet.numerics.sums import Samples
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.priors import Prior
lazy from ivim_bnnet.numerics.design import Condenser, make_condenser


@dataclass(frozen=True)
class Problem:
    """A protocol and the choices for fitting it."""

    acquisition: Acquisition  # of the volumes that are fitted, in the data's order
    model: Model
    prior: Prior  # resolved: one range per model parameter
    noise: str  # rician or gaussian: what the data hold, with `auto` decided
    settings: Settings
    progress: bool
    # To compare models: those of one of them, so that all are scored on the very same curves.
    shared_nodes: Nodes | None = None

    def condenser(self, floor: bool) -> Condenser:
        """From samples to what a kernel takes."""
        return make_condenser(self.acquisition, self.model, self.prior, floor, 0, self.shared_nodes)

    @property
    def bvals(self) -> np.ndarray:
        return self.acquisition.bvals


class Voxels(NamedTuple):
    """Results with voxels on the last axis. P counts the model's quantities."""

    estimate: Any  # (P, voxels)
    std: Any  # (P, voxels); NaN where the method has none, as in the next three
    low: Any  # (P, voxels)
    high: Any  # (P, voxels)
    pairs: Any  # (P(P-1)/2, voxels): correlations in the order of `np.triu_indices(P, 1)`
    sigma: Any  # (voxels,)
    status: Any  # (voxels,), bits of Status
    # (P, voxels): the part of `std` from errors that all voxels have in common, if that is known.
    common: Any = None
    # (voxels,), for a Problem with `shared_nodes`: its logarithm, up to a term that models share.
    evidence: Any = None


@dataclass(frozen=True)
class Solver:
    """A method made ready for one problem.

    `solve` takes Samples of any number of voxels. It may
    run in several threads at once, and a voxel's result must not depend on the other voxels.
    """

    solve: Callable[[Samples], Voxels]
    interval: str  # one sentence on what `low` and `high` mean
    calibrated: bool = False
    details: Mapping[str, Any] = field(
        default_factory=dict
    )  # for fit.json: the network's hash etc.
