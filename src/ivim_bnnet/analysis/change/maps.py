"""Each voxel's change between two fits, and that of regions."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy import stats

from ivim_bnnet.analysis.change.alignment import ALIKE, Alignment, Anatomy, align, take
from ivim_bnnet.analysis.change.errors import Correlation, Errors, find_errors
from ivim_bnnet.analysis.regions.table import RegionsLike, RegionTable, fitted_voxels
from ivim_bnnet.errors import InputError, InputWarning
from ivim_bnnet.formatting import plain_unit
from ivim_bnnet.physics.model import Quantity
from ivim_bnnet.physics.status import Status
from ivim_bnnet.result import FitData, Maps
from ivim_bnnet.runtime import on_all_cores

# Within-subject coefficients of variation by parameter, and then by region.
type Repeatability = Mapping[str, Mapping[str, float]]


@dataclass(frozen=True, eq=False, repr=False)
class ChangeData:
    """After minus before, on the grid of `before`. Maps are NaN where either has no value."""

    before: FitData
    after: FitData
    aligned: Maps  # the estimates of `after`. S0 has the gain of `before`
    estimate: Maps
    low: Maps
    high: Maps
    direction: Maps  # 1 where a value rose, -1 where it fell, and otherwise 0
    errors: dict[str, Errors]
    alignment: Alignment
    false_discovery: float
    repeatability: Repeatability | None
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Change in {', '.join(self.estimate)}, shape {self.before.status.shape}>"

    @property
    def std(self) -> Maps:
        """Of each voxel's change."""
        return {name: errors.std for name, errors in self.errors.items()}

    @property
    def quantities(self) -> list[Quantity]:
        """Those that were compared."""
        return [q for q in self.before.model.shown if q.name in self.estimate]

    @cached_property
    def _correlations(self) -> dict[str, Correlation]:
        found = on_all_cores(Correlation, self.estimate.values(), self.errors.values())
        return dict(zip(self.estimate, found, strict=True))

    def region_table(
        self,
        regions: RegionsLike,
        names: Mapping[int, str] | None = None,
        after: RegionsLike | None = None,
    ) -> RegionTable:
        """The table of `changes.csv`, for regions on the first visit. Those drawn `after`, on the
        second, give their volumes there."""
        drawn, volumes = fitted_voxels(self.before, regions, names)[0], []
        for fit, each in ((self.before, drawn), (self.after, after)):
            members = {} if each is None else fitted_voxels(fit, each, names)[0].members
            voxel = np.prod(fit.image_grid.spacing) / 1000
            volumes.append({name: float(at[0].size * voxel) for name, at in members.items()})
        rows = [
            row
            | {
                f"volume_{x}_ml": v.get(name, math.nan)
                for x, v in zip(("before", "after"), volumes, strict=True)
            }
            for name, at in drawn.members.items()
            for row in self._rows(name, at)
        ]
        return RegionTable(rows, drawn.warnings, regions=drawn)

    def _rows(self, region: str, drawn: tuple[np.ndarray, ...]) -> Iterator[dict[str, Any]]:
        level = self.before.settings.level
        for name, _, unit, _ in self.quantities:
            at = tuple(axis[np.isfinite(self.estimate[name][drawn])] for axis in drawn)
            maps = self.before.estimate[name], self.aligned[name], self.direction[name]
            first = second = up = down = reach = math.nan
            if at[0].size:
                before, after, direction = (x[at] for x in maps)
                parts = before, after, direction > 0, direction < 0
                first, second, up, down = (float(x.mean(dtype=float)) for x in parts)
                reach = _reach(level) * self._correlations[name].variance(at) ** 0.5
            yield {
                "region": region,
                "parameter": name,
                "unit": plain_unit(unit),
                "estimate": second - first,
                "low": second - first - reach,
                "high": second - first + reach,
                "level": level,
                "increased": up,
                "decreased": down,
                "before": first,
                "after": second,
                "voxels": at[0].size,
                "not_compared": drawn[0].size - at[0].size,
            }


