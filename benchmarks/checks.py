"""How often the data checks raise a false alarm, and how often they find a planted fault.

python -m benchmarks.checks [--trials 300] [--data ../shared/data] [--seed 0]
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from ivim_bnnet.io.bvals import read_bvals
from ivim_bnnet.io.nifti import read_image
from ivim_bnnet.physics.phantom import make_phantom
from ivim_bnnet.physics.protocol import PUBLISHED_BVALS
from ivim_bnnet.physics.simulation import add_noise, simulate
from ivim_bnnet.stages.checks.findings import check_data
from ivim_bnnet.stages.checks.unlisted import unlisted_volumes

LOW = [5, 10, 15, 20, 25, 30, 40, 50, 60, 70, 80, 100, 150]
HIGH = [200, 250, 300, 400, 500, 600, 700, 800, 1000]


def protocol(rng, fewest=2):
    """4 to 104 volumes, with or without repeats and b = 0, in one of four orders."""
    if rng.random() < 0.15:
        return PUBLISHED_BVALS
    low = rng.choice(LOW if rng.random() < 0.7 else [50, 100, 150], rng.integers(fewest, 9))
    shells = np.unique(
        [
            0.0 if rng.random() < 0.85 else 5,
            *low,
            *rng.choice(HIGH, 2, replace=False),
            *rng.choice(HIGH, rng.integers(3)),
        ]
    )
    repeats = rng.choice([1, 1, 3, 6])
    bvals = np.tile(shells, repeats)
    return [bvals, np.sort(bvals), np.sort(bvals)[::-1], rng.permutation(bvals)][rng.integers(4)]


def scan(rng, bvals, snr, small=False):
    """The phantom, voxels from a prior of any model, or one uniform tissue."""
    shape = (*rng.integers(*((1, 6) if small else (16, 48)), 2), rng.integers(1, 7))
    noise, seed = rng.choice(["rician", "gaussian"]), int(rng.integers(1 << 30))
    kind = rng.integers(3)
    if kind == 0 and not small:
        return make_phantom(bvals, shape, snr, seed, noise).data
    model, prior = [
        ("biexp", "paper"),
        ("biexp", "paper"),
        ("biexp", "broad"),
        ("triexp", "broad"),
        ("kurtosis", "broad"),
    ][rng.integers(5)]
    count = int(np.prod(shape))
    clean = simulate(bvals, count if kind == 1 else 1, np.inf, model=model, prior=prior, seed=seed)
    clean = np.broadcast_to(clean.signals, (count, bvals.size)).reshape(*shape, -1)
    return add_noise(clean, 1 / snr, noise, rng)


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sound(rng, small=False):
    bvals = protocol(rng)
    return scan(rng, bvals, log_uniform(rng, 3, 1000), small), bvals


def drifting(rng):
    """Up to 5% of drift over the scan, and 1% of random gain in each volume."""
    data, bvals = sound(rng)
    gain = np.linspace(1, rng.uniform(0.95, 1.05), bvals.size) + rng.normal(0, 0.01, bvals.size)
    return data * gain, bvals


def anisotropic(rng):
    """Fibres that all run one way, as in the spinal cord, measured in three or six directions."""
    shells = np.unique(protocol(rng))
    directions = np.linalg.qr(rng.normal(size=(2, 3, 3)))[0].reshape(6, 3)[: rng.choice([3, 6])]
    bvals = np.repeat(shells, len(directions))
    along = np.tile(directions[:, 2] ** 2, shells.size)
    return scan(rng, bvals * (0.5 + 1.5 * along), log_uniform(rng, 5, 200)), bvals


def with_fault(fault, source):
    def make(rng):
        data, bvals = source(rng)
        data = np.array(data, np.float32)
        changed = fault(rng, data, bvals, data[..., rng.integers(bvals.size)])
        return data, bvals if changed is None else changed

    return make


def usual(rng):
    bvals = protocol(rng, fewest=5)
    return scan(rng, bvals, log_uniform(rng, 10, 200)), bvals


def abdomen(rng):
    bvals = protocol(rng, fewest=5)
    return make_phantom(bvals, (40, 40, 5), log_uniform(rng, 10, 200), rng.integers(99)).data, bvals


def scaled(factor):
    return lambda rng, data, bvals, volume: np.copyto(volume, volume * factor)


def scrambled(rng, data, bvals, volume):
    volume[...] = rng.permutation(volume.ravel()).reshape(volume.shape)


def slice_lost(rng, data, bvals, volume):
    volume[:, :, volume.shape[2] // 2] *= 0.1


def ends_swapped(rng, data, bvals, volume):
    order = np.arange(bvals.size)
    order[[bvals.argmin(), bvals.argmax()]] = bvals.argmax(), bvals.argmin()
    return bvals[order]


def rounded(rng):
    low = (
        [0, 5, 10, 20, 30, 40, 70]
        if rng.random() < 0.5
        else np.unique([0, 10, 20, *rng.choice(LOW, 5)])
    )
    bvals = np.repeat([*low, 200, 400, 800.0], rng.choice([1, 1, 3]))
    bvals = bvals if rng.random() < 0.7 else rng.permutation(bvals)
    return scan(rng, bvals, log_uniform(rng, 10, 200)), np.round(bvals / 50) * 50


def in_bvec(rng):
    data, bvals = usual(rng)
    bvecs = np.outer(np.sqrt(bvals / bvals.max()), [0.6, 0.8, 0])
    return data, np.where(bvals > 0, bvals.max(), 0), bvecs


def with_dropouts(rng):
    """Up to 90% lost, in smooth patches and whole slices of most weighted volumes."""
    data, bvals = abdomen(rng)
    x, y = np.indices(data.shape[:2])
    for volume, z in np.ndindex(bvals.size, data.shape[2]):
        for _ in range(rng.poisson(1.5 * np.sqrt(bvals[volume] / 800))):
            (cx, cy), width = (
                rng.uniform(8, 32, 2),
                rng.choice([3, 5, 8, 99], p=[0.4, 0.3, 0.25, 0.05]),
            )
            patch = np.exp(-((((x - cx) ** 2 + (y - cy) ** 2) / width**2) ** 2))
            data[:, :, z, volume] *= 1 - rng.uniform(0.3, 0.9) * patch
    return data, bvals


def two_series(rng, fault):
    """The higher b-values are a second series, with a b = 0 of its own."""
    shells = np.unique([0, *protocol(rng, fewest=5)])
    cut = rng.integers(2, shells.size - 1)
    bvals = np.repeat([*shells[:cut], 0, *shells[cut:]], repeats := rng.choice([1, 1, 3]))
    data = scan(rng, bvals, log_uniform(rng, 10, 200))
    data[..., cut * repeats :] *= fault
    return data, bvals


def gain_step(rng):
    return two_series(rng, rng.uniform(1.12, 2) ** rng.choice([-1, 1]))


def two_echoes(rng):
    """One after the other, or in turns."""
    data, bvals = usual(rng)
    later = data * rng.uniform(0.4, 0.8) * rng.normal(1, 0.05, (*data.shape[:3], 1))
    axis = rng.choice([-1, -2])
    data = np.stack([data, later], axis).reshape(*data.shape[:3], -1)
    return data, np.stack([bvals, bvals], axis).ravel()


def own_maximum(rng, data, bvals, volume):
    data[...] = np.round(4095 * data / data.max(axis=(0, 1, 2)))


def own_slopes(rng, data, bvals, volume):
    data *= rng.uniform(0.5, 2, bvals.size)


def wrapped(rng, data, bvals, volume):
    """5% to 30% of the tissue is too bright for its type."""
    peaks = data.max(axis=-1)
    limit = np.quantile(peaks[peaks > peaks.mean()], rng.uniform(0.7, 0.95))
    top, kind = [(2**15, np.int16), (2**16, np.uint16)][rng.integers(2)]
    data[...] = np.round(data.clip(0) / limit * top).astype(np.int64).astype(kind)


def unlisted(rng, kind):
    """A scan with 0% to 1% of random gain, its b-values but one, and the volume without."""
    data, bvals = abdomen(rng)
    data = data * rng.normal(1, rng.uniform(0, 0.01), bvals.size)
    if kind == "an ADC map":
        ratio = data[..., bvals.argmin()] / data[..., bvals.argmax()]
        adc = 1e6 * np.log(np.abs(ratio)).clip(0) / np.ptp(bvals)
        return np.concatenate([data, adc[..., None]], -1), np.append(bvals, -1), bvals.size
    return data, bvals, bvals.argmin() if kind == "the lowest b" else rng.integers(bvals.size)


def count_unlisted(trials, seed):
    print(
        "\n| Not in the list | Named | No number given | Another volume named |\n|---|---|---|---|"
    )
    for kind in ("an ADC map", "the lowest b", "any volume"):
        counts = Counter()
        for trial in range(trials):
            data, bvals, volume = unlisted(np.random.default_rng([seed, trial]), kind)
            given = np.delete(bvals, volume)
            found = unlisted_volumes(data, given)
            # A repeat of the volume is as good as the volume.
            counts[None if found is None else np.array_equal(np.delete(bvals, found), given)] += 1
        print(
            f"| {kind} | {' | '.join(f'{counts[k] / trials:.1%}' for k in (True, None, False))} |"
        )


ORDER_FAULTS = {
    "b-values shuffled": lambda rng, data, bvals, volume: rng.permutation(bvals),
    "b-values shifted by one": lambda rng, data, bvals, volume: np.roll(bvals, 1),
    "lowest and highest b swapped": ends_swapped,
}
VOLUME_FAULTS = {f"one volume × {factor:g}": scaled(factor) for factor in (0.3, 1.5, 3)}


def cases(folder):
    yield "sound, SNR 3 to 1000", None, sound
    yield "sound, 1 to 150 voxels", None, lambda rng: sound(rng, small=True)
    yield "sound, with drift", None, drifting
    yield "sound, anisotropic", None, anisotropic
    yield "sound, with dropouts", None, with_dropouts
    yield "a step in gain", "gain", gain_step
    yield "two echoes joined", "gain", two_echoes
    yield "each volume scaled to its maximum", "scaling", with_fault(own_maximum, abdomen)
    yield "each volume scaled at random", "scaling", with_fault(own_slopes, abdomen)
    yield "overflow", "overflow", with_fault(wrapped, abdomen)
    yield "low b-values rounded to 50", "rounded", rounded
    yield "b-values in .bvec lengths", "bvec", in_bvec
    for kind, faults in (("order", ORDER_FAULTS), ("corrupt", VOLUME_FAULTS)):
        for name, fault in faults.items():
            yield name, kind, with_fault(fault, usual)
    yield "one volume scrambled", "corrupt", with_fault(scrambled, abdomen)
    yield "one slice of one volume lost", None, with_fault(slice_lost, abdomen)
    if not folder.is_dir():
        return
    paths = sorted(folder.glob("abdomen/volunteer*/dwi.nii.gz"))
    scans = [(read_image(p).data, read_bvals(p.with_name("dwi.bval"))) for p in paths]

    def real(rng):
        """A shorter protocol made of a volunteer's volumes, in their order."""
        data, bvals = scans[rng.integers(len(scans))]
        shells = np.unique(bvals) if rng.random() < 0.5 else [0, 50, 100, 200, 300, 400, 500]
        repeats = rng.choice([1, 3, 6, 12])
        each = [rng.choice(np.flatnonzero(bvals == b), repeats, replace=False) for b in shells]
        return data[..., np.sort(each, axis=None)], bvals[np.sort(each, axis=None)]

    yield "volunteers, 7 to 108 volumes", None, real
    yield "volunteers, shuffled", "order", with_fault(ORDER_FAULTS["b-values shuffled"], real)
    for factor in (0.3, 3):
        yield f"volunteers, one volume × {factor:g}", "corrupt", with_fault(scaled(factor), real)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    args = parser.parse_args()
    print("| Scan | Refused | Only warned | Passed | Cause named first |\n|---|---|---|---|---|")
    for name, kind, make in cases(args.data):
        counts = Counter()
        for trial in range(args.trials):
            data, bvals, *bvecs = make(np.random.default_rng([args.seed, trial]))
            found = check_data(data, bvals, bvecs=bvecs[0] if bvecs else None)
            counts["passed" if not found else "refused" if found[0].clear else "warned"] += 1
            counts["named"] += bool(found) and found[0].kind == kind
        shares = [f"{counts[key] / args.trials:.1%}" for key in ("refused", "warned", "passed")]
        named = f"{counts['named'] / args.trials:.1%}" if kind else ""
        print(f"| {name} | {' | '.join(shares)} | {named} |", flush=True)
    count_unlisted(args.trials, args.seed)


if __name__ == "__main__":
    main()
