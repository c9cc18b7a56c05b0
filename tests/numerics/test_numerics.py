import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ivim_bnnet.networks.calibrated import proposal as calibrated
from ivim_bnnet.numerics import quick, small_matrices
from ivim_bnnet.numerics.intervals import intervals
from ivim_bnnet.numerics.points import student_points


def test_the_quick_exponential_and_its_slope_follow_numpy():
    x = np.linspace(-40, 30, 2000, dtype=np.float32)
    for found in jax.jvp(quick.exp, [x], [np.ones_like(x)]):
        assert np.asarray(found) == pytest.approx(np.exp(x), rel=1e-5)
    assert 0 <= quick.exp(jnp.float32(-1e4)) < 1e-17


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
    points = student_points(128, 3, 5, rng)
    directions = stats.uniform_direction(3).rvs(30, random_state=rng)
    misses = stats.kstest(directions @ points[:3], stats.t(5).cdf, axis=1).statistic
    assert misses.mean() < 0.05  # independent draws would miss by 0.075
    assert stats.kstest(points[3], stats.norm.cdf).statistic < 0.06


def test_a_proposal_gives_its_own_draws_the_density_that_it_reports():
    rng = np.random.default_rng(0)
    shapes = calibrated.initial_weights(5, 3, rng)
    weights = {name: np.float32(w + rng.normal(0, 0.03, w.shape)) for name, w in shapes.items()}
    proposal = calibrated.propose(weights, jnp.array(rng.normal(size=(5, 8)) / 4))
    passes = calibrated.in_passes(weights, proposal, jnp.ones((1, 8)))
    points, signs = jnp.array(rng.normal(size=(3, 1))), jnp.array(rng.choice([-1.0, 1], (3, 8, 1)))
    drawn, stretch = calibrated.sample(passes, list(points), list(signs))
    density = calibrated.log_student(list(points), 5) - jnp.log(stretch)
    again = calibrated.log_density(passes, jnp.stack(drawn)[..., 0], 5)
    assert np.asarray(again) == pytest.approx(np.asarray(density), abs=1e-3)


def test_the_quick_logarithm_is_right_to_a_share_of_its_value():
    x = np.float32([*np.geomspace(1e-30, 1e30, 2001), *(1 + np.geomspace(1e-6, 1, 200))])
    np.testing.assert_allclose(quick.log(x), np.log(x.astype(float)), rtol=1e-4)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
@pytest.mark.parametrize("shape", [0.7, 3, 100], ids=["very skewed", "skewed", "normal"])
def test_intervals_of_weighted_draws_hold_their_share(level, shape):
    truth, proposal = stats.gamma(shape), stats.gamma(shape, scale=1 + shape**-0.5 / 2)
    draws = proposal.ppf((np.arange(1024) + 0.5) / 1024)
    weights = truth.pdf(draws) / proposal.pdf(draws)
    rows = [np.float32(sign * draws[None]) for sign in (1, -1)]
    found, mirrored = intervals(rows, np.float32(weights / weights.sum())[None], np.float32(level))
    np.testing.assert_allclose(found[:, 0], truth.interval(level), atol=0.06 * truth.std())
    np.testing.assert_allclose(mirrored[::-1], -found, atol=1e-3 * truth.std())
