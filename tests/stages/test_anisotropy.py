import numpy as np
import pytest

import ivim_bnnet as ivim
from benchmarks.datasets import MODEL_PROTOCOLS

SIX = MODEL_PROTOCOLS["tensor"]
THREE = ivim.Acquisition(SIX.bvals[::2], bvecs=np.tile(np.eye(3), (8, 1)))


@pytest.mark.parametrize("acquisition", [SIX, THREE], ids=["six", "three"])
@pytest.mark.parametrize(
    "eigenvalues", [(1.4, 1.4, 1.4), (2.1, 1.3, 1.1), (1.7, 0.3, 0.3)], ids=str
)
@pytest.mark.parametrize("shape", [(1024,), (32, 32, 1)], ids=["curves", "image"])
def test_anisotropy_is_neither_noise_nor_dropouts_nor_a_floor(acquisition, eigenvalues, shape):
    rng, b, snr = np.random.default_rng(0), acquisition.bvals, 60
    turns = np.linalg.qr(rng.normal(size=(1024, 3, 3)))[0]
    rates = ((acquisition.directions @ turns) ** 2 * eigenvalues).sum(axis=-1) * 1e-3
    clean = 0.9 * np.exp(-b * rates) + 0.1 * np.exp(-b * 0.03)
    signals = np.abs(clean + rng.normal(0, 1 / snr, (*clean.shape, 2)) @ [1, 1j])
    data = signals.reshape(*shape, -1)
    fit = ivim.Estimator(acquisition, spatial=False).fit(data)
    mean = np.mean(eigenvalues) * 1e-3
    found = ivim.score(fit, {"D": mean})["D"]
    assert abs(found.bias) < 0.02 * mean and found.coverage > 0.85
    if len(shape) > 1:  # without air, the floor's uncertainty rightly widens the intervals
        fit = ivim.Estimator(acquisition, spatial=False, floor=(np.pi / 2) ** 0.5).fit(data)
    assert 0.85 < ivim.score(fit, {"D": mean})["D"].coverage < 0.96
    assert np.median(fit.sigma) == pytest.approx(1 / snr, rel=0.08)
    assert fit.kept.mean() > 0.99 and np.mean(fit.status & ivim.Status.POOR_FIT > 0) < 0.02


def test_taking_anisotropy_out_leaves_all_the_noise():
    """The shape uses two of the six degrees of freedom between these repeats."""
    acquisition = ivim.Acquisition(
        np.repeat([0, 100, 400, 800], 3), bvecs=np.tile(np.eye(3), (4, 1))
    )
    clean = np.exp(-acquisition.bvals * np.tile([1.3e-3, 0.8e-3, 0.6e-3], 4))
    signals = clean + np.random.default_rng(0).normal(0, 0.01, (2000, 12))
    steady = ivim.Estimator(acquisition).prepare(signals).data.reshape(2000, 4, 3)
    assert np.sqrt(steady[:, 1:].var(axis=2, ddof=1).mean()) == pytest.approx(0.01, rel=0.08)
