import numpy as np
import pytest
from scipy import ndimage

from ivim_bnnet.physics.breathing import Breathing, draw_breaths

SPACING = (4.0, 4.0, 5.0)
X, Y, Z = np.indices((40, 40, 16))
RADIUS = 4 * np.hypot(X - 19.5, Y - 19.5)


def draw(sublayers=1, **kind):
    rng = np.random.default_rng(0)
    return draw_breaths(RADIUS < 70, SPACING, 30, Breathing(**kind), rng, sublayers)


def test_breaths_have_their_depth_about_the_mean_position():
    breaths = draw()
    centre = np.array([breaths.displacement(v)[:, 20, 20] for v in range(30)])
    assert 10 < np.ptp(centre[:, 2, 8]) < 25
    np.testing.assert_allclose(centre.mean(0), 0, atol=1e-4)


def test_the_displacement_leads_back_to_the_mean_position():
    breaths = draw(patterns=1)
    spot = np.exp(-((X - 20) ** 2 + (Y - 20) ** 2 + (Z - 8) ** 2) / 4)
    for volume in range(4):
        seen = np.array(ndimage.center_of_mass(breaths.move(spot, volume)))
        back = breaths.displacement(volume)[:, *np.round(seen).astype(int)] / SPACING
        np.testing.assert_allclose(seen + back, [20, 20, 8], atol=0.1)


@pytest.mark.parametrize("sliding", [True, False])
def test_sliding_is_a_step_at_the_wall(sliding):
    head_foot = draw(sliding=sliding).fields[0, 2, :, 20, 8]
    assert head_foot[2] == 0
    assert (np.abs(np.diff(head_foot)).max() > 0.5) == sliding


def test_slices_have_their_own_phase_only_if_asked():
    assert not np.ptp(draw().amplitudes, axis=1).any()
    diaphragm = draw(sublayers=2, slice_phases=True).amplitudes[..., 0]
    np.testing.assert_array_equal(diaphragm[:, ::2], diaphragm[:, 1::2])
    assert np.diff(diaphragm[:, ::2]).std() > 4
