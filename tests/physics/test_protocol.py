import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ivim_bnnet.physics.quadrature import quadrature

import ivim_bnnet as ivim
from ivim_bnnet.physics.protocol import nominal, transfer

RATES = np.geomspace(1e-4, 0.4, 60)[:, None]


def decays(bvals):
    return np.exp(-RATES * bvals)


def jittered(seed):
    return ivim.PUBLISHED_BVALS * np.random.default_rng(seed).uniform(0.955, 1.045, 104)


@given(st.integers(0, 1000))
def test_jitter_leaves_the_nominal_protocol_unchanged(seed):
    assert (nominal(jittered(seed)) == ivim.PUBLISHED_BVALS).all()


def test_nominal_keeps_low_b_values_apart():
    assert nominal(np.array([0, 0.004, 1, 2, 5, 9.8, 10.3, 850])).tolist() == [
        0,
        0,
        1,
        2,
        5,
        10,
        10,
        850,
    ]


def test_transfer_moves_a_signal_onto_the_other_b_values():
    given, wanted = decays(jittered(0)), decays(ivim.PUBLISHED_BVALS)
    moved = given @ transfer(jittered(0), ivim.PUBLISHED_BVALS)
    assert np.abs(moved - wanted).max() < 0.03 * np.abs(given - wanted).max()


def test_the_quadrature_of_repeats_is_their_mean():
    rule = quadrature(np.array([0.0, 500, 0, 50, 0, 500]), decays)
    assert rule.nodes == pytest.approx([0, 50, 500], abs=1e-9)
    assert rule.roots**2 == pytest.approx([3, 1, 2])
    assert rule.basis @ [1, 2, 3, 4, 5, 6] / rule.roots == pytest.approx([3, 4, 4])


@given(st.lists(st.floats(0, 1000), min_size=1, max_size=200))
def test_the_quadrature_keeps_every_sum_of_squares(bvals):
    bvals = np.array(bvals)
    rule = quadrature(bvals, decays)
    data = np.random.default_rng(0).normal(0.5, 0.1, bvals.size)
    values = rule.basis @ data
    condensed = (
        ((values - rule.roots * decays(rule.nodes)) ** 2).sum(axis=1)
        + data @ data
        - values @ values
    )
    assert len(rule.nodes) <= 24
    assert condensed == pytest.approx(((data - decays(bvals)) ** 2).sum(axis=1), rel=2e-4, abs=1e-5)
