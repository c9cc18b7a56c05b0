"""Values for organs and lesions: voxel statistics, and a pooled fit with its interval."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.analysis.caveats import ends_at_bounds
from ivim_bnnet.analysis.regions.models import (
    Better,
    ModelTable,
    advice,
    better_models,
    model_table,
    models_for,
)
from ivim_bnnet.analysis.regions.posterior import (
    Pooled,
    RegionCurves,
    can_measure_noise,
    region_model,
    region_prior,
)
from ivim_bnnet.errors import InputError, InputWarning
from ivim_bnnet.formatting import plain_unit
from ivim_bnnet.methods.flags import at_bound, vague
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.status import Status
from ivim_bnnet.regions import Coordinates, Regions
from ivim_bnnet.result import FitData

__all__ = ["RegionTable", "Regions", "compare_models", "region_difference", "region_table"]

type Row = dict[str, Any]
type RegionsLike = Regions | Mapping[str, ArrayLike] | ArrayLike

_PERCENTILES = (5, 10, 90, 95)
_NOT_FITTED = int(Status.OUTSIDE_MASK | Status.INVALID)


@dataclass(frozen=True, eq=False, repr=False)
class RegionTable:
    """A row for each region and parameter: `table["liver", "f"]`, or all in `table.rows`."""

    rows: list[Row]
    warnings: tuple[str, ...] = ()
    pooled: dict[str, Pooled] = field(default_factory=dict)  # of the regions that have voxels
    regions: Regions | None = None
    curves: RegionCurves | None = None  # of those in `pooled`

    def __getitem__(self, key: tuple[str | int, str]) -> Row:
        region, parameter = key
        for row in self.rows:
            if (row["region"], row["parameter"]) == (str(region), parameter):
                return row
        raise KeyError(key)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        width = max(len(row["region"]) for row in self.rows)
        return "\n".join(
            "{region:{width}}  {parameter:6}  {estimate:10.4g}  ({low:.4g} to {high:.4g})".format(
                **row, width=width
            )
            for row in self.rows
        )


def region_table(
    fit: FitData,
    regions: RegionsLike,
    names: Mapping[int, str] | None = None,
) -> RegionTable:
    """The table of `regions.csv`. `regions` is an array of labels, or masks by name.

    `names` gives labels their names. docs/regions.md describes the columns.
    """
    regions, fitted = fitted_voxels(fit, regions, names)
    filled = {name: at for name, at in fitted.items() if at[0].size}
    curves, own, model = None, fit.model.name, region_model(fit)
    pooled: dict[str, Pooled] = {}
    better: dict[str, Better] = {}
    if filled:
        curves, order = RegionCurves(fit, list(filled.values())), list(filled)
        found = [each[own] for each in curves.under([own], range(len(order)))]
        pooled = dict(zip(order, found, strict=True))
        for i, rival in better_models(curves, found).items():
            if not _silent(fit.status[filled[order[i]]]):
                better[order[i]] = rival
    rows = [
        row
        for name, at in fitted.items()
        for row in _rows(
            fit, model, name, at, regions.members[name][0].size, pooled.get(name), better.get(name)
        )
    ]
    notes = list(regions.warnings)
    if empty := [name for name in fitted if name not in filled]:
        more = f" and {len(empty) - 10} more" if len(empty) > 10 else ""
        notes.append(f"These regions hold no fitted voxel: {', '.join(empty[:10])}{more}.")
    if not can_measure_noise(fit):
        notes.append(
            "The scan has no more volumes than the fit has parameters, so its noise cannot be "
            "measured: the regions have no interval, and their noise floor is not removed."
        )
    return RegionTable(rows, (*notes, *advice(better, own)), pooled, regions, curves)


def fitted_voxels(
    fit: FitData, regions: RegionsLike, names: Mapping[int, str] | None
) -> tuple[Regions, dict[str, Coordinates]]:
    """The regions as they were drawn, and the voxels of each that were fitted."""
    if isinstance(regions, Mapping):
        regions = Regions.from_masks(regions.items())
    elif not isinstance(regions, Regions):
        regions = Regions.from_labels(regions, names)
    shape = fit.status.shape
    if not shape or regions.shape not in (shape, (*shape, 1)):
        raise InputError(f"The regions have shape {regions.shape}, but the fit's maps are {shape}.")
    fitted = {}
    for name, at in regions.members.items():
        keep = fit.status[at[: len(shape)]] & _NOT_FITTED == 0
        fitted[name] = tuple(axis[keep] for axis in at[: len(shape)])
    return regions, fitted


def compare_models(
    fit: FitData,
    regions: RegionsLike,
    names: Mapping[int, str] | None = None,
    models: Sequence[str] | None = None,
) -> ModelTable:
    """The table of `models.csv`: each model's probability in each region, and its values there.

    `regions` and `names` are as for `region_table`. `models` defaults to all that the acquisition
    can determine. docs/models.md describes the columns.
    """
    chosen = models_for(fit.samples.acquisition, fit.model, models)
    filled = {name: at for name, at in fitted_voxels(fit, regions, names)[1].items() if at[0].size}
    if not filled:
        raise InputError("The regions hold no fitted voxel.")
    return model_table(RegionCurves(fit, list(filled.values())), list(filled), chosen)


def _silent(status: np.ndarray) -> bool:
    return bool(np.mean(status & int(Status.NO_SIGNAL) != 0) > 0.5)


def _rows(
    fit: FitData,
    model: Model,
    name: str,
    at: Coordinates,
    drawn: int,
    pooled: Pooled | None,
    better: Better | None,
) -> Iterator[Row]:
    status = fit.status[at]
    # Without maps of their own, derived quantities are those of each voxel's estimates.
    maps = {name: values[at] for name, values in fit.estimate.items()}
    with np.errstate(all="ignore"):
        maps = model.complete(maps) | maps
    for parameter, _, unit, _ in model.shown:
        values = maps[parameter]
        values = values[np.isfinite(values)]
        q1 = median = q3 = estimate = low = high = math.nan
        if pooled is None:
            note = "no fitted voxel"
        elif not values.size:
            note = "not measured by this protocol"
        else:
            q1, median, q3 = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
            estimate, low, high = pooled[parameter]
            notes = _note(fit, status, pooled, parameter), better and better.note(parameter)
            note = "; ".join(filter(None, notes))
        yield {
            "region": name,
            "parameter": parameter,
            "unit": plain_unit(unit),
            "voxels": status.size,
            "median": median,
            "q1": q1,
            "q3": q3,
            "flagged": float(np.mean(status != 0)) if status.size else math.nan,
            "estimate": estimate,
            "low": low,
            "high": high,
            "level": fit.settings.level,
            "unfitted": drawn - status.size,
            "note": note,
            "smoothed": "yes" if fit.corrections.smoothed else "no",
            **_histogram(values),
        }


def _histogram(values: np.ndarray) -> dict[str, float]:
    """Noise widens the voxels' histogram and neighbours narrow it, so these only describe a map."""
    names = [*(f"p{x}" for x in _PERCENTILES), "skewness", "kurtosis"]
    numbers = [math.nan] * len(names)
    if values.size:
        numbers[:-2] = np.percentile(values, _PERCENTILES).tolist()
    if values.size > 3 and (spread := values.std(dtype=float)):
        standard = (values - values.mean(dtype=float)) / spread
        numbers[-2:] = float(np.mean(standard**3)), float(np.mean(standard**4) - 3)
    return {f"descriptive_{name}": x for name, x in zip(names, numbers, strict=True)}


