"""What neighbouring voxels gain and cost: lesions, spots, every model, time and memory.

Run from the repository's root: python -m benchmarks.spatial [PART ...]
For the time on one core, put `taskset -c 0` in front.
"""

import argparse
import time
import tracemalloc
from copy import deepcopy

import numpy as np
from scipy.ndimage import gaussian_filter

import ivim_bnnet as ivim
from ivim_bnnet.physics.anatomy import LIVER
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.simulation import add_noise
from ivim_bnnet.scan import ASSUMED_VOXEL, Grid, Scan
from ivim_bnnet.stages.spatial import use_neighbours

BVALS = np.repeat([0.0, 15, 30, 60, 120, 250, 500, 800], 3)
NAMES = ("D", "f", "Dstar")
SHAPE = (96, 96, 12)
DIAMETERS = (4, 6, 9, 12, 18)  # mm
LESION = {"D": 0.7, "f": 0.5, "Dstar": 0.5}  # times the liver's; S0 is the same
TEXTURE = {"D": 0.06, "f": 0.15, "Dstar": 0.15, "S0": 0.06}


def both(acquisition, data, mask=None, **settings):
    """The voxel fit, and the same with neighbours."""
    estimators = (
        ivim.Estimator(acquisition, spatial=x, motion=False, **settings) for x in (False, True)
    )
    return [each.fit(data, mask) for each in estimators]


def liver(rng):
    def pattern():
        parts = [
            gaussian_filter(rng.normal(size=SHAPE), mm / np.array(ASSUMED_VOXEL)) for mm in (2, 8)
        ]
        return sum(part / part.std() for part in parts) / 2**0.5

    return {name: LIVER[name] * np.exp(share * pattern()) for name, share in TEXTURE.items()}


def scanned(truth, snr, rng):
    return add_noise(MODELS["biexp"].signal(BVALS, truth), LIVER["S0"] / snr, "rician", rng)


