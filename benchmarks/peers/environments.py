"""Each peer is installed from PyPI into an environment of its own, which later runs reuse."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

PEERS = {
    "dipy": ["dipy"],
    "ivimnet": ["ivimnet", "torch==2.13.0"],
    "ivim-mri": ["ivim-mri", "numpy<2"],
    "osipy": ["osipy"],
}


def run_script(peer, work, script, *arguments, python=sys.executable):
    """Run a script of this folder. A failure raises, and its output is in WORK_DIR/PEER.log."""
    own = work / peer / ("Scripts" if os.name == "nt" else "bin") / "python"
    with (work / f"{peer}.log").open("w") as log:
        call = partial(subprocess.run, check=True, stdout=log, stderr=log, cwd=work)
        try:
            if not own.exists():
                call([python, "-m", "venv", work / peer])
            call([own, "-m", "pip", "install", *PEERS[peer]])
        except (OSError, subprocess.CalledProcessError) as error:
            raise RuntimeError(f"{peer} could not be installed; see {peer}.log.") from error
        path = Path(__file__).resolve().with_name(script)
        if call([own, path, *arguments], check=False).returncode:
            raise RuntimeError(f"{peer} stopped with an error; see {peer}.log.")
