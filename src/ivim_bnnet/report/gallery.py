"""The page's images: maps, and marks over the anatomy."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import ImageColor

from ivim_bnnet.analysis.regions.table import Regions
from ivim_bnnet.formatting import percent
from ivim_bnnet.physics.status import Status
from ivim_bnnet.report import maps
from ivim_bnnet.report.colours import DISTINCT, colour_table, gradient
from ivim_bnnet.report.slices import View, make_view, to_png
from ivim_bnnet.result import Fit
from ivim_bnnet.runtime import cores

PIXELS = 7_200_000  # in all images together. At a byte each, that keeps the page near 10 MB.

# A later flag covers an earlier one.
FLAG_COLOURS = {
    Status.DSTAR_UNDETERMINED: "#56b4e9",
    Status.AT_BOUND: "#f0e442",
    Status.POOR_FIT: "#ff4f1f",
}


@dataclass(frozen=True)
class Panel:
    """Images on top of one another, with a colour bar from 0 to `top` or else a legend."""

    title: str
    images: list[str]
    unit: str = ""
    top: float = 0
    gradient: str = ""
    legend: list[tuple[str, str]] = field(default_factory=list)  # colours and their meanings


@dataclass(frozen=True)
class Gallery:
    """Everything under the slice slider."""

    view: View
    start: int
    pairs: list[tuple[Panel, Panel]]
    checks: list[Panel]


def make_gallery(fit: Fit, affine: np.ndarray | None, regions: Regions | None) -> Gallery:
    """The panels of a fit to an image."""
    view = make_view(fit.has_signal, affine, PIXELS / (2 * len(fit.model.names) + 4))
    shown = [each for pair in maps.parameter_maps(fit, view) for each in pair]
    with ThreadPoolExecutor(cores()) as pool:  # compression runs without the interpreter's lock
        panels = pool.map(_panel, [maps.anatomy(fit, view), maps.noise_map(fit, view), *shown])
        marks = [_flags(fit, view), _uncertain(fit, view)]
        anatomy, noise, *rest = panels

    focus = view.take(fit.has_signal)
    if regions is not None:
        labels = view.take(_labels(regions))
        marks.append(_outlines(labels, list(regions.members)))
        # Open on a slice that cuts as many regions as any does.
        counts = np.array([np.count_nonzero(np.bincount(each.ravel())[1:]) for each in labels])
        focus = focus & (counts == counts.max())[:, None, None]
    checks = [replace(m, images=anatomy.images + m.images) if m.images else m for m in marks]
    pairs = list(zip(rest[::2], rest[1::2], strict=True))
    return Gallery(view, maps.central_slice(focus), pairs, [*checks, noise])


def _panel(shown: maps.Map) -> Panel:
    if shown.empty:
        return Panel(shown.title, [])
    top = shown.top
    image = to_png(shown.indices(top), colour_table(shown.colours, maps.LEVELS))
    return Panel(shown.title, [image], shown.unit, top, gradient(shown.colours))


def _marks(title: str, indices: np.ndarray, legend: list[tuple[str, str]]) -> Panel:
    colours = np.array([ImageColor.getrgb(colour) for colour, _ in legend])
    return Panel(title, [to_png(indices.astype(np.uint8), colours)], legend=legend)


def _flags(fit: Fit, view: View) -> Panel:
    status = view.take(fit.status) * view.take(fit.has_signal)
    flags = [f for f in FLAG_COLOURS if f != Status.DSTAR_UNDETERMINED or "Dstar" in fit.estimate]
    indices = np.zeros(status.shape, np.uint8)
    for index, flag in enumerate(flags, 1):
        indices[status & int(flag) != 0] = index
    return _marks("Flagged voxels", indices, [(FLAG_COLOURS[f], f.meaning) for f in flags])


def _uncertain(fit: Fit, view: View) -> Panel:
    if np.isnan(fit.relative_std).all():
        return Panel("Most uncertain voxels", [])
    share = percent(1 - fit.settings.uncertain_percentile / 100)
    text = f"the {share} with the highest std / estimate: {fit.uncertain.sum():,} in all slices"
    return _marks("Most uncertain voxels", view.take(fit.uncertain), [("#ff2fd0", text)])


def _labels(regions: Regions) -> np.ndarray:
    """The regions' places in their order, from 1. A small region covers a large one."""
    labels = np.zeros(regions.shape, np.int32)
    numbered = enumerate(regions.members.values(), 1)
    for label, at in sorted(numbered, key=lambda item: -item[1][0].size):
        labels[at] = label
    return labels


def _outlines(labels: np.ndarray, names: list[str]) -> Panel:
    padded = np.pad(labels, ((0, 0), (1, 1), (1, 1)))
    around = (padded[:, 2:, 1:-1], padded[:, :-2, 1:-1], padded[:, 1:-1, 2:], padded[:, 1:-1, :-2])
    edge = (labels > 0) & np.any([each != labels for each in around], axis=0)
    indices = np.zeros(labels.shape, np.uint8)
    indices[edge] = (labels[edge] - 1) % len(DISTINCT) + 1
    panel = _marks("Regions", indices, list(zip(DISTINCT, names, strict=False)))
    if len(names) > len(DISTINCT):
        return replace(panel, legend=[("", f"{len(names):,} regions")])
    return panel
