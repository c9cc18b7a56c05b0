"""Matplotlib figures behind `Fit.plot`."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from ivim_bnnet.analysis.caveats import status_words
from ivim_bnnet.errors import InputError
from ivim_bnnet.report.curves import voxel_curve, voxel_values
from ivim_bnnet.report.maps import parameter_maps
from ivim_bnnet.report.quantities import quantities
from ivim_bnnet.report.series import make_series
from ivim_bnnet.report.slices import central_slice, make_view
from ivim_bnnet.result import FitData


def plot(
    fit: FitData,
    voxel: int | tuple[int, ...] | None = None,
    *,
    slice: int | None = None,
    affine: np.ndarray | None = None,
) -> Figure:
    """The curve of `voxel`; else the maps of one `slice`, or histograms for a table of curves.

    `affine` gives the maps their orientation and proportions; by default it is the scan's.
    """
    shape = fit.status.shape
    if voxel is not None or fit.status.size == 1:
        figure = _curve(fit, _index(shape, (0,) * len(shape) if voxel is None else voxel))
    elif len(shape) in (2, 3):
        figure = _maps(fit, slice, fit.scan.affine if affine is None and fit.scan else affine)
    else:
        figure = _histograms(fit)
    return shown_once(figure)


def shown_once(figure: Figure) -> Figure:
    """A notebook shows both open figures and returned ones."""
    if "inline" in plt.get_backend():
        plt.close(figure)
    return figure


def _index(shape: tuple[int, ...], voxel: int | tuple[int, ...]) -> tuple[int, ...]:
    at = tuple(np.atleast_1d(voxel).tolist())
    if len(at) != len(shape) or not all(
        isinstance(i, int) and -length <= i < length for i, length in zip(at, shape, strict=True)
    ):
        raise InputError(f"The maps have shape {shape}, so there is no voxel {voxel!r}.")
    return at


def _curve(fit: FitData, at: tuple[int, ...]) -> Figure:
    series = make_series(fit.model, fit.samples.acquisition)
    curve, b = voxel_curve(fit, series, at), fit.samples.acquisition.bvals
    figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
    axes.plot(b, curve.data, "o", color="0.45", markersize=4, alpha=0.6, label="data")
    for i, label in enumerate(series.labels):
        axes.plot(series.grid, curve.expected[i], color=f"C{i}", label=label or "fit")
        if not np.array_equal(curve.signal, curve.expected, equal_nan=True):
            dashes = None if i else "without the noise floor"
            axes.plot(series.grid, curve.signal[i], "--", color=f"C{i}", label=dashes)
    if not series.complete:
        axes.plot(b, curve.fitted, "_", color="C0", label="fit of each volume")
    if (out := curve.left_out).any():
        axes.plot(b[out], curve.whole[out], "x", color="C3", label="left out")
    note = f"{fit.settings.level * 100:g}% intervals" if fit.calibrated else "Not calibrated"
    title = "\n".join([note, *map(str, voxel_values(fit, at)[0])])
    figure.legend(title=title, loc="outside right center", alignment="left", frameon=False)
    meaning = status_words(fit.model, int(fit.status[at]))
    axes.set(xlabel="b (s/mm²)", ylabel="signal")
    axes.set_title(f"Voxel {', '.join(map(str, at))}: {meaning}" if at else meaning, wrap=True)
    return figure


def _maps(fit: FitData, number: int | None, affine: np.ndarray | None) -> Figure:
    view = make_view(fit.has_signal, affine)
    index = central_slice(view.take(fit.has_signal)) if number is None else view.index(number)
    pairs = parameter_maps(fit, view)
    rows = 1 if all(std.empty for _, std in pairs) else 2
    size = (3.2 * len(pairs), rows * (2.5 / np.clip(view.aspect, 0.6, 2) + 0.4) + 0.3)
    figure, grid = plt.subplots(rows, len(pairs), figsize=size, layout="constrained", squeeze=False)
    for column, pair in zip(grid.T, pairs, strict=True):
        for axes, shown in zip(column, pair, strict=False):
            image = axes.imshow(
                shown.values[index], shown.colours, vmin=0, vmax=shown.top,
                extent=(0, view.aspect, 0, 1), interpolation="nearest",
            )  # fmt: skip
            axes.set(title=shown.title, xticks=[], yticks=[], facecolor="0.15")
            figure.colorbar(image, label=shown.unit, extend="max", shrink=0.85)
    sides = (
        f" ({view.plane}: {view.sides[0]} at the left, {view.sides[2]} at the top)"
        if view.plane
        else ""
    )
    figure.suptitle(f"Slice {view.numbers[index]}{sides}")
    return figure


def _histograms(fit: FitData) -> Figure:
    shown = quantities(fit.model)
    figure, row = plt.subplots(1, len(shown), figsize=(3 * len(shown), 2.8), layout="constrained")
    for axes, q in zip(row, shown, strict=True):
        values = fit.estimate[q.name][fit.has_signal].astype(float) * q.factor
        axes.hist(values[np.isfinite(values)], bins=40)
        axes.set_xlabel(q.heading)
    row[0].set_ylabel("curves")
    return figure
