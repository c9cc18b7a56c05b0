"""A scanner's gain drifts as its gradients warm up. Repeats spread over the scan show how far."""

from dataclasses import replace

import numpy as np

from ivim_bnnet.physics.protocol import LOW_B
from ivim_bnnet.scan import Scan

_CHANCE = 1e-3  # of correcting a scan that did not drift
_LEAST = 0.005  # less changes no parameter by a percent


def remove_drift(scan: Scan, gains: np.ndarray) -> Scan:
    """`gains` are the logarithms of each volume's signal in tissue, over that of its repeats."""
    from scipy.special import stdtrit

    time, repeats = scan.volumes / max(scan.volumes.max(), 1), scan.acquisition.repeats
    groups = [
        np.flatnonzero((repeats == group) & np.isfinite(gains)) for group in np.unique(repeats)
    ]
    # Repeats in a row mostly differ in direction, as may those at high b wherever they stand.
    groups = [
        group
        for group in groups
        if group.size > 1 and np.ptp(time[group]) > 0.4 and scan.acquisition.bvals[group[0]] < LOW_B
    ]
    spare = sum(group.size - 1 for group in groups) - 1
    if spare < 1 or scan.corrections.noise is None:
        return scan
    x, y = (np.concatenate([each[g] - each[g].mean() for g in groups]) for each in (time, gains))
    slope = x @ y / (x @ x)
    error = np.sqrt(np.sum((y - slope * x) ** 2) / spare / (x @ x))
    if abs(slope) < max(_LEAST, stdtrit(spare, 1 - _CHANCE / 2) * error):
        return scan
    measured = replace(scan.corrections.noise, drift=float(np.expm1(slope)))
    data = scan.data * np.float32(np.exp(slope * (time.mean() - time)))
    return replace(scan, data=data, corrections=replace(scan.corrections, noise=measured))
