from pathlib import Path

import numpy as np
import pytest

import ivim_bnnet as ivim
from benchmarks.datasets import PROTOCOLS
from ivim_bnnet.methods.bnnet import network_attempt
from ivim_bnnet.methods.contract import Problem
from ivim_bnnet.networks.file import load_network
from ivim_bnnet.numerics.design import make_design

SAMPLE = Path(__file__).with_name("format-1-calibrated.safetensors")


@pytest.mark.parametrize("jitter", [1.0, 1.04])
def test_a_network_of_format_1_still_proposes_well(jitter):
    """The second round would hide a network that is misread, so this looks at the passes alone."""
    bvals = PROTOCOLS[6][::-1] * jitter
    given = ivim.Estimator(bvals)
    problem = Problem(given.acquisition, given.model, given.prior, "rician", given.settings, False)
    design = make_design(bvals, given.model, given.prior, rician=True)
    signals, _ = ivim.simulate(bvals, 500, 30, prior="broad", noise="rician")
    _, effective = network_attempt(problem, design, load_network(SAMPLE)).run(signals)
    assert np.median(effective) > 70
