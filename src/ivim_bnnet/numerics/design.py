"""What the kernels need to know of an acquisition, a model and a prior."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from ivim_bnnet.numerics.curves import Curves, condense
from ivim_bnnet.numerics.nodes import Nodes, make_nodes
from ivim_bnnet.numerics.sums import Samples
from ivim_bnnet.physics import magnitude
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.priors import Prior


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    """The arrays are arguments of a kernel, so another protocol with as many nodes reuses it."""

    model: Model = field(metadata={"static": True})
    prior: Prior = field(metadata={"static": True})
    inputs: Any  # (arguments, nodes)
    coils: Any  # the fields of magnitude.Coils
    evidence: bool = field(default=False, metadata={"static": True})  # whether that is wanted

    @property
    def rows(self) -> int:
        """The number of nodes."""
        return self.inputs.shape[1]

    @property
    def size(self) -> int:
        """The number of tissue parameters."""
        return len(self.prior)


@dataclass(frozen=True)
class Condenser:
    """From samples to what a kernel takes."""

    nodes: Nodes
    design: Design
    floor: bool  # whether the noise floor is modelled

    def __call__(self, samples: Samples) -> tuple[Design, Curves]:
        shape = magnitude.coils(1.0 if samples.noise is None else samples.noise.coils)
        curves = condense(self.nodes, samples, self.floor, self.design.rows)
        return replace(self.design, coils=np.array(shape, np.float32)), curves


def make_condenser(
    acquisition: Acquisition,
    model: Model,
    prior: Prior,
    floor: bool = False,
    rows: int = 0,
    shared: Nodes | None = None,
) -> Condenser:
    """For a resolved prior. The kernels get at least `rows` nodes.

    With the `shared` nodes of a comparison between models, they also give the evidence.
    """
    nodes = shared or make_nodes(acquisition, model, prior)
    count = len(nodes.roots)
    # Rounded up with empty nodes, so that many protocols share few kernels.
    padding = max(rows - count, -count % (2 if count <= 32 else 4))
    inputs = np.pad(nodes.inputs, ((0, 0), (0, padding)), mode="edge")
    return Condenser(nodes, Design(model, prior, inputs, None, shared is not None), floor)
