import os
import subprocess
import sys

from ivim_bnnet.numerics import backend
from ivim_bnnet.runtime import cores

CODE = "from ivim_bnnet.numerics.backend import kernel; print(kernel(lambda x: x + 1)(1))"


def run(cache, code=CODE):
    """What a small kernel prints with that cache. Any warning is an error."""
    environment = os.environ | {"IVIM_BNNET_CACHE": str(cache)}
    command = [sys.executable, "-W", "error", "-c", code]
    return subprocess.check_output(command, env=environment, text=True).strip()


def test_a_kernel_that_was_cut_short_is_compiled_again(tmp_path):
    run(tmp_path)
    entries = list(tmp_path.glob("kernels/*-cache"))
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:50])
    assert run(tmp_path) == "2"
    assert entries and all(entry.stat().st_size > 50 for entry in entries)


FIT = """
import numpy as np, ivim_bnnet as ivim
from dataclasses import replace
from ivim_bnnet.physics.models import MODELS
ivim.register_model(replace(MODELS["adc"], name="own", equation=lambda xp, b, d: xp.exp({})))
b = np.array([0, 200, 400, 800])
for model in ("adc", "own"):
    estimator = ivim.Estimator(b, method="lsq", model=model, prior={{"D": (0, {})}})
    fit = estimator.fit(np.exp(-b / 1000))
    print(round(float(fit.estimate["D"]) * 1000, 3))
"""


def test_a_cached_kernel_serves_only_the_same_equation_and_prior(tmp_path):
    assert run(tmp_path, FIT.format("-b * d", 3e-3)).split() == ["1.0", "1.0"]
    assert run(tmp_path, FIT.format("-2 * b * d", 8e-4)).split() == ["0.8", "0.5"]


def test_an_option_that_xla_does_not_know_costs_no_result():
    options = {"xla_cpu_enable_fast_min_max": True, "xla_cpu_of_another_release": True}
    assert backend._kernel(options, lambda x: x + 1)(1) == 2


def test_kernels_run_without_a_usable_cache(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path / "file" / "cache") == "2"


def test_a_gpu_is_not_claimed_whole_unless_the_user_asks():
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    code = f"import os, ivim_bnnet; print(os.environ['{name}'])"
    environment = {key: value for key, value in os.environ.items() if key != name}
    found = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert found.strip() == "false"


def test_the_cores_can_be_limited(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert cores() == 1
