"""The thermal noise of a scan: a map, a level for each volume, its floor and its correlation."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtr

from ivim_bnnet.arrays import TINY
from ivim_bnnet.corrections import MeasuredNoise
from ivim_bnnet.numerics.free_curve import Modes
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.noise import Noise
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.noise import floor as floors
from ivim_bnnet.stages.noise.air import Air
from ivim_bnnet.stages.noise.denoising import is_denoised
from ivim_bnnet.stages.noise.field import correlation, noise_map
from ivim_bnnet.stages.noise.tiles import FEWEST_TILES, Tiles
from ivim_bnnet.stages.noise.variances import TileVariances
from ivim_bnnet.stages.planes import axes_of

_FEW = 3  # degrees of freedom, with which a tile shows no variance
_KNOWN = 400.0  # the degrees of freedom of a sigma that the user gave: an error of 3.5%
# Of tissue's sigma. Air scatters by 0.65 of its own, which parallel imaging may halve.
_AIR, _SUPPRESSED = 0.65, 0.25
_SOME = 0.05  # of the voxels
_DIMMED = 0.7  # of the floor: no voxel's mean lies lower unless it was scaled down


class Thermal(NamedTuple):
    """What the tiles show."""

    noise: Noise  # without shared errors or degrees of freedom
    measured: MeasuredNoise


def measure_noise(
    scan: Scan, tiles: Tiles, modes: Modes, air: Air | None, magnitudes: bool, given: floors.Given
) -> Thermal | None:
    """None if the scan has too few volumes to show any."""
    acquisition = scan.acquisition.without_directions

    def start(tiles: Tiles, air: Air | None, suppressed: Air | None = None) -> TileVariances:
        if not magnitudes or given.floor is not None:
            choices = _stated(acquisition, magnitudes, given)
        else:
            choices = (
                floors.of_air(air, acquisition)
                if air
                else floors.of_tissue(acquisition, suppressed)
            )
        return TileVariances(tiles, modes, acquisition, air, choices)

    found = start(tiles, air)
    if (intact := _intact(found)) is not None:
        found = start(tiles.choose(intact), None, air)
    found.settle()
    tiles, floor, freedom = found.tiles, found.floor, found.freedom
    if np.count_nonzero(usable := freedom > _FEW) < FEWEST_TILES:
        return None
    tissue = found.in_tissue & usable
    tissue = tissue if tissue.sum() >= FEWEST_TILES else usable
    variance = found.expected() * found.sigma2 * found.detail.kept
    white = (
        found.detail.residuals * (np.sqrt(found.weight / (variance + TINY)) * tissue)[:, None, None]
    )
    by_axis = np.empty(3)
    by_axis[axes_of(scan)], plateau = correlation(tiles, white)
    darkest = tiles.values.mean(axis=0).min(axis=(0, 1))
    floor_level = floor.ratio * found.floor_levels.mean() * np.sqrt(found.sigma2)
    dimmed = darkest < _DIMMED * floor_level if floor.ratio else False
    sigma, at_tiles = noise_map(scan, tiles, found.sigma2 * plateau, freedom, found.in_air | dimmed)
    typical = float(np.median(at_tiles[tissue]))
    if given.sigma is not None:  # a measured floor keeps its height, and takes that map's shape
        own = float(np.median(sigma / given.sigma))
        sigma, typical = given.sigma, typical / own
        floor = floor if given.floor is not None else floor._replace(ratio=floor.ratio * own)
    noise, measured = _described(sigma, typical, found.levels, found.floor_levels, floor, given)
    denoised = given.sigma is None and is_denoised(
        tiles.choose(tissue), modes, white[..., tissue], found.weight[:, tissue]
    )
    return Thermal(
        replace(noise, correlation=tuple(by_axis.tolist())),
        replace(measured, correlation=by_axis.tolist(), denoised=denoised),
    )


def as_given(
    acquisition: Acquisition, magnitudes: bool, given: floors.Given
) -> tuple[Noise, MeasuredNoise]:
    """The user's sigma, where nothing is measured."""
    assert given.sigma is not None
    ones = np.ones(len(acquisition))
    averages = ones if acquisition.averages is None else acquisition.averages
    floor, levels = (
        _stated(acquisition, magnitudes, given)[0][0],
        np.sqrt(averages.min() / averages),
    )
    return _described(given.sigma, float(np.median(given.sigma)), levels, ones, floor, given)


def _stated(acquisition: Acquisition, magnitudes: bool, given: floors.Given) -> floors.Choices:
    if not magnitudes or given.floor == 0:
        return [(floors.NO_FLOOR, 1.0)]
    return floors.of_height(given.floor or floors.of_one_coil(acquisition), acquisition)


def _described(
    sigma: np.ndarray,
    typical: float,
    levels: np.ndarray,
    floor_levels: np.ndarray,
    floor: floors.Floor,
    given: floors.Given,
) -> tuple[Noise, MeasuredNoise]:
    height, none = sigma * np.float32(floor.ratio), np.zeros_like(sigma)
    return (
        Noise(sigma, levels, height, floor_levels, floor.coils, floor.error, none, none, _KNOWN),
        MeasuredNoise(
            sigma=typical,
            levels=levels.tolist(),
            floor=floor.ratio,
            coils=floor.coils,
            floor_from=floor.source,
            shared=0.0,
            correlation=[0.0] * 3,
            drift=0.0,
            denoised=False,
            floor_error=float(np.sqrt(1 + floor.error) - 1),
            sigma_given=given.sigma is not None,
        ),
    )


def _intact(found: TileVariances) -> np.ndarray | None:
    """Where the scanner has suppressed the background, the tiles that it has not touched."""
    tissue, spare = found.in_tissue & (found.freedom > _FEW), len(found.levels) - 1
    if tissue.sum() < FEWEST_TILES:
        return None
    variance = np.quantile(found.sigma2[tissue], 0.25) * np.mean(found.levels**2)
    quiet = found.tiles.values.var(axis=0, ddof=1) < _SUPPRESSED**2 * variance
    by_chance = chdtr(spare, spare * (_SUPPRESSED / _AIR) ** 2)
    intact = ~quiet.any(axis=(0, 1))
    suppressed = quiet.mean() > _SOME + 2 * by_chance and intact.sum() >= FEWEST_TILES
    return intact if suppressed else None
