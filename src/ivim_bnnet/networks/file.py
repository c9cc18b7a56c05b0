"""A trained network, its safetensors file, and the protocols that it accepts."""

import hashlib
import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ivim_bnnet.errors import InputError
from ivim_bnnet.physics.protocol import describe, transfer, within_jitter
from ivim_bnnet.runtime import write_whole

FORMAT_VERSION = 2  # 1 held a calibrated network of another architecture
_HEADER = "ivim-bnnet"  # the one metadata entry: safetensors writes several in no fixed order
_METHODS = {"published": "bnnet-paper or ivim-net", "calibrated": "bnnet"}


@dataclass(frozen=True, eq=False)
class Network:
    """Weights, with the protocol and the settings (the seed among them) that they came from."""

    kind: str  # published or calibrated
    bvals: np.ndarray  # (volumes,), in the order of the network's inputs
    settings: dict[str, Any]  # plain values that JSON can hold
    weights: dict[str, np.ndarray]

    def __post_init__(self) -> None:
        # A new network must equal its copy from the file: lists for tuples, NumPy for JAX arrays.
        weights = {name: np.array(array, order="C") for name, array in self.weights.items()}
        object.__setattr__(self, "weights", weights)
        object.__setattr__(self, "bvals", np.array(self.bvals, float))
        object.__setattr__(self, "settings", json.loads(_json(self.settings)))

    @cached_property
    def hash(self) -> str:
        """SHA-256 of everything above. It names the network in results, and is its checksum."""
        digest = hashlib.sha256(fingerprint(self.kind, self.bvals, self.settings).encode())
        for name, array in sorted(self.weights.items()):
            digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
            digest.update(array.tobytes())
        return digest.hexdigest()


def _json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=lambda numbers: numbers.tolist())


def fingerprint(kind: str, bvals: np.ndarray, settings: dict[str, Any]) -> str:
    """SHA-256 of what a network is trained from."""
    return hashlib.sha256(_json([kind, np.asarray(bvals, float), settings]).encode()).hexdigest()


def check_target(path: Path, overwrite: bool) -> None:
    """Refuse, before any work is done, to put a network in the place of something else."""
    nearest = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"{nearest} is not a folder that can be written to.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give -o a file name, such as network.safetensors.")
    if path.exists():
        with path.open("rb") as file:
            if f'"{_HEADER}":'.encode() not in file.read(64):
                raise InputError(f"{path} exists and is no network. Give another file with -o.")
        if not overwrite:
            raise InputError(f"{path} exists. Give another file with -o, or --overwrite.")


def save_network(network: Network, path: str | os.PathLike[str]) -> None:
    """Write the file in one step, so that no reader ever sees a part of it."""
    path = Path(path)
    header = {
        "format_version": FORMAT_VERSION,
        "kind": network.kind,
        "bvals": network.bvals,
        "settings": network.settings,
        "sha256": network.hash,
    }
    content = safetensors.numpy.save(network.weights, {_HEADER: _json(header)})
    try:
        write_whole(path, content)
    except OSError as error:
        raise InputError(f"Cannot write the network {path}: {error.strerror}.") from error


def load_network(path: str | os.PathLike[str], kind: str | None = None) -> Network:
    """Read and verify a network file. With `kind`, a network of another kind is refused."""
    if not Path(path).is_file():
        raise InputError(f"The network {path} does not exist or is not a file.")
    try:
        network = _read(path)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read the network {path}: {error}") from error
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{path} is damaged or is no network file ({error}). `ivim-bnnet train` writes one, "
            "and `ivim-bnnet convert` makes one from PyTorch weights."
        ) from error
    if kind is not None and network.kind != kind:
        raise InputError(
            f"The network {path} is for the method {_METHODS.get(network.kind, network.kind)}, "
            f"not for {_METHODS[kind]}."
        )
    return network


def _read(path: str | os.PathLike[str]) -> Network:
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        if _HEADER not in metadata:
            raise ValueError("another program wrote it")
        header = json.loads(metadata[_HEADER])
        if header["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"The network {path} has format version {header['format_version']}, and this "
                f"release reads up to {FORMAT_VERSION}. Upgrade ivim-bnnet."
            )
        weights = {name: file.get_tensor(name) for name in list(file.keys())}
    network = Network(header["kind"], header["bvals"], header["settings"], weights)
    if network.hash != header["sha256"]:
        raise ValueError("its checksum does not match")
    return network


def difference(own: np.ndarray, bvals: np.ndarray) -> str:
    """How `bvals` differ from a network's `own`, apart from order and jitter; empty if not."""
    missing, extra = [], np.sort(bvals)
    for b in np.sort(own):
        matches = np.flatnonzero(within_jitter(extra, b))
        if matches.size:
            extra = np.delete(extra, matches[0])
        else:
            missing.append(b)
    sentences = [
        f"Only the {owner} has b = {describe(values)}."
        for owner, values in (("network", np.array(missing)), ("scan", extra))
        if values.size
    ]
    if missing and not extra.size and min(missing) > bvals.max():
        sentences.append("If the scan has those volumes, raise --max-b to use them.")
    return " ".join(sentences)


def check_bvals(network: Network, bvals: np.ndarray) -> None:
    """Refuse b-values that are not the network's own, in any order and give or take jitter."""
    if found := difference(network.bvals, bvals):
        raise InputError(
            f"The network was trained for other b-values ({network.bvals.size} volumes; there are "
            f"{bvals.size} to fit). {found} Leave out --network, or train one for this protocol."
        )


def alignment(bvals: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The matrix M for which `signal(bvals) @ M` is `signal(target)`, such as a network's inputs.

    The two protocols are the same but for order and jitter. Repeats keep their order.
    """
    order = np.empty(target.size, int)
    order[np.argsort(target, kind="stable")] = np.argsort(bvals, kind="stable")
    matrix = np.empty((bvals.size, target.size))
    matrix[order] = transfer(bvals[order], target)
    return matrix
