import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ivim_bnnet.networks.calibrated import proposal as calibrated
from ivim_bnnet.numerics import rician, small_matrices
from ivim_bnnet.numerics.points import student_points


def test_rician_moments_follow_scipy():
    signal = np.linspace(0.001, 20, 200)
    mean, variance = stats.rice.stats(signal)
    assert np.asarray(rician.mean(jnp.array(signal), 1.0)) == pytest.approx(mean, abs=0.015)
    assert np.asarray(rician.variance(jnp.array(mean**2))) == pytest.approx(variance, rel=0.01)


@given(st.integers(1, 5), st.integers(0, 1000))
def test_small_matrices_follow_numpy(size, seed):
    rng = np.random.default_rng(seed)
    root, right = rng.normal(size=(size, 3 * size + 3)), rng.normal(size=size)
    matrix = root @ root.T
    rows = small_matrices.triangle(size, lambda i, j: jnp.float32(matrix[i, j]))
    solution = small_matrices.solve(small_matrices.cholesky(rows), list(right))
    inverse = small_matrices.symmetric(small_matrices.inverse(rows))
    assert np.array(solution) == pytest.approx(np.linalg.solve(matrix, right), abs=1e-5)
    assert np.array(inverse) == pytest.approx(np.linalg.inv(matrix), abs=1e-5)


@given(st.integers(0, 1000))
def test_points_are_student_t_from_any_direction(seed):
    rng = np.random.default_rng(seed)
    points = student_points(128, 3, 5, 20, rng)
    directions = stats.uniform_direction(3).rvs(30, random_state=rng)
    misses = stats.kstest(directions @ points[:3], stats.t(5).cdf, axis=1).statistic
    assert misses.mean() < 0.05  # independent draws would miss by 0.075
    assert stats.kstest(points[3], stats.t(20).cdf).statistic < 0.06


def test_a_proposal_gives_its_own_draws_the_density_that_it_reports():
    rng = np.random.default_rng(0)
    weights = {name: 2 * w for name, w in calibrated.initial_weights(5, 3, rng).items()}
    proposal = calibrated.propose(
        weights, jnp.array(rng.normal(size=(5, 8)) / 4), jnp.ones((1, 16))
    )
    points = list(jnp.array(rng.normal(size=(3, 8, 1))))
    latent, density = calibrated.sample(proposal, points, calibrated.log_student(points, 5))
    again = calibrated.log_density(proposal, jnp.stack(latent)[..., 0], 5)
    assert np.asarray(again) == pytest.approx(np.asarray(density), abs=1e-3)
