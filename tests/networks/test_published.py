import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivim_bnnet.networks.file import Network
from ivim_bnnet.networks.published import network as published
from ivim_bnnet.networks.published.kernel import all_passes, pack
from tests.networks.random_networks import RANGES, by_hand, random_network

BVALS = np.array([0.0, 0, 20, 50, 200, 800])
INPUTS = np.random.default_rng(0).random((5, 6), np.float32)


def test_the_ranges_are_the_published_ones():
    np.testing.assert_allclose(published.widened(published.RANGES), RANGES)


@pytest.mark.parametrize(
    ("depth", "placement"), [(2, "inner"), (2, "all"), (3, "inner"), (1, "all")]
)
def test_folding_changes_no_result(depth, placement):
    network = random_network(BVALS, depth=depth, placement=placement)
    masks = published.mask_bank(network, 2, seed=0)[0]
    assert len(masks) == depth - (placement == "inner")
    for dropout, given_masks in ((True, masks), (False, ())):
        folded = published.fold(network, dropout=dropout)
        result = published.one_pass(np, folded, INPUTS, given_masks)
        np.testing.assert_allclose(result, by_hand(network, INPUTS, given_masks), rtol=2e-5)


def test_the_bank_is_independent_within_a_pass_and_balanced_across_them():
    network = random_network(BVALS, width=104)
    bank = published.mask_bank(network, 128, seed=0)
    assert set(np.unique(bank.sum(axis=0))) == {76, 77}  # 0.6 * 128
    assert bank.sum(axis=-1).var() == pytest.approx(104 * 0.4 * 0.6, rel=0.2)  # binomial
    assert (bank == published.mask_bank(network, 128, seed=0)).all()
    assert (bank != published.mask_bank(network, 128, seed=1)).any()


@given(
    volumes=st.integers(4, 40),
    width=st.integers(2, 40),
    voxels=st.integers(1, 150),
    passes=st.integers(2, 9),
    dropout=st.sampled_from([0.01, 0.4, 0.9]),
    placement=st.sampled_from(published.PLACEMENTS),
)
def test_the_fast_kernel_is_the_plain_network(volumes, width, voxels, passes, dropout, placement):
    network = random_network(np.arange(volumes), width, 2, dropout, placement)
    folded, bank = published.fold(network), published.mask_bank(network, passes, seed=voxels)
    inputs = np.random.default_rng(width).uniform(-10, 10, (voxels, volumes)).astype(np.float32)
    plain = np.array([published.forward(np, folded, inputs.astype(float), m) for m in bank])
    fast = all_passes(pack(folded, bank), inputs)
    np.testing.assert_allclose(fast, plain, atol=5e-6 * max(1, abs(plain).max()) / (1 - dropout))


def test_inputs_are_divided_by_the_mean_at_the_lowest_bvalue():
    signals = np.float32([[90, 110, 80, 70, 60, 30], [-1, 1, 5, 0, 0, 0], [-4, -4, 0, 0, 0, 0]])
    inputs, level = published.normalise(signals, BVALS + 5)
    np.testing.assert_allclose(level, [100, 0.5, 0.4], rtol=1e-6)
    np.testing.assert_allclose(inputs * level[:, None], signals, rtol=1e-6)


def test_swapped_compartments_are_put_back():
    right = random_network(BVALS)
    order = [2, 3, 0, 1]
    weights = {name: array[order] for name, array in right.weights.items()}
    swapped = Network("published", BVALS, right.settings | {"ranges": RANGES[order]}, weights)
    d, _, dstar, _ = by_hand(swapped, INPUTS)
    assert (d > dstar).all()
    assert published.unswapped(swapped, INPUTS).hash == right.hash
    assert published.unswapped(right, INPUTS) is right
