"""What the model cannot explain, by volume and by b."""

import numpy as np

from ivim_bnnet.analysis.narrative import nouns, volume_numbers
from ivim_bnnet.regions import Coordinates
from ivim_bnnet.report.charts import WIDE, Chart, ticks_around
from ivim_bnnet.report.curves import volume_tips
from ivim_bnnet.report.samples import samples_at, some
from ivim_bnnet.result import FitData

_VOXELS, _SAMPLES = 4000, 300_000


def sample_voxels(fit: FitData) -> Coordinates:
    """Voxels with signal, enough to place a median to a few hundredths of σ."""
    return some(np.nonzero(fit.has_signal), min(_VOXELS, _SAMPLES // int(fit.used.sum())))


def residual_quartiles(fit: FitData, at: Coordinates) -> np.ndarray | None:
    """(3, fitted volumes): quartiles of (data − fit)/σ over the samples that count.

    The curve of the posterior means is not the mean curve: where D* is vague, it falls too soon
    even if the model is exact. So what a small change of the parameters explains is taken out.
    """
    at = tuple(axis[fit.sigma[at] > 0] for axis in at)
    scan, model = fit.samples, fit.model
    if not at[0].size or len(scan.acquisition) <= len(model.parameters) + 1:
        return None
    data, weights = (each.T for each in samples_at(scan, at))
    levels = 1 if scan.noise is None else scan.noise.levels
    precision = np.sqrt(weights) / (fit.sigma[at].astype(float)[:, None] * levels)

    inputs, volume = np.unique(model.inputs(scan.acquisition), axis=1, return_inverse=True)
    values = {name: fit.estimate[name][at].astype(float) for name in model.names}
    steps = {p.name: 1e-4 * p.typical for p in model.parameters} | {"S0": 1e-4 * values["S0"]}
    nudged = [values, *(values | {name: values[name] + step} for name, step in steps.items())]
    curves = np.stack(
        [fit.expected(fit.signal_at(inputs, each, at), at) for each in nudged], axis=1
    )
    curves = np.nan_to_num(curves)[..., volume.ravel()]

    residuals = (np.where(weights > 0, data, 0) - curves[:, 0]) * precision
    slopes = (curves[:, 1:] - curves[:, :1]) * precision[:, None]
    slopes /= np.linalg.norm(slopes, axis=2, keepdims=True) + 1e-300
    normal = slopes @ slopes.mT + 1e-6 * np.eye(len(steps))
    residuals -= (slopes.mT @ np.linalg.solve(normal, slopes @ residuals[..., None]))[..., 0]

    ordered = np.sort(np.where(weights > 0, residuals, np.nan), axis=0)  # NaN comes last
    places = np.outer([0.25, 0.5, 0.75], np.maximum((weights > 0).sum(axis=0) - 1, 0))
    return np.take_along_axis(ordered, np.rint(places).astype(int), axis=0)


def residual_charts(fit: FitData, quartiles: np.ndarray, voxels: int) -> list[Chart]:
    """The residuals by volume, where motion shows, and by b, where misfit does."""
    reach = max(np.abs(np.nan_to_num(quartiles)).max(), 1)
    y_ticks, median = ticks_around(-reach, reach, most=6), quartiles[1]
    tips = np.array([f"{tip}: {x:+.2f} σ" for tip, x in zip(volume_tips(fit), median, strict=True)])
    # The median of few voxels scatters by 1.25 σ / √voxels, even in a sound volume.
    far, charts = np.abs(median) > max(1, 3 * 1.25 / voxels**0.5), []
    shells = fit.samples.acquisition.shells
    for title, x in ((nouns(fit)[1], volume_numbers(fit)), ("b (s/mm²)", shells.nominal)):
        chart = Chart(title, "(data − fit) / σ", ticks_around(0, x, most=8), y_ticks, WIDE)
        chart.line("zero", chart.x_ticks[[0, -1]], [0, 0])
        chart.bars("spread", x, quartiles[0], quartiles[2])
        for style, chosen in (("point small", ~far), ("alert", far)):
            chart.each(style, x[chosen], median[chosen], tips[chosen])
        charts.append(chart)
    return charts
