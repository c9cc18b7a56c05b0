"""Air: the darkest part of a scan, without structure, and the same at every b-value."""

from typing import NamedTuple

import numpy as np

from ivim_bnnet.arrays import TINY
from ivim_bnnet.stages.noise.tiles import SIDE, Tiles, pool_levels

_FEWEST, _LEAST_SHARE = 6, 0.01  # of the tiles
# Air exceeds each of these in less than one tile of a hundred: the variance of its sum over the
# volumes, over that of noise; its decay with b in standard errors; and its darkest tiles' mean.
_PICTURE, _DECAY, _BRIGHTER = 2.2, 3.0, 1.3
_ONE_COIL, _RATIO_ERROR = 1.9, 0.4  # the mean of air over its scatter, as a tile shows it
_MOST_RATIO = 40.0  # the same with 64 coils and six averages: above it is tissue that hardly decays
_FADING = 1.1  # from low b to high b: what falls by more, in all tiles together, is weak tissue
_ROUNDING = 1e-14  # the variance of float32's, at a peak of 1


class Air(NamedTuple):
    """What tiles without signal show."""

    cells: np.ndarray  # as those of `Tiles`
    levels: np.ndarray  # (volumes,): of the scatter, over that of the noisiest volumes
    floor_levels: np.ndarray  # (volumes,)
    ratio: float  # of the mean to the scatter in those


def find_air(tiles: Tiles, bvals: np.ndarray, signed: bool) -> Air | None:
    """None where the scan has too little air, or ghosts fill it."""
    weights = np.ones((1, SIDE, SIDE, 1), np.float32) if tiles.weights is None else tiles.weights
    count = np.count_nonzero(weights, axis=(1, 2)).astype(np.float32)
    means = ((weights > 0) * tiles.values).sum(axis=(1, 2)) / np.maximum(count, 1)
    offsets = (tiles.values - means[:, None, None]) * np.sqrt(weights)
    variance = np.einsum("vyxt,vyxt->vt", offsets, offsets) / np.maximum(count - 1, 1) + TINY
    usable = np.broadcast_to(count > SIDE**2 / 2, means.shape).astype(np.float32)
    volumes = usable.sum(axis=0) + TINY
    mean, power = ((usable * x).sum(axis=0) / volumes for x in (means, variance))

    # A picture common to the volumes makes their sum vary more than noise does.
    picture = offsets.sum(axis=0).var(axis=(0, 1), ddof=1) / (volumes * power + TINY)
    plain = (picture < _PICTURE) & (volumes > len(bvals) / 2) & (power > _ROUNDING)
    trend = usable * (bvals[:, None] - bvals @ usable / volumes)
    decay = -SIDE * (trend * means).sum(axis=0) / np.sqrt((trend**2 * variance).sum(axis=0) + TINY)
    flat, ratios = plain & (decay < _DECAY), means / np.sqrt(variance)
    flat &= (usable * ratios).sum(axis=0) < _MOST_RATIO * volumes
    if signed:
        flat &= mean**2 < power
    elif flat.sum() < _FEWEST:
        # Averaging before the magnitude lowers the floor with the scatter, which looks like decay.
        # The ratio of the two then stays at that of a single coil.
        flat = plain & ((usable * ratios).sum(axis=0) < (_ONE_COIL + _RATIO_ERROR) * volumes)
        flat &= np.abs((trend * ratios).sum(axis=0)) < _DECAY * _RATIO_ERROR * np.sqrt(
            (trend**2).sum(axis=0)
        )
    if flat.sum() < max(_FEWEST, _LEAST_SHARE * flat.size):
        return None
    darkness = mean / np.sqrt(power + TINY)
    air = np.flatnonzero(
        flat & (signed | (darkness < _BRIGHTER * np.quantile(darkness[flat], 0.2)))
    )

    seen = usable[:, air].sum(axis=1)
    scatter = np.sqrt((usable * variance)[:, air] @ (1 / power[air]) / np.maximum(seen, 1))
    level = (usable * means)[:, air] @ power[air] ** -0.5 / np.maximum(seen, 1)
    scatter, level = (np.where(seen > 0, x, np.median(x[seen > 0])) for x in (scatter, level))
    # Weak tissue can be flat within its noise tile by tile, but not as a whole.
    low, high = bvals <= np.quantile(bvals, 0.3), bvals >= np.quantile(bvals, 0.7)
    if not signed and all(
        x[low].mean() > _FADING * x[high].mean() for x in (level, level / scatter)
    ):
        return None
    levels = pool_levels(scatter, 1 / np.sqrt(SIDE**2 * np.maximum(seen, 1)))
    # The floor follows the scatter, or stays. It is read at high b, where ghosts have faded.
    steady, following = np.std(np.log(np.abs([level, level / levels]) + TINY), axis=1)
    floor_levels = levels if following < steady / 2 else np.ones_like(levels)
    unit = np.sqrt(np.mean((scatter / levels) ** 2))
    return Air(
        tiles.cells[air], levels, floor_levels, float(np.mean((level / floor_levels)[high]) / unit)
    )
