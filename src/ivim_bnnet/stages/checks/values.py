"""Faults that show in single voxels: overflow, volumes on scales of their own, foreign pictures."""

from dataclasses import replace

import numpy as np

from ivim_bnnet.stages.checks.curve import ScanCurve
from ivim_bnnet.stages.checks.sample import Drawn

MANY_VOXELS = 100  # in fewer, none of these can be told from noise
_FREE_WATER = 3e-3  # mm²/s: no tissue decays faster
_SLOW = 0.5e-3  # mm²/s: no whole body part decays more slowly
_PEERS = 3  # on each side, in the order of b


def overflowed(drawn: Drawn, bvals: np.ndarray) -> float:
    """The share of the tissue whose brightest samples have wrapped round their integer type."""
    voxels = np.nan_to_num(drawn.voxels)
    top, peaks = voxels.max(), voxels.max(axis=1)
    if not top > 0:
        return 0.0
    lowest, highest = voxels[:, bvals == bvals.min()], voxels[:, bvals == bvals.max()]
    # Signed: just beyond the top lies the far negative end, and not the small values of noise.
    far = voxels < -0.75 * top
    near = (voxels < -0.25 * top) & (voxels > -0.5 * top)
    if far.sum() > near.sum() / 10 and np.mean(highest < -top / 2) < np.mean(lowest < -top / 2):
        wrapped = voxels.min(axis=1) < -0.25 * top
    elif any(0.97 * 2**bits < top < 2**bits for bits in (8, 12, 15, 16)):
        # Unsigned: bright voxels start low. Motion or a wrong order would do that to dim ones too.
        start, bright = lowest.max(axis=1), peaks > 0.6 * top
        low, dim = (start > 0) & (start < 0.5 * peaks), drawn.tissue & ~bright
        saturated = np.sum(peaks == top) > np.sum(peaks > 0.95 * top) / 2
        wrapped = low & bright
        if saturated or not dim.any() or low[dim].mean() > low[bright].mean() / 5:
            return 0.0
    else:
        return 0.0
    return float(wrapped.sum() / np.sum(wrapped | drawn.tissue)) if wrapped.sum() >= 5 else 0.0


def same_maximum(data: np.ndarray, drawn: Drawn, volumes: np.ndarray) -> bool:
    """Whether each of the `volumes` peaks at one value, and not because it saturates there."""
    bright = np.quantile(np.nan_to_num(drawn.voxels), 0.998, axis=0)
    if not bright.min() > 0.6 * bright.max() > 0:  # as in most scans, which need no full pass
        return False
    peaks, flat_tops = [], 0
    for number in volumes:
        volume = data[..., number]
        peaks.append(float(np.fmax.reduce(volume, axis=None)))
        if not np.isclose(peaks[-1], peaks[0], rtol=1e-3) or peaks[0] > 10 * bright.max():
            return False
        flat_tops += int(np.count_nonzero(volume == peaks[-1]) > 2)
    return flat_tops < len(peaks) / 2


def air_follows_a_scale(drawn: Drawn, curve: ScanCurve) -> bool:
    """Whether the noise in air differs between volumes, and is the scale that mends the curve."""
    brightness = drawn.brightness
    dark = (brightness > 0) & (brightness < 0.25 * np.median(brightness[drawn.tissue]))
    if dark.sum() < MANY_VOXELS:
        return False
    air = np.abs(np.nan_to_num(drawn.voxels[dark])).mean(axis=0)
    few = air.size // 5  # a corrupt volume is no scaling
    if not np.sort(air)[-1 - few] > 1.2 * np.sort(air)[few] > 0:
        return False
    mended = replace(curve, mean=curve.mean / air / max(np.max(curve.mean / air), 1e-30))
    drift = 0.01 + 0.5 / np.sqrt(dark.sum())  # of the air's own mean
    prior = mended.decays(drift)
    before, after = prior.misfit(np.stack([curve.mean, mended.mean]))
    if after > 2 * air.size + 10 or _rate(mended) < _SLOW:
        return False
    # Averaging changes the noise too, but leaves the tissue's decay as it is.
    return bool(before > 4 * after + 25 or _rate(curve) < _SLOW < 0.7 * _rate(mended))


def _rate(curve: ScanCurve) -> float:
    if not np.ptp(curve.bvals):
        return 0.0
    return float(-np.polyfit(curve.bvals, np.log(np.maximum(curve.mean, 1e-3)), 1)[0])


def foreign_pictures(voxels: np.ndarray, bvals: np.ndarray | None) -> np.ndarray:
    """A score for each volume, above 1 where it clearly shows another picture than its peers.

    It counts only signal where no peer has any, since a dropout never brightens. Without `bvals`,
    the peers are the neighbours in the file.
    """
    voxels = np.nan_to_num(voxels[:: len(voxels) // 5000 + 1]).clip(0).T
    count, levels = len(voxels), voxels.mean(axis=1, dtype=float) + 1e-30
    lit = np.zeros(count)  # the share of the air that holds signal
    order = np.arange(count) if bvals is None else np.argsort(bvals, kind="stable")
    peers, excess = np.empty((count, min(2 * _PEERS, count - 1)), int), np.empty(count)
    for place, volume in enumerate(order):
        first = np.clip(place - _PEERS, 0, count - 1 - peers.shape[1])
        near = order[first : first + peers.shape[1] + 1]
        near = peers[volume] = near[near != volume]
        factors = levels[volume] / levels[near]
        if bvals is not None:  # tissue and fluid decay at their own rates, and never rise
            gaps = np.clip(bvals[near] - bvals[volume], 0, 2000)
            factors = np.maximum(factors, np.exp(_FREE_WATER * gaps))
            if not np.any(bvals[near] <= bvals[volume]):  # no peer shows its flowing blood
                factors *= 2
        bound = (voxels[near] * factors[:, None]).max(axis=0)
        excess[volume] = (voxels[volume] - bound).clip(0).mean() / levels[volume]
        highest, level = voxels[near].max(axis=0), levels[[volume, *near]].max()
        if (air := highest < levels[near].min() / 2).mean() > 0.2:
            lit[volume] = np.mean(voxels[volume, air] > 2 * highest[air] + level / 4)
    # A deep breath brings a tenth of the signal to new places. Noise gives the peers some too.
    moved = excess / (0.12 + 6 * np.median(excess[peers], axis=1))
    # But no breath fills the air around the body.
    return np.maximum(moved, lit / (0.25 + 3 * np.median(lit[peers], axis=1)))
