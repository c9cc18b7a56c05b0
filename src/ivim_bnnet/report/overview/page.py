"""The page: a study's tables and charts, with links to each scan's report."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from ivim_bnnet.analysis.statistics import FEWEST_SCANS, LEVEL
from ivim_bnnet.analysis.study import Contrast, Row, Series
from ivim_bnnet.report.overview import charts
from ivim_bnnet.report.overview.charts import Figure, count, place, shown
from ivim_bnnet.report.rendering import render

MAX_CHARTS = 60  # of each kind
MAX_LISTED = 300


class Entry(NamedTuple):
    """A scan in the overview's list."""

    name: str
    report: str = ""  # a path from the overview's folder
    summary: Mapping[str, Any] = {}
    warnings: Sequence[str] = ()
    error: str = ""  # why it was left out


def write_overview(
    path: str | os.PathLike[str],
    scans: Sequence[Entry],
    series: Sequence[Series],
    repeatability: Sequence[tuple[Series, Row]] = (),
    contrasts: Sequence[tuple[Series, Row]] = (),
    contrast: Contrast | None = None,
    warnings: Sequence[str] = (),
) -> None:
    """Write group.html. It links group.csv, and the files of the tables that have rows."""
    # Quoting the colon too keeps any name from being read as a scheme.
    links = {scan.name: quote(os.fsencode(scan.report)).lstrip("/") for scan in scans}
    several = len({each.model for each in series}) > 1
    outliers = [(each, each.values[i]) for each in series for i in np.flatnonzero(each.outlying)]
    counts = Counter(_name(each, value.visit.scan, links) for each, value in outliers)

    def own_links(each: Series) -> dict[str, str]:
        return {v.visit.scan: links[_name(each, v.visit.scan, links)] for v in each.values}

    figures: dict[tuple[str, str], dict[str, list[Figure]]] = defaultdict(lambda: defaultdict(list))

    def add(kind: str, each: Series, figure: Figure) -> None:
        figures[each.region, each.model][kind].append(figure)

    for each in series[:MAX_CHARTS]:
        add("Scans", each, charts.scans_figure(each, own_links(each)))
    if contrast:
        for each in list(dict.fromkeys(each for each, _ in contrasts))[:MAX_CHARTS]:
            add(f"By {contrast.column}", each, charts.groups_figure(each, contrast))
    for each, row in repeatability[:MAX_CHARTS]:
        add("Bland-Altman plots", each, charts.agreement_figure(each, row))
    render(
        path,
        "overview.html",
        title="Study overview",
        scans=scans,
        links=links,
        subjects=len({value.visit.subject for each in series for value in each.values}),
        warnings=warnings,
        outliers=[
            {
                "scan": _name(each, value.visit.scan, links),
                "series": each,
                "value": shown(each).show_interval(*value.numbers),
                "note": value.note,
                "level": value.level,
                "median": shown(each).show(float(np.median(each.numbers[each.counted, 0]))),
            }
            for each, value in outliers[:MAX_LISTED]
        ],
        outlier_counts=counts,
        searched=sum(each.searched for each in series),
        series_count=len(series),
        fewest=FEWEST_SCANS,
        level=f"{LEVEL:.0%}",
        contrast=contrast,
        contrasts=contrasts,
        repeatability=repeatability,
        most_rows=MAX_LISTED,
        figures=figures,
        several=several,
        all_charts=max(len(series), len(repeatability)) <= MAX_CHARTS,
        count=count,
        place=place,
        shown=shown,
        interval=_interval,
        mean_and_sd=charts.mean_and_sd,
    )


def _name(series: Series, scan: str, listed: Mapping[str, str]) -> str:
    """A scan is listed once for each model."""
    return scan if scan in listed else entry_name(scan, series.model)


def entry_name(scan: str, model: str) -> str:
    """Of a scan in a study that has several models."""
    return f"{scan} ({model})"


def _interval(row: Row, keys: str, factor: float) -> tuple[str, str]:
    """The cells that `keys` name, as a value and the words for its interval."""
    numbers = [row[key] * factor for key in keys.split()]
    value, low, high = charts.alike(numbers, (numbers[2] - numbers[1]) / 2)
    return value, "" if low == "–" else f"{low} to {high}"
