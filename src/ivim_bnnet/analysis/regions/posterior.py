"""The posterior of each region's mean curve, under the fit's model or any other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched
from operator import itemgetter

import numpy as np
lazy from scipy.special import fdtrc, ndtri

from ivim_bnnet.analysis.regions.pooling import block_curves, mean_curve
from ivim_bnnet.analysis.regions.scatter import lasting_gains, weigh_curves
from ivim_bnnet.arrays import single
from ivim_bnnet.methods.chunks import VoxelTable
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.nodes import make_nodes
from ivim_bnnet.numerics.sums import Samples
from ivim_bnnet.physics import magnitude
from ivim_bnnet.physics.derived import IN_REGIONS
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.noise import Noise
from ivim_bnnet.physics.priors import Prior, quantity_bounds, resolve_prior
from ivim_bnnet.regions import Coordinates
from ivim_bnnet.result import FitData
from ivim_bnnet.runtime import on_all_cores, one_blas_thread
lazy from ivim_bnnet.numerics.design import Design, make_condenser
lazy from ivim_bnnet.numerics.few_curves import Draws, rough_evidence, sample, whitening
lazy from ivim_bnnet.numerics.isotropy import anisotropic, shape_rows

_FREEDOM = 2.0  # what the scan's noise says of a mean curve's, in samples
_OWN_FLOOR_ERROR = 0.03  # of a floor that comes from the region's own voxels
_AT_ONCE = 32  # regions, whose draws stay in the processor's cache
_SPARE = 4  # samples, with which a curve shows its own noise


@dataclass(frozen=True)
class Pooled:
    """The fit of one model to one region's mean signal. Arrays of (P,) follow `model.names`."""

    model: Model
    estimate: np.ndarray  # the posterior mean
    std: np.ndarray
    low: np.ndarray  # NaN, like `high`, where nothing is left to measure noise by
    high: np.ndarray
    ellipsoid: np.ndarray  # (P, P): the covariance, scaled to the interval's level
    evidence: float  # its logarithm, up to a term that all models share
    measured: float  # how many parameters the data determine, rather than the prior
    fit_p: float  # the p-value of the lack of fit, or NaN if no volume is left to show one
    residual: np.ndarray  # (nodes,): of the best fit, in standard errors
    signal: np.ndarray  # (fitted volumes,): the mean, floor included; NaN where no sample counts
    weights: np.ndarray  # (fitted volumes,): the share of the region's samples that count
    floor: float
    coils: float
    b_scale: float  # the region's mean

    def expected(self, signal: np.ndarray) -> np.ndarray:
        """What the mean of the region's samples scatters about, if `signal` is true."""
        return magnitude.mean(np, signal, self.floor, magnitude.coils(self.coils))

    def __getitem__(self, name: str) -> tuple[float, float, float]:
        """A quantity's estimate, and the ends of its interval."""
        i = self.model.names.index(name)
        return float(self.estimate[i]), float(self.low[i]), float(self.high[i])


def region_model(fit: FitData, name: str | None = None) -> Model:
    """The fit's model, or another, with the derived quantities that a region's table has."""
    settings = (
        fit.settings
        if name is None
        else replace(fit.settings, model=name, derived=None, method="bayes")
    )
    return settings.model_for(
        fit.acquisition[fit.used], [*IN_REGIONS, *(fit.settings.derived or ())]
    )


def region_prior(fit: FitData) -> Prior:
    """`broad`, unless the user named one: tissue can lie outside a network's training ranges."""
    return resolve_prior("broad", fit.model) if fit.settings.prior is None else fit.prior


def can_measure_noise(fit: FitData) -> bool:
    """Whether the scan's noise was measured, or there are more volumes than a fit needs."""
    acquisition = fit.samples.acquisition
    needed = min(len(fit.model.parameters) + 1, acquisition.repeats.max() + 1)
    return fit.samples.noise is not None or len(acquisition) > needed


