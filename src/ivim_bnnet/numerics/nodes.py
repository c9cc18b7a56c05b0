"""An acquisition as a few groups of like volumes, so that a fit's cost does not grow with them."""

from typing import NamedTuple

import numpy as np

from ivim_bnnet.arrays import single
from ivim_bnnet.physics.acquisition import Acquisition, shells_of
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.priors import Prior, draw_units, values_at

# Volumes share a node if no tissue's signal differs between them by more than this share of S0:
# about what a scanner's jitter makes. What little differs is carried by `Nodes.expand`.
_ALIKE = 0.04
# That takes the other nodes to tell the curve's slope, to this share of S0 for a typical tissue.
_TOLERANCE = 2e-4
_FEW = 32  # shells


class Nodes(NamedTuple):
    """K groups of volumes, the brightest first. Arrays are float32."""

    inputs: np.ndarray  # (arguments, K): the mean of `Model.inputs` in each
    member: np.ndarray  # (K, volumes): 1 or 0
    expand: np.ndarray  # (volumes, K): from a signal at the nodes to that of every volume
    roots: np.ndarray  # (K,): of the number of ordinary samples in each
    modes: np.ndarray  # (K, K): principal directions of `roots` × the prior's signals, as rows
    spectrum: np.ndarray  # (K,): the mean square along each, of those signals at length 1
    unknowns: int  # the model's parameters and S0


def make_nodes(acquisition: Acquisition, model: Model, prior: Prior) -> Nodes:
    """The nodes for a resolved prior."""
    # Sorted, so that the order of the volumes changes nothing.
    inputs, volume = np.unique(model.inputs(acquisition), axis=1, return_inverse=True)
    volume = volume.ravel()
    counts = np.ones(len(volume)) if acquisition.averages is None else acquisition.averages
    units = draw_units(model, prior, 512, np.random.default_rng(0))
    tissues = dict(zip(prior, values_at(prior, units), strict=True))
    signals = model.signal_at(inputs, tissues)
    shapes, shells = signals[:64] / signals[:64].max(axis=1, keepdims=True), shells_of(inputs[0])
    if len(shells.values) <= _FEW:  # they stay apart, which loses no information
        shapes = np.vstack([shapes, shells.member])
    alike = _ALIKE
    while True:
        group = _groups(shapes, alike)[volume]
        member = np.eye(group.max() + 1)[:, group]
        centres = inputs[:, volume] @ (member * counts).T / (member @ counts)
        at_nodes = model.signal_at(centres, tissues)
        offsets = signals[:, volume] - at_nodes @ member
        gram = at_nodes.T @ at_nodes
        slopes = np.linalg.solve(
            gram + 2e-5 * len(signals) * np.eye(len(gram)), at_nodes.T @ offsets
        )
        if np.mean((offsets - at_nodes @ slopes) ** 2) < _TOLERANCE**2:
            break
        alike /= 2
    order = np.argsort(-at_nodes.mean(axis=0), kind="stable")
    roots = np.sqrt(member @ counts)[order]
    curves = at_nodes[:, order] * roots
    curves /= np.linalg.norm(curves, axis=1, keepdims=True)
    spectrum, modes = np.linalg.eigh(curves.T @ curves / len(curves))
    arrays = [centres[:, order], member[order], (member + slopes)[order].T, roots]
    arrays += [modes.T[::-1], np.maximum(spectrum[::-1], 1e-16)]
    fields = [single(array).copy() for array in arrays]
    return Nodes._make([*fields, len(prior) + 1])


def _groups(signals: np.ndarray, alike: float) -> np.ndarray:
    """For each column of (tissues, n), the first group whose founder it resembles."""
    group = np.full(signals.shape[1], -1)
    while (free := np.flatnonzero(group < 0)).size:
        distance = np.abs(signals[:, free] - signals[:, free[:1]]).max(axis=0)
        group[free[distance <= alike]] = group.max() + 1
    return group
