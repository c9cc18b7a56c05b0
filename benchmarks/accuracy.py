"""Error and coverage of the methods, in simulation and on public data. Prints Markdown tables.

Run from the repository's root: python -m benchmarks.accuracy [SECTION ...] [--data FOLDER]
"""

import argparse
from itertools import product
from pathlib import Path
from statistics import NormalDist

import numpy as np

import ivim_bnnet as ivim
from benchmarks import datasets
from benchmarks.datasets import NAMES, PROTOCOLS, row
from benchmarks.exact import exact_posterior
from ivim_bnnet.analysis.baseline import curve_fit_baseline
from ivim_bnnet.methods.bnnet import ENOUGH, network_attempts
from ivim_bnnet.methods.contract import Problem
from ivim_bnnet.networks.calibrated.store import shipped
from ivim_bnnet.numerics.design import make_condenser
from ivim_bnnet.numerics.sums import Samples

PUBLISHED = ivim.PUBLISHED_BVALS


def each(values, form):
    return " / ".join(format(value, form) for value in values)


def coverage(scores, names=NAMES):
    return each((100 * scores[name].coverage for name in names), ".1f")


def osipi_scores(estimator, truth, snr, noise, draws=300):
    """RMSE / true value averaged over the tissues, and coverage, for D, f and D*.

    `folded` is the noise behind OSIPI's published errors: |signal + Gaussian noise|.
    """
    rng = np.random.default_rng(snr)
    truth = {name: np.repeat(truth[name][:, None], draws, axis=1) for name in NAMES}
    clean = estimator.model.signal(estimator.bvals, truth)
    real, imaginary = rng.normal(0, 1 / snr, (2, *clean.shape))
    fit = estimator.fit(np.hypot(clean + real, imaginary * (noise == "rician")))
    errors = [np.sqrt(((fit.estimate[n] / truth[n] - 1) ** 2).mean(axis=1)).mean() for n in NAMES]
    return np.array(errors), ivim.score(fit, truth)


def split_halves(folder, name, noise="auto", seed=0):
    """(3, 3, voxels), for D, f and D*: the gap between halves, its std, and `curve_fit`'s gap."""
    data, bvals, labels = datasets.abdomen(folder, name)
    volumes = datasets.halves(bvals, np.random.default_rng(seed))
    curves = [data[labels > 0][:, half] for half in volumes]
    estimator = ivim.Estimator(bvals[volumes[0]], noise=noise)
    one, two = (estimator.fit(half) for half in curves)
    first, second = (curve_fit_baseline(estimator.bvals, half).estimate for half in curves)
    gaps = [
        (one.estimate[n] - two.estimate[n], np.hypot(one.std[n], two.std[n]), first[n] - second[n])
        for n in NAMES
    ]
    return np.swapaxes(gaps, 0, 1)


def agreement(gaps):
    """The share of halves that agree within 90%, and their scatter over that of `curve_fit`."""
    gap, std, baseline = gaps
    agree = np.abs(gap) <= NormalDist().inv_cdf(0.95) * std
    return agree.mean(axis=1), gap.std(axis=1) / np.nanstd(baseline, axis=1)


def share_no_worse(estimator, signals):
    """The share of voxels where the residual is at most 0.1% above that of `curve_fit`."""
    theirs = curve_fit_baseline(estimator.bvals, signals).estimate
    curves = estimator.fit(signals).predict(), estimator.model.signal(estimator.bvals, theirs)
    ours, baseline = (((curve - signals) ** 2).sum(axis=1) for curve in curves)
    return 1 - np.mean(ours > 1.001 * baseline)


def limit(_):
    row("SNR", "Exact RMSE", "bnnet / exact", "bnnet covers, %", "bayes / exact", "bayes covers, %")
    options = {"prior": "paper", "noise": "gaussian"}
    estimators = [ivim.Estimator(PUBLISHED, method=m, **options) for m in ("bnnet", "bayes")]
    for snr in (5, 20, 50):
        signals, truth = ivim.simulate(PUBLISHED, 5000, snr, seed=snr)
        errors = exact_posterior(PUBLISHED, signals)[0] - [truth[name] for name in NAMES]
        best = np.sqrt((errors**2).mean(axis=1))
        cells = []
        for estimator in estimators:
            scores = ivim.score(estimator.fit(signals), truth)
            cells += [each([scores[n].rmse for n in NAMES] / best, ".3f"), coverage(scores)]
        row(snr, each(best * [1e3, 1, 1], ".3g"), *cells)


