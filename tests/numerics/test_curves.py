import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ivim_bnnet as ivim
from ivim_bnnet.numerics.curves import condense
from ivim_bnnet.numerics.free_curve import project
from ivim_bnnet.numerics.nodes import make_nodes
from ivim_bnnet.numerics.sums import Samples
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.priors import resolve_prior

MODEL = MODELS["biexp"]
PRIOR = resolve_prior("broad", MODEL)


def test_the_nodes_of_repeats_are_their_shells():
    nodes = make_nodes(ivim.Acquisition([0, 500, 0, 50, 0, 500]), MODEL, PRIOR)
    assert nodes.inputs[0].tolist() == [0, 50, 500]
    assert nodes.roots**2 == pytest.approx([3, 1, 2])


@given(st.integers(0, 1000), st.booleans(), st.booleans())
def test_condensing_keeps_every_weighted_sum_of_squares(seed, repeated, weighted):
    rng = np.random.default_rng(seed)
    bvals = (
        ivim.PUBLISHED_BVALS * rng.uniform(0.96, 1.04, 104)
        if repeated
        else rng.random(40) ** 2 * 1000
    )
    signals, truth = ivim.simulate(bvals, 5, 30, seed=seed)
    weights = np.float32(rng.integers(0, 4, signals.shape)) if weighted else None
    nodes = make_nodes(ivim.Acquisition(bvals), MODEL, PRIOR)
    curves = condense(nodes, Samples(signals, weights), floor=False)
    misses = curves.means * curves.scale - MODEL.signal_at(nodes.inputs, truth).T
    found = ((curves.gain * misses) ** 2).sum(axis=0) + curves.rest * curves.scale**2
    wanted = (
        (signals - MODEL.signal(bvals, truth)) ** 2 * (1 if weights is None else weights)
    ).sum(axis=1)
    assert found == pytest.approx(wanted, rel=0.04)


@given(st.integers(0, 1000))
def test_projection_is_ridge_regression(seed):
    rng = np.random.default_rng(seed)
    basis, values, precision = (
        np.float32(rng.normal(size=(12, 4))),
        *np.float32(rng.random((2, 12, 3))),
    )
    fitted, variance = project(basis, values, precision, np.full((4, 1), 0.5))
    for i in range(3):
        covariance = (
            basis @ np.linalg.inv(basis.T * precision[:, i] @ basis + 0.5 * np.eye(4)) @ basis.T
        )
        assert fitted[:, i] == pytest.approx(covariance @ (precision * values)[:, i], abs=1e-3)
        assert variance[:, i] == pytest.approx(np.diag(covariance), rel=1e-3)