def find_change(
    before: FitData,
    after: FitData,
    register: bool,
    false_discovery: float,
    repeatability: Repeatability | None,
) -> ChangeData:
    """See `compare_fits`."""
    _check(before, after, false_discovery)
    first, second = _anatomy(before), _anatomy(after)
    alignment, notes = align(first, second, register), list(_differences(before, after))
    if alignment.similarity < ALIKE:
        found = f"their detail correlates by only {alignment.similarity:.2f}"
        if register:
            raise InputError(
                f"The two visits could not be aligned: {found}, where {ALIKE} is needed. Are they "
                "of the same subject and part of the body? If they are aligned already and have "
                "little structure, give --no-register."
            )
        notes.append(f"The visits were not registered, and {found}. Check the alignment.")
    names = [q.name for q in before.model.shown if q.name in after.model.names]
    if before.model.adc_b != after.model.adc_b and "ADC" in names:
        names.remove("ADC")
        notes.append("The ADC is not compared, since its two b-values differ between the visits.")

    def moved(values: np.ndarray) -> np.ndarray:
        found = take(np.where(after.has_signal, values, np.nan), alignment.places)
        return np.where(before.has_signal, found, np.float32("nan"))

    aligned = dict(zip(names, on_all_cores(moved, map(after.estimate.get, names)), strict=True))
    aligned["S0"] *= np.nanmedian(before.estimate["S0"] / aligned["S0"])
    names = [x for x in names[:-1] if np.isfinite(aligned[x] + before.estimate[x]).any()]

    def compare(name: str) -> tuple[Any, ...]:
        old = np.where(before.has_signal, before.estimate[name], np.float32("nan"))
        variances = [
            np.nan_to_num(x.astype(float)) ** 2 for x in (before.std[name], moved(after.std[name]))
        ]
        change = aligned[name] - old
        errors = find_errors(old, aligned[name], variances, _stated(repeatability, name))
        known, direction = np.isfinite(change), change * 0
        chances = 2 * stats.norm.sf(np.abs(change / errors.null)[known])
        found = stats.false_discovery_control(chances) <= false_discovery
        direction[known] = np.sign(change[known]) * found + 0
        reach = np.float32(_reach(before.settings.level)) * errors.std
        return change, change - reach, change + reach, direction, errors

    parts = (
        dict(zip(names, x, strict=True)) for x in zip(*on_all_cores(compare, names), strict=True)
    )
    for note in notes:
        warnings.warn(note, InputWarning, stacklevel=3)
    rest = alignment, false_discovery, repeatability, tuple(notes)
    return ChangeData(before, after, aligned, *parts, *rest)  # type: ignore[arg-type, call-arg]


def _reach(level: float) -> float:
    return float(stats.norm.ppf((1 + level) / 2))


def _stated(repeatability: Repeatability | None, name: str) -> float | None:
    """The std of the difference between two days, as a share: the median over a study's regions."""
    known = list((repeatability or {}).get(name, {}).values())
    return float(np.sqrt(2) * np.median(known)) if known else None


def _check(before: FitData, after: FitData, false_discovery: float) -> None:
    if not (isinstance(false_discovery, Real) and 0 < false_discovery < 1):
        raise InputError(
            f"The false-discovery rate must lie between 0 and 1, not {false_discovery!r}."
        )
    for visit, fit in (("first", before), ("second", after)):
        if not isinstance(fit, FitData):
            raise InputError(f"The {visit} visit must be a fit, as from Estimator.fit or load_fit.")
        if not fit.has_signal.any():
            raise InputError(f"The {visit} visit has no voxel with signal.")
    if before.model.name != after.model.name:
        raise InputError(
            f"The fits are of different models, {before.model.name} and {after.model.name}, whose "
            "parameters mean different things. Fit both visits with the same --model."
        )


def _anatomy(fit: FitData) -> Anatomy:
    s0 = np.where(fit.has_signal, fit.estimate["S0"], 0).clip(0)
    # A few bright voxels of fluid would otherwise decide.
    s0 = np.minimum(s0 / np.quantile(s0[fit.has_signal], 0.99), 1).astype(np.float32)
    return Anatomy(s0, fit.image_grid.affine, fit.status & int(Status.OUTSIDE_MASK) == 0)


def _differences(before: FitData, after: FitData) -> Iterator[str]:
    """What makes values differ without any change in the tissue."""
    first, second = (fit.acquisition[fit.used].protocol for fit in (before, after))
    if first != second:
        yield (
            f"The visits have different protocols, {first} and {second}. f and D* depend on the "
            "b-values and the echo time, so part of any change may come from that."
        )
    traits = [(x.settings.method, x.prior, x.corrections.smoothed) for x in (before, after)]
    for what, one, other in zip(("methods", "priors", "use of neighbours"), *traits, strict=True):
        if one != other:
            yield f"The two fits differ in their {what}, so part of any change may come from that."
