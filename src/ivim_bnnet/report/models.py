"""Each region's residuals under every model, and its spectrum."""

from itertools import islice
from typing import Any

import numpy as np

from ivim_bnnet.analysis.regions.models import ModelTable, model_table, models_for
from ivim_bnnet.analysis.regions.spectrum import RATES, Spectrum
from ivim_bnnet.analysis.regions.table import RegionTable
from ivim_bnnet.report.charts import Chart, ticks_around


def model_cards(regions: RegionTable, models: ModelTable | None, most: int) -> list[dict[str, Any]]:
    """For the first regions: a chart, and the rows of models.csv. None without a rival."""
    if regions.curves is None:
        return []
    fit, b = regions.curves.fit, regions.curves.nodes.inputs[0]
    rivals = models_for(fit.samples.acquisition, fit.model)
    models = models or model_table(regions.curves, list(regions.pooled)[:most], rivals)
    cards, order = [], np.argsort(b)
    for region, each in islice(models.compared.items(), most):
        rows = [models[region, name] for name in each]
        if len(rows) < 2 or not np.isfinite(rows[0]["probability"]):
            continue
        residuals = [found.residual[order] for found in each.values()]
        # A model that is far off would flatten the others' lines, so its own ends at the edge.
        reach = np.clip(2 * np.median(np.abs(np.nan_to_num(residuals)).max(axis=1)), 3, None)
        y_ticks = ticks_around(-reach, reach, most=6)
        chart = Chart(
            "√b (√s/mm)", "(data − fit) / standard error", ticks_around(0, b**0.5), y_ticks
        )
        chart.line("zero", chart.x_ticks[[0, -1]], [0, 0])
        for line, residual in enumerate(residuals):
            chart.line(f"fitted s{line % 8}", b[order] ** 0.5, residual)
        cards.append({"name": region, "chart": chart, "rows": rows})
    return cards


def spectrum_chart(spectrum: Spectrum) -> Chart:
    """Against the rate's logarithm."""
    x, y_ticks = np.log10(RATES), ticks_around(0, spectrum.high)
    chart = Chart("log₁₀ of the rate in mm²/s", "share of the signal", ticks_around(x), y_ticks)
    chart.line("band", [*x, *x[::-1]], [*spectrum.low, *spectrum.high[::-1]])
    chart.line("fitted", x, spectrum.weight)
    return chart
