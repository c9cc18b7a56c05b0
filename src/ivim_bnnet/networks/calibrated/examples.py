"""Simulated voxels for the default method's network to learn from."""

from dataclasses import replace

import jax
import numpy as np

from ivim_bnnet.arrays import single
from ivim_bnnet.networks.calibrated.inputs import around_peak, steps_for
from ivim_bnnet.networks.calibrated.proposal import degrees_of_freedom
from ivim_bnnet.numerics.backend import tiled
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design, make_condenser
from ivim_bnnet.numerics.laplace import Atlas, make_atlas
from ivim_bnnet.numerics.small_matrices import solve_lower
from ivim_bnnet.numerics.sums import Samples
from ivim_bnnet.physics import magnitude
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.model import Model, Role
from ivim_bnnet.physics.noise import Noise
from ivim_bnnet.physics.priors import Prior, draw_units, resolve_prior, values_at
from ivim_bnnet.physics.ranges import Range
from ivim_bnnet.physics.simulation import add_noise

GROUP = 2048  # voxels that share an acquisition, a prior and a kind of noise


def examples(
    acquisition: Acquisition, model: Model, prior: Prior, rng: np.random.Generator, rows: int = 0
) -> np.ndarray:
    """Columns of the truth in the peak's frame, the proposal's tails, and the network's inputs."""
    units = draw_units(model, prior, GROUP, rng).clip(1e-6, 1 - 1e-6)
    truth = dict(zip(prior, values_at(prior, units.astype(np.float32)), strict=True))
    # Mostly what voxels have, and some of what the means of regions do.
    snr = np.exp(rng.uniform(np.log(1.5), np.where(rng.random(GROUP) < 0.75, 5, 8)))
    clean = model.signal(acquisition, truth)
    clean *= single(snr * (rng.random(GROUP) > 0.05) / clean.max(axis=1))[:, None]
    kind = ("gaussian", "rician")[rng.choice(2, p=[0.25, 0.75])]
    noise, coils = None, 1
    if rng.random() < 0.5:  # measured from a scan
        coils, ones = int(rng.choice([1, 1, 1, 2, 8])), np.ones(len(acquisition))
        sigma, freedom = np.ones(GROUP, np.float32), np.exp(rng.uniform(2, 6))
        shared = single(rng.exponential(0.04, GROUP) * (rng.random() < 0.5))
        clean = add_noise(clean, clean * shared[:, None], "gaussian", rng)
        floor = sigma * magnitude.coils(coils).power ** -0.5
        noise = Noise(sigma, ones, floor, ones, coils, 0, shared, shared, freedom)
    signals = add_noise(clean, 1.0, kind, rng, coils=coils if kind == "rician" else 1)
    condense = make_condenser(acquisition, model, prior, kind == "rician", rows)
    design, curves = condense(Samples(signals, None, noise))
    if curves.floor is None:  # a floor too low to matter lets one kernel serve all groups
        curves = curves._replace(floor=np.full_like(curves.means, 1e-5))
    latent = single(np.log(units / (1 - units)))
    found = _in_frame(design, make_atlas(design), (curves._replace(floor_shift=None), latent))
    dof = degrees_of_freedom(len(acquisition), design.size)
    found[: design.size] = found[: design.size].clip(-100, 100)  # the climb missed these
    return np.insert(found, design.size, dof, axis=0)


@tiled(lambda design, _: design.rows * design.size)
def _in_frame(design: Design, atlas: Atlas, voxels: tuple[Curves, jax.Array]) -> jax.Array:
    curves, latent = voxels
    inputs, frame = around_peak(design, curves, atlas, jax.numpy.int32(steps_for(design.size)))
    # The axes' transpose is a lower triangle too if both are read from the last parameter.
    last = design.size - 1
    upper = [[frame.axes[last - j][last - i] for j in range(i + 1)] for i in range(design.size)]
    offsets = [z - peak for z, peak in zip(latent, frame.peak, strict=True)]
    return jax.numpy.vstack([*solve_lower(upper, offsets[::-1])[::-1], inputs])


def random_acquisition(model: Model, rng: np.random.Generator, most: int) -> Acquisition:
    """Something that a study might scan for this model, with at most `most` distinct volumes."""
    copies = 1 + ("te" in model.columns) * rng.integers(1, 4) + ("cvals" in model.columns)
    copies *= rng.integers(6, 13) if "bvecs" in model.columns else 1
    least = min(len(model.parameters) + 1, 5)
    count = rng.integers(least, np.clip(most // copies, least, 20) + 1)
    top = model.max_b * rng.uniform(0.4, 1)
    shells = top * np.linspace(0, 1, count) ** rng.uniform(1.5, 4) * rng.uniform(0.8, 1, count)
    shells[0] = 0 if rng.random() < 0.85 else shells[1] / 2
    b, copy = np.tile(shells.round(), copies), np.repeat(np.arange(copies), count)
    columns = {
        "te": rng.uniform(35, 70) + copy * rng.uniform(20, 70) / copies,
        "cvals": copy * np.sqrt(b * rng.uniform(0.02, 0.08)),
        "bvecs": np.linalg.qr(rng.normal(size=(copies, 3, 3)))[0][copy, 0],
    }
    repeats = np.ceil(rng.choice([1, 1, 2, 3, 6, 12]) / copies * rng.uniform(0.4, 1, len(b)))
    whole = Acquisition(b, **{name: columns[name] for name in model.columns})
    return whole[np.repeat(np.arange(len(b)), repeats.astype(int))]


def random_prior(model: Model, rng: np.random.Generator) -> Prior:
    """Ranges that a user might set: narrower than `broad`, and mostly flat."""
    ranges = {}
    for p in model.parameters:
        if p.role is not Role.INTERNAL and rng.random() < 0.8:
            low = p.broad.at(np, rng.uniform(0, 0.25) * (rng.random() < 0.6))
            high = p.broad.at(np, rng.uniform(0.4, 1.0))
            ranges[p.name] = Range(low, high, log=bool(p.broad.log and rng.random() < 0.5))
            if rng.random() < 0.2:
                ranges[p.name] = replace(p.broad, low=low, high=high)
    return resolve_prior(ranges, model)
