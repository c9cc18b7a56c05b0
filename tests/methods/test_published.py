import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import ivim_bnnet as ivim
from ivim_bnnet.networks.file import save_network
from ivim_bnnet.networks.published.network import mask_bank
from ivim_bnnet.networks.published.recipe import Recipe
from ivim_bnnet.networks.published.training import cached_published
from tests.networks.random_networks import by_hand, random_network

BVALS = ivim.PUBLISHED_BVALS
SIGNALS, TRUTH = ivim.simulate(BVALS, 4000, snr=20, seed=11)
FEW = SIGNALS[:100]
LEVEL = FEW[:, BVALS == 0].mean(axis=1)
INPUTS = FEW / LEVEL[:, None]


@pytest.fixture(scope="module")
def estimator():
    return ivim.Estimator(BVALS, method="bnnet-paper")


@pytest.fixture(scope="module")
def network():
    return cached_published(BVALS, Recipe())


def stacked(maps):
    return np.array(list(maps.values()))


def test_the_errors_are_those_of_the_published_network(estimator, network):
    fit = estimator.fit(SIGNALS)
    for name, published in {"D": 0.112e-3, "f": 0.025, "Dstar": 0.030}.items():
        assert np.sqrt(np.mean((fit.estimate[name] - TRUTH[name]) ** 2)) < 1.1 * published
    assert np.median(fit.sigma) == pytest.approx(1 / 20, rel=0.03)
    assert not fit.calibrated and "not a calibrated interval" in fit.interval
    assert fit.details["network_hash"] == network.hash


@pytest.mark.parametrize("shape", ["trained", {"placement": "all"}, {"depth": 3}])
def test_it_equals_a_pass_by_pass_evaluation(network, shape, tmp_path):
    network = network if shape == "trained" else random_network(BVALS, **shape)
    save_network(network, tmp_path / "net")
    fit = ivim.Estimator(BVALS, method="bnnet-paper", network=tmp_path / "net", seed=5).fit(FEW)
    passes = np.array([by_hand(network, INPUTS, masks) for masks in mask_bank(network, 128, 5)])
    passes[:, 3] *= LEVEL
    mean, std = passes.mean(axis=0), passes.std(axis=0, ddof=1)
    np.testing.assert_allclose(stacked(fit.estimate), mean, rtol=2e-5, atol=1e-8)
    np.testing.assert_allclose(stacked(fit.std), std, rtol=5e-5)
    np.testing.assert_allclose(stacked(fit.high), mean + 1.644854 * std, rtol=2e-5)
    np.testing.assert_allclose(fit.correlation, [np.corrcoef(v) for v in passes.T], atol=5e-5)


def test_the_shared_bank_agrees_with_fresh_masks_for_every_voxel(estimator, network):
    rng = np.random.default_rng(1)
    fresh = np.array(
        [by_hand(network, INPUTS, rng.random((1, 4, 100, 104)) >= 0.4) for _ in range(256)]
    )[:, :3]
    fit = estimator.fit(FEW)
    std = fresh.std(axis=0, ddof=1)
    shift = (stacked(fit.estimate)[:3] - fresh.mean(axis=0)) / std
    assert np.sqrt(np.mean(shift**2)) < np.hypot(128**-0.5, 256**-0.5)
    np.testing.assert_allclose(np.mean(stacked(fit.std)[:3] / std, axis=1), 1, atol=3 / 16)


def test_ivim_net_is_the_same_network_with_dropout_off(network, tmp_path):
    save_network(network, tmp_path / "net")
    fit = ivim.Estimator(BVALS, method="ivim-net", network=tmp_path / "net").fit(INPUTS)
    np.testing.assert_allclose(
        stacked(fit.estimate), by_hand(network, INPUTS), rtol=1e-4, atol=1e-8
    )
    assert np.isnan([stacked(fit.std), stacked(fit.low), stacked(fit.high)]).all()
    assert np.isnan(fit.correlation).all() and np.isfinite(fit.sigma).all()


