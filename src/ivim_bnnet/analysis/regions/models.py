"""Which model a region follows, and whether that matters to its values. See docs/models.md."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import softmax

from ivim_bnnet.analysis.regions.posterior import Pooled, RegionCurves
from ivim_bnnet.errors import InputError
from ivim_bnnet.methods.requirements import determines
from ivim_bnnet.numerics.curves import POOR_FIT_CHANCE
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.model import Model, Role
from ivim_bnnet.physics.models import MODELS, get_model

type Compared = Mapping[str, Mapping[str, Pooled]]  # by region, then by model

# A Bayes factor of 20 is "strong" evidence by the usual scale.
_CLEARLY = math.log(20)
_PROMISING = _CLEARLY - 2  # for a rough evidence, which may be too low by that much
_LISTED = 5  # regions in one sentence


@dataclass(frozen=True, eq=False, repr=False)
class ModelTable:
    """A row for each region and model: `table["liver", "triexp"]`, or all in `table.rows`."""

    rows: list[dict[str, Any]]
    compared: Compared

    def __getitem__(self, key: tuple[str | int, str]) -> dict[str, Any]:
        region, model = key
        for row in self.rows:
            if (row["region"], row["model"]) == (str(region), model):
                return row
        raise KeyError(key)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        width = max(len(row["region"]) for row in self.rows)
        line = "{region:{width}}  {model:10}  {probability:5.3f}  {note}"
        return "\n".join(line.format(**row, width=width).rstrip() for row in self.rows)


class Better(NamedTuple):
    """A model that is clearly better in a region, and the fit's values that it would move."""

    model: str
    moved: list[str]

    def note(self, name: str) -> str:
        """For the row of that quantity."""
        return f"--model {self.model} fits better and gives another value" * (name in self.moved)


def models_for(fitted: Acquisition, own: Model, named: Sequence[str] | None = None) -> list[str]:
    """Those that were `named`, or all that these volumes can determine.

    The stages prepare a scan for what its `own` model reads of the volumes, so a rival must read
    the same. Anisotropy, for one, is taken out for a model without directions.
    """
    able = [
        name
        for name, model in MODELS.items()
        if name == own.name or (model.columns == own.columns and determines(fitted, model))
    ]
    if named is None:
        return able
    names = [get_model(name).name for name in ([named] if isinstance(named, str) else named)]
    if (others := [name for name in names if name not in able]) or not names:
        raise InputError(
            f"{', '.join(others) or 'No model'} cannot be compared in this fit. Its volumes and "
            f"its {own.name} model allow {', '.join(able)}."
        )
    return list(dict.fromkeys(names))


def model_table(curves: RegionCurves, regions: Sequence[str], models: Sequence[str]) -> ModelTable:
    """Of the first `regions` of `curves`. All rows have the columns of every model's quantities."""
    compared = dict(zip(regions, curves.under(models, range(len(regions))), strict=True))
    shown = (q.name for each in compared.values() for x in each.values() for q in x.model.shown)
    quantities, rows = sorted(dict.fromkeys(shown), key=lambda name: name == "S0"), []
    for region, each in compared.items():
        evidence, measured = np.array([(x.evidence, x.measured) for x in each.values()]).T
        # A range twice as wide halves the evidence for each parameter that the data determine.
        chances = softmax(evidence + np.log([1, 2, 0.5])[:, None] * measured, axis=1).T.tolist()
        for (model, found), chance in zip(each.items(), chances, strict=True):
            known = math.isfinite(found.low[0])
            row = {"region": region, "model": model} | {
                "probability": chance[0] if known else math.nan,
                "probability_low": min(chance) if known else math.nan,
                "probability_high": max(chance) if known else math.nan,
                "log_evidence": found.evidence - float(evidence.max()) if known else math.nan,
                "fit_p": found.fit_p,
                "note": "fits poorly" * (found.fit_p < POOR_FIT_CHANCE),
            }
            for name in quantities:
                numbers = found[name] if name in found.model.names else (math.nan,) * 3
                row |= dict(zip((name, f"{name}_low", f"{name}_high"), numbers, strict=True))
            rows.append(row)
    return ModelTable(rows, compared)


def better_models(curves: RegionCurves, own: Sequence[Pooled]) -> dict[int, Better]:
    """For the regions that have one, by their number. A rough look rules most rivals out."""
    name, evidence = curves.fit.model.name, np.array([found.evidence for found in own])
    rivals = defaultdict[int, dict[str, Pooled]](dict)
    for rival in models_for(curves.fit.samples.acquisition, curves.fit.model):
        close = (
            np.flatnonzero(curves.rough_evidence(rival) > evidence + _PROMISING).tolist()
            if rival != name
            else []
        )
        for i, found in zip(close, curves.under([rival], close), strict=True):
            rivals[i] |= found | {name: own[i]}
    return {i: better for i in sorted(rivals) if (better := _better(rivals[i], name))}


def _better(each: Mapping[str, Pooled], own: str) -> Better | None:
    """The most probable model, if it is clearly better than `own` and leaves its intervals."""
    name = max(each, key=lambda model: each[model].evidence)
    fitted, best = each[own], each[name]
    if best.evidence - fitted.evidence < _CLEARLY:
        return None
    theirs = _like(best, fitted)
    moved = [x for x, value in theirs.items() if value < fitted[x][1] or value > fitted[x][2]]
    return Better(name, moved) if moved else None


def _like(best: Pooled, fitted: Pooled) -> dict[str, float]:
    """The values of `best` that mean what those of `fitted` do."""
    ours, theirs = fitted.model, best.model
    values = {q.name: best[q.name][0] for q in ours.shown[:-1] if q.name in theirs.names}
    if ours.named(Role.PERFUSION) != theirs.named(Role.PERFUSION):
        # The fast compartments are divided otherwise, so only their total share compares.
        for name in (*ours.named(Role.PERFUSION), *ours.named(Role.FRACTION), "fDstar"):
            values.pop(name, None)
        if len(fractions := ours.named(Role.FRACTION)) == 1:
            values[fractions[0]] = sum(best[name][0] for name in theirs.named(Role.FRACTION))
    return values


def advice(better: Mapping[str, Better], own: str) -> Iterator[str]:
    """A sentence for each model that some regions follow better."""
    regions, moved = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for region, found in better.items():
        regions[found.model].append(region)
        moved[found.model] += found.moved
    for model, names in regions.items():
        more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
        yield (
            f"The {model} model fits clearly better than {own} in {', '.join(names[:_LISTED])}"
            f"{more}, and moves {', '.join(dict.fromkeys(moved[model]))} beyond the interval. "
            f"For its maps, run ivim-bnnet fit again with --model {model}."
        )
