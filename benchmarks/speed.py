"""Speed and memory against the `curve_fit` baseline, timed in the same run. Prints Markdown tables.

Run from the repository's root on an idle Linux machine:
python -m benchmarks.speed [SECTION ...] [--data FOLDER]
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np

import ivim_bnnet as ivim
from benchmarks import datasets
from benchmarks.baseline import against_baseline, best_times
from benchmarks.datasets import PROTOCOLS, row

METHODS = ("bnnet", "bnnet-paper", "ivim-net", "bayes", "lsq", "segmented")
PUBLISHED = ivim.PUBLISHED_BVALS
SLICE, SCAN = 144 * 144, 144 * 144 * 21
CORES = sorted(os.sched_getaffinity(0))


def on_cores(count, function, *arguments):
    """Call `function` in a new process that has only `count` cores from its start."""
    os.sched_setaffinity(0, CORES[:count])
    try:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()
    finally:
        os.sched_setaffinity(0, CORES)


@contextmanager
def empty_cache():
    """Processes that start in here train and compile afresh."""
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, IVIM_BNNET_CACHE=cache):
        yield


def per_voxel(bvals, signals, methods, model="biexp", **options):
    """Seconds a voxel: `curve_fit`, then `Estimator.fit` with all outputs for each method."""
    fits = []
    for method in methods:
        slow = method in ("bayes", "bnnet-paper") or model != "biexp"
        table = signals[:: 8 if slow else 1]
        table = np.resize(table, (max(len(table), 8192 if slow else 65536), len(bvals)))
        fits.append((ivim.Estimator(bvals, method=method, model=model, **options), table))
    return against_baseline(bvals, signals, *fits, model=model)


def compare(name, bvals, signals, methods=METHODS, **options):
    baseline, *times = per_voxel(bvals, signals, methods, **options)
    cells = (f"{seconds * 1e6:.3g} µs, {baseline / seconds:.0f}×" for seconds in times)
    row(name, f"{baseline * 1e6:.0f} µs", *cells)


def simulated(bvals, snr=20, **options):
    return ivim.simulate(bvals, 65536, snr, **options).signals


def core(folder):
    """One core, by protocol, noise and SNR."""
    row("Data", "`curve_fit`", *(f"`{method}`" for method in METHODS))
    compare("104 volumes, Gaussian", PUBLISHED, simulated(PUBLISHED), noise="gaussian")
    for count in (104, 6, 18, 150):
        bvals = PROTOCOLS[count]
        compare(f"{count} volumes, Rician", bvals, simulated(bvals, noise="rician"))
    compare("104, jittered", datasets.JITTERED, simulated(datasets.JITTERED, noise="rician"))
    for snr in (5, 200, 2000):
        compare(f"104, SNR {snr}", PUBLISHED, simulated(PUBLISHED, snr, noise="rician"))
    for name in ("volunteer1", "volunteer3") if folder.is_dir() else ():
        data, bvals, _ = datasets.abdomen(folder, name)
        compare(f"{name}, with background", bvals, data[data.any(axis=-1)])


def models(_):
    """One core, the other models under their own prior, against `curve_fit` on the same model."""
    row("Model", "`curve_fit`", "`bnnet`", "`lsq`")
    for model, bvals in datasets.MODEL_PROTOCOLS.items():
        for snr in (20, 50):
            signals = simulated(bvals, snr, model=model, prior="broad", noise="rician")
            compare(f"`{model}`, SNR {snr}", bvals, signals, ("bnnet", "lsq"), model=model)


def arithmetic(_):
    """Useful float32 operations a voxel, over what one core reaches in a large matrix product."""
    import jax

    from ivim_bnnet.methods.published import BLOCK, _plain_passes
    from ivim_bnnet.networks.published.network import fold, mask_bank
    from ivim_bnnet.networks.published.recipe import Recipe
    from ivim_bnnet.networks.published.training import cached_published

    square = jax.numpy.ones((2048, 2048))
    peak = 2 * 2048**3 / best_times(lambda: (square @ square).block_until_ready())[0]
    # One signal at 11 nodes: two exponentials of 20 operations and 10 more for the residual.
    signal, slopes, condense = 11 * 50, 11 * 50, 4 * 11 * 104
    network = 2 * (11 * 64 + 2 * 64 * 64 + 31 * 64 + 128 * 6 * 16)
    summary = 4 * (10 + 2 * 5 * 5) + 3 * 10  # of one draw: means, bisection, covariance
    operations = {
        "bnnet": condense + network + 128 * (signal + 200 + summary),
        "bnnet-paper": 2 * 4 * 104 * (104 + 128 * 42),  # it subtracts the 42 dropped units
        "ivim-net": condense + 2 * 4 * 104 * 2 * 104,
        "bayes": 60 * (signal + slopes) + 1792 * (signal + 300) + 1024 * summary,
        "lsq": condense + 32 * (signal + slopes),
        "segmented": condense + 17 * signal * 3 // 2,
    }
    row("Method", "Operations a voxel", "GFLOP/s", f"Share of {peak / 1e9:.0f} GFLOP/s")
    _, *times = per_voxel(PUBLISHED, simulated(PUBLISHED), operations, noise="gaussian")
    for (method, count), seconds in zip(operations.items(), times, strict=True):
        rate = count / seconds
        row(f"`{method}`", f"{count:,}", f"{rate / 1e9:.0f}", f"{rate / peak:.0%}")

    network = cached_published(PUBLISHED, Recipe())
    arguments = fold(network), mask_bank(network, 128, 0), simulated(PUBLISHED)[:BLOCK]
    seconds = best_times(lambda: _plain_passes(*arguments).block_until_ready())[0] / BLOCK
    print(f"\nThe passes of `bnnet-paper` without the Numba kernel: {seconds * 1e6:.0f} µs a voxel")


def _training_time(method, bvals):
    from ivim_bnnet.networks.calibrated.training import train_calibrated
    from ivim_bnnet.networks.published.training import train_published

    estimator = ivim.Estimator(bvals)
    start = time.perf_counter()
    if method == "bnnet":
        train_calibrated(bvals, estimator.model, estimator.prior)
    else:
        train_published(bvals)
    return time.perf_counter() - start


def training(_):
    """One core: training for a new protocol, compilation included, and as voxels of `curve_fit`."""
    row("Volumes", "`bnnet`", "`bnnet-paper`")
    for count in (6, 104, 150):
        bvals, cells = PROTOCOLS[count], []
        (baseline,) = on_cores(1, against_baseline, bvals, simulated(bvals))
        for method in METHODS[:2]:
            with empty_cache():
                seconds = on_cores(1, _training_time, method, bvals)
            cells.append(f"{seconds:.1f} s, {round(seconds / baseline, -2):,.0f} voxels")
        row(count, *cells)


def _fit_time(method, voxels):
    table = np.resize(simulated(PUBLISHED, noise="rician"), (voxels, len(PUBLISHED)))
    estimator = ivim.Estimator(PUBLISHED, method=method)
    return best_times(lambda: estimator.fit(table), rounds=2 if voxels > SCAN else 3)[0]


def _size_times(method):
    sizes = (1, SLICE, SCAN) + ((10 * SCAN,) if method in ("bnnet", "lsq") else ())
    return [_fit_time(method, voxels) for voxels in sizes]


def sizes(_):
    """`Estimator.fit` on two cores, and their gain over one."""
    row("Method", "1 voxel", "144 × 144", "144 × 144 × 21", "Ten times that", "Two cores / one")
    for method in METHODS:
        one, slice_, scan, *tenfold = on_cores(2, _size_times, method)
        voxels = SCAN // (8 if method in ("bayes", "bnnet-paper") else 1)
        turns = [[on_cores(n, _fit_time, method, voxels) for n in (1, 2)] for _ in range(2)]
        gain = np.divide(*np.min(turns, axis=0))
        large = "".join(f"{t:.1f} s" for t in tenfold)
        cells = f"{one * 1e3:.1f} ms", f"{slice_ * 1e3:.0f} ms", f"{scan:.2f} s", large
        row(f"`{method}`", *cells, f"{gain:.2f}")


def run_command(*arguments):
    """Seconds and peak GB of one `ivim-bnnet` command."""
    start = time.perf_counter()
    call = [sys.executable, "-m", "ivim_bnnet", *map(str, arguments)]
    with subprocess.Popen(call, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(call)} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def command(_):
    """`ivim-bnnet fit` on two cores, from .nii.gz to maps and report, with warm caches."""
    (baseline,) = on_cores(1, against_baseline, PUBLISHED, simulated(PUBLISHED, noise="rician"))
    row("Scan", "Time", "Against `curve_fit` alone", "Peak memory", "Input and outputs")
    for shape in ((144, 144, 1), (144, 144, 21), (144, 144, 210)):
        with tempfile.TemporaryDirectory() as folder:
            run_command("simulate", "-o", folder, "--shape", *shape)
            fit = ("fit", f"{folder}/dwi.nii.gz", "-o", f"{folder}/maps", "--overwrite")
            seconds, memory = min(run_command(*fit) for _ in range(2 if shape[2] > 21 else 4))
        voxels = np.prod(shape)
        arrays = voxels * (4 * (len(PUBLISHED) + 23) + 2) / 1e9
        cells = f"{voxels * baseline / seconds:.0f}×", f"{memory:.2f} GB", f"{arrays:.2f} GB"
        row(" × ".join(map(str, shape)), f"{seconds:.1f} s", *cells)
    print(f"\n`--help`: {min(run_command('--help') for _ in range(3))[0]:.2f} s")


def _peak_memory(method):
    table = np.resize(simulated(PUBLISHED), (1_000_000, len(PUBLISHED)))
    _ = ivim.Estimator(PUBLISHED, method=method).fit(table).correlation
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def memory(_):
    """The whole process for 1,000,000 voxels: 0.42 GB of input, training and all outputs."""
    for method in METHODS[:2]:
        with empty_cache():
            print(f"`{method}`: {on_cores(2, _peak_memory, method):.2f} GB")


if __name__ == "__main__":
    pinned = (core, models, arithmetic)
    sections = {f.__name__: f for f in (*pinned, training, sizes, command, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; default: all")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    args = parser.parse_args()
    for name in args.sections or sections:
        print(f"\n## {name}\n\n{sections[name].__doc__}\n", flush=True)
        if sections[name] in pinned:
            on_cores(1, sections[name], args.data)
        else:
            sections[name](args.data)
