"""Each term of a sample's variance, in a simulation in which it alone decides the intervals."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import ivim_bnnet as ivim
from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.numerics.sums import Samples
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.noise import Edges, Noise
from ivim_bnnet.physics.priors import draw_units, resolve_prior, values_at

B = np.repeat([0.0, 15, 40, 90, 180, 350, 600, 900], 3)
MODEL, COUNT = MODELS["biexp"], 4000
PRIOR = resolve_prior("broad", MODEL)
TRUTH = dict(
    zip(
        PRIOR,
        values_at(PRIOR, draw_units(MODEL, PRIOR, COUNT, np.random.default_rng(0))),
        strict=True,
    )
)
CLEAN = MODEL.signal(B, TRUTH)


def noise(sigma, floor=0.0, shared=0.0, shared_high=0.0, **more):
    sigma, floor, low, high = (
        np.full(COUNT, x, np.float32) for x in (sigma, floor, shared, shared_high)
    )
    return replace(
        Noise(sigma, np.ones(len(B)), floor, np.ones(len(B)), 1, 0, low, high, 1e3), **more
    )


def normal(seed, shape=CLEAN.shape):
    return np.random.default_rng(seed).standard_normal(shape)


def check(signals, known, weights=None, resampling=None, within=0.025):
    """The intervals hold 90% of the truths, and the stds are the size of the errors."""
    kind = "rician" if known.floor.any() else "gaussian"
    settings = Settings()
    problem = ivim.Problem(ivim.Acquisition(B), MODEL, PRIOR, kind, settings, False)
    weights, resampling = (x if x is None else np.float32(x) for x in (weights, resampling))
    found = settings.definition.prepare(problem).solve(
        Samples(np.float32(signals), weights, known, resampling)
    )
    for i, name in enumerate(("D", "f")):
        held = (found.low[i] <= TRUTH[name]) & (TRUTH[name] <= found.high[i])
        assert held.mean() == pytest.approx(0.9, abs=within), name
        z = (found.estimate[i] - TRUTH[name]) / found.std[i]
        assert np.median(np.abs(z)) == pytest.approx(0.66, abs=4 * within), name
    return found


def test_thermal_noise_with_a_weight_for_each_sample():
    weights = np.random.default_rng(1).choice([0.3, 1, 6], CLEAN.shape)
    check(CLEAN + 0.03 * normal(2) / weights**0.5, noise(0.03), weights)


@pytest.mark.parametrize("coils", [1, 16])
def test_thermal_noise_falls_near_the_floor(coils):
    channels = 0.03 * normal(3, (2 * coils, *CLEAN.shape))
    channels[0] += CLEAN
    known = noise(0.03, 0.03 * stats.chi(2 * coils).mean(), coils=coils)
    found = check(np.linalg.norm(channels, axis=0), known)
    assert found.sigma.mean() == pytest.approx(0.03, rel=0.02)
    means = np.linalg.norm(channels, axis=0).reshape(COUNT, -1, 3).mean(axis=2).repeat(3, axis=1)
    dark = CLEAN < 0.02
    variance = known.thermal_variance(np.where(dark, known.floor[0], means).T).T[dark]
    assert variance.mean() == pytest.approx(0.03**2 * stats.chi(2 * coils).var(), rel=0.02)


@pytest.mark.parametrize(("low", "high"), [(0.04, 0.04), (0.01, 0.12)])
def test_shared_errors_in_proportion_to_the_signal(low, high):
    size = np.sqrt(low**2 + (high**2 - low**2) * B / B.max())
    signals = CLEAN * (1 + size * normal(4)) + 0.003 * normal(5)
    check(signals, noise(0.003, shared=low, shared_high=high))


def test_a_sigma_that_is_known_only_roughly():
    sigma = 0.03 / np.sqrt(stats.chi2(4).rvs((COUNT, 1), random_state=6) / 4)
    found = check(CLEAN + sigma * normal(7), noise(0.03, freedom=4.0))
    assert np.corrcoef(np.log([found.sigma, sigma[:, 0]]))[0, 1] > 0.85


def test_a_sigma_that_is_known_well_outweighs_the_residuals():
    found = check(CLEAN + 0.03 * normal(8), noise(0.03))
    assert found.sigma.std() < 0.01 * 0.03


def test_a_floor_that_is_known_only_roughly():
    """Every voxel stands for a scan of its own, with a floor of its own."""
    sigma, floor, error = 0.003, 0.06, 0.25
    squares = floor**2 * np.clip(1 + error * normal(9, (COUNT, 1)), 0.1, None)
    signals = np.sqrt(CLEAN**2 + squares) + sigma * normal(10)
    found = check(signals, noise(sigma, floor, coils=200, floor_error=error), within=0.05)
    assert np.median(found.common[0] / found.std[0]) > 0.3


def test_the_error_of_resampling():
    """It has a part with one size for the whole curve, and a third of that new in each volume."""
    error = 0.05 * MODEL.signal(B, {"D": 0.3e-3, "f": 0.3, "Dstar": 0.02}) * np.ones((COUNT, 1))
    signals = CLEAN + error * (normal(11, (COUNT, 1)) + normal(12) / 3) + 0.003 * normal(13)
    check(signals, noise(0.003), np.ones_like(CLEAN), error, within=0.04)


def test_only_samples_that_were_interpolated_have_an_error_from_it():
    edges = Edges(np.ones((1, 1), np.float32), np.ones((3, 1), np.float32))
    as_acquired, halfway, lost = edges.resampling_error(np.array([[1.0, 2.0, 0.0]]))[0]
    assert as_acquired == lost == 0 < halfway
