"""Accuracy of `bnnet-paper` and `ivim-net`, with this package's schedule and the published one.

Run from the repository's root: python -m benchmarks.published
"""

import tempfile
import time
from pathlib import Path

import ivim_bnnet as ivim
from ivim_bnnet.networks.file import save_network
from ivim_bnnet.networks.published.recipe import Recipe
from ivim_bnnet.networks.published.training import train_published
from ivim_bnnet.workflows.accuracy import accuracy as simulated_accuracy

BVALS = ivim.PUBLISHED_BVALS
METHODS = ("bnnet-paper", "ivim-net")


def print_accuracy(label, estimator):
    for snr in (5, 20, 50):
        scores = simulated_accuracy(estimator, snr, voxels=20_000, noise="gaussian")
        d, f, dstar = (scores[name] for name in ("D", "f", "Dstar"))
        print(
            f"{label}, SNR {snr}: RMSE {d.rmse * 1e3:.3f} / {f.rmse:.4f} / {dstar.rmse:.4f}, "
            f"coverage {d.coverage:.0%} / {f.coverage:.0%} / {dstar.coverage:.0%}"
        )


def accuracy():
    for method in METHODS:
        print_accuracy(method, ivim.Estimator(BVALS, method=method))


def schedule():
    start = time.process_time()
    network = train_published(BVALS, Recipe(schedule="published"))
    epochs = len(network.settings["validation_loss"])
    print(f"published schedule: {epochs} epochs, {time.process_time() - start:.0f} s")
    with tempfile.TemporaryDirectory() as folder:
        save_network(network, path := Path(folder) / "network")
        print_accuracy("published schedule", ivim.Estimator(BVALS, method=METHODS[0], network=path))


if __name__ == "__main__":
    accuracy()
    schedule()
