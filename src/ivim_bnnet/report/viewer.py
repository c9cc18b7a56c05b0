"""The part of the page that a script draws: maps, and the probe of one voxel or curve."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ivim_bnnet.regions import Regions
from ivim_bnnet.report.colours import DISTINCT, colour_table
from ivim_bnnet.report.gallery import Gallery, first_voxel, make_gallery
from ivim_bnnet.report.probe.store import CHUNK, Store, pack_image, pack_table
from ivim_bnnet.report.slices import View, make_view

MAX_CURVES = 100_000


@dataclass(frozen=True)
class Viewer:
    """`setup` tells the script what the packed `slices` hold."""

    setup: dict[str, Any]
    slices: list[str]
    reductions: list[str]  # what was left out to keep the page small
    view: View | None = None
    gallery: Gallery | None = None


def image_viewer(store: Store, affine: np.ndarray | None, regions: Regions | None) -> Viewer:
    """For a fit to an image."""
    fit = store.fit
    whole = make_view(fit.has_signal, affine)
    gallery = make_gallery(fit, whole, regions)
    store, view, slices = pack_image(store, whole, gallery.images)
    setup = store.description() | {
        "axes": view.axes,
        "places": [list(each) for each in view.places],
        "affine": affine[:3].tolist() if view.plane and affine is not None else None,
        "start": first_voxel(fit, view, regions),
        "regions": list(regions.members) if regions else [],
        "distinct": DISTINCT,
        "colours": {name: colour_table(name, 256).tobytes().hex() for name in ("viridis", "magma")},
    }
    skips = zip(("slice", "row", "column"), view.places, strict=True)
    thinned = [f"one {noun} in {abs(kept.step)}" for noun, kept in skips if abs(kept.step) > 1]
    reductions = [f"only {' and '.join(thinned)} is shown"] if thinned else []
    if (np.isfinite(fit.estimate["S0"]) & ~store.held).any():
        reductions.append("voxels without signal have only their status")
    return Viewer(setup, slices, reductions + _of_samples(store), view, gallery)


def table_viewer(store: Store, names: Sequence[str]) -> Viewer:
    """For a fit to a table of curves."""
    chunks = pack_table(store, MAX_CURVES)
    count = min(len(chunks) * CHUNK, len(names))
    setup = store.description() | {"names": list(names[:count]), "chunk": CHUNK}
    reductions = [f"only the first {count:,} curves can be chosen"] if count < len(names) else []
    return Viewer(setup, chunks, reductions + _of_samples(store))


def _of_samples(store: Store) -> list[str]:
    if store.dots is None:
        return [] if store.fit.scan is None else ["it holds no samples"]
    if not store.dots.averaged:
        return []
    rounded = ["left-out samples are exact to 2% of the signal"] * bool((store.fit.kept < 1).any())
    return ["a dot is the mean of the samples that count at its b-value", *rounded]
