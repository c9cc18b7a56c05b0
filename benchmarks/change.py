"""How well `compare` finds a change, and how often it finds one where there is none.

Run from the repository's root: python -m benchmarks.change [PART ...]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy.ndimage import binary_dilation

import ivim_bnnet as ivim
from benchmarks import datasets
from benchmarks.speed import run_command
from ivim_bnnet.analysis.change.alignment import take
from ivim_bnnet.physics.anatomy import LESION

BVALS = np.repeat([0.0, 15, 30, 60, 120, 250, 500, 800], 3)
NAMES = ("D", "f", "Dstar")
SHAPE = (112, 112, 18)


def visit(seed, later=None, shape=SHAPE, faults=None, **settings):
    """The phantom at SNR 25, and its fit."""
    phantom = ivim.make_phantom(BVALS, shape, 25, seed, faults=faults, vessels=True, visit=later)
    scan = ivim.Scan(phantom.data, BVALS, ivim.Grid(phantom.affine))
    return phantom, ivim.Estimator(BVALS, **settings).fit(scan)


def called(change, name, where=...):
    found = change.direction[name][where]
    return np.mean(found[np.isfinite(found)] != 0)


def blocks(labels):
    """Parts of the organs, of 8 × 8 × 2 voxels."""
    x, y, z = np.indices(labels.shape)
    numbers = (labels > 0) * (labels + 8 * (x // 8 + 100 * (y // 8) + 10_000 * (z // 2)))
    return np.where(np.bincount(numbers.ravel())[numbers] >= 40, numbers, 0)


def holding_zero(table, name):
    rows = [row for row in table if row["parameter"] == name and row["voxels"]]
    return [row["low"] <= 0 <= row["high"] for row in rows]


def show(title, shares):
    print(f"{title}:", " / ".join(f"{100 * x:.2f}" for x in shares), "%", flush=True)


def unchanged(_):
    """Other noise, dropouts, breathing and position, and no true change."""
    faults, later = ivim.Faults(dropouts=0.5, breathing=12), ivim.SecondVisit(lesion=0)
    first, before = visit(1, faults=faults)
    change = ivim.compare_fits(before, visit(2, later, faults=faults)[1])
    show("Voxels called changed", (called(change, name) for name in NAMES))
    for title, labels in (("Blocks", blocks(first.labels)), ("Organs", first.labels)):
        table = change.region_table(labels)
        show(f"{title} that hold zero", (np.mean(holding_zero(table, name)) for name in NAMES))


def lesion(_):
    """A 30 mm lesion whose D rises by a third, in a body that moved by 10 mm and was deformed."""
    (first, before), later = visit(3), ivim.SecondVisit()
    change, inside = ivim.compare_fits(before, visit(4, later)[1]), first.labels == LESION
    others = np.isfinite(change.estimate["D"]) & ~inside
    show(
        "Found in the lesion, and elsewhere",
        (np.mean(change.direction["D"][inside] > 0), called(change, "D", others)),
    )
    # The usual method, with our alignment: a threshold that holds 95% of unchanged tissue.
    old, new = (visit(*each, method="lsq")[1].estimate["D"] for each in ((3,), (4, later)))
    rise = take(new, change.alignment.places) - old
    healthy = (first.labels > 0) & ~binary_dilation(inside)
    for limit in (np.nanquantile(np.abs(rise[healthy]), 0.95), 0.4e-3):
        show(
            f"Least squares, beyond {limit:.2g}",
            (np.mean(rise[inside] > limit), np.mean(np.abs(rise[others]) > limit)),
        )


def volunteers(folder):
    """The breath-holds at two diffusion times as two visits."""
    for name in ("volunteer1", "volunteer2", "volunteer3"):
        data, bvals, labels = datasets.abdomen(folder, name)
        time = np.loadtxt(folder / "abdomen" / name / "volumes.tsv", skiprows=1, usecols=1)
        change = ivim.compare_fits(
            *(ivim.Estimator(bvals[time == t]).fit(data[..., time == t]) for t in (70, 100))
        )
        show(f"{name}, voxels called changed", (called(change, x) for x in NAMES))
        table = change.region_table(labels)
        show("  organs that hold zero", (np.mean(holding_zero(table, x)) for x in NAMES))


def speed(_):
    """The command on two scans of 144 × 144 × 21, with regions and the report."""
    with tempfile.TemporaryDirectory() as at:
        run_command("simulate", "-o", at, "--two-visits", "--vessels", "--bval", *BVALS)
        for name in ("before", "after"):
            run_command("fit", f"{at}/{name}/dwi.nii.gz", "-o", f"{at}/{name}-maps", "--no-report")
        words = f"{at}/before-maps", f"{at}/after-maps", "--rois", f"{at}/before/rois.nii.gz"
        print("{:.1f} s, {:.2f} GB".format(*run_command("compare", *words, "-o", f"{at}/change")))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (unchanged, lesion, volunteers, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    args = parser.parse_args()
    for chosen in args.parts:
        print(f"\n{chosen}: {parts[chosen].__doc__}")
        parts[chosen](args.data)
