"""The five figures, for the default reading. A band spans the training seeds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from ivim_bnnet.workflows.reproduce.plan import CURVE_FIT, DEFAULT, EXACT, PAPER, PARAMETERS
from ivim_bnnet.workflows.reproduce.square import PERCENTILE, SHOWN, SquareScene
from ivim_bnnet.workflows.reproduce.table import ResultTable

_METHODS: dict[str, dict[str, Any]] = {
    PAPER: {"color": "#D55E00", "marker": "o"},
    CURVE_FIT: {"color": "#009E73", "marker": "s"},
    DEFAULT: {"color": "#0072B2", "linestyle": "--"},
    EXACT: {"color": "black", "linestyle": ":"},
}
_SETS = ("#56B4E9", "#009E73", "#E69F00", "#CC79A7", "#D55E00", "#777777")
_AXES = {"snr": "SNR of the data", "dropout": "dropout rate"}

Lines = Mapping[str, tuple[ResultTable, dict[str, Any]]]


def _label(name: str) -> str:
    return name.replace("Dstar", "D*").replace("-", " with ")


def _by_method(rows: ResultTable, *left_out: str) -> dict[str, tuple[ResultTable, dict[str, Any]]]:
    methods = [name for name in _METHODS if name not in left_out]
    return {name: (rows.where(method=name), _METHODS[name]) for name in methods}


def _draw(axis: Any, lines: Lines, column: str, along: str, **wanted: Any) -> None:
    for label, (rows, style) in lines.items():
        rows = rows.where(**wanted)
        if rows[0][along] is None:  # a method without a dropout rate
            axis.axhline(rows.mean(column), label=label, **style | {"marker": ""})
            continue
        at = sorted(rows.distinct(along))
        seeds = np.array([rows.where(seed=s).curve(column, along) for s in rows.distinct("seed")])
        axis.plot(at, seeds.mean(axis=0), label=label, markersize=3.5, **style)
        axis.fill_between(
            at, *np.percentile(seeds, [0, 100], axis=0), color=style["color"], alpha=0.2, lw=0
        )
        axis.set_xticks(at)
    axis.grid(alpha=0.25)
    axis.spines[["top", "right"]].set_visible(False)


def _finish(figure: Figure, title: str) -> Figure:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        handles, labels, loc="outside lower center", ncols=(len(labels) + 1) // 2, frameon=False
    )
    figure.suptitle(title)
    return figure


def _error_grid(lines: Lines, along: str, title: str, std: str = "relative_std") -> Figure:
    measures = {
        "relative_error": "mean relative error",
        std: "mean relative std" if std == "relative_std" else "median relative std",
        "coverage": "90% intervals cover",
    }
    figure = Figure(figsize=(10, 8), layout="constrained")
    grid = figure.subplots(3, 3, sharex=True)
    for axes, (column, label) in zip(grid, measures.items(), strict=True):
        axes[0].set_ylabel(label)
        for axis, name in zip(axes, PARAMETERS, strict=True):
            _draw(axis, lines, column, along, parameter=name)
            if column == "coverage":
                axis.axhline(0.9, color="0.6", linewidth=0.8, zorder=0)
                axis.set(ylim=(0, 1.02), xlabel=_AXES[along])
            elif along == "dropout":
                axis.set_ylim(0, 1.08 * axis.dataLim.ymax)
            else:
                axis.set_yscale("log")
                axis.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
                axis.yaxis.set_minor_formatter(NullFormatter())
            axis.yaxis.set_major_formatter(lambda y, _: f"{100 * y:g}%")
    for axis, name in zip(grid[0], PARAMETERS, strict=True):
        axis.set_title(_label(name))
    return _finish(figure, title)


def training_sets(rows: ResultTable) -> Figure:
    """Figure 1."""
    names = rows.where(method=PAPER).distinct("training")
    lines = {
        f"trained on {name}": (rows.where(training=name), {"color": colour, "marker": "o"})
        for name, colour in zip(names, _SETS, strict=True)
    }
    others = _by_method(rows, PAPER, CURVE_FIT)
    return _error_grid(lines | others, "snr", "1. One network for each training SNR")


def noisy_square(images: ResultTable, scene: SquareScene) -> Figure:
    """Figure 2."""
    methods = [method for method in _METHODS if images.where(method=method)]
    x, y = (np.flatnonzero(scene.body.any(axis=axis)) for axis in (1, 0))
    height = np.clip(2.1 * (np.ptp(y) + 1) / (np.ptp(x) + 1), 1.2, 3.5) + 0.45
    figure = Figure(figsize=(13, height * len(methods) + 0.7), layout="constrained")
    anatomy = scene.data[..., scene.bvals.argmin()]

    def show(axis: Any, image: np.ndarray, colours: str, title: str) -> None:
        top = np.percentile(image[scene.body], 99)
        axis.imshow(image.T, origin="lower", cmap=colours, vmin=0, vmax=top)
        axis.contour(scene.square.T, [0.5], colors="white", linewidths=0.7)
        axis.set(xticks=[], yticks=[], xlim=x[[0, -1]], ylim=y[[0, -1]], facecolor="black")
        axis.set_title(title, fontsize=10)

    for axes, method in zip(figure.subplots(len(methods), 1 + len(SHOWN)), methods, strict=True):
        show(axes[0], anatomy, "gray", "lowest b-value")
        axes[0].set_ylabel(method)
        for axis, (kind, parameter) in zip(axes[1:], SHOWN, strict=True):
            (row,) = images.where(method=method, map=kind, parameter=parameter)
            image = np.array(row["image"], float)
            name = row["map"] + (f", {_label(row['parameter'])}" if row["parameter"] else "")
            show(axis, image, "viridis", f"{name}: AUC {row['auc']:.2f}")
            axis.scatter(*np.nonzero(image >= row["limit"]), s=5, color="red", linewidths=0)
    figure.suptitle(
        f"2. A square of added noise. Bright is high; red marks pixels above the {PERCENTILE}th "
        "percentile"
    )
    return figure


def against_curve_fit(rows: ResultTable) -> Figure:
    """Figure 3. The std is a median here: a few voxels give curve_fit's mean any size."""
    title = "3. The published network against curve_fit"
    return _error_grid(_by_method(rows), "snr", title, std="median_relative_std")


def dropout_rates(rows: ResultTable) -> Figure:
    """Figure 4."""
    title = "4. The dropout rate, averaged over the SNRs"
    return _error_grid(_by_method(rows, CURVE_FIT), "dropout", title)


def correlations(rows: ResultTable) -> Figure:
    """Figure 5."""
    figure = Figure(figsize=(10, 6), layout="constrained")
    grid = figure.subplots(2, 3, sharex=True, sharey=True)
    lines = {
        f"{name}: {own[0]['kind']}": (own, style) for name, (own, style) in _by_method(rows).items()
    }
    for axis, pair in zip(grid.flat, rows.distinct("pair"), strict=True):
        _draw(axis, lines, "mean_correlation", "dropout", pair=pair)
        axis.set(title=_label(pair), ylim=(-1, 1), xlabel=_AXES["dropout"], ylabel="correlation")
        axis.label_outer()
    return _finish(figure, "5. Correlation within a voxel, averaged over voxels and SNRs")
