"""Measured and fitted signal, of a region or of one voxel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ivim_bnnet.analysis.caveats import Caveat, caveats
from ivim_bnnet.analysis.narrative import nouns, volume_numbers
from ivim_bnnet.analysis.regions.table import RegionTable
from ivim_bnnet.formatting import number, percent
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.status import Status
from ivim_bnnet.report.charts import Chart, ticks_around
from ivim_bnnet.report.quantities import Shown, quantities
from ivim_bnnet.report.samples import samples_at, some
from ivim_bnnet.report.series import ChartSeries
from ivim_bnnet.result import FitData

_SAMPLES = 1_000_000  # of a region, for the mean of the volumes that were left out
_MOSTLY = 0.5


class CurveValue(NamedTuple):
    """One number to report, in the reader's unit."""

    quantity: Shown
    estimate: str
    interval: str
    note: str

    def __str__(self) -> str:
        q, interval = self.quantity, f" ({self.interval})" if self.interval else ""
        text = f"{q.label} = {self.estimate}{interval} {q.suffix}".strip()
        return f"{text}: {self.note}" if self.note else text


@dataclass(frozen=True)
class Curve:
    """Arrays by volume, and (lines, grid) along the `series`."""

    series: ChartSeries
    data: np.ndarray  # the mean of the samples that count
    whole: np.ndarray  # the mean of all that were measured
    kept: np.ndarray  # the share that counts
    fitted: np.ndarray
    signal: np.ndarray  # without the noise floor
    expected: np.ndarray  # what the data scatter about
    half_band: np.ndarray | None = None

    @property
    def left_out(self) -> np.ndarray:
        """The volumes of which most samples do not count."""
        return self.kept < _MOSTLY


def region_values(model: Model, rows: list[dict]) -> list[CurveValue]:
    """From the rows of one region."""
    by_name = {row["parameter"]: row for row in rows}
    return [
        CurveValue(q, *q.show_parts(row["estimate"], row["low"], row["high"]), row["note"])
        for q in quantities(model)
        for row in [by_name[q.name]]
    ]


def voxel_values(fit: FitData, at: tuple) -> list[list[CurveValue]]:
    """For each of the voxels `at`, or for the one."""
    notes, columns = caveats(fit, at), []
    for q in quantities(fit.model):
        numbers = np.column_stack([maps[q.name][at] for maps in (fit.estimate, fit.low, fit.high)])
        codes = np.ravel(notes.get(q.name, np.zeros(len(numbers), int))).tolist()
        columns.append(
            [
                CurveValue(q, *q.show_parts(*row), Caveat(code).words)
                for row, code in zip(numbers.tolist(), codes, strict=True)
            ]
        )
    return [list(row) for row in zip(*columns, strict=True)]


