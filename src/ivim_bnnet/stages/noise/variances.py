"""The thermal variance in each tile, with the level of each volume and the floor."""

import numpy as np

from ivim_bnnet.arrays import TINY, single
from ivim_bnnet.numerics.free_curve import MISFIT, Modes, project
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.noise import detection_limit, near_floor
from ivim_bnnet.stages.noise import floor as floors
from ivim_bnnet.stages.noise.air import Air
from ivim_bnnet.stages.noise.fluid import fluid_likelihood
from ivim_bnnet.stages.noise.tiles import FREEDOM, Tiles, detail, pool_levels, semivariance

# Thermal noise alone puts a tile's volume this far above its variance once in a thousand times.
# The edge of a dropout or of a moving organ does so often.
_OUTLYING = 3.0
_NO_NOISE = 1e-6  # of the peak: float32's rounding
_LEAST_SHARE = 1e-3  # of the noise: what any volume's residuals are taken to keep
_DARKEST = 300  # tiles, which tell the floor
_LEVEL_ERROR = 0.025  # in the logarithm, however many tiles there are
_WHOLE = 0.6  # of a tile's samples in a volume: with fewer, that volume is not used


class TileVariances:
    """The variance in a tile's volume is its sigma², times that volume's level², times what the
    floor leaves of it. Each is estimated in turn from the others. Arrays are (volumes, T)."""

    def __init__(
        self,
        tiles: Tiles,
        modes: Modes,
        acquisition: Acquisition,
        air: Air | None,
        choices: floors.Choices,
    ) -> None:
        self.modes, self.acquisition, self.air, self.choices = modes, acquisition, air, choices
        averages = acquisition.averages
        self.tiles, self.present = _fill_gaps(tiles, self.modes)
        self.in_air = np.isin(tiles.cells, air.cells if air else [])
        self.levels = self.floor_levels = np.ones(len(acquisition))
        if air is not None:
            self.levels, self.floor_levels = air.levels, air.floor_levels
        elif averages is not None:
            self.levels = np.sqrt(averages.min() / averages)
        self.stated, self.floor = self.levels, choices[0][0]
        self.signal = np.abs(self.tiles.means) * ~self.in_air
        self.parts, self.dark_share = _parts(self.tiles)
        self.parts *= ~self.in_air
        self.trust = single(self.present > 0)
        # From below: tissue is first allowed every freedom, and then only what the noise leaves.
        self.sigma2 = np.full(len(tiles.cells), _NO_NOISE**2, np.float32)
        self._update()
        self._update()

    def settle(self) -> None:
        """The rest of the turns. Without air, the levels have to be found in tissue too."""
        for turn in range(1 if self.air else 4):
            if self.air is None:
                self._update_levels()
            if len(self.choices) > 1 and turn == (0 if self.air else 2):
                self._update_floor()
            self._update()

    @property
    def freedom(self) -> np.ndarray:
        """(T,): the degrees of freedom of `sigma2`."""
        return FREEDOM * self.weight.sum(axis=0)

    @property
    def in_tissue(self) -> np.ndarray:
        """(T,)."""
        sigma = np.sqrt(self.sigma2)
        faint = detection_limit(sigma, self.floor.ratio * sigma)
        return ~self.in_air & (self.signal.max(axis=0) > faint)

    def _by_level(self) -> np.ndarray:
        return single(self.levels[:, None] ** 2) * np.maximum(self.present, _LEAST_SHARE)

    def expected(self) -> np.ndarray:
        """The variance over sigma²."""
        if not self.floor.ratio:
            return self._by_level()
        level = single(self.floor.ratio * self.floor_levels[:, None]) * np.sqrt(self.sigma2)
        # Two parts stand for a tile's voxels, in case it mixes bright ones and dark ones.
        dark, bright = near_floor(self.parts, level, self.floor.coils)
        return self._by_level() * (bright + self.dark_share * (dark - bright))

    def _update(self) -> None:
        """Take the curves out, and find each tile's sigma²."""
        self.detail = detail(self.tiles, self.modes, self.expected() * self.sigma2, self.trust)
        residuals, kept, _ = self.detail
        self.scatter = (semivariance(residuals, 2, 1) + semivariance(residuals, 2, 2)) / 2
        self.scatter /= np.maximum(kept, _LEAST_SHARE)
        for _ in range(3):
            ratios, weight = self.scatter / self.expected(), kept**2 * self.trust
            self.sigma2 = (ratios * weight).sum(axis=0) / (weight.sum(axis=0) + TINY) + _NO_NOISE**2
            self.trust = single((ratios < _OUTLYING * self.sigma2) & (self.present > 0))
        self.weight = kept**2 * self.trust * self.detail.clean

    def _update_levels(self) -> None:
        """From the median over the tiles, which dropouts and ghosts in some of them do not move."""
        seen = (self.present > 0) & self.detail.clean
        ratios = np.sort(np.where(seen, self.scatter / (self.expected() * self.sigma2), np.inf))
        count = seen.sum(axis=1)
        middle = np.where(count > 0, ratios[np.arange(len(count)), count // 2], 1)
        logs = np.log(self.levels) + np.log(np.clip(middle, 0.1, 10)) / 2
        # A volume that the curve follows closely shows little of its own noise. There the
        # neighbouring b-values decide, as averages are set by b.
        own = (self.detail.kept * seen).sum(axis=1) / np.maximum(count, 1)
        rank = np.unique(self.acquisition.bvals, return_inverse=True)[1]
        near = np.exp(-np.abs(rank[:, None] - rank) * 2.0) * (own**2 + TINY)
        trust = np.clip(2.5 * own - 0.5, 0, 1)
        logs = trust * logs + (1 - trust) * (near @ logs) / near.sum(axis=1)
        self.levels = pool_levels(np.exp(logs), _LEVEL_ERROR + 1 / np.sqrt(FREEDOM * count + TINY))

    def _update_floor(self) -> None:
        """The darkest tiles bound the floor, and those that sink towards it show its shape."""
        nearness = ~self.in_air / (
            1 + self.signal**2 / (self.sigma2 * max(self.floor.ratio, 3) ** 2)
        )
        dark = np.union1d(*np.argsort([-nearness.max(axis=0), -nearness.std(axis=0)])[:, :_DARKEST])
        weight = self.weight * ~self.in_air + _LEAST_SHARE**2
        # Levels that were measured in tissue have taken up what a floor does to its scatter.
        measured = self.levels / self.stated
        scatter = self.scatter / self._by_level() * single(measured[:, None] ** 2)
        cells = floors.Cells(
            self.signal[:, dark], scatter[:, dark], weight[:, dark], self.floor_levels
        )
        uneven = 0.0 if self.air else floors.chance_of_averaging(self.acquisition)
        logs = floors.scatter_likelihood(self.choices, cells, measured, uneven)
        if self.floor.source == "tissue":
            sigma = np.sqrt(self.sigma2)
            logs += fluid_likelihood(self.choices, self.tiles, self.acquisition, sigma)
        self.floor = floors.choose_floor(self.choices, logs)


def _parts(tiles: Tiles) -> tuple[np.ndarray, np.ndarray]:
    """The means of a tile's dark and bright voxels, (2, volumes, T), and the first's share."""
    brightness = tiles.values.mean(axis=0)
    dark = single(brightness <= brightness.mean(axis=(0, 1)))
    parts = (
        np.einsum("vyxt,yxt->vt", tiles.values, x) / (x.sum(axis=(0, 1)) + TINY)
        for x in (dark, 1 - dark)
    )
    return np.abs(np.stack(list(parts))), dark.mean(axis=(0, 1))


def _fill_gaps(tiles: Tiles, modes: Modes) -> tuple[Tiles, np.ndarray]:
    """Tiles with likely values for missing samples, and the noise's variance in each volume over
    that of ordinary samples, (volumes, T)."""
    if tiles.weights is None:
        return tiles, np.ones_like(tiles.values[:, 0, 0])
    values, known = (x.reshape(len(x), -1) for x in (tiles.values.copy(), tiles.weights > 0))
    gaps = np.flatnonzero(~known.all(axis=0))
    if gaps.size:
        used = modes.spectrum > MISFIT**2 / 20
        some, have = values[:, gaps], known[:, gaps]
        fitted, _ = project(
            modes.basis[:, used], some, single(have), (2 * MISFIT) ** 2 / modes.spectrum[used, None]
        )
        values[:, gaps] = np.where(have, some, fitted)
    present = ((tiles.weights > 0) / np.maximum(tiles.weights, 0.1)).mean(axis=(1, 2))
    present *= np.count_nonzero(tiles.weights, axis=(1, 2)) > _WHOLE * tiles.weights[0, ..., 0].size
    return tiles._replace(values=values.reshape(tiles.values.shape)), single(present)
