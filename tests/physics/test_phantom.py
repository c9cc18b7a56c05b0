import numpy as np
import pytest

from ivim_bnnet import InputError
from ivim_bnnet.physics.phantom import REGIONS, make_phantom

BVALS = np.array([0, 0, 50, 200, 800.0])


def test_the_signal_is_the_truths_plus_noise_of_the_stated_size():
    phantom = make_phantom(BVALS, (60, 60, 5), snr=20, noise="gaussian")
    d, f, dstar, s0 = (phantom.truth[name][..., None] for name in ("D", "f", "Dstar", "S0"))
    noise = phantom.data - s0 * ((1 - f) * np.exp(-BVALS * d) + f * np.exp(-BVALS * dstar))
    assert s0[phantom.labels == 2].mean() / noise.std() == pytest.approx(20, rel=0.03)
    assert abs(noise.mean()) < 1
    assert abs(np.corrcoef(noise[..., 0].ravel(), noise[..., 1].ravel())[0, 1]) < 0.03


def test_the_background_is_rayleigh():
    phantom = make_phantom(BVALS, (60, 60, 5), snr=20)
    assert phantom.data[~phantom.mask].mean() == pytest.approx(50 * np.sqrt(np.pi / 2), rel=0.02)


@pytest.mark.parametrize("shape", [(144, 144, 21), (32, 32, 1)])
def test_every_region_is_there_and_the_liver_is_on_the_right(shape):
    phantom = make_phantom([0, 800], shape)
    assert set(np.unique(phantom.labels)) == {0, *REGIONS}
    liver = np.argwhere(phantom.labels == 2).mean(axis=0)
    assert (phantom.affine @ [*liver, 1])[0] > 50


def test_the_seed_decides_the_noise():
    first, again, other = (make_phantom(BVALS, (8, 8, 2), seed=seed).data for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize(
    "bad",
    [
        {"shape": (0, 4, 4)},
        {"shape": (9999, 9999, 99)},
        {"snr": 0},
        {"snr": np.nan},
        {"faults": {"coils": 8}},
    ],
)
def test_refusals(bad):
    with pytest.raises(InputError):
        make_phantom(BVALS, **bad)
