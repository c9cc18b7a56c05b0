"""Each fault has the size that it states, by formulas from outside the package."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ivim_bnnet as ivim
from ivim_bnnet.physics.faults import Faults
from ivim_bnnet.physics.phantom import make_phantom
from ivim_bnnet.physics.simulation import add_noise

BVALS = np.repeat([0, 200, 800.0], 8)
SHAPE = (48, 48, 6)


def scan(snr=20, noise="rician", **faults):
    return make_phantom(BVALS, SHAPE, snr, noise=noise, faults=Faults(**faults))


def gain(**faults):
    """Without noise, the signal over that of a sound scan: (voxels in the body, volumes)."""
    sound = scan(np.inf)
    return scan(np.inf, **faults).data[sound.mask] / sound.data[sound.mask]


@given(st.sampled_from([1, 2, 8]), st.floats(0.8, 40), st.floats(0, 8), st.sampled_from([0, 0.4]))
def test_magnitudes_are_averages_of_a_noncentral_chi(coils, averages, signal, correlation):
    rng = np.random.default_rng(0)
    more = {"coils": coils, "averages": averages, "correlation": correlation}
    samples = add_noise(np.full((80, 80), 3 * signal), 3, "rician", rng, **more) / 3
    mean = stats.ncx2(2 * coils, signal**2 + 1e-9).expect(np.sqrt)
    assert samples.mean() == pytest.approx(mean, abs=0.08 / averages**0.5)
    assert samples.var() * averages == pytest.approx(2 * coils + signal**2 - mean**2, rel=0.1)


def test_coils_raise_the_floor_and_averages_do_not_lower_it():
    one, four = (s.data[~s.mask] / 50 for s in (scan(coils=8), scan(coils=8, averages=4)))
    assert [one.mean(), four.mean()] == pytest.approx([stats.chi(16).mean()] * 2, rel=0.005)
    assert [one.std(), 2 * four.std()] == pytest.approx([stats.chi(16).std()] * 2, rel=0.02)


def test_dropouts_darken_patches_of_single_slices_more_often_at_high_b():
    phantom = scan(np.inf, dropouts=0.6)
    np.testing.assert_allclose(gain(dropouts=0.6), 1 - phantom.lost[phantom.mask], rtol=1e-5)
    deepest = phantom.lost.max(axis=(0, 1))
    assert ((deepest == 0) | ((deepest >= 0.3) & (deepest <= 0.9))).all()
    shares = [(deepest[:, b == BVALS] > 0).mean() for b in (0, 200, 800)]
    assert shares[0] == 0 and shares[1:] == pytest.approx([0.3, 0.6], abs=0.17)


def test_shared_errors_have_their_size_and_are_common_to_neighbours():
    assert gain(shared=0.1).mean() == pytest.approx(1, abs=0.01)
    assert gain(shared=0.1).std() == pytest.approx(0.1, rel=0.05)
    core = (slice(12, 36), slice(16, 32))
    ratio = scan(np.inf, shared=0.1).data[core] / scan(np.inf).data[core]
    assert np.corrcoef(ratio[1:].ravel(), ratio[:-1].ravel())[0, 1] > 0.9
    assert abs(np.corrcoef(ratio[..., 1:].ravel(), ratio[..., :-1].ravel())[0, 1]) < 0.06


def test_noise_is_correlated_within_slices_and_keeps_its_size():
    noise = scan(noise="gaussian", correlation=0.4).data - scan(np.inf).data
    found = [(noise * np.roll(noise, 1, axis)).mean() / 50**2 for axis in range(4)]
    assert found == pytest.approx([0.4, 0.4, 0, 0], abs=0.015)
    assert noise.std() == pytest.approx(50, rel=0.01)


def test_the_noise_rises_to_the_centre():
    phantom = scan(noise="gaussian", noise_map=1.0)
    assert [phantom.sigma[0, 0, 0], phantom.sigma[24, 24, 0]] == pytest.approx([50, 100], rel=0.01)
    noise = (phantom.data - scan(np.inf).data) / phantom.sigma[..., None]
    assert noise[16:32, 16:32].std() == pytest.approx(1, rel=0.02)


def test_drift_is_linear_in_time():
    assert gain(drift=0.1).mean(axis=0) == pytest.approx(np.linspace(1, 0.9, 24), rel=1e-3)


@pytest.mark.parametrize(
    "bad", [{"coils": 0}, {"coils": 2.5}, {"dropouts": 5}, {"shared": np.nan}, {"drift": "1"}]
)
def test_refusals(bad):
    with pytest.raises(ivim.InputError, match=next(iter(bad))):
        Faults(**bad)


def test_breathing_moves_the_organs_about_the_truths_position_by_its_depth():
    bvals, shape = [0] * 30 + [800], (32, 32, 30)
    moving = make_phantom(bvals, shape, np.inf, faults=Faults(breathing=15))
    still = make_phantom(bvals, shape, np.inf, vessels=True)
    assert np.array_equal(moving.truth["D"], still.truth["D"])
    assert (still.labels != make_phantom(bvals, shape).labels).any()

    def top(data):
        """Of the right kidney, in mm, for each volume at b = 0."""
        column = data[20:22, 9:11, 5:, :30].mean(axis=(0, 1))
        return 126 / 30 * np.clip((column - 450) / 1350, 0, 1).sum(axis=0)

    shift = top(moving.data) - top(still.data)
    assert 11 < np.ptp(shift) < 22 and abs(shift.mean()) < 2.5
