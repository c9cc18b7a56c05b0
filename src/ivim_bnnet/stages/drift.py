"""A scanner's gain drifts as its gradients warm up. Repeats spread over the scan show how far."""

from dataclasses import replace

import numpy as np
lazy from scipy.special import stdtrit

from ivim_bnnet.arrays import single
from ivim_bnnet.corrections import Evidence
from ivim_bnnet.physics.protocol import LOW_B
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.noise.tiles import Tiles

_CHANCE = 1e-3  # of correcting a scan that did not drift
_LEAST = 0.005  # less changes no parameter by a percent
_SPREAD = 0.4  # of the scan's length. Repeats in a row mostly differ in direction


def find_drift(scan: Scan, tiles: Tiles) -> tuple[float, Evidence | None]:
    """The change in the gain's logarithm from the first volume to the last, or 0.

    There is no evidence either way without repeats at low b, where directions hardly matter.
    """
    acquisition, time, means = scan.acquisition, _time(scan), tiles.means
    if tiles.weights is not None:
        means = means * tiles.weights.all(axis=(1, 2))
    # The floor does not drift, so only tiles far above it show the gain.
    brightness = np.median(
        means[acquisition.bvals < max(LOW_B, acquisition.bvals.min() + 1)], axis=0
    )
    repeats, means = acquisition.repeats, means[:, brightness >= brightness.mean()]
    seen = (means > 0).mean(axis=1) > 0.5
    groups = [np.flatnonzero((repeats == group) & seen) for group in np.unique(repeats)]
    groups = [
        group
        for group in groups
        if group.size > 1 and np.ptp(time[group]) > _SPREAD and acquisition.bvals[group[0]] < LOW_B
        if (means[group] > 0).all(axis=0).any()
    ]
    spare = sum(group.size - 1 for group in groups) - 1
    if spare < 1:
        return 0.0, None

    def gains(group: np.ndarray) -> np.ndarray:
        """The median over the tiles, which dropouts in some of them do not move."""
        logs = np.log(means[group][:, (means[group] > 0).all(axis=0)], dtype=float)
        return np.median(logs - logs.mean(axis=0), axis=1)

    x = np.concatenate([time[group] - time[group].mean() for group in groups])
    y = np.concatenate([gains(group) for group in groups])
    slope = float(x @ y / (x @ x))
    left = np.sum((y - slope * x) ** 2)
    needed = max(_LEAST, float(stdtrit(spare, 1 - _CHANCE / 2) * np.sqrt(left / spare / (x @ x))))
    evidence = Evidence("the change in gain over the scan, between repeats", abs(slope), needed)
    if not evidence.shown:
        return 0.0, evidence
    return slope, replace(evidence, residuals=float(left / (y @ y)), applied=True)


def steadying(scan: Scan, drift: float) -> np.ndarray:
    """(volumes,): the factors that take this drift out."""
    time = _time(scan)
    return single(np.exp(drift * (time.mean() - time)))


def _time(scan: Scan) -> np.ndarray:
    return scan.volumes / max(scan.volumes.max(), 1)
