import numpy as np
import pytest

import ivim_bnnet as ivim
from ivim_bnnet.networks.spatial import network
from ivim_bnnet.networks.spatial.scenes.scans import draw_acquisition, draw_scene
from ivim_bnnet.networks.spatial.training import join, loss, train
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.priors import resolve_prior
from ivim_bnnet.workflows.neighbours import example_of
from tests.bodies import REPEATS


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_scenes_stay_within_the_prior(model):
    rng, prior = np.random.default_rng(0), resolve_prior("broad", model)
    scene = draw_scene(rng, draw_acquisition(rng, model, 8), model, prior, "rician", robust=True)
    for values, span in zip(scene.tissue.values, prior.values(), strict=False):
        assert span.low <= values.min() < values.max() <= span.high


def test_the_shipped_weights_belong_to_this_recipe():
    """They fail here if the features or the layers change without a new training."""
    import jax

    bvals, rng = np.repeat([0, 10, 20, 50, 100, 200, 400, 800], 3), np.random.default_rng(0)
    estimator = ivim.Estimator(bvals, motion=False, spatial=False)
    known = estimator.acquisition, estimator.model, estimator.prior
    scenes = [draw_scene(rng, *known, "rician", robust=False) for _ in range(10)]
    example = [join(np, [*filter(None, (example_of(scene, estimator) for scene in scenes))])]
    blank = network.initial_weights(example[0].inputs.features.shape[1], rng)
    score = jax.jit(loss)
    before, (unchanged, _) = score(blank, example)
    after, (error, held) = score(network.shipped()[0], example)
    np.testing.assert_allclose(unchanged, 1, atol=1e-3)
    assert after < before
    assert (error[:3] < 0.85).all() and (held > 0.85).all()


def test_training_from_a_seed_gives_the_same_weights():
    rng = np.random.default_rng(0)
    estimator = ivim.Estimator(REPEATS, robust=False, motion=False)
    known = estimator.acquisition, estimator.model, estimator.prior
    part = [example_of(draw_scene(rng, *known, "rician", robust=False), estimator)]
    first, second = (train(iter([part]), 1, 4, 1, 0, print) for _ in range(2))
    np.testing.assert_equal(first, second)
    assert first["head.out"].any()
