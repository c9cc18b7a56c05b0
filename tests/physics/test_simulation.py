"""Voxels and the phantom, for every model."""

import numpy as np
import pytest

import ivim_bnnet as ivim
from ivim_bnnet.analysis.baseline import curve_fit_baseline
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.phantom import make_phantom

B = np.tile([0, 10, 30, 80, 200, 400, 800.0], 8)
TE = np.repeat([50, 65, 80, 100], 14)
EVERYTHING = ivim.Acquisition(
    B,
    te=TE,
    cvals=np.sqrt(B) / 10 * np.tile(np.repeat([0, 1], 7), 4),
    bvecs=np.random.default_rng(0).uniform(-1, 1, (B.size, 3)),
)
MODELS = ["biexp", "adc", "kurtosis", "triexp", "t2", "ballistic", "tensor"]


@pytest.mark.parametrize("model", MODELS)
def test_the_truth_has_every_name_and_gives_the_signal(model):
    definition = get_model(model)
    voxels = ivim.simulate(EVERYTHING, 20, np.inf, model=model, prior="broad")
    phantom = make_phantom(EVERYTHING, (24, 24, 3), np.inf, model=model, vessels=True)
    organs = {name: values[phantom.mask] for name, values in phantom.truth.items()}
    for signals, truth in (voxels, (phantom.data[phantom.mask], organs)):
        assert tuple(truth) == definition.names
        np.testing.assert_allclose(signals, definition.signal(EVERYTHING, truth), 1e-3, 1e-6)


@pytest.mark.parametrize("model", ["biexp", "t2", "ballistic", "tensor"])
def test_the_baseline_recovers_the_phantoms_organs(model):
    phantom = make_phantom(EVERYTHING, (24, 24, 1), np.inf, model=model)
    at = tuple(np.array([np.argwhere(phantom.labels == label)[0] for label in (2, 3)]).T)
    estimate = curve_fit_baseline(EVERYTHING, phantom.data[at], model).estimate
    for name, *_ in get_model(model).shown:
        floor = 1e-3 if name == "FA" else 0
        assert estimate[name] == pytest.approx(phantom.truth[name][at], rel=0.01, abs=floor), name


def test_the_snr_is_that_of_the_shortest_echo_before_averaging():
    averaged = ivim.Acquisition(B, te=TE, averages=np.where(B > 100, 4, 1))
    noisy, clean = (ivim.simulate(averaged, 2000, snr, model="t2").signals for snr in (25, np.inf))
    noise = (noisy - clean) / clean[:, :1]
    assert [noise[:, B < 100].std(), noise[:, B > 100].std()] == pytest.approx([0.04, 0.02], 0.02)


def test_a_model_without_its_column_is_refused():
    with pytest.raises(ivim.InputError, match="echo times"):
        ivim.simulate(B, 5, 20, model="t2")
