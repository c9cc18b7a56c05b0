"""Small charts as the geometry of inline SVG. The templates add, and escape, all text."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.report.quantities import round_ticks

WIDE = 460  # of a chart by volume. A wider one would shrink its text too far on a phone


class Mark(NamedTuple):
    """An SVG path, its CSS class, and optionally its tooltip and link."""

    style: str
    path: str
    tip: str = ""
    link: str = ""


@dataclass
class Chart:
    """Axes from the first to the last of their ticks, and what is drawn on them."""

    x_title: str
    y_title: str
    x_ticks: np.ndarray
    y_ticks: np.ndarray
    width: int = 300
    height: int = 230
    marks: list[Mark] = field(default_factory=list)

    def x(self, values: ArrayLike) -> np.ndarray:
        """Pixels from the left. What lies beyond the axis is put at its end."""
        return np.interp(np.asarray(values), self.x_ticks[[0, -1]], (56, self.width - 16))

    def y(self, values: ArrayLike) -> np.ndarray:
        """Pixels from the top."""
        return np.interp(np.asarray(values), self.y_ticks[[0, -1]], (self.height - 40, 10))

    def dots(self, style: str, x: ArrayLike, y: ArrayLike, tip: str = "", link: str = "") -> None:
        """Points, drawn as the round ends of lines without length."""
        path = "".join(_dot(style, point) for point in self._points(x, y))
        self.marks.append(Mark(style, path, tip, link))

    def each(self, style: str, x: ArrayLike, y: ArrayLike, tips: Iterable[str]) -> None:
        """Points with a tooltip each."""
        known = np.isfinite(x) & np.isfinite(y)
        for point, tip in zip(self._points(x, y), compress(tips, known), strict=True):
            self.marks.append(Mark(style, _dot(style, point), tip))

    def line(self, style: str, x: ArrayLike, y: ArrayLike) -> None:
        """A line through the points, or the outline of an area."""
        if points := self._points(x, y):
            self.marks.append(Mark(style, "M" + "L".join(points)))

    def bars(self, style: str, x: ArrayLike, low: ArrayLike, high: ArrayLike) -> None:
        """A vertical line at each `x`."""
        known = np.isfinite(low) & np.isfinite(high)
        x, low, high = (np.asarray(each)[known] for each in (x, low, high))
        ends = zip(self._points(x, low), self._points(x, high), strict=True)
        self.marks.append(Mark(style, "".join(f"M{a}L{b}" for a, b in ends)))

    def _points(self, x: ArrayLike, y: ArrayLike) -> list[str]:
        pixels = np.column_stack([self.x(x), self.y(y)])
        return [f"{a:.1f} {b:.1f}" for a, b in pixels[np.isfinite(pixels).all(axis=1)].tolist()]


def _dot(style: str, point: str) -> str:
    """What is left `out` is a cross, so that it differs by more than its colour."""
    return f"M{point}m-3-3l6 6m0-6l-6 6" if "out" in style.split() else f"M{point}h0"


def ticks_around(*values: ArrayLike, most: int = 5) -> np.ndarray:
    """Round ticks that span every finite one of `values`."""
    joined = np.concatenate([np.ravel(each) for each in values]).astype(float)
    finite = joined[np.isfinite(joined)]
    return round_ticks(finite.min(), finite.max(), most) if finite.size else round_ticks(0, 1)
