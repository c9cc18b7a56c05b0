"""The regions' pooled fit: coverage and bias in simulation, agreement on real scans, and speed.

Run from the repository's root: python -m benchmarks.regions
"""

import argparse
import math
import tempfile
import time
import tracemalloc
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

import ivim_bnnet as ivim
from ivim_bnnet.analysis.regions.table import region_difference, region_table
from ivim_bnnet.io.bvals import read_bvals
from ivim_bnnet.io.nifti import read_image
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.phantom import make_phantom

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


def print_halves(folders, splits=60):
    """How often two random halves of a real scan's repeats agree within their joint interval."""
    rng, rows = np.random.default_rng(0), []
    for folder in folders:
        data, labels = (read_image(folder / f"{name}.nii.gz").data for name in ("dwi", "rois"))
        bvals = read_bvals(folder / "dwi.bval")
        fit = ivim.Estimator(bvals, method="lsq").fit(data, labels)
        for _ in range(splits):
            half = np.zeros(bvals.size, bool)
            half[np.lexsort((rng.random(bvals.size), bvals))[::2]] = True
            tables = (region_table(replace(fit, used=used), labels) for used in (half, ~half))
            rows += region_difference(*tables).rows
    for name in fit.model.names:
        agree = (column(rows, name, "low") <= 0) & (column(rows, name, "high") >= 0)
        print(f"{name}: {agree.mean():.0%} of {agree.size}")


def print_speed(method):
    """The table and the report of the phantom. The first row includes importing the report."""
    print("| Voxels | Regions | Voxels in them | Table | Report | Page | Added memory |")
    print("|---" * 7 + "|")
    estimator = ivim.Estimator(ivim.PUBLISHED_BVALS, method=method)
    for shape, counts in (((144, 144, 21), (0, 500)), ((288, 288, 53), (0,))):
        phantom = make_phantom(shape=shape)
        fit = estimator.fit(phantom.data)
        for count in counts:
            labels, inside = phantom.labels.astype(np.int16), phantom.labels > 0
            if count:
                labels[inside] = 1 + np.arange(inside.sum()) * count // inside.sum()
            table, report, size = _time_report(replace(fit), labels, phantom.affine)
            tracemalloc.start()
            _time_report(replace(fit), labels, phantom.affine)
            memory = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            print(
                f"| {labels.size:,} | {labels.max()} | {inside.sum():,} | {table:.2f} s | "
                f"{report:.2f} s | {size / 1e6:.1f} MB | {memory:.0f} MB |"
            )


def _time_report(fit, labels, affine):
    start = time.perf_counter()
    table = region_table(fit, labels)
    middle = time.perf_counter()
    from ivim_bnnet.report.page import write_report

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        write_report(path, fit, affine=affine, regions=table)
        return middle - start, time.perf_counter() - middle, path.stat().st_size


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--protocol", choices=PROTOCOLS, default="published")
    parser.add_argument("--model", choices=MODELS, default="biexp")
    parser.add_argument("--method", default="lsq", help="has no effect on the pooled fit")
    parser.add_argument("--regions", type=int, default=1000, help="for each row")
    parser.add_argument("--voxels", type=int, nargs="+", default=[20, 200, 2000])
    parser.add_argument("--halves", type=Path, nargs="+", help="folders of real scans to split")
    parser.add_argument("--speed", action="store_true", help="time the table and the report")
    args = parser.parse_args()
    if args.halves:
        print_halves(args.halves)
    elif args.speed:
        print_speed(args.method)
    else:
        print_coverage(args)


if __name__ == "__main__":
    main()