def _note(fit: FitData, status: np.ndarray, pooled: Pooled, name: str) -> str:
    i = pooled.model.names.index(name)
    if _silent(status):
        return "most voxels have no signal"
    if math.isnan(pooled.low[i]):
        return "too few volumes for an interval"
    value, std = pooled.estimate[i], pooled.std[i]
    if (span := region_prior(fit).get(name)) is None:
        return ""
    if span.log and std > vague(span) * value:
        return "not determined by the data"
    if at_bound(np, span, value, std, posterior=True):
        return "at a bound"
    touches = any(ends_at_bounds(span, pooled.low[i], pooled.high[i]))
    return "the interval ends at a bound" if touches else ""


def region_difference(first: RegionTable, second: RegionTable) -> RegionTable:
    """`second` minus `first`, with its interval, for the regions of two independent scans.

    Regions are matched by name. Each end of the interval combines the two ends that face it
    (the method of variance estimates recovery), so skewed intervals stay skewed.
    """
    earlier, later = ({(r["region"], r["parameter"]): r for r in t} for t in (first, second))
    if {parameter for _, parameter in earlier} != {parameter for _, parameter in later}:
        raise InputError("The two fits are of different models, so they cannot be compared.")
    if first.rows[0]["level"] != second.rows[0]["level"]:
        raise InputError("The two fits have intervals of different levels. Use the same `level`.")
    shared = [key for key in earlier if key in later]
    if not shared:
        raise InputError("The two tables share no region. Regions are matched by name.")
    notes: tuple[str, ...] = ()
    if alone := sorted({region for region, _ in earlier.keys() ^ later.keys()}):
        notes = (f"Left out the regions that only one table has: {', '.join(alone)}.",)
        warnings.warn(notes[0], InputWarning, stacklevel=2)
    return RegionTable([_difference(earlier[key], later[key]) for key in shared], notes)


def _difference(a: Row, b: Row) -> Row:
    change = b["estimate"] - a["estimate"]
    return {
        **{column: a[column] for column in ("region", "parameter", "unit")},
        "first": a["estimate"],
        "second": b["estimate"],
        "estimate": change,
        "low": change - math.hypot(b["estimate"] - b["low"], a["high"] - a["estimate"]),
        "high": change + math.hypot(b["high"] - b["estimate"], a["estimate"] - a["low"]),
        "level": a["level"],
        "note": "; ".join(dict.fromkeys(filter(None, (a["note"], b["note"])))),
    }