def test_chunks_masks_and_voxel_order_change_no_bit(estimator):
    signals, rng = SIGNALS[:700], np.random.default_rng(0)
    order, mask = rng.permutation(700), rng.random(700) < 0.5
    whole, part = estimator.fit(signals), estimator.fit(signals[order], mask, chunk=77)
    for name in ("estimate", "std"):
        expected = stacked(getattr(whole, name))[:, order][:, mask]
        np.testing.assert_array_equal(stacked(getattr(part, name))[:, mask], expected)


def test_volume_order_and_units_do_not_matter(estimator):
    order = np.random.default_rng(0).permutation(BVALS.size)
    shuffled = ivim.Estimator(BVALS[order], method="bnnet-paper").fit(FEW[:, order] * 1000)
    fit, units = estimator.fit(FEW), np.array([[1], [1], [1], [1000]])
    for name in ("estimate", "std", "low"):
        expected = stacked(getattr(fit, name)) * units
        assert (
            abs(stacked(getattr(shuffled, name)) - expected) < 1e-3 * stacked(fit.std) * units
        ).all()
    np.testing.assert_allclose(shuffled.sigma, fit.sigma * 1000, rtol=1e-4)


def test_jitter_needs_no_training_and_is_not_rounded_away(estimator):
    truth = {name: values[:100] for name, values in TRUTH.items()}
    exact = estimator.fit(estimator.model.signal(BVALS, truth))
    moved = ivim.Estimator(BVALS * 1.04, method="bnnet-paper")
    fit = moved.fit(estimator.model.signal(BVALS * 1.04, truth))
    assert fit.details["network_hash"] == exact.details["network_hash"]
    np.testing.assert_allclose(fit.estimate["D"], exact.estimate["D"], rtol=0.008)  # not 0.04


@given(
    arrays(
        np.float32, (8, 104), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)
    )
)
def test_any_finite_voxel_has_finite_estimates(estimator, signals):
    signals = np.vstack([signals, FEW[0] * (BVALS > 0), -FEW[0], FEW[0] - LEVEL[0]])
    fit = estimator.fit(signals)
    valid = fit.status != ivim.Status.INVALID
    assert valid[-3:].all()
    assert np.isfinite(
        [stacked(maps)[:, valid] for maps in (fit.estimate, fit.low, fit.high)]
    ).all()
    assert (fit.estimate["D"] < fit.estimate["Dstar"])[valid].all()


def test_a_network_that_does_not_suit_the_fit_is_refused(network, tmp_path):
    save_network(network, tmp_path / "net")
    given = {"method": "ivim-net", "network": tmp_path / "net"}
    ivim.Estimator(BVALS, prior="paper", noise="gaussian", **given).fit(FEW)
    for name, value in {"prior": "broad", "noise": "rician"}.items():
        with pytest.raises(ivim.InputError, match=f"another {name}"):
            ivim.Estimator(BVALS, **given, **{name: value}).fit(FEW)
    save_network(random_network(BVALS, dropout=0), tmp_path / "net")
    with pytest.raises(ivim.InputError, match="trained without dropout"):
        ivim.Estimator(BVALS, method="bnnet-paper", network=tmp_path / "net").fit(FEW)
    other = np.where(BVALS == 400, 500, BVALS)
    with pytest.raises(ivim.InputError, match=r"b = 400 \(×4\).*b = 500 \(×4\)"):
        ivim.Estimator(other, method="ivim-net", network=tmp_path / "net").fit(FEW)


@pytest.mark.parametrize(("number", "d", "f"), [(1, 1.03, 0.24), (2, 0.98, 0.30), (3, 1.08, 0.34)])
def test_the_volunteers_livers(public_data, number, d, f):
    folder = public_data / "abdomen" / f"volunteer{number}"
    liver = nibabel.load(folder / "rois.nii.gz").get_fdata() == 2
    signals = nibabel.load(folder / "dwi.nii.gz").get_fdata()[liver]
    fit = ivim.Estimator(np.loadtxt(folder / "dwi.bval"), method="bnnet-paper").fit(signals)
    assert np.median(fit.estimate["D"]) == pytest.approx(d * 1e-3, rel=0.25)
    assert np.median(fit.estimate["f"]) == pytest.approx(f, abs=0.08)
