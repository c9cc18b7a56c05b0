"""The accelerator at its full size: accuracy, simulation and synthesis.

    python benchmarks/fpga.py [accuracy] [simulate] [synthesise] [--lanes N] [-o DIR]

The volunteers' scans have 150 volumes. The network is trained for 104 of them, evenly spread, so
that real voxels meet the published size.
"""

import argparse
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np

import ivim_bnnet as ivim
from ivim_bnnet.fpga.calibration import calibrate
from ivim_bnnet.fpga.generate import generate, write_design
from ivim_bnnet.fpga.model import compare_with_float, encode
from ivim_bnnet.fpga.schedule import make_schedule
from ivim_bnnet.fpga.vectors import extreme_samples
from ivim_bnnet.fpga.verilator import simulator
from ivim_bnnet.io.bvals import read_bvals
from ivim_bnnet.networks.published.network import normalise
from ivim_bnnet.networks.published.recipe import Recipe
from ivim_bnnet.networks.published.training import cached_published

VOLUMES = np.linspace(0, 149, 104).round().astype(int)


def fixed_for(bvals):
    return calibrate(cached_published(bvals, Recipe()))


def voxels(scan, mask=None, image="dwi.nii.gz"):
    """The signals inside a mask, or of every voxel that is not empty."""
    data = nib.load(scan / image).get_fdata()
    inside = nib.load(scan / mask).get_fdata() > 0 if mask else True
    return data[inside & (data.max(axis=-1) > 0)]


def abdomen(data, mask=None):
    """The b-values, and the three volunteers' signals."""
    scans = sorted((data / "abdomen").glob("volunteer*"))
    signals = np.vstack([voxels(scan, mask) for scan in scans])
    return read_bvals(scans[0] / "dwi.bval")[VOLUMES], signals[:, VOLUMES]


def some(signals, count):
    return np.random.default_rng(0).permutation(signals)[:count]


def accuracy(args):
    cord, paper = args.data / "spinal-cord", ivim.PUBLISHED_BVALS
    cases = {
        "Abdomen, organs": abdomen(args.data, "rois.nii.gz"),
        "Abdomen, whole slices with air": abdomen(args.data),
        "Spinal cord, in its mask": (
            read_bvals(cord / "bval_rl.txt"),
            voxels(cord, "cord_seg_dilated.nii.gz", "dwi_rl.nii.gz"),
        ),
        "Simulated, SNR 5": (paper, ivim.simulate(paper, 2000, snr=5).signals),
        "Simulated, SNR 50": (paper, ivim.simulate(paper, 2000, snr=50).signals),
    }
    print(
        "| Voxels | Inputs | Count | Within both | Mean, 99th percentile | Std, 99th percentile |"
    )
    for name, (bvals, signals) in cases.items():
        inputs = normalise(some(signals, 2000), bvals)[0]
        errors = compare_with_float(fixed_for(bvals), inputs)
        mean, std = np.percentile(errors, 99, axis=1)
        sizes = f"{bvals.size} | {len(inputs):,}"
        print(f"| {name} | {sizes} | {errors.within():.2%} | {mean:.3f} std | {std:.1%} |")


def simulate(args):
    bvals, organs = abdomen(args.data, "rois.nii.gz")
    real = np.vstack([some(organs, 150), some(abdomen(args.data)[1], 50)])
    fixed = fixed_for(bvals)
    samples = np.vstack([encode(fixed, normalise(real, bvals)[0]), extreme_samples(fixed)])
    schedule = make_schedule(fixed, args.lanes)
    with tempfile.TemporaryDirectory() as folder:
        write_design(fixed, schedule, Path(folder))
        with simulator(fixed, schedule, Path(folder)) as bench:
            result = bench.verify(samples)
    print(
        f"Bit for bit on {len(real)} real and {len(samples) - len(real)} extreme voxels: {result}"
    )


def synthesise(args):
    fixed = fixed_for(ivim.PUBLISHED_BVALS)
    parts = args.part or ["ecp5", "ultrascale"]
    generate(fixed, args.output, lanes=args.lanes, verify=True, parts=parts, overwrite=True)
    print((args.output / "datasheet.md").read_text(encoding="utf-8"))


if __name__ == "__main__":
    steps = {step.__name__: step for step in (accuracy, simulate, synthesise)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"of {', '.join(steps)}")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--lanes", type=int, default=64)
    parser.add_argument("--part", action="append", choices=["ecp5", "ultrascale"])
    parser.add_argument("-o", "--output", type=Path, default=Path("out/fpga"))
    args = parser.parse_args()
    if unknown := set(args.steps) - set(steps):
        parser.error(f"unknown step: {', '.join(unknown)}")
    for name in args.steps or steps:
        steps[name](args)
