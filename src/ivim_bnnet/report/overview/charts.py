"""A study's charts: every scan by subject, the groups of a contrast, and Bland-Altman plots."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.analysis.contrasts import subject_values
from ivim_bnnet.analysis.statistics import spread
from ivim_bnnet.analysis.study import Contrast, Row, Series, Value
from ivim_bnnet.formatting import number
from ivim_bnnet.report.charts import Chart, Mark, ticks_around
from ivim_bnnet.report.quantities import Shown, for_reader

MAX_LABELS = 30  # along an axis; more would overlap
MAX_TIPS = 200  # beyond this only the odd values of a chart get one, which keeps the page small
MAX_NOTES = 3


class Indented(Chart):
    """A chart with room for longer labels on its left."""

    def x(self, values: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(values), self.x_ticks[[0, -1]], (76, self.width - 16))


@dataclass
class Rows(Indented):
    """A chart with a named row at each whole y from 0, counted from the top."""

    labels: dict[int, list[str]] = field(default_factory=dict)  # in lines

    @classmethod
    def of(cls, names: Sequence[str], title: str, ticks: np.ndarray, pitch: int) -> Rows:
        height = 50 + max(pitch * min(len(names), MAX_LABELS), 60)
        wrapped = [
            textwrap.wrap(n, 11, max_lines=3, placeholder="…") if pitch > 40 else [n] for n in names
        ]
        labels = dict(list(enumerate(wrapped))[:: math.ceil(len(names) / MAX_LABELS)])
        return cls(title, "", ticks, np.array([-0.5, len(names) - 0.5]), 300, height, labels=labels)

    def y(self, values: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(values), self.y_ticks, (10, self.height - 40))

    def holds(self, x: ArrayLike) -> np.ndarray:
        """Which values lie within the axis."""
        return np.clip(np.asarray(x), *self.x_ticks[[0, -1]]) == x

    def value(self, style: str, x: float, y: float, tip: str = "", link: str = "") -> None:
        """A dot, or an arrow at the axis' end if it lies beyond."""
        if self.holds(x):
            self.dots(style, x, y, tip, link)
        else:
            step = 4 if x > self.x_ticks[-1] else -4
            path = f"M{self.x(x):.1f} {self.y(y):.1f}m0-4l{2 * step} 4l{-2 * step} 4z"
            self.marks.append(Mark(f"{style} beyond", path, tip, link))


class Figure(NamedTuple):
    """A chart, and the words above and below it."""

    title: str
    caption: str
    chart: Chart
    notes: Sequence[str] = ()


def shown(series: Series) -> Shown:
    """The series' parameter, in a reader's unit."""
    return for_reader(series.quantity)


def place(series: Series, several_models: bool = False) -> str:
    """Its region, and what else tells it from the other series of that region."""
    others = [series.model] * several_models + [f"{k}-{x}" for k, x in series.kind.items() if x]
    return f"{series.region} ({', '.join(others)})" if others else series.region


def count(number: int, noun: str) -> str:
    """Such as `1 scan` or `2 scans`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def alike(values: Sequence[float], size: float) -> list[str]:
    """With the same decimals, as in a paper's table: those that give `size` two digits."""
    if not 1e-6 < size < 1e6:
        return [number(value) for value in values]
    decimals = max(1 - math.floor(math.log10(size)), 0)
    return [f"{x:z.{decimals}f}".replace("-", "−") if math.isfinite(x) else "–" for x in values]


def mean_and_sd(quantity: Shown, mean: float, sd: float) -> str:
    """Such as `1.09 ± 0.12`, or the mean alone for one subject."""
    words = alike([mean * quantity.factor, sd * quantity.factor], sd * quantity.factor)
    return " ± ".join(words) if math.isfinite(sd) else words[0]


def _title(series: Series) -> str:
    return f"{shown(series).label} in {place(series)}"


def _ticks(series: Series, also: Sequence[float] = ()) -> np.ndarray:
    """Around the ordinary values. What lies far from those must not flatten them."""
    values, low, high = series.numbers.T
    widths = np.nan_to_num(high - low)
    ordinary = series.sound & ~series.outlying & (widths <= 10 * np.median(widths))
    core = next(chosen for chosen in (ordinary, series.counted, widths >= 0) if chosen.any())
    least, most = values[core].min(), values[core].max()
    reach = max(2 * (most - least), 2 * np.median(widths[core]), 0.1 * abs(most))
    near = np.concatenate([values, low[core], high[core]])
    near = near[(least - reach <= near) & (near <= most + reach)]
    return ticks_around(np.r_[near, also] * shown(series).factor, most=4)


def _describe(value: Value, quantity: Shown) -> str:
    words = f"{value.visit.scan}: {quantity.show_interval(*value.numbers)}"
    return f"{words}, {value.note}" if value.note else words


