"""Motion correction on a breathing phantom: its errors and its speed, beside elastix's.

    python -m benchmarks.motion [accuracy] [speed] [--elastix PYTHON]

PYTHON is an interpreter that has itk-elastix. Run `speed` on two quiet cores.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import ivim_bnnet as ivim
from benchmarks.baseline import against_baseline, best_times
from benchmarks.datasets import NAMES, PROTOCOLS, row
from ivim_bnnet.physics.breathing import Breathing, draw_breaths
from ivim_bnnet.physics.simulation import add_noise
from ivim_bnnet.scan import Grid, Scan
from ivim_bnnet.stages.motion import correct_motion

REPEATED = np.repeat([0.0, 10, 25, 50, 100, 200, 400, 800], 3)
SHAPE = (120, 120, 42)  # of the phantom: two layers make a slice
KEPT = slice(2, -2)  # of the slices, so that tissue enters and leaves the field of view
SEEDS = (0, 1, 2)
BREATHING = {
    "None": None,
    "One smooth pattern": Breathing(patterns=1, sliding=False, shift_mm=0),
    "Three patterns, sliding, shifts": Breathing(),
    "Those, and a phase for each slice": Breathing(slice_phases=True),
}
# The best of three: PCAMetric2 on grids of 32 and 64 mm, and PCAMetric on one of 32 mm.
ELASTIX = (
    "NumberOfResolutions=2",
    "GridSpacingSchedule=2,1",
    "ImagePyramidSchedule=2,2,1,0,1,1,1,0",
    "MaximumNumberOfIterations=250",
    "NumberOfSpatialSamples=1024",
    "FinalGridSpacingInPhysicalUnits=64",
)


def thick(layers):
    return (layers[:, :, ::2] + layers[:, :, 1::2])[:, :, KEPT] / 2


def breathing_scan(bvals, snr, breathing, seed):
    """The scan, its truth, and the voxels that lie in one organ and hold one tissue."""
    phantom = ivim.make_phantom(bvals, SHAPE, snr=1e6, vessels=True)
    rng, grid = np.random.default_rng(seed), Grid(phantom.affine @ np.diag([1, 1, 2, 1]))
    volumes = list(np.moveaxis(phantom.data, -1, 0))
    if breathing:
        spacing = Grid(phantom.affine).spacing
        breaths = draw_breaths(phantom.mask, spacing, len(bvals), breathing, rng, sublayers=2)
        volumes = [breaths.move(image, v) for v, image in enumerate(volumes)]
    sigma = phantom.sigma.mean() * 1e6 / snr
    data = add_noise(thick(np.stack(volumes, -1)), sigma, "rician", rng)
    lower, upper = (phantom.labels[:, :, start::2][:, :, KEPT] for start in (0, 1))
    truth = {name: thick(phantom.truth[name]) for name in NAMES}
    return Scan(data, bvals, grid), truth, (lower > 0) & (lower == upper)


def with_elastix(python, scan):
    """The registered scan, in which samples from outside are missing, and the CPU seconds."""
    script, spacing = Path(__file__).with_name("motion_elastix.py"), scan.grid.spacing
    with tempfile.TemporaryDirectory() as folder:
        source, target = (Path(folder) / name for name in ("in.npy", "out.npy"))
        np.save(source, scan.data)
        command = [python, script, source, target, ",".join(map(str, spacing)), *ELASTIX]
        seconds = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        data = np.load(target)
    return Scan(np.where(data == 0, np.nan, np.abs(data)), scan.acquisition, scan.grid), seconds


def errors(scan, truth, organs, motion):
    """RMSE over the mean of D and f, the coverage of f, and the share of voxels not fitted."""
    fit = ivim.Estimator(scan.acquisition, motion=motion, spatial=False).fit(scan, mask=organs)
    fitted = np.isfinite(fit.estimate["f"])
    rmse = [np.sqrt(np.mean((fit.estimate[n] - truth[n])[fitted] ** 2)) for n in NAMES[:2]]
    held = (fit.low["f"] <= truth["f"]) & (truth["f"] <= fit.high["f"])
    means = [truth[name][fitted].mean() for name in NAMES[:2]]
    return *np.divide(rmse, means), held[fitted].mean(), 1 - fitted.sum() / organs.sum()


def accuracy(elastix):
    """Errors in D / f, as means over the seeds."""
    peer = ["elastix"] * bool(elastix)
    row("Volumes", "Motion", "Uncorrected", "Corrected", *peer, "Coverage of f", "Not fitted")
    for bvals, snr in ((REPEATED, 20), (PROTOCOLS[11], 30)):
        for name, breathing in BREATHING.items():
            found = []
            for seed in SEEDS:
                scan, *known = breathing_scan(bvals, snr, breathing, seed)
                found.append([errors(scan, *known, motion) for motion in (False, True)])
                if elastix:
                    found[-1].append(errors(with_elastix(elastix, scan)[0], *known, False))
            means = np.mean(found, 0)
            cells = (f"{d:.3f} / {f:.3f}" for d, f, *_ in means)
            row(len(bvals), name, *cells, f"{means[1, 2]:.0%}", f"{means[1, 3]:.2%}")


def speed(elastix):
    """The stage alone on 144 x 144 x 21 x 104 samples, and the voxels of `curve_fit` that is."""
    row("Scan", "Seconds", "Voxels of `curve_fit`")
    for name, depth in (("Still", 0), ("Breathing", 15)):
        phantom = ivim.make_phantom(faults=ivim.Faults(breathing=depth), vessels=True)
        scan = Scan(phantom.data, phantom.acquisition, Grid(phantom.affine))
        (voxel,) = against_baseline(scan.acquisition.bvals, phantom.data[phantom.mask])
        (seconds,) = best_times(lambda scan=scan: correct_motion(scan), rounds=2)
        row(name, f"{seconds:.2f}", f"{seconds / voxel:,.0f}")
    if elastix:
        start = time.perf_counter()
        cpu = with_elastix(elastix, scan)[1]
        seconds = time.perf_counter() - start
        row(f"Breathing, elastix ({cpu:.0f} s of CPU)", f"{seconds:.0f}", f"{seconds / voxel:,.0f}")


if __name__ == "__main__":
    sections = {"accuracy": accuracy, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; default: all")
    parser.add_argument("--elastix", metavar="PYTHON")
    args = parser.parse_args()
    for name in args.sections or sections:
        print(f"\n## {name}\n\n{sections[name].__doc__}\n", flush=True)
        sections[name](args.elastix)