def region_curve(fit: FitData, series: ChartSeries, table: RegionTable, region: str) -> Curve:
    """The pooled signal of a region, and its fit."""
    pooled = table.pooled[region]
    names = pooled.model.names
    steps = 1e-4 * np.abs(np.nan_to_num(pooled.estimate)) + 1e-9
    points = pooled.estimate + steps * np.eye(len(names) + 1, len(names), -1)
    values = dict(zip(names, points.T, strict=True))
    signals = fit.model.signal_at(series.inputs, values, pooled.b_scale)
    expected = np.array([pooled.expected(each) for each in signals])
    gradient = (expected[1:] - expected[0]) / steps[:, None]
    half_band = np.sqrt(np.abs((gradient * (pooled.ellipsoid @ gradient)).sum(axis=0)))
    inputs = fit.model.inputs(fit.acquisition[fit.used])
    fitted = pooled.expected(fit.model.signal_at(inputs, values, pooled.b_scale)[0])

    whole, kept = pooled.signal, pooled.weights
    if (kept < _MOSTLY).any() and fit.scan is not None and table.regions is not None:
        at = table.regions.members[region][: fit.status.ndim]
        inside = fit.status[at] & int(Status.OUTSIDE_MASK | Status.INVALID) == 0
        at = some(tuple(axis[inside] for axis in at), _SAMPLES // kept.size)
        whole = np.ma.masked_invalid(samples_at(fit.scan, at)[0]).mean(axis=1).filled(np.nan)
    lines = map(_by_line(series), (signals[0], expected[0], half_band))
    return Curve(series, pooled.signal, whole, kept, fitted, *lines)


def voxel_curve(fit: FitData, series: ChartSeries, at: tuple[int, ...]) -> Curve:
    """One voxel's data and fit."""
    values = {name: float(fit.estimate[name][at]) for name in fit.model.names}
    signal = fit.signal_at(series.inputs, values, at)
    fitted = fit.expected(fit.signal_at(fit.model.inputs(fit.samples.acquisition), values, at), at)
    data, weights = fit.samples.data[at].astype(float), fit.samples.weights
    kept = np.isfinite(data) & (True if weights is None else weights[at] > 0)
    lines = map(_by_line(series), (signal, fit.expected(signal, at)))
    return Curve(series, np.where(kept, data, np.nan), data, kept.astype(float), fitted, *lines)


def _by_line(series: ChartSeries) -> Callable[[np.ndarray], np.ndarray]:
    return lambda values: values.reshape(-1, series.grid.size)


def volume_tips(fit: FitData) -> list[str]:
    """What a tooltip calls each fitted volume."""
    pairs = zip(volume_numbers(fit), fit.bvals[fit.used], strict=True)
    return [f"{nouns(fit)[1]} {volume}, b = {b:g}" for volume, b in pairs]


def curve_chart(fit: FitData, curve: Curve) -> Chart:
    """Data, fit and band against b."""
    series, b, out = curve.series, fit.bvals[fit.used], curve.left_out
    shown = np.where(out, curve.whole, curve.data)
    y_ticks = ticks_around(shown, curve.fitted, curve.signal, curve.expected, most=6)
    chart = Chart("b (s/mm²)", "signal", ticks_around(0, b, most=6), y_ticks)
    colours = [f" s{i}" if len(series.labels) > 1 else "" for i in range(len(series.labels))]

    outlying = ~out & _outlying(shown, curve.fitted)
    facts = zip(volume_tips(fit), shown, curve.fitted, curve.kept, out | outlying, strict=True)
    tips = np.array([_tip(*each) for each in facts])
    for line, colour in enumerate(colours or [""]):
        plain = ~out & ~outlying & ((series.member == line) | (not colours))
        chart.each(f"data{colour}", b[plain], shown[plain], tips[plain])
    chart.each("alert", b[outlying], shown[outlying], tips[outlying])
    chart.each("out", b[out], shown[out], tips[out])
    for line, colour in enumerate(colours):
        middle = curve.expected[line]
        if curve.half_band is not None:
            lower, upper = middle - curve.half_band[line], middle + curve.half_band[line]
            chart.line(f"band{colour}", [*series.grid, *series.grid[::-1]], [*lower, *upper[::-1]])
        chart.line(f"unfloored{colour}", series.grid, curve.signal[line])
        chart.line(f"fitted{colour}", series.grid, middle)
    if not series.complete:
        chart.dots("predicted", b, curve.fitted)
    return chart


def _tip(volume: str, signal: float, fitted: float, kept: float, marked: bool) -> str:
    text = f"{volume}: {number(signal)}"
    if marked and fitted > 0:
        side = "below" if signal < fitted else "above"
        text += f", {percent(abs(signal / fitted - 1))} {side} the fit"
    if kept < 0.99:
        text += f"; {percent(1 - kept)} of its samples left out" if kept else "; left out"
    return text


def _outlying(data: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Five robust deviations from the fit, and by enough to matter: a tenth of the signal."""
    distance = np.abs(data - fitted)
    known = distance[np.isfinite(distance)]
    scatter = 1.4826 * np.median(known) if known.size else np.inf
    return (distance > 5 * scatter) & (distance > 0.1 * np.abs(fitted))
