"""Decide how much of a fit the page can hold, and pack that slice by slice."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ivim_bnnet.analysis.caveats import Caveat, caveats, status_words
from ivim_bnnet.physics.status import Status
from ivim_bnnet.regions import Coordinates
from ivim_bnnet.report.probe.packing import pack, three_digits
from ivim_bnnet.report.probe.signals import Dots, describe, make_dots, signal_arrays
from ivim_bnnet.report.quantities import quantities
from ivim_bnnet.report.slices import View, central_slice
from ivim_bnnet.result import FitData
from ivim_bnnet.runtime import on_all_cores

LIMIT = 27_000_000  # characters. With the rest of the page, that stays under 30 MB
ROOMY = 9_000_000  # bytes that may go on single samples, and on voxels without signal
CHUNK = 5000  # a table's curves are packed like slices of this many voxels


@dataclass(frozen=True)
class Store:
    """The voxels that the page `held` values of, and the `dots` of their charts, if any."""

    fit: FitData
    held: np.ndarray
    dots: Dots | None
    power: int  # signals are packed in units of ten to this power, whatever their size

    def arrays(self, at: Coordinates) -> dict[str, np.ndarray]:
        """Everything about some voxels that are held."""
        fit, unit = self.fit, 10.0**self.power
        arrays = {f"note {name}": codes for name, codes in caveats(fit, at).items()}
        for q in quantities(fit.model):
            scale = 1 / unit if q.name == "S0" else q.factor
            estimate, std, low, high = (
                three_digits(maps[q.name][at].astype(float) * scale)
                for maps in (fit.estimate, fit.std, fit.low, fit.high)
            )
            arrays |= {f"estimate {q.name}": estimate, f"std {q.name}": std}
            # As steps from the estimate, the ends of an interval are small numbers.
            if np.isfinite(fit.low[q.name][at]).any():
                arrays |= {f"low {q.name}": estimate - low, f"high {q.name}": high - estimate}
        arrays["sigma"] = three_digits(fit.sigma[at].astype(float) / unit)
        if fit.scan is not None and (noise := fit.scan.noise) is not None:
            arrays["thermal"] = three_digits(noise.sigma[at] * np.median(noise.levels) / unit)
        arrays["left out"] = three_digits(100 * (1 - fit.kept[at]))
        if self.dots is not None and at[0].size:
            with np.errstate(all="ignore"):  # a voxel may hold anything up to the largest float
                arrays |= signal_arrays(fit, self.dots, at, unit)
        return arrays

    def description(self) -> dict[str, Any]:
        """What the page's script needs to read the arrays."""
        model = self.fit.model
        codes = np.flatnonzero(np.bincount(self.fit.status.ravel(order="K"))).tolist()
        return {
            "quantities": [q.name for q in quantities(model)],
            "power": self.power,
            "statuses": {code: status_words(model, code) for code in codes},
            "notes": [caveat.words for caveat in Caveat],
            "chart": None if self.dots is None else describe(self.fit, self.dots),
        }


def make_store(fit: FitData, typical_signal: float | None) -> Store:
    """Every sample of every fitted voxel if there is room; else less, step by step."""
    size = int(fit.used.sum()) + 8 * len(fit.model.shown)  # bytes a voxel, at most
    held = fit.status & int(Status.OUTSIDE_MASK | Status.INVALID) == 0
    if held.ndim > 1 and np.count_nonzero(held) * size > ROOMY:
        held = fit.has_signal
    averaged = bool(np.count_nonzero(held) * size > ROOMY)
    dots = None if fit.scan is None else make_dots(fit, averaged)
    return Store(fit, held, dots, math.floor(math.log10(abs(typical_signal or 1))))


def pack_image(
    store: Store, view: View, images: dict[str, np.ndarray]
) -> tuple[Store, View, list[str]]:
    """As many evenly spaced slices as there is room for. `images` are whole maps to go along."""
    held = view.take(store.held)
    layers = {"held": held.view(np.uint8), "status": view.take(store.fit.status), **images}
    packed: dict[int, str] = {}

    def pack_slice(index: int) -> str:
        if index not in packed:
            at = view.coordinates(index, *np.nonzero(held[index]))[: store.held.ndim]
            packed[index] = pack({name: x[index] for name, x in layers.items()} | store.arrays(at))
        return packed[index]

    middle = central_slice(held)
    guess = len(pack_slice(middle)) * held.sum() / max(held[middle].sum(), 1)
    for skip in range(min(math.ceil(guess / LIMIT) or 1, len(held)), len(held) + 1):
        chosen = slice(middle % skip, None, skip)
        slices = on_all_cores(pack_slice, range(len(held))[chosen])
        if sum(map(len, slices)) <= LIMIT:
            break
    else:  # not even one slice has room for its samples
        if store.dots is not None:
            return pack_image(replace(store, dots=None), view, images)
    return store, view.only(chosen), slices


def pack_table(store: Store, most: int) -> list[str]:
    """The first curves, CHUNK at a time, in half the room: their names need the rest."""
    chunks: list[str] = []
    for start in range(0, min(store.held.size, most), CHUNK):
        rows = slice(start, start + CHUNK)
        layers = {"held": store.held[rows].view(np.uint8), "status": store.fit.status[rows]}
        chunk = pack(layers | store.arrays((start + np.flatnonzero(store.held[rows]),)))
        if chunks and sum(map(len, chunks)) + len(chunk) > LIMIT / 2:
            break
        chunks.append(chunk)
    return chunks
