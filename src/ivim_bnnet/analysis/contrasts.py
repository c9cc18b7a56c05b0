"""The table of a study's contrasts: between groups, between visits, or between groups' changes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from ivim_bnnet.analysis import statistics
from ivim_bnnet.analysis.study import Contrast, Row, Series, by_kind, heading, remarks


def contrast_rows(all_series: Sequence[Series], contrast: Contrast) -> list[tuple[Series, Row]]:
    """The rows of contrasts.csv: one for each series and pair of groups."""
    members = defaultdict(set)
    for value in (value for series in all_series for value in series.values):
        members[contrast.labels.get(value.visit.scan)].add(value.visit.subject)
    rows = [
        (series, _compare(series, contrast, a, b, paired=bool(members[a] & members[b])))
        for series in by_kind(all_series, but=contrast)
        for a, b in combinations(contrast.groups, 2)
    ]
    for column, method in (("p_holm", "holm"), ("p_fdr", "fdr_bh")):
        adjusted = statistics.adjusted_p([row["p"] for _, row in rows], method)
        for (_, row), p in zip(rows, adjusted, strict=True):
            row[column] = p
    return rows


def subject_values(series: Series, contrast: Contrast, group: str) -> dict[str, float]:
    """What is compared of each subject in a group: the mean of its scans, or its change."""
    part = series.within(contrast, group)
    if contrast.change is None:
        return part.means()
    first, second = (
        replace(
            part, values=[v for v in part.values if v.visit.entities.get("ses") == session]
        ).means()
        for session in contrast.change
    )
    return {subject: second[subject] - first[subject] for subject in first if subject in second}


def _compare(series: Series, contrast: Contrast, first: str, second: str, paired: bool) -> Row:
    parts = [series.within(contrast, group) for group in (first, second)]
    means = [subject_values(series, contrast, group) for group in (first, second)]
    lone = means[0].keys() ^ means[1].keys() if paired else set()
    subjects = [sorted(each.keys() - lone) for each in means]
    a, b = (np.array([each[x] for x in some]) for each, some in zip(means, subjects, strict=True))
    compared = [*subjects[0], *subjects[1]]
    if contrast.covariates:
        design = np.array([contrast.design[subject] for subject in compared])
        (interval, p), test = statistics.adjusted_difference(a, b, design), "ANCOVA"
    else:
        (interval, p), test = (
            statistics.difference(a, b, paired),
            "paired t" if paired else "Welch t",
        )
    row = heading(series) | {"contrast": contrast.column, "first": first, "second": second}
    row |= {**interval._asdict(), "p": p, "test": test}
    for name, x in (("first", a), ("second", b)):
        mean = float(x.mean()) if x.size else math.nan
        row |= {
            f"subjects_{name}": x.size,
            f"mean_{name}": mean,
            f"sd_{name}": statistics.spread(x),
        }
    if contrast.change:
        lone = {subject for part in parts for subject in part.means()} - set(compared)
    notes = [f"subjects without both, left out: {len(lone)}"] if lone else []
    if min(a.size, b.size) < 2 or (contrast.covariates and math.isnan(p)):
        notes.append("too few subjects for an interval")
    scans = {value.visit.scan for part in parts for value in part.values}
    return (
        row
        | remarks(series, scans, compared, *notes)
        | {
            "change": " to ".join(f"ses-{x}" for x in contrast.change or ()),
            "covariates": "; ".join(contrast.covariates),
        }
    )
