import numpy as np
import pytest

from ivim_bnnet import InputError, simulate
from ivim_bnnet.networks.published import recipe as published_recipe
from ivim_bnnet.networks.published.recipe import Recipe, TrainingSchedule
from ivim_bnnet.networks.published.training import PATIENCE, train_published
from tests.networks.random_networks import by_hand

BVALS = np.array([0.0, 0, 20, 50, 200, 800])


def test_a_seed_names_one_network():
    first, again, other = (train_published(BVALS, Recipe(epochs=1, seed=s)) for s in (0, 0, 1))
    assert first.hash == again.hash != other.hash
    assert other.settings["seed"] == 1


@pytest.mark.parametrize(("seed", "dropout", "snr"), [(0, 0.1, 50), (1, 0.4, 5), (2, 0.9, 20)])
def test_d_and_dstar_are_not_swapped(seed, dropout, snr):
    network = train_published(BVALS, Recipe(dropout=dropout, snr=(snr,), seed=seed))
    d, f, dstar, _ = np.median(by_hand(network, simulate(BVALS, 500, 50).signals), axis=1)
    assert 0.7e-3 < d < 2.2e-3 and 0.1 < f < 0.4 and dstar > 0.02


def test_training_stops_when_validation_no_longer_improves(monkeypatch):
    stuck = TrainingSchedule(0.0, cycle=False, batches=50, epochs=500)
    monkeypatch.setitem(published_recipe.SCHEDULES, "published", stuck)
    losses = train_published(BVALS, Recipe(schedule="published")).settings["validation_loss"]
    assert len(losses) == np.argmin(losses) + 1 + PATIENCE < 500


def test_the_outputs_reach_a_wider_prior():
    network = train_published(BVALS, Recipe(prior={"Dstar": (0.01, 0.5)}, epochs=1))
    assert network.settings["ranges"][2][1] > 0.5


@pytest.mark.parametrize(
    "choice",
    [
        {"dropout": 1.0}, {"dropout": float("nan")}, {"snr": (20, 0)}, {"snr": ()}, {"width": 0},
        {"depth": 0}, {"depth": 1}, {"epochs": 0}, {"placement": "first"}, {"schedule": "slow"},
    ],
)  # fmt: skip
def test_impossible_recipes_are_refused(choice):
    with pytest.raises(InputError, match=f"{next(iter(choice))}|one hidden layer"):
        Recipe(**choice)


def test_too_many_volumes_or_too_few_voxels_are_refused():
    with pytest.raises(InputError, match="--width"):
        train_published(np.repeat(BVALS, 100))
    with pytest.raises(InputError, match="at least 256 voxels"):
        train_published(BVALS, signals=np.ones((20, 6)))
