"""A study's region values by subject, and the tables of its repeatability and contrasts."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ivim_bnnet.analysis import statistics
from ivim_bnnet.analysis.statistics import FEWEST_SCANS, LEVEL, Interval
from ivim_bnnet.formatting import plain_unit
from ivim_bnnet.physics.model import S0, Quantity, Role
from ivim_bnnet.physics.models import quantity_of

Row = dict[str, Any]

# Notes of a region's row which say that its value is not a measurement.
_UNDETERMINED = re.compile("not determined|undetermined|no signal")
# Differences are taken from these, which the alphabet would often put second.
_FIRST = ("pre", "before", "baseline", "test", "control", "controls", "healthy")
_REPEATS = ("sub", "ses", "run")  # scans that differ in other entities are acquired differently


class Visit(NamedTuple):
    """One scan of the study."""

    scan: str
    entities: Mapping[str, str]

    @property
    def subject(self) -> str:
        return f"sub-{self.entities['sub']}"


class Value(NamedTuple):
    """What one scan gives for one region and parameter."""

    visit: Visit
    numbers: Interval
    level: float | None = None
    note: str = ""
    counts: bool = True  # False if it is undetermined, or its scan is not usable


class Contrast(NamedTuple):
    """The groups to compare, in order, and the group of each scan."""

    column: str
    groups: list[str]
    labels: Mapping[str, str]
    change: tuple[str, str] | None = None  # the sessions between which each subject's change counts
    # What to adjust for: how each was taken, and each subject's row of the linear model.
    covariates: tuple[str, ...] = ()
    design: Mapping[str, np.ndarray] = {}


@dataclass(frozen=True, eq=False)
class Series:
    """One parameter of one region across the scans that have it."""

    model: str
    region: str
    quantity: Quantity
    values: list[Value]
    kind: Mapping[str, str | None] = field(default_factory=dict)  # entities, after `by_kind`

    @cached_property
    def numbers(self) -> np.ndarray:
        """(scans, 3): each value, and the ends of its interval."""
        return np.array([value.numbers for value in self.values])

    @cached_property
    def sound(self) -> np.ndarray:
        """The values that count and carry no note."""
        return np.array([value.counts and not value.note for value in self.values])

    @cached_property
    def counted(self) -> np.ndarray:
        """The values that the statistics use."""
        return np.array([value.counts for value in self.values])

    @property
    def searched(self) -> bool:
        """Whether there are enough values to look for outliers."""
        return self.counted.sum() >= FEWEST_SCANS

    @cached_property
    def outlying(self) -> np.ndarray:
        """The values that lie far from the others."""
        found, log = np.zeros_like(self.counted), self.quantity.role is Role.PERFUSION
        found[self.counted] = statistics.find_outliers(self.numbers[self.counted], log)
        return found

    def within(self, contrast: Contrast, group: str) -> Series:
        """The values of one group."""
        chosen = [value for value in self.values if contrast.labels.get(value.visit.scan) == group]
        return replace(self, values=chosen)

    def by_subject(self) -> dict[str, np.ndarray]:
        """The values that count, in the order of each subject's scans."""
        found = defaultdict(list)
        for value in self.values:
            if value.counts:
                found[value.visit.subject].append(value.numbers.estimate)
        return {subject: np.array(values) for subject, values in found.items()}

    def means(self) -> dict[str, float]:
        """One value for each subject, however many scans it has."""
        return {subject: float(values.mean()) for subject, values in self.by_subject().items()}

    def repeated(self) -> dict[str, np.ndarray]:
        """`by_subject`, of those with two values or more."""
        return {subject: x for subject, x in self.by_subject().items() if len(x) > 1}


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted, with ses-2 before ses-10, ses-pre before ses-post and controls before patients."""

    def key(name: str) -> list[tuple[bool, str]]:
        words = re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())
        return [(word not in _FIRST, word) for word in re.split("[-_]", words)]

    return sorted(names, key=key)


def gather(rows: Sequence[Row], visits: Sequence[Visit]) -> list[Series]:
    """From the rows of group.csv. S0 is left out, as its unit differs from scan to scan."""
    places = {scan: i for i, scan in enumerate(in_order(visit.scan for visit in visits))}
    by_scan = {visit.scan: visit for visit in visits}
    found = defaultdict(list)
    for row in rows:
        given = [row.get(key) for key in ("estimate", "low", "high")]
        given[0] = row["median"] if given[0] is None else given[0]
        numbers = Interval(*(math.nan if x is None else x for x in given))
        if row["parameter"] != S0.name and math.isfinite(numbers.estimate):
            unusable = "the scan is not usable" * (row["verdict"] == "unusable")
            note = "; ".join(filter(None, (unusable, row.get("note"))))
            counts = not (unusable or _UNDETERMINED.search(note))
            value = Value(by_scan[row["scan"]], numbers, row.get("level"), note, counts)
            found[row["model"], row["region"], row["parameter"]].append(value)
    return [
        Series(
            model,
            region,
            quantity_of(model, name),
            sorted(values, key=lambda v: places[v.visit.scan]),
        )
        for (model, region, name), values in found.items()
    ]


def by_kind(all_series: Sequence[Series], but: Contrast | None = None) -> Iterator[Series]:
    """Split where a subject has scans of several kinds, such as two `acq-`: they are no repeats."""
    visits = {value.visit.scan: value.visit for s in all_series for value in s.values}.values()
    keys = dict.fromkeys(key for v in visits for key in v.entities if key not in _REPEATS)
    cells = [(v.subject, but and but.labels.get(v.scan)) for v in visits]
    varying = [
        key
        for key in keys
        if len({(c, v.entities.get(key)) for c, v in zip(cells, visits, strict=True)})
        > len(set(cells))
    ]
    for series in all_series:
        kinds = defaultdict(list)
        for value in series.values:
            kinds[tuple(map(value.visit.entities.get, varying))].append(value)
        for kind, values in kinds.items():
            yield replace(series, values=values, kind=dict(zip(varying, kind, strict=True)))


def repeatability_rows(all_series: Sequence[Series]) -> list[tuple[Series, Row]]:
    """The rows of repeatability.csv, each with the values that it comes from."""
    rows = []
    for series in by_kind(all_series):
        if not (repeated := series.repeated()):
            continue
        subjects = list(repeated.values())
        row = heading(series) | {"subjects": len(subjects), "scans": sum(map(len, subjects))}
        row["mean"] = float(np.mean([values.mean() for values in subjects]))
        for name, interval in statistics.repeatability(subjects)._asdict().items():
            row |= dict(zip((name, f"{name}_low", f"{name}_high"), interval, strict=True))
        limits = statistics.limits_of_agreement(np.array([x[1] - x[0] for x in subjects]))
        row |= dict(zip(("bias", "loa_low", "loa_high"), limits, strict=True))
        rows.append(
            (series, row | remarks(series, {v.visit.scan for v in series.values}, repeated))
        )
    return rows


def heading(series: Series) -> Row:
    """The columns that say what a row is of."""
    return {
        "model": series.model,
        **series.kind,
        "region": series.region,
        "parameter": series.quantity.name,
        "unit": plain_unit(series.quantity.unit),
    }


def remarks(series: Series, scans: set[str], subjects: Iterable[str], *others: str) -> Row:
    """What a reader must know of `scans`, of which only those of `subjects` could count."""
    counted, found = set(subjects), Counter[str]()
    for value, outlying in zip(series.values, series.outlying, strict=True):
        if value.visit.scan in scans and not value.counts:
            found["undetermined or unusable values, left out"] += 1
        elif value.visit.scan in scans and value.visit.subject in counted:
            found["outliers, included"] += int(outlying)
            found["values with a note in group.csv, included"] += bool(value.note)
    notes = [f"{what}: {count}" for what, count in found.items() if count]
    return {"level": LEVEL, "note": "; ".join([*others, *notes])}
