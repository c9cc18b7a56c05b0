import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import ivim_bnnet as ivim
from ivim_bnnet import PUBLISHED_BVALS, InputError
from ivim_bnnet.networks import file
from ivim_bnnet.networks.file import (
    Network,
    alignment,
    check_bvals,
    check_target,
    load_network,
    save_network,
)
from ivim_bnnet.networks.published.network import fold, one_pass
from tests.networks.random_networks import random_network

BVALS = np.array([0.0, 0, 20, 50, 200, 800])


@pytest.fixture
def saved(tmp_path):
    save_network(random_network(BVALS, width=3), tmp_path / "net")
    return tmp_path / "net"


def test_a_network_comes_back_as_it_was(saved):
    original, loaded = random_network(BVALS, width=3), load_network(saved)
    assert (loaded.kind, loaded.settings) == ("published", original.settings)
    assert loaded.hash == original.hash != random_network(BVALS, width=3, seed=1).hash
    np.testing.assert_equal([loaded.bvals, loaded.weights], [BVALS, original.weights])
    assert [path.name for path in saved.parent.iterdir()] == ["net"]


def test_a_file_of_format_1_still_opens_and_means_the_same():
    network = load_network(Path(__file__).with_name("format-1.safetensors"))
    result = one_pass(np, fold(network, dropout=False), np.exp(-1e-3 * network.bvals)[None])
    np.testing.assert_allclose(result[:, 0], [0.00276311, 0.354506, 0.114393, 1.17354], rtol=1e-4)


def test_a_file_of_format_2_still_opens_and_means_the_same():
    """It is from `train --model adc`, for these b-values."""
    bvals = [0, 10, 25, 50, 100, 200, 400, 800]
    signals = ivim.simulate(bvals, 500, 50, prior="broad").signals
    path = Path(__file__).with_name("format-2.safetensors")
    fits = [ivim.Estimator(bvals, model="adc", network=each).fit(signals) for each in (path, None)]
    assert fits[0].details["network_hash"] == load_network(path).hash
    difference = (fits[0].estimate["D"] - fits[1].estimate["D"]) / fits[1].std["D"]
    assert np.abs(difference).mean() < 0.1


def test_no_cut_or_changed_byte_gives_another_network(saved):
    whole, digest = saved.read_bytes(), load_network(saved).hash
    for position in range(0, len(whole), 7):
        changed = whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :]
        for content in (whole[:position], changed):
            saved.write_bytes(content)
            try:
                assert load_network(saved).hash == digest
            except InputError as error:
                assert str(saved) in str(error)


def test_other_files_are_refused_with_the_reason(saved, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="for the method bnnet-paper or ivim-net, not for bnnet"):
        load_network(saved, "calibrated")
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(InputError, match="does not exist or is not a file"):
            load_network(path)
    weights = {"w": np.ones(2)}
    safetensors.numpy.save_file(weights, saved)
    with pytest.raises(InputError, match="another program wrote it"):
        load_network(saved)
    newer = json.dumps({"format_version": file.FORMAT_VERSION + 1})
    safetensors.numpy.save_file(weights, saved, {"ivim-bnnet": newer})
    with pytest.raises(InputError, match="format version 3.*Upgrade"):
        load_network(saved)


def test_a_failed_write_keeps_the_old_file(saved, monkeypatch):
    def full_disk(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(InputError, match="No space left"):
        save_network(random_network(BVALS, seed=1), saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_only_a_network_is_ever_replaced_and_only_when_asked(saved, tmp_path):
    check_target(saved, overwrite=True)
    check_target(tmp_path / "new" / "net", overwrite=False)
    (tmp_path / "dwi.bval").write_text("0 10 800")
    for path, overwrite, reason in [
        (saved, False, "--overwrite"),
        (tmp_path / "dwi.bval", True, "is no network"),
        (tmp_path, True, "is a folder"),
        (saved / "net", True, "not a folder"),
    ]:
        with pytest.raises(InputError, match=reason):
            check_target(path, overwrite)


@pytest.mark.parametrize(
    ("bvals", "shown"),
    [
        ([0, 0, 20, 50, 300, 800], "network has b = 200. Only the scan has b = 300."),
        ([0, 20, 50, 200, 800], "Only the network has b = 0. Leave"),
        ([0, 0, 20, 50, 200, 800, 800, 800], r"Only the scan has b = 800 \(×2\)"),
        ([0, 0, 20, 50, 200], "--max-b"),
    ],
)
def test_other_bvalues_are_refused_showing_the_difference(bvals, shown):
    with pytest.raises(InputError, match=shown):
        check_bvals(Network("published", BVALS, {}, {}), np.array(bvals, float))


@given(st.integers(0, 2**32), st.floats(3e-4, 3e-3), st.floats(0.01, 0.2))
def test_shuffled_and_jittered_signals_are_moved_onto_the_networks_bvalues(seed, d, dstar):
    def signal(b):
        return 0.7 * np.exp(-b * d) + 0.3 * np.exp(-b * dstar)

    rng = np.random.default_rng(seed)
    target = rng.permutation(PUBLISHED_BVALS)
    bvals = rng.permutation(PUBLISHED_BVALS * rng.uniform(0.96, 1.04, target.size))
    check_bvals(Network("published", target, {}, {}), bvals)
    rounded = signal(np.sort(bvals)) - signal(np.sort(target))
    moved = signal(bvals) @ alignment(bvals, target) - signal(target)
    assert abs(moved).max() < 0.2 * abs(rounded).max()
