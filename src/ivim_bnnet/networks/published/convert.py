"""A trained IVIM-NET, as a PyTorch state dict, becomes a network for this package."""

import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
lazy import torch

from ivim_bnnet.errors import InputError, InputWarning
from ivim_bnnet.networks.file import Network
from ivim_bnnet.networks.published import network as published
from ivim_bnnet.networks.published.recipe import IVIM_NET_DROPOUT, Recipe
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.simulation import simulate

# A state dict does not record them. IVIM-NET as published widens them; ivimnet 0.1.1 does not.
OUTPUT_RANGES = {"widened": published.widened(published.RANGES), "plain": published.RANGES}
_MISFIT = 0.05  # a trained network stays well below this, and one with the wrong ranges above

_ENCODERS = (2, 0, 1, 3)  # IVIM-NET's numbers for D, perfusion amplitude, D*, tissue amplitude
_LINEAR = {"weight": "weight", "bias": "bias"}
_NORM = {"scale": "weight", "shift": "bias", "mean": "running_mean", "variance": "running_var"}
# This package's name for each weight, and IVIM-NET's within an encoder.
_NAMES = {
    f"{ours}{layer}": f"{position}.{theirs}"
    for layer, position, names in (
        (0, 0, _LINEAR), (0, 1, _NORM), (1, 4, _LINEAR), (1, 5, _NORM), (2, 7, _LINEAR)
    )
    for ours, theirs in names.items()
}  # fmt: skip
_DEFAULT_ONLY = (
    "Only IVIM-NET's default network can be converted: four parallel encoders of two hidden "
    "layers, with batch norm and dropout."
)


def read_state_dict(path: str | Path) -> dict[str, np.ndarray]:
    """The tensors of a file from `torch.save(net.state_dict(), path)`. No code in it is run."""
    if not Path(path).is_file():
        raise InputError("There is no such file.")
    if find_spec("torch") is None:
        raise InputError('Converting needs an extra: pip install "ivim-bnnet[convert]"')

    try:
        with warnings.catch_warnings(action="ignore"):
            state: Any = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged archive can raise nearly anything
        raise InputError(
            "This is damaged, or holds more than weights and so is not safe to load. Save the "
            "weights alone: torch.save(net.state_dict(), path)."
        ) from error
    if not isinstance(state, Mapping):
        raise InputError(f"This holds a {type(state).__name__}, not a state dict.")
    state = state.get("state_dict", state.get("model_state_dict", state))  # a checkpoint
    return {
        str(name).removeprefix("module."): tensor.detach().float().numpy()  # from DataParallel
        for name, tensor in (state.items() if isinstance(state, Mapping) else ())
        if isinstance(tensor, torch.Tensor)
    }


def convert(
    state: Mapping[str, np.ndarray],
    bvals: np.ndarray,
    dropout: float = IVIM_NET_DROPOUT,
    ranges: str | None = None,
) -> Network:
    """`bvals` are in the order of the network's inputs. `dropout` is the rate it was trained at.

    `ranges` names one of `OUTPUT_RANGES`; by default the network's own behaviour tells which.
    """
    Recipe(dropout=dropout)  # checks it
    _check_layout(state, bvals.size)
    weights = {
        ours: np.stack([state[f"encoder{i}.{theirs}"] for i in _ENCODERS]).astype(np.float32)
        for ours, theirs in _NAMES.items()
    }
    finite = all(np.isfinite(array).all() for array in weights.values())
    if not finite or min(weights["variance0"].min(), weights["variance1"].min()) < 0:
        raise InputError("Some weights are not finite, or a variance is negative: training failed.")
    settings = {
        "dropout": dropout,
        "placement": "inner",
        "width": weights["bias0"].shape[1],
        "depth": 2,
        "seed": None,
        "converted_from": "IVIM-NET",
    }
    inputs, _ = published.normalise(simulate(bvals, 1000, snr=1000).signals, bvals)
    networks = {
        name: Network("published", bvals, settings | {"ranges": ends, "range_kind": name}, weights)
        for name, ends in OUTPUT_RANGES.items()
    }
    misfit = {name: _misfit(network, inputs) for name, network in networks.items()}
    if ranges is None:
        ranges = "plain" if misfit["plain"] < min(_MISFIT, misfit["widened"] / 2) else "widened"
    if not misfit[ranges] < _MISFIT:
        warnings.warn(
            f"The converted network does not rebuild simulated signals (it is {misfit[ranges]:.2g} "
            "of S0 off). Check that it is trained, with IVIM-NET's default output ranges, and that "
            "the b-values are in the order of its inputs.",
            InputWarning,
            stacklevel=2,
        )
    return published.unswapped(networks[ranges], inputs)


def _misfit(network: Network, inputs: np.ndarray) -> float:
    """The typical voxel's root mean square distance from the signal that the network rebuilds."""
    model = get_model("biexp")
    values = published.one_pass(np, published.fold(network, dropout=False), inputs.astype(float))
    rebuilt = model.signal(network.bvals, dict(zip(model.names, values, strict=True)))
    return float(np.median(np.sqrt(np.mean((rebuilt - inputs) ** 2, axis=1))))


def _check_layout(state: Mapping[str, np.ndarray], volumes: int) -> None:
    expected = {f"encoder{i}.{name}": ours for i in range(4) for ours, name in _NAMES.items()}
    # IVIM-NET's state dict lists the hidden layers a second time, under other names.
    found = {n for n in state if n.startswith("encoder") and not n.endswith("num_batches_tracked")}
    for problem, names in (("lacks", expected.keys() - found), ("also has", found - set(expected))):
        if names:
            raise InputError(f"The state dict {problem} {min(names)}. {_DEFAULT_ONLY}")
    first = state["encoder0.0.weight"].shape
    if len(first) == 2 and first[1] != volumes:
        raise InputError(
            f"The network has {first[1]} inputs, but there are {volumes} b-values. Give those it "
            "was trained on, in the same order."
        )
    width = state["encoder0.0.bias"].size
    shapes = {
        "weight0": (width, volumes),
        "weight1": (width, width),
        "weight2": (1, width),
        "bias2": (1,),
    }
    for name, ours in expected.items():
        if state[name].shape != shapes.get(ours, (width,)):
            raise InputError(f"{name} has the shape {state[name].shape}. {_DEFAULT_ONLY}")
