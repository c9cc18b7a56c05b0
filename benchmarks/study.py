"""Time per scan and peak memory of `ivim-bnnet study` for 4 and 40 scans, with a warm cache."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from ivim_bnnet import PUBLISHED_BVALS, Grid
from ivim_bnnet.io.nifti import write_image
from ivim_bnnet.physics.phantom import make_phantom


def make_study(root, count, shape, protocols):
    """One phantom under `count` names, with its regions. Each has b-values of its own.

    With `protocols`, each also lacks other volumes.
    """
    phantom = make_phantom(shape=shape)
    grid = Grid(phantom.affine)
    write_image(root / "dwi.nii.gz", phantom.data, grid)
    write_image(root / "dseg.nii.gz", phantom.labels, grid)
    rng = np.random.default_rng(0)
    for number, name in enumerate(labels(count)):
        for top, suffix in (("bids", "dwi"), ("regions", "dseg")):
            (root / top / name / "dwi").mkdir(parents=True)
            os.link(root / f"{suffix}.nii.gz", root / top / name / f"dwi/{name}_{suffix}.nii.gz")
        jitter = rng.uniform(0.995, 1.005, PUBLISHED_BVALS.size)
        stem, kept = root / "bids" / name / f"dwi/{name}_dwi", np.ones(jitter.size, bool)
        if protocols:
            values = np.unique(PUBLISHED_BVALS)
            kept = ~np.isin(PUBLISHED_BVALS, rng.choice(values[1:-1], number % 7, replace=False))
            kept &= (rng.random(kept.size) < 0.8) | (PUBLISHED_BVALS == 0)
            stem.with_suffix(".nii.gz").unlink()
            write_image(stem.with_suffix(".nii.gz"), phantom.data[..., kept], grid)
        np.savetxt(stem.with_suffix(".bval"), (PUBLISHED_BVALS * jitter)[kept])


def labels(count):
    return [f"sub-{number:03}" for number in range(count)]


def run(root, count, level):
    """Seconds in all, peak memory in MB, and the seconds of each scan that was fitted."""
    command = [sys.executable, "-m", "ivim_bnnet", "study", root / "bids", root / f"out{count}"]
    command += [level, "--derivatives", root / "regions", "--participant-label", *labels(count)]
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(said)
    each = [float(seconds) for seconds in re.findall(r"fitted in ([\d.]+) s", said)]
    return time.perf_counter() - start, usage.ru_maxrss / 1024, each


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=(96, 96, 12))
    parser.add_argument("--scans", type=int, nargs="+", default=(4, 40))
    parser.add_argument("--protocols", action="store_true", help="another one for each scan")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts at its parent's
            pool.submit(make_study, root, max(args.scans), args.shape, args.protocols).result()
        run(root, 1, "participant")  # compiles, if that is still to do
        print(f"Scans of {' × '.join(map(str, args.shape))} × {PUBLISHED_BVALS.size}")
        print("scans  in all  a scan  median after the first  peak memory  nothing to do   group")
        for count in args.scans:
            seconds, memory, each = run(root, count, "participant")
            again, group = (run(root, count, level)[0] for level in ("participant", "group"))
            print(
                f"{count:5} {seconds:5.1f} s {seconds / count:5.2f} s {np.median(each[1:]):21.2f} s"
                f" {memory:9.0f} MB {again:12.1f} s {group:5.1f} s"
            )


if __name__ == "__main__":
    main()