class RegionCurves:
    """The mean curves of sets of voxels, with their noise. All of those were fitted."""

    def __init__(self, fit: FitData, regions: Sequence[Coordinates]) -> None:
        scan, prior = fit.samples, region_prior(fit)
        self.fit, self.known = fit, can_measure_noise(fit)
        table, noise, ones = VoxelTable.of(scan), scan.noise, np.ones(len(scan.acquisition))
        nodes = None
        if noise is None and fit.noise == "rician" and self.known:
            nodes = make_nodes(scan.acquisition, fit.model, prior)
        rows = (np.sort(np.ravel_multi_index(at, scan.shape, order=table.order)) for at in regions)
        with one_blas_thread():
            self.each = each = [mean_curve(table, some, nodes) for some in rows]
            lasting = lasting_gains(block_curves(table), scan)
            signals, weights, sigma = map(single, weigh_curves(each, scan, lasting))
        self.coils = 1.0 if noise is None else noise.coils
        of_means = Noise(
            sigma=sigma,
            levels=ones,
            floor=single([curve.floor for curve in each]),
            floor_levels=ones if noise is None else noise.floor_levels,
            coils=self.coils,
            floor_error=_OWN_FLOOR_ERROR if noise is None else noise.floor_error,
            shared=np.zeros_like(sigma),
            shared_high=np.zeros_like(sigma),
            freedom=_FREEDOM if noise else 0.0,
        )
        errors = None if scan.edges is None else single([x.resampling for x in each])
        b_scale = None if scan.b_scale is None else single([x.b_scale for x in each])
        condense = make_condenser(scan.acquisition, fit.model, prior, fit.noise == "rician")
        self.nodes = condense.nodes
        self.design, self.curves = condense(Samples(signals, weights, of_means, errors, b_scale))
        self._found: dict[tuple[str, int], Pooled] = {}

    def under(self, names: Sequence[str], regions: Sequence[int]) -> list[dict[str, Pooled]]:
        """For each of these regions, its fit under each model. Any but the fit's has `broad`."""
        jobs = [
            (name, some)
            for name in names
            for some in batched(
                (i for i in regions if (name, i) not in self._found), _AT_ONCE, strict=False
            )
        ]
        for (name, some), part in zip(
            jobs, on_all_cores(lambda x: self._solve(*x), jobs), strict=True
        ):
            self._found.update(((name, i), found) for i, found in zip(some, part, strict=True))
        return [{name: self._found[name, i] for name in names} for i in regions]

    def rough_evidence(self, name: str) -> np.ndarray:
        """That of one model in every region."""
        parts = batched(range(len(self.each)), 4 * _AT_ONCE, strict=False)
        return np.concatenate(
            on_all_cores(lambda x: rough_evidence(*self._problem(name, x)), parts)
        )

    def _problem(self, name: str, some: Sequence[int]) -> tuple[Design, Curves]:
        model = region_model(self.fit, name)
        prior = self.design.prior if name == self.fit.model.name else resolve_prior("broad", model)
        return replace(self.design, model=model, prior=prior), self.curves.map(
            itemgetter((..., list(some)))
        )

    def _solve(self, name: str, some: Sequence[int]) -> list[Pooled]:
        design, curves = self._problem(name, some)
        model, prior, level = design.model, design.prior, self.fit.settings.level
        draws = sample(design, curves)
        values, weights = _quantities(design, draws, curves.scale), draws.weights
        lowest, highest = quantity_bounds(model, prior)[..., None]
        estimate = (values * weights).sum(axis=2)
        centred = np.moveaxis(values - estimate[..., None], 0, 1)
        covariance = centred * weights[:, None] @ centred.mT
        std = np.sqrt(np.einsum("rii->ir", covariance))
        chances = [(1 - level) / 2, (1 + level) / 2]
        each = np.broadcast_to(weights, values.shape)
        low, high = np.quantile(values, chances, axis=2, weights=each, method="inverted_cdf")
        lowest[-1] = -np.inf  # S0 may be negative, in noise about zero
        estimate = estimate.clip(lowest, highest)
        known = 1 if self.known else np.nan
        low, high = known * low.clip(lowest, estimate), known * high.clip(estimate, highest)
        fit_p, residual = self._lack_of_fit(curves, draws.residual, design.size)
        return [
            Pooled(
                model,
                estimate[:, i],
                known * std[:, i],
                low[:, i],
                high[:, i],
                known * covariance[i] * ndtri((1 + level) / 2) ** 2,
                evidence=float(draws.evidence[i]),
                measured=float(draws.measured[i]),
                fit_p=float(fit_p[i]),
                residual=residual[: len(self.nodes.roots), i],
                signal=np.where(curve.kept > 0, curve.signal, np.nan),
                weights=curve.kept,
                floor=float(curve.floor),
                coils=self.coils,
                b_scale=float(curve.b_scale),
            )
            for i, curve in enumerate(self.each[i] for i in some)
        ]

    def _lack_of_fit(
        self, curves: Curves, residual: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The F-test against a free curve, and the residual in standard errors.

        The free curve is the nodes' means where repeats show the noise. Otherwise it has as many
        smooth modes as leave half of the spare samples to show it.
        """
        nodes, volumes, filled = self.nodes, curves.freedom + 1, (curves.gain > 0).sum(axis=0)
        free = np.where(
            volumes - filled >= _SPARE, filled, np.minimum(filled, (volumes + size + 1) // 2)
        )
        count = len(nodes.roots)
        modes = nodes.modes.T / nodes.roots[:, None] * curves.gain[:count].T[..., None]
        axes = np.linalg.qr(whitening(curves)[..., :count] @ modes)[0]
        along = np.einsum("rkm,kr->mr", axes, residual) ** 2
        lack = (along * (np.arange(count)[:, None] < free)).sum(axis=0)
        variance = (curves.rest + np.maximum((residual**2).sum(axis=0) - lack, 0)) / np.maximum(
            volumes - free, 1
        )
        shown = np.where((free > size + 1) & (volumes > free), free - size - 1, np.nan)
        scatter = np.sqrt(curves.rest / np.maximum(volumes - filled, 1))
        scatter = np.where(volumes > filled, scatter, np.nan)
        return fdtrc(shown, volumes - free, lack / shown / variance), np.where(
            curves.gain > 0, residual / scatter, np.nan
        )


def _quantities(design: Design, draws: Draws, scale: np.ndarray) -> np.ndarray:
    """(P, regions, draws)."""
    tissue = draws.tissue.astype(float)
    if rows := shape_rows(design):
        tissue[rows] *= anisotropic(np, design, list(tissue[rows]), draws.weights)
    return np.array([*tissue, *design.model.following(np, list(tissue)), draws.s0 * scale[:, None]])
