"""The Matplotlib figure behind `Change.plot`."""

import matplotlib.pyplot as plt
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

from ivim_bnnet.analysis.change.maps import ChangeData
from ivim_bnnet.errors import InputError
from ivim_bnnet.report.change.panels import parameter_panels, view_of
from ivim_bnnet.report.colours import colour_table
from ivim_bnnet.report.notebook import shown_once


def plot(change: ChangeData, name: str, number: int | None) -> Figure:
    """Of one slice, by default that with the most change."""
    view, index = view_of(change)
    if name not in change.estimate:
        raise InputError(f"{name!r} was not compared. Choose from: {', '.join(change.estimate)}.")
    index = index if number is None else view.index(number)
    size = (11, 2.6 / min(max(view.aspect, 0.6), 2) + 1.1)
    figure, row = plt.subplots(1, 4, figsize=size, layout="constrained")
    panels = parameter_panels(change, name, view)
    for axes, panel in zip(row, panels, strict=True):
        axes.imshow(panel.pixels[index], extent=(0, view.aspect, 0, 1), interpolation="nearest")
        axes.set(title=panel.title, xticks=[], yticks=[])
    for start in (0, 2):
        panel = panels[start]
        scale = ScalarMappable(
            Normalize(*panel.ends), ListedColormap(colour_table(panel.colours, 255) / 255)
        )
        figure.colorbar(
            scale, ax=row[start : start + 2], label=panel.unit, location="bottom", shrink=0.6
        )
    return shown_once(figure)