def protocols(_):
    snrs = (5, 50, 2000)
    row("Volumes", *(f"SNR {snr}" for snr in snrs))
    for name, bvals in {**PROTOCOLS, "104, jittered and shuffled": datasets.JITTERED}.items():
        estimator = ivim.Estimator(bvals, prior="paper", noise="gaussian")
        row(name, *(coverage(ivim.accuracy(estimator, s, voxels=10000, seed=s)) for s in snrs))


def rician(_):
    row("SNR", "Bias of D", "With Gaussian noise assumed", "Covers, %")
    for snr in (5, 10, 20, 50):
        signals, truth = ivim.simulate(PUBLISHED, 10000, snr, noise="rician", seed=snr)
        fits = (ivim.Estimator(PUBLISHED, noise=n).fit(signals) for n in ("auto", "gaussian"))
        scores = [ivim.score(fit, truth) for fit in fits]
        row(snr, *(f"{s['D'].bias / truth['D'].mean():+.1%}" for s in scores), coverage(scores[0]))


def osipi(folder):
    bvals, truth, signals = datasets.osipi_tissues(folder)
    default, gaussian = ivim.Estimator(bvals), ivim.Estimator(bvals, noise="gaussian")
    row("SNR", "Best", "Median", "Default", "Covers, %", "Rician data", 'noise="gaussian"')
    for snr in (10, 30, 100):
        published = datasets.osipi_errors(folder, snr)
        errors, scores = osipi_scores(default, truth, snr, "folded")
        others = (
            osipi_scores(e, truth, snr, n)[0] for e, n in ((default, "rician"), (gaussian, ""))
        )
        first = (published.min(axis=0), np.median(published, axis=0), errors)
        row(
            snr,
            *(each(e, ".3f") for e in first),
            coverage(scores),
            *(each(e, ".3f") for e in others),
        )
    estimate = default.fit(signals).estimate
    print(f"generic.json: f within {np.abs(estimate['f'] - truth['f']).max():.4f},", end=" ")
    print(f"D within {np.abs(estimate['D'] / truth['D'] - 1).max():.2%}")


OFF = {"robust": False, "motion": False, "spatial": False}


def faults(_):
    """The phantom at SNR 20 with 24 volumes, in its organs."""
    bvals = np.repeat([0.0, 10, 25, 50, 100, 200, 400, 800], 3)
    each_fault = {
        "none": {},
        "8 coils": {"coils": 8},
        "dropouts": {"dropouts": 0.6},
        "shared errors": {"shared": 0.04},
        "breathing": {"breathing": 15},
    }
    each_fault["all"] = {k: v for fault in each_fault.values() for k, v in fault.items()}
    row("Fault", "All stages off", "`spatial=False`", "Default")
    for name, fault in each_fault.items():
        scan = ivim.make_phantom(
            bvals, (112, 112, 16), 20, faults=ivim.Faults(**fault), vessels=True
        )
        image, organs, cells = (
            ivim.Scan(scan.data, bvals, ivim.Grid(scan.affine)),
            scan.labels > 0,
            [],
        )
        for options in (OFF, {"spatial": False}, {}):
            fit = ivim.Estimator(bvals, **options).fit(image, scan.mask)
            scores = ivim.score(fit, scan.truth, organs)
            errors = (100 * scores[n].rmse / scan.truth[n][organs].mean() for n in NAMES)
            covered = (100 * scores[n].coverage for n in NAMES)
            cells.append(f"{each(errors, '.0f')} ({each(covered, '.0f')})")
        row(name, *cells)


