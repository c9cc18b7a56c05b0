"""Where real liver departs from the ballistic model.

    python -m benchmarks.flow DATA_DIR

The liver's mean curve is fitted by least squares with the model, and with one assumption freed.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

import ivim_bnnet as ivim
from benchmarks.datasets import abdomen, row
from ivim_bnnet.physics.models import BLOOD_D

LIVER = 2
# What is freed, its start, and the blood's signal.
VARIANTS = {
    "nothing": ([], lambda b, c, vd: np.exp(-b * BLOOD_D - (c * vd) ** 2)),
    "Db, in 1e-3 mm²/s": ([2.0], lambda b, c, vd, db: np.exp(-b * db * 1e-3 - (c * vd) ** 2)),
    "the spread of vd²: its gamma shape": (
        [2.0],
        lambda b, c, vd, k: np.exp(-b * BLOOD_D) * (1 + (c * vd) ** 2 / k) ** -k,
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA_DIR")
    folder = parser.parse_args().data
    data, b, labels = abdomen(folder, "flow-compensated")
    scan = ivim.read_scan(folder / "abdomen" / "flow-compensated" / "dwi.nii.gz")
    c, liver = scan.acquisition.cvals, labels == LIVER
    curve = data[liver].mean(axis=0) / data[liver][:, b == 0].mean()

    row("Freed", "D", "f", "vd", "Its value", "RMS residual")
    row(*["---"] * 6)
    residuals = {}
    for name, (start, blood) in VARIANTS.items():

        def residual(x, blood=blood):
            s0, d, f, *more = x
            return curve - s0 * ((1 - f) * np.exp(-b * d * 1e-3) + f * blood(b, c, *more))

        best = least_squares(residual, [1, 1, 0.3, 1.5, *start], bounds=(0, np.inf))
        residuals[name] = best.fun
        cells = [f"{x:.2f}" for x in best.x[1:]] + [""] * (not start)
        row(name, *cells, f"{np.sqrt(np.mean(best.fun**2)):.4f}")
    repeats = scan.acquisition.repeats
    means = np.bincount(repeats, curve) / np.bincount(repeats)
    scatter = np.sqrt(np.sum((curve - means[repeats]) ** 2) / (curve.size - means.size))
    print(f"\nRepeats scatter by {scatter:.4f} of S0. Data minus model, over S0:\n")
    shells = np.unique(b)[1:]
    row("b", *(f"{value:g}" for value in shells))
    row(*["---"] * (shells.size + 1))
    for name, kind in (("compensated", c == 0), ("bipolar", c > 0)):
        row(name, *(f"{residuals['nothing'][kind & (b == s)].mean():+.3f}" for s in shells))

    fit = ivim.Estimator(scan.acquisition, model="ballistic", progress=False).fit(scan)
    medians = ", ".join(f"{n} {np.median(fit.estimate[n][liver]):.3g}" for n in ("D", "f", "vd"))
    poor = np.mean(fit.status[liver] & ivim.Status.POOR_FIT > 0)
    print(f"\nThe default fit's liver medians: {medians}. Poor fits: {poor:.0%}.")
    print(f"Samples kept: {fit.kept[liver].mean():.0%}.")


if __name__ == "__main__":
    main()
