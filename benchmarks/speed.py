"""Speed and memory against the `curve_fit` baseline, timed in the same run. Prints Markdown tables.

Run from the repository's root on an idle Linux machine:
python -m benchmarks.speed [SECTION ...] [--data FOLDER]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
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
FAULTS = ivim.Faults(dropouts=0.3, shared=0.02, correlation=0.2, noise_map=0.3)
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
    """Processes that start in here compile afresh."""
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
    for count in (104, 18):
        bvals = PROTOCOLS[count]
        compare(f"{count} volumes, Rician", bvals, simulated(bvals, noise="rician"))
    for snr in (5, 2000):
        compare(f"104, SNR {snr}", PUBLISHED, simulated(PUBLISHED, snr, noise="rician"))
    for name in ("volunteer1",) if folder.is_dir() else ():
        data, bvals, _ = datasets.abdomen(folder, name)
        compare(f"{name}, with background", bvals, data[data.any(axis=-1)])


def models(_):
    """One core, the other models under their own prior, against `curve_fit` on the same model."""
    row("Model", "`curve_fit`", "`bnnet`", "`lsq`")
    for model, bvals in datasets.MODEL_PROTOCOLS.items():
        for snr in (50,):
            signals = simulated(bvals, snr, model=model, prior="broad", noise="rician")
            compare(f"`{model}`, SNR {snr}", bvals, signals, ("bnnet", "lsq"), model=model)


def _stage_times():
    still, moving = (ivim.make_phantom(faults=replace(FAULTS, breathing=mm)) for mm in (0, 15))
    scans = [ivim.Scan(p.data, p.acquisition, ivim.Grid(p.affine)) for p in (still, moving)]
    off = {"robust": False, "motion": False, "spatial": False}
    jobs = [
        partial(ivim.Estimator(PUBLISHED, **off | on).fit, scans[0])
        for on in ({}, {"spatial": True})
    ]
    jobs += [partial(ivim.Estimator(PUBLISHED, **off | {"robust": True}).fit, scans[0])]
    jobs += [partial(ivim.Estimator(PUBLISHED, **off | {"motion": True}).prepare, s) for s in scans]
    plain, spatial, robust, *motion = best_times(*jobs, rounds=2) / SCAN * 1e6
    return robust - plain, *motion, spatial - plain


def stages(_):
    """One core: the µs that each stage adds to a voxel of the full-size phantom with faults."""
    row("`robust`", "`motion`, still", "`motion`, breathing", "`spatial`")
    row(*(f"{micro:.1f}" for micro in on_cores(1, _stage_times)))


def _fit_time(method, voxels):
    table = np.resize(simulated(PUBLISHED, noise="rician"), (voxels, len(PUBLISHED)))
    estimator = ivim.Estimator(PUBLISHED, method=method)
    return best_times(lambda: estimator.fit(table), rounds=2 if voxels > SCAN else 3)[0]


def _size_times(method):
    return [_fit_time(method, voxels) for voxels in (1, SLICE, SCAN, 10 * SCAN)]


def sizes(_):
    """Independent curves on two cores, and their gain over one."""
    row("1 curve", "144 × 144", "144 × 144 × 21", "Ten times that", "Two cores / one")
    one, slice_, scan, tenfold = on_cores(2, _size_times, "bnnet")
    gain = on_cores(1, _fit_time, "bnnet", SCAN) / scan
    row(
        f"{one * 1e3:.0f} ms",
        f"{slice_ * 1e3:.0f} ms",
        f"{scan:.2f} s",
        f"{tenfold:.1f} s",
        f"{gain:.2f}",
    )


def run_command(*arguments):
    """Seconds and peak GB of one `ivim-bnnet` command."""
    start = time.perf_counter()
    call = [sys.executable, "-m", "ivim_bnnet", *map(str, arguments)]
    with subprocess.Popen(call, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(call)} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def _baseline():
    return on_cores(1, against_baseline, PUBLISHED, simulated(PUBLISHED, noise="rician"))[0]


def command(_, slices=(1, 21)):
    """`ivim-bnnet fit` on two cores, from .nii.gz to maps and report, with a warm cache."""
    baseline = _baseline()
    row("Scan", "Time", "Against `curve_fit` alone", "Peak memory")
    faults = [f"--{name.replace('_', '-')}={value}" for name, value in vars(FAULTS).items()]
    for count, mm in product(slices, (0, 15)):
        with tempfile.TemporaryDirectory() as folder:
            run_command(
                "simulate", "-o", folder, "--shape", 144, 144, count, *faults, "--breathing", mm
            )
            fit = ("fit", f"{folder}/dwi.nii.gz", "-o", f"{folder}/maps", "--overwrite")
            seconds, memory = min(run_command(*fit) for _ in range(1 if count > 21 else 3))
        name = f"144 × 144 × {count}, {'breathing' if mm else 'still'}"
        row(
            name,
            f"{seconds:.1f} s",
            f"{SLICE * count * baseline / seconds:.0f}×",
            f"{memory:.2f} GB",
        )


def tenfold(folder):
    """The same for ten times the full-size scan."""
    command(folder, (210,))


def first(_):
    """The command on 64 × 64 × 4 voxels of a new protocol, and as voxels of `curve_fit`."""
    baseline = _baseline()
    row("Prior", "Empty cache", "Again")
    with tempfile.TemporaryDirectory() as folder:
        bvals = ",".join(map(str, np.repeat([0, 15, 35, 70, 120, 220, 450, 750], 2)))
        run_command("simulate", "-o", folder, "--shape", 64, 64, 4, "--bval", bvals)
        Path(folder, "own.toml").write_text("f = [0, 0.6]\nDstar = [0.004, 0.25]")
        for prior in ("broad", f"{folder}/own.toml"):
            fit = ("fit", f"{folder}/dwi.nii.gz", "-o", f"{folder}/maps", "--overwrite")
            with empty_cache():
                times = [run_command(*fit, "--prior", prior)[0] for _ in range(2)]
            cells = (f"{t:.1f} s, {round(t / baseline, -2):,.0f} voxels" for t in times)
            row(Path(prior).stem, *cells)


if __name__ == "__main__":
    pinned = (core, models)
    sections = {f.__name__: f for f in (*pinned, stages, sizes, command, tenfold, first)}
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
