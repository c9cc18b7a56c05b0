"""Compares this package with its peers on the same voxels, on one core, in one run.

    python -m benchmarks.peers.run WORK_DIR [--python PATH]

Each peer is installed from PyPI into an environment of its own under WORK_DIR, which later runs
reuse. The tables are printed as Markdown, and all numbers go to WORK_DIR/peers.csv.
"""

import argparse
import os
import sys
import tempfile
from collections import defaultdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import NormalDist
from types import SimpleNamespace

import numpy as np

import ivim_bnnet as ivim
from benchmarks.peers.adapters import NAMES, measure
from benchmarks.peers.environments import PEERS, run_script
from ivim_bnnet.analysis.baseline import curve_fit_baseline
from ivim_bnnet.io.tables.spreadsheet import write_table
from ivim_bnnet.workflows.accuracy import score

SNRS = (5, 20, 50)
OURS = [
    *((method, prior) for prior in ("broad", "paper") for method in ("bnnet", "bayes", "lsq")),
    ("segmented", "broad"),
    ("bnnet-paper", "paper"),
    ("ivim-net", "paper"),
]
TRAINED = ("bnnet-paper", "ivim-net", "ivimnet")
REACH = NormalDist().inv_cdf(0.95)


def run_peer(peer, python, work):
    """The peer's results by method."""
    target = work / f"{peer}.npz"
    run_script(peer, work, "adapters.py", peer, work / "voxels.npz", target, python=python)
    results = defaultdict(dict)
    for key, values in np.load(target).items():
        method, name = key.split("|")
        results[method][name] = values
    return results


def scipy(bvals, _):
    def fit(signals):
        estimate, covariance = curve_fit_baseline(bvals, signals)
        return estimate | {f"{n}_std": np.sqrt(covariance[:, i, i]) for i, n in enumerate(NAMES)}

    return {f"scipy {version('scipy')}, curve_fit": fit}


def ours(method, prior, bvals, training):
    estimator = ivim.Estimator(bvals, method=method, prior=prior, noise="gaussian", progress=False)
    estimator.fit(training)  # compiles, rare fallbacks too, and trains a published network

    def fit(signals):
        result = estimator.fit(signals)
        ends = {f"{n}_{end}": getattr(result, end)[n] for n in NAMES for end in ("low", "high")}
        return result.estimate | ends

    return {f"ivim-bnnet, {method}, {prior} prior": fit}


def rows_of(label, result, truth):
    """One row for each SNR. A voxel has failed if an estimate is not finite, or none above 0."""
    for i, snr in enumerate(SNRS):
        estimate = np.array([result[name][i] for name in NAMES], float)
        estimate[:, ~(np.isfinite(estimate).all(axis=0) & (estimate > 0).any(axis=0))] = np.nan
        fit = SimpleNamespace(estimate={}, std={}, low={}, high={})
        for name, values in zip(NAMES, estimate, strict=True):
            std = result[f"{name}_std"][i] if f"{name}_std" in result else values * np.nan
            fit.estimate[name], fit.std[name] = values, std
            for end, side in (("low", -1), ("high", 1)):
                given = result.get(f"{name}_{end}")
                getattr(fit, end)[name] = values + side * REACH * std if given is None else given[i]
        scores = score(fit, {name: truth[name] for name in NAMES})
        trains = any(word in label.removeprefix("ivim-bnnet") for word in TRAINED)
        yield {
            "method": label,
            "snr": snr,
            **{f"rmse_{name}": scores[name].rmse for name in NAMES},
            **{f"coverage_{name}": scores[name].coverage for name in NAMES},
            "failures": int(np.isnan(estimate[0]).sum()),
            "microseconds": 1e6 * float(result["seconds"]) / (len(SNRS) * estimate.shape[1]),
            "training_seconds": float(result["preparation"]) if trains else None,
        }


def print_tables(rows):
    by_method = defaultdict(list)
    for row in rows:
        by_method[row["method"]].append(row)
    print("| Method |", " | ".join(f"RMSE, SNR {snr}" for snr in SNRS), "|\n|---|---|---|---|")
    for method, own in by_method.items():
        cells = (
            f"{r['rmse_D'] * 1e3:.3f} / {r['rmse_f']:.4f} / {r['rmse_Dstar']:.3f}" for r in own
        )
        print("|", method, "|", " | ".join(cells), "|")
    print("\n| Method | 90% intervals cover | µs a voxel | Training, s | Failures |")
    print("|---|---|---|---|---|")
    for method, own in by_method.items():
        shares = np.array([row[f"coverage_{name}"] for row in own for name in NAMES]) * 100
        known = shares[np.isfinite(shares)]
        cover = f"{known.min():.0f}–{known.max():.0f}%" if known.size else "none"
        speed, training = own[0]["microseconds"], own[0]["training_seconds"]
        cells = [
            method,
            cover,
            f"{speed:,.{int(speed < 100)}f}",
            f"{training:.0f}" if training else "",
        ]
        print("|", " | ".join(cells), "|", sum(row["failures"] for row in own), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK_DIR")

    parser.add_argument("--voxels", type=int, default=2000, help="at each SNR")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--python", default=sys.executable, help="for peers that need an older one")
    args = parser.parse_args()
    work = args.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    if hasattr(os, "sched_setaffinity"):  # before JAX starts its threads; the peers inherit it
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

    bvals = ivim.PUBLISHED_BVALS
    simulations = [ivim.simulate(bvals, args.voxels, snr) for snr in SNRS]
    training = ivim.simulate(bvals, 100_000, np.resize([5, 15, 20, 30, 50], 100_000), seed=1)
    voxels = {
        "bvals": bvals,
        "signals": np.array([each.signals for each in simulations], float),
        "training": training.signals,
    }
    np.savez(work / "voxels.npz", **voxels)

    results, missing = measure(scipy, voxels), []
    for peer in args.peers:
        print(f"Running {peer}", file=sys.stderr)
        try:
            results |= run_peer(peer, args.python, work)
        except RuntimeError as error:
            missing.append(str(error))
    with tempfile.TemporaryDirectory() as os.environ["IVIM_BNNET_CACHE"]:
        for method, prior in OURS:
            results |= measure(partial(ours, method, prior), voxels)

    truth = simulations[0].truth  # one seed, so the same tissues at every SNR
    rows = [row for label, result in results.items() for row in rows_of(label, result, truth)]
    write_table(work / "peers.csv", rows)
    print_tables(rows)
    print("", *missing, sep="\n")


if __name__ == "__main__":
    main()
