"""The pictures of a change, as arrays of colours."""

from typing import NamedTuple

import numpy as np

from ivim_bnnet.analysis.change.maps import ChangeData
from ivim_bnnet.report.colours import colour_table
from ivim_bnnet.report.quantities import quantity, round_ticks
from ivim_bnnet.report.slices import View, make_view

_SQUARES = 8  # of the chequerboard, across a slice


class Picture(NamedTuple):
    """A picture for each slice, and its scale."""

    title: str
    pixels: np.ndarray  # (slices, rows, columns, 3) bytes
    colours: str = ""  # the scale's name, if it has one
    ends: tuple[float, float] = (0.0, 1.0)
    unit: str = ""


def view_of(change: ChangeData) -> tuple[View, int]:
    """The slices that were compared, and the one in which the first quantity changed most."""
    grid = change.before.image_grid
    view = make_view(np.isfinite(change.aligned["S0"]), grid.affine if grid.is_known else None)
    direction = view.take(next(iter(change.direction.values())))
    counts = np.nansum(np.abs(direction), axis=(1, 2))
    return view, int(counts.argmax()) if counts.any() else len(counts) // 2


def parameter_panels(change: ChangeData, name: str, view: View) -> list[Picture]:
    """Both visits, the change, and the change where it is significant over the anatomy."""
    shown, known = quantity(name), view.take(np.isfinite(change.estimate[name]))
    before, after, difference = (
        np.where(known, view.take(maps[name]) * shown.factor, np.nan)
        for maps in (change.before.estimate, change.aligned, change.estimate)
    )
    top = float(round_ticks(0, np.nanquantile(before, 0.98))[-1])
    reach = float(round_ticks(0, np.nanmedian(np.abs(before)) / 2)[-1])
    values, signed = ("viridis", (0.0, top), shown.unit), ("diverging", (-reach, reach), shown.unit)
    coloured, found = (
        _coloured(difference, *signed[:2]),
        np.abs(view.take(change.direction[name])) > 0,
    )
    over = np.where(found[..., None], coloured, _grey(change, change.before.estimate["S0"], view))
    return [
        Picture(f"{shown.label} before", _coloured(before, *values[:2]), *values),
        Picture(f"{shown.label} after", _coloured(after, *values[:2]), *values),
        Picture("Change", coloured, *signed),
        Picture("Where it rose or fell", over, *signed),
    ]


def alignment_panels(change: ChangeData, view: View) -> list[Picture]:
    """S0 of both visits, and the two laid over each other in two ways."""
    before, after = (_grey(change, x["S0"], view) for x in (change.before.estimate, change.aligned))
    rows, columns = np.indices(before.shape[1:3]) // max(max(before.shape[1:3]) // _SQUARES, 1)
    return [
        Picture("S0 before", before),
        Picture("S0 after, aligned", after),
        Picture("Chequerboard", np.where(((rows + columns) % 2 == 1)[..., None], before, after)),
        Picture("Before in magenta, after in green", np.where([True, False, True], before, after)),
    ]


def _coloured(values: np.ndarray, colours: str, ends: tuple[float, float]) -> np.ndarray:
    levels = np.interp(np.nan_to_num(values), ends, (0, 254)).round().astype(int)
    return colour_table(colours, 255)[levels] * np.isfinite(values)[..., None]


def _grey(change: ChangeData, s0: np.ndarray, view: View) -> np.ndarray:
    fit = change.before
    top = np.quantile(fit.estimate["S0"][fit.has_signal], 0.99)
    grey = np.nan_to_num(view.take(np.where(fit.has_signal, s0, 0)) / top).clip(0, 1)
    return np.repeat((255 * grey).astype(np.uint8)[..., None], 3, axis=-1)
