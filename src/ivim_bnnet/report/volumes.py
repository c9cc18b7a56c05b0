"""What the whole-scan stages found in each volume: dropouts, motion and the level of noise."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.analysis.narrative import PATCH, losses, volume_numbers
from ivim_bnnet.formatting import number, numbered, percent
from ivim_bnnet.report.charts import WIDE, Chart, ticks_around
from ivim_bnnet.report.curves import Curve, volume_tips
from ivim_bnnet.result import FitData

_MAX_DOTS = 3000
_IN_A_REGION = 0.1  # the share of a region's samples from which a dropout is said to be in it


def dropout_rows(fit: FitData, regions: Mapping[str, Curve]) -> list[dict[str, Any]]:
    """A row for each volume that lost signal, the worst first."""
    if fit.corrections.dropouts is None:
        return []
    numbers, bvals = volume_numbers(fit), fit.bvals[fit.used]
    return [
        {
            **loss._asdict(),
            "number": numbers[loss.volume],
            "b": bvals[loss.volume],
            "where": numbered("slice", loss.slices).partition(" ")[2],
            "regions": ", ".join(
                f"{name} {percent(1 - curve.kept[loss.volume])}"
                for name, curve in regions.items()
                if 1 - curve.kept[loss.volume] >= _IN_A_REGION
            ),
        }
        for loss in losses(fit.corrections.dropouts)
    ]


def volume_charts(fit: FitData) -> dict[str, Chart]:
    """By their captions. A stage that found nothing has none."""
    found, charts = fit.corrections, {}
    if found.dropouts and losses(found.dropouts):
        shares = np.array(found.dropouts.by_slice)
        if shares.shape[1] > 1:
            charts["Dropouts: a stronger dot for a larger patch"] = _by_slice(fit, shares)
        else:
            charts["Dropouts"] = _by_volume(fit, "tissue left out (%)", 100 * shares[:, 0], "%")
    if found.motion and found.motion.corrected:
        moved = found.motion.displacement_mm
        charts["Motion, before correction"] = _by_volume(fit, "RMS displacement (mm)", moved, " mm")
    if found.noise and np.ptp(found.noise.levels) > 0:
        sigma = np.multiply(found.noise.levels, found.noise.sigma)
        charts["Thermal noise"] = _by_volume(fit, "median σ", sigma, "")
    return charts


def _by_volume(fit: FitData, title: str, values: ArrayLike, unit: str) -> Chart:
    x, y = volume_numbers(fit), np.asarray(values)
    chart = Chart("volume", title, ticks_around(0, x, most=8), ticks_around(0, y), WIDE)
    chart.bars("spread", x, 0 * y, y)
    tips = (f"{tip}: {number(v, 2)}{unit}" for tip, v in zip(volume_tips(fit), y, strict=True))
    chart.each("point small", x, y, tips)
    return chart


def _by_slice(fit: FitData, shares: np.ndarray) -> Chart:
    x, tips, last = volume_numbers(fit), volume_tips(fit), shares.shape[1] - 1
    y_ticks = ticks_around(0, last, most=min(last, 7))
    chart = Chart("volume", "slice", ticks_around(0, x, most=8), y_ticks, WIDE)
    for cell in np.argsort(-shares, axis=None)[:_MAX_DOTS][::-1]:
        volume, z = np.unravel_index(cell, shares.shape)
        if (share := float(shares[volume, z])) >= PATCH:
            size = "medium" if share > 0.15 else "small" if share > 0.05 else "small faint"
            tip = f"{tips[volume]}, slice {z}: {percent(share)} of the tissue left out"
            chart.dots(f"alert {size}", x[volume], z, tip)
    return chart
