import dataclasses

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import ivim_bnnet as ivim
from ivim_bnnet.fpga import model
from ivim_bnnet.fpga.calibration import calibrate
from ivim_bnnet.fpga.formats import LARGEST_VALUE, LOGIT_FRACTION, quantise, sample_inputs
from ivim_bnnet.fpga.model import compare_with_float, decode, encode, run_model
from ivim_bnnet.fpga.vectors import extreme_samples
from ivim_bnnet.networks.published import network as published
from ivim_bnnet.networks.published.recipe import Recipe
from ivim_bnnet.networks.published.training import cached_published


@pytest.fixture(scope="module")
def fixed(trained):
    return calibrate(trained)


def test_the_host_gets_what_the_software_reports(fixed):
    signals = ivim.simulate(ivim.PUBLISHED_BVALS, 200, snr=15, seed=3).signals * 700
    fit = ivim.Estimator(ivim.PUBLISHED_BVALS, method="bnnet-paper").fit(signals)
    inputs, level = published.normalise(signals, ivim.PUBLISHED_BVALS)
    got = decode(fixed, run_model(fixed, encode(fixed, inputs)))
    assert not got.saturated.any()
    for i, name in enumerate(["D", "f", "Dstar", "S0"]):
        unit = level if name == "S0" else 1
        assert np.max(abs(got.mean[:, i] * unit - fit.estimate[name]) / fit.std[name]) < 0.05
        np.testing.assert_allclose(got.std[:, i] * unit, fit.std[name], rtol=0.05)
    np.testing.assert_allclose(got.correlation, fit.correlation, atol=0.02)


def test_real_voxels_and_background_agree_with_float(fixed, public_data):
    scan = public_data / "abdomen" / "volunteer2"
    bvals, data = np.loadtxt(scan / "dwi.bval"), nib.load(scan / "dwi.nii.gz").get_fdata()
    nearest = np.abs(ivim.PUBLISHED_BVALS[:, None] - bvals).argsort(axis=1, kind="stable")
    volumes = nearest[range(104), np.arange(104) % 12]  # b-values need only be close for this
    signals = data[data.max(axis=-1) > 0][::30, volumes]
    inputs, _ = published.normalise(signals, ivim.PUBLISHED_BVALS)
    assert compare_with_float(fixed, inputs).within() >= 0.99


@pytest.mark.parametrize(("depth", "placement"), [(1, "all"), (2, "all"), (3, "inner")])
def test_other_shapes_agree_with_float(untrained, depth, placement):
    fixed = quantise(untrained(depth=depth, placement=placement), passes=64)
    assert compare_with_float(fixed, sample_inputs(fixed.source.bvals, 100, 5)).within() >= 0.99


def test_range_is_traded_for_precision_where_passes_differ_little():
    bvals = np.array([0.0, 10, 20, 30, 50, 75, 100, 150, 250, 400, 800])
    network = cached_published(bvals, Recipe(dropout=0.1))
    inputs = sample_inputs(network.bvals, 300, 5)
    assert compare_with_float(quantise(network), inputs).within() < 0.95
    assert compare_with_float(calibrate(network), inputs).within() >= 0.99


def test_the_comparison_notices_another_network(fixed):
    wrong = dataclasses.replace(
        fixed,
        source=dataclasses.replace(
            fixed.source, settings=fixed.source.settings | {"dropout": 0.45}
        ),
    )
    assert compare_with_float(wrong, sample_inputs(fixed.source.bvals, 20, 5)).within() < 0.5


def test_the_tables_hold_elu_and_sigmoid(fixed):
    step = 2.0**-fixed.hidden_fraction
    x = np.arange(-20 / step, 2 / step).astype(int)
    elu = np.where(x > 0, x * step, np.expm1(x * step))
    np.testing.assert_allclose(model._activate(fixed, x)[0] * step, elu, atol=2**-9 + step / 2)

    logits = np.tile(np.arange(-200_000, 200_000, 7), (4, 1))
    low, high = np.array(fixed.source.settings["ranges"]).T[..., None]
    steps = 2.0 ** -fixed.output_fractions[[0, 3, 2, 3], None]
    exact = (low + (high - low) * expit(logits / 2**LOGIT_FRACTION)) / steps
    assert np.abs(model._sigmoid(fixed, logits) - exact).max() < 4


@given(st.integers(-LARGEST_VALUE, LARGEST_VALUE), st.integers(-LARGEST_VALUE, LARGEST_VALUE))
def test_f_is_the_ratio_or_is_flagged(above, below):
    f, overflow = model._divide(np.array(above), np.array(below))
    assert overflow == (abs(above) >= 4 * abs(below))
    assert abs(f) == LARGEST_VALUE if overflow else abs(f / 2**15 - above / below) < 2**-15


def test_a_voxel_is_right_or_flagged_even_at_the_extremes(fixed):
    samples = extreme_samples(fixed)[:12]
    flagged = decode(fixed, run_model(fixed, samples)).saturated
    assert flagged.any()
    assert not flagged.all()
    inputs = samples[~flagged].clip(-LARGEST_VALUE) / 2**fixed.input_fraction
    folded = published.fold(fixed.source)
    exact = np.mean([published.one_pass(np, folded, inputs, kept) for kept in fixed.masks], axis=0)
    got = decode(fixed, run_model(fixed, samples[~flagged])).mean
    assert np.all(abs(got - exact.T) < [5e-6, 5e-3, 2e-4, 2e-3])


def test_formats_follow_the_networks_ranges(untrained):
    plain, strong = quantise(untrained()), quantise(untrained(gain=8))
    assert strong.layers[0].fraction == plain.layers[0].fraction - 3
    assert strong.hidden_fraction < plain.hidden_fraction
    assert all(2**14 * 0.99 < np.abs(layer.weights).max() < 2**15 for layer in strong.layers)


@pytest.mark.parametrize("value", [np.nan, np.inf, 500.0])
def test_signals_that_are_not_normalised_are_refused(fixed, value):
    with pytest.raises(ivim.InputError, match="normalise"):
        encode(fixed, np.full((2, 104), value))


def test_signals_of_another_protocol_are_refused(fixed):
    with pytest.raises(ivim.InputError, match="104"):
        encode(fixed, np.ones((2, 12)))
