"""The passes alone: a later attempt would hide a network that is broken or misread."""

from pathlib import Path

import numpy as np
import pytest

import ivim_bnnet as ivim
from benchmarks.accuracy import effective_sizes
from benchmarks.datasets import JITTERED, MODEL_PROTOCOLS, PROTOCOLS
from ivim_bnnet.networks.calibrated.examples import random_acquisition, random_prior
from ivim_bnnet.networks.calibrated.store import shipped
from ivim_bnnet.networks.calibrated.training import train_calibrated
from ivim_bnnet.networks.file import load_network
from ivim_bnnet.physics.models import MODELS

SAMPLE = Path(__file__).with_name("format-1-calibrated.safetensors")


def median_size(estimator, network, snr=30):
    model, prior = estimator.model.name, estimator.prior
    signals, _ = ivim.simulate(
        estimator.acquisition, 500, snr, model=model, prior=prior, noise="rician"
    )
    return np.median(effective_sizes(estimator, network, signals))


@pytest.mark.parametrize("jitter", [1.0, 1.04])
def test_a_network_of_format_1_still_proposes_well(jitter):
    assert median_size(ivim.Estimator(PROTOCOLS[6][::-1] * jitter), load_network(SAMPLE)) > 70


def test_training_improves_on_the_laplace_approximation_that_it_starts_from():
    given = ivim.Estimator(ivim.PUBLISHED_BVALS)
    before, after = (
        median_size(given, network, snr=10) for network in untrained_and_trained(given)
    )
    assert before < 85 < 100 < after


def untrained_and_trained(given):
    trained = train_calibrated(given.acquisition, given.model, given.prior, steps=2000)
    heads = {n: 0 * w for n, w in trained.weights.items() if n.startswith(("shape", "pass"))}
    return type(trained)(
        trained.kind, trained.bvals, trained.settings, trained.weights | heads
    ), trained


@pytest.mark.parametrize("snr", [5, 50, 2000])
def test_the_shipped_network_takes_an_unseen_protocol_at_any_snr(snr):
    assert median_size(ivim.Estimator(JITTERED), shipped(MODELS["biexp"]), snr) > 105


def test_the_shipped_network_takes_an_unseen_prior():
    given = ivim.Estimator(ivim.PUBLISHED_BVALS, prior={"f": (0, 0.2), "Dstar": (0.003, 0.1)})
    assert median_size(given, shipped(given.model)) > 80


@pytest.mark.parametrize("model", MODEL_PROTOCOLS)
def test_each_model_has_a_shipped_network(model):
    given = ivim.Estimator(MODEL_PROTOCOLS[model], model=model)
    network = shipped(given.model)
    assert np.isfinite(network.settings["loss"]) and median_size(given, network) > 90


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_training_draws_protocols_and_priors_that_a_fit_would_take(model):
    rng = np.random.default_rng(0)
    for _ in range(20):
        inputs = model.inputs(random_acquisition(model, rng, 64))
        assert 1 < np.unique(inputs, axis=1).shape[1] <= 64
        assert list(random_prior(model, rng)) == [p.name for p in model.parameters]
