"""Which network a fit by the default method uses."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.networks.file import Network, check_bvals, load_network
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.priors import Prior

DROPOUT = 0.05  # the passes' spread comes from their weights, so more only blurs the proposals


def settings_of(model: Model, prior: Prior) -> dict[str, Any]:
    """The part of a trained network's settings that a fit must share with it."""
    return {"model": model.name, "prior": {name: asdict(span) for name, span in prior.items()}}


def shipped_path(model: str) -> Path:
    """Where the package keeps the network for this model."""
    return Path(__file__).with_name("weights") / f"{model}.safetensors"


def shipped(model: Model) -> Network | None:
    """The network for every protocol and prior. A model of the user's own has none."""
    path = shipped_path(model.name)
    network = load_network(path) if path.is_file() else None
    fits = network is not None and len(network.weights["pass.bias"]) == 2 * len(model.parameters)
    return network if fits else None


def stored(path: str | os.PathLike[str], bvals: np.ndarray, model: Model, prior: Prior) -> Network:
    """The network in a file from `train`, if it was trained for this fit."""
    network = load_network(path, "calibrated")
    check_bvals(network, bvals)
    for name, wanted in settings_of(model, prior).items():
        if network.settings[name] != wanted:
            raise InputError(
                f"The network {path} was trained for the {name} {network.settings[name]}, but this "
                f"fit has {wanted}. Give the same --{name}, or leave out --network."
            )
    return network
