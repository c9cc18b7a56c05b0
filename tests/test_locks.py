import errno
import os
import socket
import subprocess
import sys

import pytest

from ivim_bnnet import locks
from ivim_bnnet.locks import lock_on

HOLDER = """
import sys
from filelock import SoftFileLease
with SoftFileLease(sys.argv[1], lease_duration=0.3):
    print("held", flush=True)
    input()
"""


@pytest.mark.parametrize("holder", ["this machine", "another machine", "killed while locking"])
def test_a_killed_holder_keeps_nobody_out_where_there_is_no_flock(tmp_path, monkeypatch, holder):
    def no_flock(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", no_flock)
    monkeypatch.setattr(locks, "LEASE", 0.3)
    marker, pipes = tmp_path / ".fit.json.lock", {"stdin": -1, "stdout": -1}
    with subprocess.Popen([sys.executable, "-c", HOLDER, marker], **pipes) as process:
        process.stdout.readline()
        process.kill()
    if holder != "this machine":
        claim = marker.read_text()
        assert socket.gethostname() in claim
        elsewhere = claim.replace(socket.gethostname(), "node17")
        marker.write_text(elsewhere if holder == "another machine" else "")
    with lock_on(tmp_path / "fit.json"), lock_on(tmp_path / "fit.json"):
        assert marker.exists()
    assert not list(tmp_path.iterdir())
