"""What is run: the published settings, the readings of the abstract, and the methods compared."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ivim_bnnet.estimator import Estimator
from ivim_bnnet.networks.file import save_network
from ivim_bnnet.networks.published.recipe import Recipe
from ivim_bnnet.networks.published.training import train_published
from ivim_bnnet.physics.protocol import PUBLISHED_BVALS
from ivim_bnnet.physics.simulation import PUBLISHED_SNRS

PAPER, CURVE_FIT, DEFAULT, EXACT = "bnnet-paper", "curve_fit", "bnnet", "exact posterior"
PARAMETERS = ("D", "f", "Dstar")
TRAINING_SETS = {f"SNR {snr}": (snr,) for snr in PUBLISHED_SNRS} | {"mixed": PUBLISHED_SNRS}
CHOSEN_SET, CHOSEN_RATE = "SNR 50", 0.4  # the abstract's own choices


class Interpretation(NamedTuple):
    """One way to settle what the abstract leaves open."""

    placement: str
    repeats: bool  # an input for every volume, or one for each distinct b-value

    @property
    def bvals(self) -> np.ndarray:
        return PUBLISHED_BVALS if self.repeats else np.unique(PUBLISHED_BVALS)


MAIN = "default"
READINGS = {
    MAIN: Interpretation("inner", repeats=True),
    "dropout after every layer": Interpretation("all", repeats=True),
    "one input a b-value": Interpretation("inner", repeats=False),
}


@dataclass(frozen=True)
class Plan:
    """The size of a run. The defaults are the published ones, with three training seeds."""

    readings: tuple[str, ...] = tuple(READINGS)
    seeds: tuple[int, ...] = (0, 1, 2)
    rates: tuple[float, ...] = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
    voxels: int = 1000  # at each SNR
    timed_voxels: int = 1_000_000
    epochs: int | None = None  # None: as `train` does

    @property
    def networks(self) -> list[tuple[str, float]]:
        """The training set and dropout rate of each network, for one reading and seed."""
        by_set = [(name, CHOSEN_RATE) for name in TRAINING_SETS]
        return by_set + [(CHOSEN_SET, rate) for rate in self.rates if rate != CHOSEN_RATE]


FULL = Plan()
QUICK = Plan((MAIN,), seeds=(0,), rates=(0.1, 0.4, 0.6, 0.9), voxels=500, timed_voxels=50_000)


@contextmanager
def trained(bvals: np.ndarray, seed: int, **choices: Any) -> Iterator[Estimator]:
    """`bnnet-paper` with a network that is trained now and not kept."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "network.safetensors"
        save_network(train_published(bvals, Recipe(seed=seed, **choices)), path)
        yield Estimator(bvals, method=PAPER, network=path, seed=seed, progress=False)


def yardstick(method: str, bvals: np.ndarray) -> Estimator:
    """For simulated voxels. Both are told the kind of noise; only EXACT knows their ranges."""
    choices: dict[str, Any] = {"method": "bayes", "prior": "paper"} if method == EXACT else {}
    return Estimator(bvals, noise="gaussian", progress=False, **choices)
