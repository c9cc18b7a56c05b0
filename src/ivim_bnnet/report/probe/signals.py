"""Samples and fitted curves of many voxels, to the precision that a chart can show.

The curves are computed here and not in the page, which thus needs no model's equation.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ivim_bnnet.analysis.narrative import nouns
from ivim_bnnet.formatting import numbered
from ivim_bnnet.regions import Coordinates
from ivim_bnnet.report.charts import ticks_around
from ivim_bnnet.report.curves import volume_tips
from ivim_bnnet.report.probe.packing import three_digits
from ivim_bnnet.report.samples import samples_at
from ivim_bnnet.report.series import ChartSeries, make_series
from ivim_bnnet.result import FitData

_KNOTS = 25
_MAX_MARKS = 256
_LEVELS = 253  # a sample is a byte from 1 to 254; 0 is none, and 255 one that is missing
# In a real abdomen a sixth of the samples may be left out. Where room is short they take these
# steps, which divide the levels.
_COARSE = 11
_FINE = 400  # steps of a curve over the same range


@dataclass(frozen=True)
class Dots:
    """What a voxel's chart shows: a dot for each volume, or for each set of repeats."""

    series: ChartSeries
    members: list[np.ndarray]  # the volumes of each dot
    marked: np.ndarray  # the model's arguments, (arguments, dots or 0), where lines are not enough

    @property
    def averaged(self) -> bool:
        """Whether any dot is a mean."""
        return len(self.members) < self.series.member.size


def make_dots(fit: FitData, averaged: bool) -> Dots:
    """`averaged` joins the volumes of one b-value and line, whatever their directions."""
    acquisition = fit.samples.acquisition
    series = make_series(fit.model, acquisition, _KNOTS)
    keys = acquisition.shells.member * len(acquisition) + series.member
    keys = keys if averaged else np.arange(len(acquisition))
    members = [np.flatnonzero(keys == key) for key in np.unique(keys)]
    inputs = fit.model.inputs(acquisition)
    marked = np.column_stack(
        [inputs[:, each].mean(axis=1) * ~(series.directed & (each.size > 1)) for each in members]
    )
    enough = series.complete or (series.labels and (averaged or len(members) > _MAX_MARKS))
    return Dots(series, members, marked[:, :0] if enough else marked)


def describe(fit: FitData, dots: Dots) -> dict[str, Any]:
    """What the page needs to know to draw any voxel's chart."""
    scan, tips = fit.samples, volume_tips(fit)
    b, series, part = scan.acquisition.bvals, dots.series, nouns(fit)[1]

    def tip(volumes: np.ndarray) -> str:
        if volumes.size == 1:
            return tips[volumes[0]]
        return f"b = {b[volumes].mean():.4g}, mean of {numbered(part, scan.volumes[volumes])}"

    return {
        "ticks": ticks_around(0, b, most=6).tolist(),
        "grid": series.grid.tolist(),
        "lines": len(series.labels),
        "marked": bool(dots.marked.size),
        "volumes": [{"b": x, "tip": text} for x, text in zip(b.tolist(), tips, strict=True)],
        "dots": [
            {"b": b[each].mean(), "line": int(series.member[each[0]]), "tip": tip(each)}
            for each in dots.members
        ],
    }


def signal_arrays(fit: FitData, dots: Dots, at: Coordinates, unit: float) -> dict[str, np.ndarray]:
    """The arrays of the voxels `at`. Each voxel has its own range, `bottom` to `top`, in `unit`."""
    data, weights = samples_at(fit.samples, at)
    out = np.flatnonzero(weights == 0)
    lost, owner = data.ravel()[out], out % data.shape[1]
    measured = np.isfinite(lost)
    means = _means(dots, data, weights, out)
    estimates = {name: values[at] for name, values in fit.estimate.items()}
    signal = fit.signal_at(np.hstack([dots.series.inputs, dots.marked]), estimates, at)
    curves = np.nan_to_num(fit.expected(signal, at).T.astype(np.float32))

    bottom, top = (
        most(most.reduce(means, initial=0), most.reduce(curves, initial=0))
        for most in (np.fmin, np.fmax)
    )
    np.minimum.at(bottom, owner[measured], lost[measured])
    np.maximum.at(top, owner[measured], lost[measured])
    span = np.maximum(top - bottom, np.finfo(np.float32).tiny)

    arrays = {"bottom": three_digits(bottom / unit), "top": three_digits(top / unit)}
    arrays["dots"] = np.fmax((means - bottom) / span * _LEVELS + 1.5, 0).astype(np.uint8)
    if out.size:
        step = _COARSE if dots.averaged else 1
        level = np.rint((lost - bottom[owner]) / span[owner] * (_LEVELS / step)) * step
        arrays["lost"] = np.zeros(data.size, np.uint8)
        arrays["lost"][out] = np.where(measured, level + 1, 255)
    return arrays | _components((curves - bottom) / span)


def _means(dots: Dots, data: np.ndarray, weights: np.ndarray, out: np.ndarray) -> np.ndarray:
    """(dots, voxels): the weighted mean of the samples that count, and NaN where none does."""
    data.ravel()[out] = 0
    data *= weights
    if dots.averaged:
        joins = np.zeros((len(dots.members), len(data)), np.float32)
        for row, each in zip(joins, dots.members, strict=True):
            row[each] = 1
        data, weights = joins @ data, joins @ weights
    else:
        order = np.concatenate(dots.members)
        data, weights = data[order], weights[order]
    return data / weights


def _components(curves: np.ndarray) -> dict[str, np.ndarray]:
    """Curves, (points, voxels), as whole multiples of their few principal components."""
    basis = np.linalg.eigh((curves @ curves.T).astype(float))[1].T.astype(np.float32)
    amounts = np.rint(basis @ curves * _FINE).astype(np.int16)
    needed = amounts.any(axis=1)
    return {"basis": basis[needed] / _FINE, "amounts": amounts[needed]}
