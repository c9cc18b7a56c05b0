"""The regions' pooled fit: coverage and bias in simulation.

Run from the repository's root: python -m benchmarks.regions
"""

import argparse
import math
from itertools import product

import numpy as np
from scipy.ndimage import gaussian_filter

import ivim_bnnet as ivim
from ivim_bnnet.analysis.regions.table import region_table
from ivim_bnnet.physics.models import MODELS

PROTOCOLS = {
    "published": ivim.PUBLISHED_BVALS,
    "short": np.array([0.0, 10, 20, 40, 80, 150, 300, 500, 800]),
    "no-b0": np.array([5.0, 10, 20, 30, 50, 75, 150, 250, 600, 700, 800]),
    "kurtosis": np.repeat([0.0, 10, 20, 40, 80, 150, 300, 500, 800, 1200, 1600, 2000], 3),
}
SMOOTHING = 1.0  # the Gaussian kernel's standard deviation, in voxels


def noise_field(shape, smoothing, rng):
    """Noise of unit variance, (regions, x, y, volumes), smoothed in the plane of each image."""
    noise = rng.standard_normal(shape, np.float32)
    if not smoothing:
        return noise
    point = np.zeros(shape[1:3])
    point[0, 0] = 1
    gain = np.linalg.norm(gaussian_filter(point, smoothing, mode="wrap"))
    return gaussian_filter(noise, smoothing, mode="wrap", axes=(1, 2)) / np.float32(gain)


def uniform_regions(bvals, truth, voxels, snr, smoothing, rng, model="biexp"):
    """Magnitudes, (regions, voxels, volumes): a patch of each tissue in `truth`."""
    clean = MODELS[model].signal(bvals, truth).astype(np.float32)[:, None]
    side = math.isqrt(voxels - 1) + 1
    shape = (len(clean), side + 4, side + 4, len(bvals))  # a margin keeps opposite edges apart
    real, imaginary = (
        noise_field(shape, smoothing, rng)[:, :side, :side].reshape(len(clean), -1, len(bvals))
        for _ in range(2)
    )
    return np.hypot(clean + real[:, :voxels] / snr, imaginary[:, :voxels] / snr)


def table_of(estimator, data):
    """The region table of `data`, whose first axis counts the regions."""
    labels = np.broadcast_to(np.arange(1, len(data) + 1)[:, None], data.shape[:2])
    return region_table(estimator.fit(data), labels)


def column(table, parameter, name):
    return np.array([row[name] for row in table if row["parameter"] == parameter])


def measure(estimator, regions, voxels, snr, smoothing, seed=0):
    """Coverage by parameter, and the mean error of f: pooled, and of the voxels' median."""
    rng, model, rows = np.random.default_rng(seed), estimator.model.name, []
    prior = "paper" if model != "triexp" else "broad"
    truth = ivim.simulate(estimator.bvals, regions, snr, model=model, prior=prior, seed=seed).truth
    batch = max(1, 100_000 // voxels)
    for start in range(0, regions, batch):
        some = {name: values[start : start + batch] for name, values in truth.items()}
        data = uniform_regions(estimator.bvals, some, voxels, snr, smoothing, rng, model)
        rows += table_of(estimator, data).rows
    coverage = {
        name: np.mean((column(rows, name, "low") <= true) & (true <= column(rows, name, "high")))
        for name, true in truth.items()
    }
    biased = "f" if "f" in truth else "D"
    bias = [np.mean(column(rows, biased, kind) - truth[biased]) for kind in ("estimate", "median")]
    return coverage, *bias


def print_coverage(args):
    estimator = ivim.Estimator(PROTOCOLS[args.protocol], model=args.model, method=args.method)
    names = estimator.model.names
    print(f"| Voxels | SNR | Smoothed | {' | '.join(names)} | Bias, pooled | Bias, median |")
    print("|---" * (len(names) + 5) + "|")
    for seed, (voxels, snr, smooth) in enumerate(product(args.voxels, (10, 30), (0, SMOOTHING))):
        coverage, pooled, median = measure(estimator, args.regions, voxels, snr, smooth, seed)
        covered = " | ".join(f"{coverage[name]:.1%}" for name in names)
        case = f"{voxels} | {snr} | {'yes' if smooth else 'no'}"
        print(f"| {case} | {covered} | {pooled:+.4f} | {median:+.4f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--protocol", choices=PROTOCOLS, default="published")
    parser.add_argument("--model", choices=MODELS, default="biexp")
    parser.add_argument("--method", default="lsq", help="of the voxels")
    parser.add_argument("--regions", type=int, default=1000, help="for each row")
    parser.add_argument("--voxels", type=int, nargs="+", default=[20, 200, 2000])
    print_coverage(parser.parse_args())


if __name__ == "__main__":
    main()
