"""Kills, full disks, parallel runs and lost workers all end in the same files."""

import errno
import itertools
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.workflows.study_data import (
    LEFT,
    add_scan,
    arguments,
    contents,
    d_map,
    group_rows,
    make_study,
    study,
)

COUNT = 6
QUICK = "--no-report"


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """A data set, and the files that an undisturbed run makes of it."""
    bids, out = make_study(tmp_path_factory.mktemp("clean"), COUNT)
    assert study(bids, out, QUICK) == 0
    return bids, contents(out)


def launch(bids, out, *more):
    command = [sys.executable, "-m", "ivim_bnnet", *arguments(bids, out, QUICK, *more)]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL)


def finished(out):
    return len(list(out.glob("*/dwi/*_fit.json")))


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return value


def test_killed_process(clean, tmp_path, capsys):
    bids, expected = clean
    with launch(bids, tmp_path) as process:
        wait_until(lambda: finished(tmp_path))
        process.kill()
    done = finished(tmp_path)
    assert study(bids, tmp_path, QUICK) == 0
    assert capsys.readouterr().err.count(": fitted") == COUNT - done
    assert contents(tmp_path) == expected


@pytest.mark.parametrize("again", [False, True], ids=["first run", "changed input"])
def test_stop_at_any_step(tmp_path, monkeypatch, again):
    """A copy of the folder between two steps is what a kill there would leave."""
    bids, out = make_study(tmp_path, 1)
    if again:
        assert study(bids, out, QUICK) == 0
    add_scan(bids, "sub-01", 1.2e-3)
    states, steps = [], itertools.count()

    def copy(target):
        """Without the locks, whose holder is alive here."""
        return shutil.copytree(out, target, ignore=shutil.ignore_patterns("*.lock*"))

    def with_copies(step):
        def copy_around(path, *more, **keywords):
            # Steps on the maps and sidecars are alike, so a few stand for all.
            copied = "dwimap" not in path.name or next(steps) % 25 == 12
            if copied:
                states.append(copy(tmp_path / str(len(states))))
            step(path, *more, **keywords)
            if copied:
                states.append(copy(tmp_path / str(len(states))))

        return copy_around

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", with_copies(Path.replace))
        patch.setattr(Path, "unlink", with_copies(Path.unlink))
        assert study(bids, out, QUICK) == 0
    expected = contents(out)
    assert len(states) > 10
    for state in states:
        if study(bids, state, QUICK, level="group") == 0:
            assert np.median(d_map(state, "sub-01")[LEFT]) == pytest.approx(1.2e-3, rel=0.02)
        assert study(bids, state, QUICK) == 0
        found = {name: data for name, data in contents(state).items() if "group" not in name}
        assert found == expected


@pytest.mark.parametrize("room", [0, 1, 30, 50, 100])
def test_full_disk(clean, tmp_path, monkeypatch, capsys, room):
    bids, expected = clean
    opened, real_open = itertools.count(), Path.open

    def open_until_full(path, mode="r", *more, **keywords):
        file = real_open(path, mode, *more, **keywords)
        if "w" in mode and tmp_path in path.parents and next(opened) >= room:
            file.close()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_until_full)
        assert study(bids, tmp_path, QUICK) == 1
    said = capsys.readouterr().err
    assert "No space left" in said
    assert study(bids, tmp_path, QUICK) == 0
    assert capsys.readouterr().err.count(": fitted") == COUNT - said.count(": fitted")
    assert contents(tmp_path) == expected


def test_parallel_runs_into_one_folder(clean, tmp_path):
    bids, expected = clean
    shares = [("01", "02", "03", "04"), ("02", "04", "05", "06")]
    processes = [launch(bids, tmp_path / "out", "--participant-label", *s) for s in shares]
    assert [process.wait() for process in processes] == [0, 0]
    assert contents(tmp_path / "out") == expected


@pytest.fixture
def cluster():
    distributed = pytest.importorskip("distributed")
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        host="127.0.0.1",
        n_workers=2,
        threads_per_worker=2,
        dashboard_address=None,
        scheduler_kwargs=loopback,
        memory_limit=0,
    ) as local:
        yield local


def test_cluster_that_loses_a_worker(clean, tmp_path, cluster, capsys):
    bids = shutil.copytree(clean[0], tmp_path / "bids")
    (bids / "sub-07/dwi").mkdir(parents=True)
    (bids / "sub-07/dwi/sub-07_dwi.nii.gz").write_text("no image")
    out, victim = tmp_path / "out", cluster.workers[0]
    pid = victim.pid
    state = cluster.scheduler.workers[victim.worker_address]

    def kill_at_work():
        wait_until(lambda: state.processing and any(out.glob("*/dwi/.*.lock")))
        os.kill(pid, 9)

    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(kill_at_work)
        assert study(bids, out, QUICK, "--scheduler", cluster.scheduler_address) == 2
        killing.result()
    assert victim.pid != pid
    assert re.search(r"Not done: sub-07\.", capsys.readouterr().err)
    assert {name: data for name, data in contents(out).items() if "sub-07" not in name} == clean[1]
    assert study(bids, out, level="group") == 0
    assert len(group_rows(out)) == COUNT * 4
