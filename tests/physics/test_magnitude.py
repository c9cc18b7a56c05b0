import numpy as np
import pytest
from scipy import stats

from ivim_bnnet.physics import magnitude


@pytest.mark.parametrize("coils", [1, 1.5, 4, 32, 64])
def test_moments_follow_the_non_central_chi_distribution(coils):
    shape, signal = magnitude.coils(coils), np.array([1e-3, 0.5, 1, 2, 4, 8, 30])
    exact = np.array([stats.ncx2(2 * coils, s**2).expect(np.sqrt) for s in signal])
    floor = shape.power**-0.5
    assert magnitude.mean(np, signal, floor, shape) == pytest.approx(exact, abs=1e-3)
    power = magnitude.signal_power(np, (exact / floor) ** 2, shape)
    variance = pytest.approx(signal**2 + 2 * coils - exact**2, abs=0.02)
    assert magnitude.variance(np, power, shape) == variance
    assert magnitude.variance_at_mean((exact / floor) ** 2, shape) == variance


def test_no_floor_leaves_the_signal_as_it_is():
    signal = np.array([1e-9, 1.0, 1e9])
    assert magnitude.mean(np, signal, 0.0, magnitude.coils()) == pytest.approx(signal, rel=1e-9)
