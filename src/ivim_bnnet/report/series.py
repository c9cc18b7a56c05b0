"""How a protocol is drawn against b: a line for each echo time or flow weighting."""

from dataclasses import dataclass

import numpy as np

from ivim_bnnet.physics.acquisition import COLUMNS, Acquisition
from ivim_bnnet.physics.model import Model

MAX_LINES = 8
# With one shape of gradient, flow weighting grows as √b. The other columns stay as they are.
_POWERS = {"cvals": 0.5}
_SYMBOLS = {"te": "TE", "cvals": "c"}
_SAME = 1.03  # values closer than this ratio differ by rounding


@dataclass(frozen=True)
class ChartSeries:
    """The lines of a model along a `grid` of b-values, and the volumes that belong to each."""

    grid: np.ndarray
    labels: list[str]  # one a line. There are no lines if the protocol would need too many
    inputs: np.ndarray  # the model's arguments, (arguments, lines × grid)
    member: np.ndarray  # (volumes,): volumes with the same number share all columns but direction
    directed: np.ndarray  # (arguments,): which are a direction. A line has none, like a trace image

    @property
    def complete(self) -> bool:
        """Whether the lines pass through the fitted value of every volume."""
        return bool(self.labels) and not self.directed.any()


def make_series(model: Model, acquisition: Acquisition, knots: int = 60) -> ChartSeries:
    """The grid is dense at low b-values, where the curve bends."""
    b = acquisition.bvals
    grid = b.min() + np.ptp(b) * np.linspace(0, 1, knots) ** 2
    levels = {name: _levels(acquisition, name) for name in model.columns if name != "bvecs"}
    keys = np.column_stack([np.zeros(b.size), *levels.values()])
    first, member = np.unique(keys, axis=0, return_index=True, return_inverse=True)[1:]
    first = first if first.size <= MAX_LINES else first[:0]
    rows, directed = [np.tile(grid, first.size)], [False]
    for name in model.columns:
        if name in levels:
            rows.append(np.outer(levels[name][first], grid ** _POWERS.get(name, 0)).ravel())
        else:
            rows += [0 * rows[0]] * 3
        directed += [name not in levels] * (len(rows) - len(directed))
    labels = [", ".join(_label(name, x[volume]) for name, x in levels.items()) for volume in first]
    return ChartSeries(grid, labels, np.array(rows), member.ravel(), np.array(directed))


def _levels(acquisition: Acquisition, name: str) -> np.ndarray:
    """For each volume, what stays the same along its line."""
    values, weighted = acquisition.columns[name], acquisition.shells.nominal > 0
    if power := _POWERS.get(name):
        values = values / np.where(weighted, acquisition.bvals, 1) ** power
        values[~weighted] = values[weighted].min()  # b = 0 lies on every line
    distinct, place = np.unique(values, return_inverse=True)
    group = np.cumsum(np.r_[False, distinct[1:] > _SAME * distinct[:-1]])[place]
    return (np.bincount(group, values) / np.bincount(group))[group]


def _label(name: str, level: float) -> str:
    growth = "·√b" if name in _POWERS and level else ""
    return f"{_SYMBOLS.get(name, name)} = {level:.3g}{growth}{COLUMNS[name].unit}"
