"""The activations' format: as wide a range as leaves enough precision."""

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.fpga.formats import FixedNetwork, quantise, sample_inputs
from ivim_bnnet.fpga.model import MEAN_TOLERANCE, REQUIRED_SHARE, STD_TOLERANCE, compare_with_float
from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.networks.file import Network

VOXELS = 400
MOST_FINER = 4  # bits


def calibrate(network: Network, passes: int = Settings.passes, seed: int = 0) -> FixedNetwork:
    """The network in fixed point, or an InputError that says why the generator cannot take it.

    Pure noise drives activations tens of times as high as tissue does. Where a format with room
    for that is too coarse for tissue, noise is left to saturate, which the accelerator flags.
    """
    inputs = sample_inputs(network.bvals, VOXELS, seed=3)
    trials = []
    for finer in range(MOST_FINER + 1):
        # Judged on the usual number of passes, since a std of only a few can be 0 by chance.
        trials.append(compare_with_float(quantise(network, seed=seed, finer=finer), inputs))
        if trials[-1].within(0.5) >= REQUIRED_SHARE:
            break
    finer = int(np.argmax([trial.within(0.5) for trial in trials]))
    if (share := trials[finer].within()) < REQUIRED_SHARE:
        raise InputError(
            f"Fixed point is too coarse for this network: only {share:.1%} of simulated voxels "
            f"keep their means within {MEAN_TOLERANCE} std and their stds within "
            f"{STD_TOLERANCE:.0%}, and {REQUIRED_SHARE:.0%} must. Its passes differ too little. "
            "Train it with more --dropout or --width."
        )
    return quantise(network, passes, seed, finer)
