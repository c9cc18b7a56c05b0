import numpy as np
from hypothesis import given
from hypothesis import strategies as st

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
