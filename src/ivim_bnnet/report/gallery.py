"""The panels of an image's page. Its script paints them from the packed slices."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ivim_bnnet.analysis.caveats import status_words
from ivim_bnnet.formatting import percent
from ivim_bnnet.physics.model import Role
from ivim_bnnet.physics.status import Status
from ivim_bnnet.regions import Regions
from ivim_bnnet.report import maps
from ivim_bnnet.report.colours import DISTINCT, gradient
from ivim_bnnet.report.quantities import quantities
from ivim_bnnet.report.slices import View, central_slice
from ivim_bnnet.result import FitData

# A later flag covers an earlier one.
FLAG_COLOURS = {
    Status.DSTAR_UNDETERMINED: "#56b4e9",
    Status.AT_BOUND: "#f0e442",
    Status.POOR_FIT: "#ff4f1f",
}


@dataclass(frozen=True)
class Panel:
    """A map with a colour bar from 0 to `top`, or else a legend. Without `paint` it is empty."""

    title: str
    paint: dict[str, Any] | None  # its `kind` names a painter in templates/maps.js
    unit: str = ""
    top: float = 0
    gradient: str = ""
    legend: list[tuple[str, str]] = field(default_factory=list)  # colours and their meanings


@dataclass(frozen=True)
class Gallery:
    """Everything under the slice slider."""

    pairs: list[tuple[Panel, ...]]
    checks: list[Panel]
    images: dict[str, np.ndarray]  # what the panels need beyond the voxels' values


def make_gallery(fit: FitData, view: View, regions: Regions | None) -> Gallery:
    """The panels of a fit to an image."""
    anatomy = maps.anatomy(fit, view)
    images = {"anatomy": anatomy.indices(64), "signal": view.take(fit.has_signal).view(np.uint8)}
    pairs: list[tuple[Panel, ...]] = [
        (_scaled(estimate), _scaled(std)) for estimate, std in maps.parameter_maps(fit, view)
    ]
    if all(std.paint is None for _, std in pairs):  # then two estimates share a card
        pairs = [tuple(pair[0] for pair in pairs[i : i + 2]) for i in range(0, len(pairs), 2)]
    for name in fit.vectors:
        panel, channels = _vectors(fit, view, name)
        pairs.append((panel,))
        images[f"vectors {name}"] = channels

    checks = [_flags(fit), _scaled(maps.noise_map(fit, view))]
    if np.isfinite(fit.relative_std).any():
        images["uncertain"] = view.take(fit.uncertain).view(np.uint8)
        checks.insert(1, _uncertain(fit))
    if fit.scan is not None and fit.scan.noise is not None:
        checks.append(_scaled(maps.thermal_map(fit, view, fit.scan.noise)))
    if (fit.kept < 1).any():
        checks.append(_scaled(maps.left_out_map(fit, view), "lost"))
    if regions is not None:
        images["labels"] = view.take(_labels(regions))
        names = list(regions.members)
        legend = list(zip(DISTINCT, names, strict=False))
        many = [("", f"{len(names):,} regions")] if len(names) > len(DISTINCT) else []
        checks.append(Panel("Regions", {"kind": "regions"}, legend=many or legend))
    return Gallery(pairs, checks, images)


def first_voxel(fit: FitData, view: View, regions: Regions | None) -> list[int]:
    """Where the page opens: slice, row and column. The slice cuts as many regions as any does."""
    focus = view.take(fit.has_signal)
    if regions is not None:
        labels = view.take(_labels(regions)) * focus
        counts = np.array([np.count_nonzero(np.bincount(each.ravel())[1:]) for each in labels])
        if counts.any():
            focus = (labels > 0) & (counts == counts.max())[:, None, None]
    index = central_slice(focus)
    found = np.argwhere(focus[index] if focus.any() else ~focus[index])
    return [index, *found[np.square(found - found.mean(axis=0)).sum(axis=1).argmin()].tolist()]


def _scaled(shown: maps.Map, kind: str = "shades") -> Panel:
    if shown.empty:
        return Panel(shown.title, None)
    top = shown.top
    paint = {"kind": kind, "array": shown.key, "top": top, "colours": shown.colours}
    return Panel(shown.title, paint, shown.unit, top, gradient(shown.colours))


def _vectors(fit: FitData, view: View, name: str) -> tuple[Panel, np.ndarray]:
    """Red, green and blue for three components, dimmed by the model's measure of anisotropy."""
    vectors = np.moveaxis(fit.vectors[name], -1, 0)[:3]
    derived = {q.name for q in fit.model.derived}
    measure = next((q for q in quantities(fit.model) if q.name in derived and not q.unit), None)
    bright: Any = 1.0
    if measure is not None:
        shown = next(x for x, _ in maps.parameter_maps(fit, view) if x.title == measure.label)
        bright = np.minimum(shown.values / shown.top, 1)
    channels = np.stack([np.abs(view.take(each)) * bright for each in vectors], axis=1)
    colours = list(zip(("#f00", "#0c0", "#22f"), "xyz", strict=True))
    unit = "in the gradients' frame" + (f", dimmed by {measure.label}" if measure else "")
    panel = Panel(
        name.capitalize(), {"kind": "rgb", "array": f"vectors {name}"}, unit, legend=colours
    )
    return panel, 8 * np.clip(np.nan_to_num(channels) * 31.9, 0, 31).astype(np.uint8)


def _flags(fit: FitData) -> Panel:
    perfused = bool(fit.model.named(Role.PERFUSION))
    flags = {f: c for f, c in FLAG_COLOURS.items() if perfused or f != Status.DSTAR_UNDETERMINED}
    paint = {"kind": "bits", "array": "status", "bits": [(int(f), c) for f, c in flags.items()]}
    return Panel(
        "Flagged voxels", paint, legend=[(c, status_words(fit.model, f)) for f, c in flags.items()]
    )


def _uncertain(fit: FitData) -> Panel:
    share = percent(1 - fit.settings.uncertain_percentile / 100)
    text = f"the {share} with the highest std / estimate: {fit.uncertain.sum():,} in all slices"
    paint = {"kind": "bits", "array": "uncertain", "bits": [(1, "#ff2fd0")]}
    return Panel("Most uncertain voxels", paint, legend=[("#ff2fd0", text)])


def _labels(regions: Regions) -> np.ndarray:
    """The regions' places in their order, from 1. A small region covers a large one."""
    labels = np.zeros(regions.shape, np.int16)
    numbered = enumerate(regions.members.values(), 1)
    for label, at in sorted(numbered, key=lambda item: -item[1][0].size):
        labels[at] = label
    return labels
