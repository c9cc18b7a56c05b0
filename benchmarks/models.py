"""How often the comparison of models is right, in regions drawn from each model's prior.

Run from the repository's root: python -m benchmarks.models
"""

import numpy as np
from scipy.ndimage import gaussian_filter

import ivim_bnnet as ivim
from ivim_bnnet.analysis.regions.models import model_table
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.priors import draw_units, resolve_prior, values_at

BVALS = np.repeat([0.0, 5, 10, 20, 40, 70, 100, 200, 400, 600, 800, 1000], 3)
RIVALS = ("adc", "biexp", "kurtosis", "triexp", "freewater")
SIDE, ACROSS, SLICES = 12, 5, 4  # a region's voxels across, and the regions


def mosaic(seed, faults, snr=50):
    """An image of square regions in air, their labels, and the model of each."""
    rng, count = np.random.default_rng(seed), ACROSS**2 * SLICES
    names, curves = rng.permutation(np.resize(RIVALS, count)), [0 * BVALS]
    for model in map(MODELS.get, names):
        prior = resolve_prior("broad", model)
        tissue = dict(zip(prior, values_at(prior, draw_units(model, prior, 1, rng)), strict=True))
        curves.append(model.signal(BVALS, tissue)[0])
    labels = np.arange(1, count + 1).reshape(ACROSS, ACROSS, SLICES).repeat(SIDE, 0).repeat(SIDE, 1)
    labels = np.pad(labels, ((8, 8), (8, 8), (0, 0)))
    signal = np.array(curves)[labels]
    if faults:
        gain, lost = (
            gaussian_filter(rng.normal(size=signal.shape), (6, 6, 0, 0)) for _ in range(2)
        )
        signal *= 1 + 0.03 * gain / gain.std()
        signal *= np.where(lost / lost.std() > 2.5 - np.sqrt(BVALS / 1000), 0.5, 1)
    return np.abs(signal + rng.normal(0, 1 / snr, (*signal.shape, 2)) @ [1, 1j]), labels, names


def judged(data, labels, names):
    """By region: whether a model has a probability above 0.9, and whether the likeliest is right.
    Then, for the `biexp` regions, whether they are told to use another."""
    table = ivim.region_table(ivim.Estimator(BVALS, spatial=False).fit(data, labels), labels)
    models, regions = (
        model_table(table.curves, list(table.pooled), RIVALS),
        range(1, len(names) + 1),
    )
    chances = np.array([[models[r, name]["probability"] for name in RIVALS] for r in regions])
    told = {int(row["region"]) for row in table if "--model" in row["note"]}
    noted = np.isin(regions, list(told))[names == "biexp"]
    return chances.max(axis=1) > 0.9, np.array(RIVALS)[chances.argmax(axis=1)] == names, noted


if __name__ == "__main__":
    print("| Scan | Regions above 0.9 | Of those, right | `biexp` regions with a note |")
    for faults, title in enumerate(("Sound", "Dropouts and shared errors")):
        found = (judged(*mosaic(seed, faults)) for seed in range(1, 5))
        sure, right, noted = map(np.concatenate, zip(*found, strict=True))
        print(f"| {title} | {sure.mean():.0%} | {right[sure].mean():.0%} | {noted.mean():.1%} |")
