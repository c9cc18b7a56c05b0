"""Networks trained on first use, kept for later runs and shared between processes."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ivim_bnnet.errors import InputError, InputWarning
from ivim_bnnet.locks import lock_on
from ivim_bnnet.networks.file import Network, fingerprint, load_network, save_network
from ivim_bnnet.runtime import cache_folder


def cached(
    kind: str, bvals: np.ndarray, settings: dict[str, Any], train: Callable[[], Network]
) -> Network:
    """The network that `train` gives. `settings` must hold everything else that shapes it."""
    name = f"{kind}-{fingerprint(kind, bvals, settings)[:24]}"
    path = cache_folder() / "networks" / f"{name}.safetensors"
    with contextlib.suppress(InputError, OSError):  # absent or damaged: train it
        return load_network(path, kind)
    with contextlib.ExitStack() as held:
        # The lock only saves others from training too. Writing is safe without it.
        with contextlib.suppress(OSError):
            held.enter_context(lock_on(path))
        with contextlib.suppress(InputError, OSError):  # another process may have been quicker
            return load_network(path, kind)
        network = train()
        try:
            save_network(network, path)
        except InputError as error:
            warnings.warn(
                f"{error} It will be trained again next time, unless IVIM_BNNET_CACHE names a "
                "folder that can be written.",
                InputWarning,
                stacklevel=2,
            )
        return network