def real(folder):
    """Each volunteer's breath-holds at two diffusion times serve as two scans."""
    row("", "Pancreas D", "Voxel wCV, %", "Voxels agree, %", "Region wCV, %", "Regions agree, %")
    for title, options in (
        ("All stages off", OFF),
        ("`spatial=False`", {"spatial": False}),
        ("Default", {}),
    ):
        pancreas, voxels, regions = [], [], []
        for name in ("volunteer1", "volunteer2", "volunteer3"):
            data, bvals, labels = datasets.abdomen(folder, name)
            whole = ivim.Estimator(bvals, **options).fit(data)
            pancreas.append(1e3 * ivim.region_table(whole, labels)[1, "D"]["estimate"])
            time = np.loadtxt(folder / "abdomen" / name / "volumes.tsv", skiprows=1, usecols=1)
            fits = [
                ivim.Estimator(bvals[time == t], **options).fit(data[..., time == t])
                for t in (70, 100)
            ]
            masks = {str(k): labels == k for k in range(1, 5) if np.sum(labels == k) >= 10}
            tables, ends = (
                [ivim.region_table(fit, masks) for fit in fits],
                ("estimate", "low", "high"),
            )
            voxels.append(
                [[[getattr(f, e)[n][labels > 0] for n in NAMES] for e in ends] for f in fits]
            )
            regions.append(
                [[[[t[k, n][e] for k in masks] for n in NAMES] for e in ends] for t in tables]
            )
        row(
            title,
            ", ".join(f"{d:.2f}" for d in pancreas),
            *_repeatability(voxels),
            *_repeatability(regions),
        )


def _repeatability(subjects):
    """From (2 scans, value and interval, parameters, items) for each subject."""
    (a, a_low, a_high), (b, b_low, b_high) = np.concatenate(subjects, axis=-1)
    wcv = np.sqrt(np.mean((a - b) ** 2 / 2, axis=1)) / np.mean((a + b) / 2, axis=1)
    agree = (b - a <= np.hypot(a_high - a, b - b_low)) & (a - b <= np.hypot(a - a_low, b_high - b))
    return each(100 * wcv, ".0f"), each(100 * agree.mean(axis=1), ".0f")


def lsq(_):
    row("Volumes", "SNR 5", "SNR 20", "SNR 100")
    for count in (6, 18, 104):
        bvals = PROTOCOLS[count]
        scans = (ivim.simulate(bvals, 2000, s, prior="broad", seed=s).signals for s in (5, 20, 100))
        row(
            count, *(f"{share_no_worse(ivim.Estimator(bvals, method='lsq'), s):.2%}" for s in scans)
        )


def models(_):
    row("Model", "Parameters", "SNR 20", "SNR 50")
    for model, bvals in datasets.MODEL_PROTOCOLS.items():
        estimator = ivim.Estimator(bvals, model=model)
        names = [q.name for q in estimator.model.shown[:-1]]
        scores = (ivim.accuracy(estimator, snr, voxels=10000, seed=snr) for snr in (20, 50))
        row(model, " / ".join(names), *(coverage(s, names) for s in scores))


def effective_sizes(estimator, network, signals):
    """Of the passes alone. A later attempt would hide a network that proposes badly."""
    given = estimator.acquisition, estimator.model, estimator.prior
    problem = Problem(*given, "rician", estimator.settings, False)
    condense = make_condenser(*given, floor=True)
    return network_attempts(problem, condense, network)[0].run(*condense(Samples(signals)))[1]


def proposals(_):
    row("Volumes", "SNR", "Median effective sample size", "Voxels that need a second attempt")
    for count, snr in product((6, 18, 104), (10, 50, 2000)):
        estimator = ivim.Estimator(PROTOCOLS[count])
        signals, _ = ivim.simulate(PROTOCOLS[count], 10000, snr, noise="rician")
        sizes = effective_sizes(estimator, shipped(estimator.model), signals)
        row(count, snr, f"{np.median(sizes):.0f}", f"{np.mean(sizes < ENOUGH):.1%}")


if __name__ == "__main__":
    sections = {
        f.__name__: f
        for f in (faults, limit, protocols, rician, osipi, real, lsq, models, proposals)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; default: all")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    args = parser.parse_args()
    for section in args.sections or sections:
        print(f"\n## {section}")
        sections[section](args.data)