def scans_figure(series: Series, links: Mapping[str, str]) -> Figure:
    """Every scan's value and interval, in a row for each subject."""
    quantity = shown(series)
    rows: dict[str, list[int]] = {}
    for i, value in enumerate(series.values):
        rows.setdefault(value.visit.subject, []).append(i)
    y = np.empty(len(series.values))
    for row, members in enumerate(rows.values()):
        y[members] = row + np.linspace(-0.5, 0.5, len(members) + 2)[1:-1]
    pitch = 13 if len(y) == len(rows) else 20
    chart = Rows.of(list(rows), quantity.heading, _ticks(series), pitch)
    x, low, high = series.numbers.T * quantity.factor
    if series.counted.any():
        chart.line("zero", [np.median(x[series.counted])] * 2, chart.y_ticks)
    bars = np.column_stack([chart.x(low), chart.y(y), chart.x(high)])
    bars = bars[np.isfinite(bars).all(axis=1)]
    chart.marks.append(Mark("spread", "".join("M{:.1f} {:.1f}H{:.1f}".format(*b) for b in bars)))
    inside = chart.holds(x)
    plain = series.sound & ~series.outlying & inside & (len(y) > MAX_TIPS)
    chart.dots("point", x[plain], y[plain])
    for i in np.flatnonzero(~plain).tolist():
        value, odd = series.values[i], series.outlying[i]
        style = (
            "alert" if odd else "point" if not value.note else "noted" if value.counts else "out"
        )
        tip = _describe(value, quantity) + ", an outlier" * bool(odd)
        chart.value(style, x[i], y[i], tip, links.get(value.visit.scan, ""))

    levels = sorted({f"{v.level * 100:g}%" for v in series.values if v.level and len(bars)})
    caption = f"{count(len(rows), 'subject')}, {count(len(y), 'scan')}. "
    caption += f"Bars: {' or '.join(levels)} intervals." if levels else "No intervals."
    means = np.array(list(series.means().values()))
    if means.size > 1:
        caption += f" Mean ± SD: {mean_and_sd(quantity, means.mean(), spread(means))}."
    odd_ones = [v for v, seen in zip(series.values, inside, strict=True) if v.note or not seen]
    notes = [_describe(value, quantity) for value in odd_ones[:MAX_NOTES]]
    if len(odd_ones) > MAX_NOTES:
        notes.append(f"{len(odd_ones) - MAX_NOTES} more are marked; see group.csv.")
    return Figure(_title(series), caption, chart, notes)


def groups_figure(series: Series, contrast: Contrast) -> Figure:
    """Each subject's mean, or its change, in its group. Lines join those of one subject."""
    quantity = shown(series)
    groups = [subject_values(series, contrast, group) for group in contrast.groups]
    centres = {row: float(np.mean([*means.values()])) for row, means in enumerate(groups) if means}
    title, ticks = quantity.heading, _ticks(series, [*centres.values()])
    if contrast.change:
        changes = [x * quantity.factor for each in groups for x in each.values()]
        title, ticks = f"change in {title}", ticks_around(0, changes)
    chart = Rows.of(contrast.groups, title, ticks, 50)
    for row, centre in centres.items():
        chart.line("mean", [centre * quantity.factor] * 2, [row - 0.35, row + 0.35])
    subjects = list(dict.fromkeys(subject for means in groups for subject in means))
    # Steps of the golden ratio spread any number of subjects evenly across a row.
    offsets = {subject: 0.5 * ((0.5 + i * 0.618) % 1 - 0.5) for i, subject in enumerate(subjects)}
    few = len(subjects) <= MAX_TIPS
    for subject in subjects if few else ():
        path = [(m[subject], row) for row, m in enumerate(groups) if subject in m]
        if len(path) > 1:
            x, y = np.array(path).T
            chart.line("pair", x * quantity.factor, y + offsets[subject])
    for row, (group, means) in enumerate(zip(contrast.groups, groups, strict=True)):
        names, x = list(means), np.array(list(means.values())) * quantity.factor
        y = row + np.array([offsets[subject] for subject in names])
        plain = chart.holds(x) & (not few)
        chart.dots("point", x[plain], y[plain])
        for i in np.flatnonzero(~plain).tolist():
            chart.value("point", x[i], y[i], f"{names[i]}, {group}: {number(x[i])}")
    sizes = ", ".join(f"{len(m)} in {g}" for g, m in zip(contrast.groups, groups, strict=True))
    return Figure(_title(series), f"Subjects: {sizes}. Upright lines: their means.", chart)


def agreement_figure(series: Series, row: Row) -> Figure:
    """Bland and Altman's plot of each subject's first two scans."""
    quantity, repeated = shown(series), series.repeated()
    first, second = np.array([values[:2] for values in repeated.values()]).T
    x, y = (first + second) / 2 * quantity.factor, (second - first) * quantity.factor
    lines = [row[key] * quantity.factor for key in ("bias", "loa_low", "loa_high")]
    ticks = ticks_around(x, most=4), ticks_around(y, lines, [0])
    chart = Indented(f"mean {quantity.heading}", "second − first", *ticks)
    for style, level in zip(("mean", "limit", "limit"), lines, strict=True):
        chart.line(style, chart.x_ticks[[0, -1]], [level] * 2)
    if len(x) > MAX_TIPS:
        chart.dots("point", x, y)
    else:
        pairs = zip(repeated, map(quantity.show, first), map(quantity.show, second), strict=True)
        chart.each("point", x, y, ["{}: {}, then {}".format(*pair) for pair in pairs])
    caption = f"{count(len(x), 'subject')}. Mean difference {quantity.show(row['bias'])}"
    if len(x) > 1:
        low, high = quantity.show(row["loa_low"]), quantity.show(row["loa_high"])
        caption += f"; {row['level']:.0%} limits of agreement {low} to {high}"
    return Figure(_title(series), caption + ".", chart, [row["note"]] if row["note"] else [])
