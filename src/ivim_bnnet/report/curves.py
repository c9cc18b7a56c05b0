"""Measured and fitted signal: of a region, of one voxel, and their residuals over a scan."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.analysis.regions.noise import mean_magnitude
from ivim_bnnet.analysis.regions.table import RegionTable
from ivim_bnnet.physics.protocol import nominal
from ivim_bnnet.report.charts import Chart, ticks_around
from ivim_bnnet.report.quantities import quantity
from ivim_bnnet.result import Fit

SAMPLE = 4000


@dataclass(frozen=True)
class Curve:
    """Data at `bvals`, and the fit along a fine `grid` of b-values."""

    bvals: np.ndarray
    data: np.ndarray
    grid: np.ndarray
    signal: np.ndarray  # without the noise floor
    expected: np.ndarray  # what the data scatter about
    half_band: np.ndarray | None
    values: list[str]  # each parameter with its interval


def region_curve(fit: Fit, table: RegionTable, region: str) -> Curve:
    """The pooled signal of a region, and its fit."""
    pooled, bvals, names = table.pooled[region], fit.bvals[fit.used], fit.model.names
    grid = _grid(bvals)
    steps = 1e-6 * np.abs(pooled.estimate) + 1e-12
    points = pooled.estimate + steps * np.eye(len(names) + 1, len(names), -1)
    signals = fit.model.signal(grid, dict(zip(names, points.T, strict=True)))
    expected, slope = mean_magnitude(signals[0], pooled.sigma)
    gradient = (signals[1:] - signals[0]) / steps[:, None] * slope
    half_band = np.sqrt(np.abs((gradient * (pooled.ellipsoid @ gradient)).sum(axis=0)))
    numbers = [[table[region, name][key] for name in names] for key in ("estimate", "low", "high")]
    values = _describe(names, numbers)
    return Curve(bvals, pooled.signal, grid, signals[0], expected, half_band, values)


def voxel_curve(fit: Fit, at: tuple[int, ...]) -> Curve:
    """One voxel's data and fit."""
    bvals, names = fit.bvals[fit.used], fit.model.names
    grid = _grid(bvals)
    signal, expected = _predict(fit, at, grid)
    numbers = [[maps[name][at] for name in names] for maps in (fit.estimate, fit.low, fit.high)]
    data = fit.samples.data[at].astype(float)
    return Curve(bvals, data, grid, signal, expected, None, _describe(names, numbers))


def _grid(bvals: np.ndarray) -> np.ndarray:
    """Dense at low b-values, where the curve bends."""
    return bvals.min() + np.ptp(bvals) * np.linspace(0, 1, 60) ** 2


def _describe(names: tuple[str, ...], numbers: ArrayLike) -> list[str]:
    return [
        f"{q.label} = {q.show_interval(*each)} {'' if q.factor == 1 else q.unit}".strip()
        for q, each in zip(map(quantity, names), np.transpose(numbers), strict=True)
    ]


def _predict(fit: Fit, at: tuple, bvals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The signal of the voxels `at`, and the mean of their data as the method sees it."""
    values = {name: fit.estimate[name][at].astype(float) for name in fit.model.names}
    if "Dstar" in values:  # not measured: perfusion has decayed by the first b-value above 0
        values["Dstar"] = np.where(np.isnan(values["Dstar"]), 1.0, values["Dstar"])
    signal = fit.model.signal(bvals, values)
    floor = fit.noise == "rician" and fit.settings.method in ("bnnet", "bayes")
    sigma = np.nan_to_num(fit.sigma[at].astype(float))[..., None] * floor
    return signal, mean_magnitude(signal, sigma)[0]


def curve_chart(curve: Curve) -> Chart:
    """Data, fit and band against b."""
    chart = Chart(
        "b (s/mm²)",
        "signal",
        ticks_around(0, curve.grid, most=6),
        ticks_around(curve.data, curve.signal, curve.expected, most=6),
    )
    chart.dots("data", curve.bvals, curve.data)
    if curve.half_band is not None:
        lower, upper = curve.expected - curve.half_band, curve.expected + curve.half_band
        chart.line("band", [*curve.grid, *curve.grid[::-1]], [*lower, *upper[::-1]])
    chart.line("unfloored", curve.grid, curve.signal)
    chart.line("fitted", curve.grid, curve.expected)
    return chart


def sample_voxels(fit: Fit) -> tuple[np.ndarray, ...]:
    """The coordinates of up to SAMPLE voxels with signal, the same on every run."""
    found = np.flatnonzero(fit.has_signal)
    if found.size > SAMPLE:
        found = np.sort(np.random.default_rng(0).choice(found, SAMPLE, replace=False))
    return np.unravel_index(found, fit.status.shape)


def residual_quartiles(fit: Fit, at: tuple[np.ndarray, ...]) -> np.ndarray | None:
    """(3, fitted volumes): quartiles of (data − fit)/σ over the voxels `at` that have a σ."""
    at = tuple(axis[fit.sigma[at] > 0] for axis in at)
    if not at[0].size:
        return None
    bvals, volume = np.unique(fit.bvals[fit.used], return_inverse=True)
    expected = _predict(fit, at, bvals)[1][:, volume]
    residuals = (fit.samples.data[at] - expected) / fit.sigma[at][:, None]
    return np.quantile(np.sort(residuals.T), [0.25, 0.5, 0.75], axis=1)


def residual_charts(fit: Fit, quartiles: np.ndarray, numbers: ArrayLike | None) -> list[Chart]:
    """The residuals by volume, where motion shows, and by b, where misfit does."""
    volumes = np.flatnonzero(fit.used) if numbers is None else np.asarray(numbers)[fit.used]
    bvals = fit.bvals[fit.used]
    reach = max(np.abs(np.nan_to_num(quartiles)).max(), 1)
    y_ticks = ticks_around(-reach, reach, most=6)
    charts = []
    for title, x, width in (("volume", volumes, 790), ("b (s/mm²)", nominal(bvals), 380)):
        chart = Chart(
            title, "(data − fit) / σ", ticks_around(0, x, most=width // 60), y_ticks, width
        )
        chart.line("zero", chart.x_ticks[[0, -1]], [0, 0])
        chart.bars("spread", x, quartiles[0], quartiles[2])
        chart.dots("point", x, quartiles[1])
        for i in np.argsort(-np.abs(quartiles[1]))[:20]:
            if abs(quartiles[1, i]) > 1:
                chart.dots("alert", x[i], quartiles[1, i], f"volume {volumes[i]}, b = {bvals[i]:g}")
        charts.append(chart)
    return charts