def spheres(rng):
    """The share of each voxel that is lesion, and the diameter of the nearest lesion."""
    share, size = np.zeros(SHAPE), np.zeros(SHAPE)
    cell, fine = np.array([16, 16, 6]), 4
    for number, corner in enumerate(np.ndindex(*(SHAPE // cell))):
        centre, diameter = cell / 2 + rng.uniform(-0.5, 0.5, 3), DIAMETERS[number % len(DIAMETERS)]
        axes = [(np.arange(n * fine) + 0.5) / fine - c for n, c in zip(cell, centre, strict=True)]
        squares = sum((x * mm) ** 2 for x, mm in zip(np.ix_(*axes), ASSUMED_VOXEL, strict=True))
        inside = (squares < diameter**2 / 4).reshape(np.ravel([(n, fine) for n in cell]))
        box = tuple(slice(i * n, (i + 1) * n) for i, n in zip(corner, cell, strict=True))
        share[box], size[box] = inside.mean(axis=(1, 3, 5)), diameter
    return share, size


def lesions():
    """The contrast that the maps keep, weighted by each voxel's share of lesion."""
    print("| SNR |", " | ".join(f"{mm} mm" for mm in DIAMETERS), "|")
    for snr in (10, 20, 40):
        kept, true = np.zeros((2, len(DIAMETERS), len(NAMES)))
        for seed in range(3):
            rng = np.random.default_rng(seed)
            share, size = spheres(rng)
            truth = {n: x * (1 + share * (LESION.get(n, 1) - 1)) for n, x in liver(rng).items()}
            fit = both(BVALS, scanned(truth, snr, rng))[1]
            for total, maps in ((kept, fit.estimate), (true, truth)):
                excess = np.array([maps[n] - maps[n][share == 0].mean() for n in NAMES])
                total += [(excess * share)[:, size == mm].sum(axis=1) for mm in DIAMETERS]
        cells = (" / ".join(f"{100 * x:.0f}" for x in row) for row in kept / true)
        print(f"| {snr} |", " | ".join(cells), "|", flush=True)


def coverage():
    """Of f in lesions of 20 to 60 voxels at SNR 20, by how many times its surroundings' it is."""
    factors = (0.2, 0.5, 2, 3, 5)
    print("| f, times that around |", " | ".join(map(str, factors)), "|")
    for title, slices, radii in (("One slice", 1, (2.6, 4.3)), ("3-D", 6, (2.15, 3.05))):
        rng, cells, shape = np.random.default_rng(0), [], (96, 96, slices)
        x, y, z = np.indices(shape)
        for factor in factors:
            radius = rng.uniform(*radii, (4, 4))[x // 24, y // 24]
            at = (
                np.hypot(np.hypot(x % 24 - 11.7, y % 24 - 11.2), (2 * z - 5.3) * (slices > 1))
                < radius
            )
            truth = {name: values[..., :slices] for name, values in liver(rng).items()}
            truth["f"] *= np.where(at, factor, 1) * 0.08 / LIVER["f"]
            fit = ivim.Estimator(BVALS).fit(scanned(truth, 20, rng))
            cells.append(f"{ivim.score(fit, {'f': truth['f']}, at)['f'].coverage:.0%}")
        print(f"| {title} |", " | ".join(cells), "|", flush=True)


def pseudo_diffusion():
    """The voxels' median D* in an organ whose D* is 20, over the region's value."""
    for snr in (15, 30, 60):
        rng = np.random.default_rng(0)
        truth = liver(rng)
        truth["Dstar"] *= 0.02 / LIVER["Dstar"]
        fits = both(BVALS, scanned(truth, snr, rng)[:64, :64, :6])
        rows = (ivim.region_table(fit, np.ones((64, 64, 6)))[1, "Dstar"] for fit in fits)
        print(
            f"SNR {snr}:",
            " without, and with: ".join(f"{x['median'] / x['estimate']:.2f}" for x in rows),
        )


def spots():
    """Single voxels that the voxel fit shows at 4.5 to 5.5 std: the share of that contrast kept."""
    rng = np.random.default_rng(0)
    at = np.zeros(SHAPE, bool)
    at[4::8, 4::8, 1::3] = True
    for name in ("D", "f", "S0"):
        truth = liver(rng)
        around = truth[name][at]
        reach = {"D": 0.9, "f": 1.1, "S0": 0.2}[name]
        truth[name][at] *= 1 + reach * rng.uniform(0.4, 1, at.sum()) * rng.choice(
            [-0.9, 1], at.sum()
        )
        voxels, fit = both(BVALS, scanned(truth, 20, rng))
        before, after = (f.estimate[name][at] - around for f in (voxels, fit))
        for kind, sign in (("bright", 1), ("dark", -1)):
            shown = np.abs(sign * before / voxels.std[name][at] - 5) < 0.5
            print(f"{kind} in {name}: {after[shown].sum() / before[shown].sum():.2f}", shown.sum())


def shuffled():
    """The error over the voxel fit's, where neighbours have nothing in common."""
    phantom, rng = ivim.make_phantom(BVALS, SHAPE, snr=20), np.random.default_rng(0)
    order = rng.choice(np.flatnonzero(phantom.mask), (64, 64, 6))
    truth = {name: values.ravel()[order] for name, values in phantom.truth.items()}
    cases = {"phantom": (phantom.data.reshape(-1, len(BVALS))[order], truth, "broad")}
    for prior in ("broad", "paper"):
        signals, truth = ivim.simulate(BVALS, order.size, 20, prior=prior, noise="rician")
        maps = {name: values.reshape(order.shape) for name, values in truth.items()}
        cases[f"{prior} prior"] = (signals.reshape(*order.shape, -1), maps, prior)
    for case, (data, truth, prior) in cases.items():
        fits = both(BVALS, data, prior=prior)
        print(case, *(compare(fits, truth, name, ...) for name in NAMES), sep="; ")


def compare(fits, truth, name, where):
    errors = [np.mean((f.estimate[name] - truth[name])[where] ** 2) for f in fits]
    held = [
        np.mean(((f.low[name] <= truth[name]) & (truth[name] <= f.high[name]))[where]) for f in fits
    ]
    ratio = (errors[1] / errors[0]) ** 0.5
    return f"{name} error × {ratio:.2f}, coverage {held[0]:.0%} to {held[1]:.0%}"


def models():
    """On the phantom at SNR 30."""
    twice, later = np.tile(BVALS, 2), np.repeat([0, 1], len(BVALS))
    directions = np.random.default_rng(0).normal(size=(len(twice), 3))
    protocols = {
        "kurtosis": np.append(BVALS, np.repeat([1200, 1600, 2000], 3)),
        "triexp": ivim.PUBLISHED_BVALS,
        "t2": ivim.Acquisition(twice, te=50 + 30 * later),
        "ballistic": ivim.Acquisition(twice, cvals=later * np.sqrt(0.03 * twice)),
        "tensor": ivim.Acquisition(twice, bvecs=directions / np.abs(directions).max()),
    }
    for name, model in MODELS.items():
        phantom = ivim.make_phantom(protocols.get(name, BVALS), (80, 80, 6), 30, model=name)
        scan = Scan(phantom.data, phantom.acquisition, Grid())
        fits = both(phantom.acquisition, scan, phantom.mask, model=name)
        print(name)
        for quantity in model.shown:
            print(" ", compare(fits, phantom.truth, quantity.name, phantom.labels > 0), flush=True)


def cost():
    """For each voxel with signal; the others cost next to nothing."""
    for slices in (21, 63):
        voxels = ivim.Estimator(BVALS).voxel_fit(ivim.make_phantom(BVALS, (144, 144, slices)).data)
        seconds = []
        for fit in (deepcopy(voxels) for _ in range(3)):
            start = time.perf_counter()
            use_neighbours(fit, 0.9, bool)
            seconds.append(time.perf_counter() - start)
        count = np.count_nonzero(voxels.maps.status & ivim.Status.NO_SIGNAL == 0)
        tracemalloc.start()
        use_neighbours(voxels, 0.9, bool)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{slices} slices: {min(seconds) / count * 1e6:.2f} µs a voxel, {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (lesions, coverage, pseudo_diffusion, spots, shuffled, models, cost)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for chosen in parser.parse_args().parts:
        print(f"\n{chosen}: {parts[chosen].__doc__}")
        parts[chosen]()
