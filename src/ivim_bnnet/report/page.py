"""The report of one scan: a single HTML file that needs no network."""

import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.analysis.caveats import Caveat, caveats, status_words
from ivim_bnnet.analysis.narrative import nouns
from ivim_bnnet.analysis.regions.models import ModelTable
from ivim_bnnet.analysis.regions.posterior import region_model
from ivim_bnnet.analysis.regions.spectrum import Spectrum
from ivim_bnnet.analysis.regions.table import RegionTable
from ivim_bnnet.analysis.verdict import summarise
from ivim_bnnet.errors import InputError
from ivim_bnnet.regions import Coordinates
from ivim_bnnet.report import curves, residuals
from ivim_bnnet.report import volumes as by_volume
from ivim_bnnet.report.models import model_cards, spectrum_chart
from ivim_bnnet.report.probe.store import make_store
from ivim_bnnet.report.provenance import methods_paragraph, settings_table
from ivim_bnnet.report.quantities import quantities
from ivim_bnnet.report.rendering import render
from ivim_bnnet.report.series import make_series
from ivim_bnnet.report.viewer import image_viewer, table_viewer
from ivim_bnnet.result import FitData

MAX_CURVES = 24
MAX_DOTS = 8000  # in those curves together, since each has a tooltip
MAX_TABLE_ROWS = 500


def write_report(
    path: str | os.PathLike[str],
    fit: FitData,
    *,
    title: str = "IVIM fit",
    affine: np.ndarray | None = None,
    regions: RegionTable | None = None,
    warnings: Sequence[str] = (),
    names: Sequence[str] | None = None,
    volumes: ArrayLike | None = None,
    excluded: Sequence[int] | None = None,
    summary: dict[str, Any] | None = None,
    overview: str | None = None,
    models: ModelTable | None = None,
    spectra: Mapping[str, Spectrum] | None = None,
) -> None:
    """Write the report of a fit to an image, or to a table of curves called `names`.

    `affine` orients the maps, and `volumes` are the numbers that the data's volumes have in their
    file; like `names`, they default to the scan's. `excluded` are the volumes that were taken out,
    by default the gaps in those numbers. `summary` saves computing `summarise(fit, warnings)`
    again. `overview` is the relative path of a study's overview, to link back to.
    `models` defaults to a comparison of all models in those regions.
    """
    if not 1 <= fit.status.ndim <= 3:
        raise InputError(
            f"A report needs a table of curves or an image, not data of shape {fit.status.shape}."
        )
    if (scan := fit.scan) is not None:
        numbers = scan.volumes if volumes is None else np.asarray(volumes)[fit.used]
        if not np.array_equal(numbers, scan.volumes):
            fit = replace(fit, scan=replace(scan, numbers=numbers))
        affine = scan.affine if affine is None else affine
        names = scan.names if names is None else names
        warnings = [*scan.warnings, *warnings]
    summary = summary or summarise(fit, [*warnings, *(regions.warnings if regions else ())])
    store = make_store(fit, summary["medians"]["S0"])
    if fit.status.ndim > 1:
        viewer = image_viewer(store, affine, regions.regions if regions else None)
        names = []
    else:
        names = [f"curve {i}" for i in range(fit.status.size)] if names is None else names
        viewer = table_viewer(store, names)

    series = make_series(fit.model, fit.acquisition[fit.used])
    most = int(np.clip(MAX_DOTS // fit.used.sum(), 1, MAX_CURVES))
    region_rows, curve_rows = _region_rows(fit, regions), _curve_rows(fit, names)
    pooled = {
        name: curves.region_curve(fit, series, regions, name)
        for name in islice(regions.pooled if regions else (), most)
        if regions
    }
    if regions:
        drawn = [(row, pooled[row["name"]]) for row in region_rows if row["name"] in pooled]
    else:
        first = enumerate(curve_rows[: 0 if scan is None else most])
        drawn = [(row, curves.voxel_curve(fit, series, (i,))) for i, row in first]
    sample = residuals.sample_voxels(fit)
    quartiles = None if scan is None else residuals.residual_quartiles(fit, sample)
    render(
        path,
        "scan.html",
        title=title,
        overview=quote(overview or "").lstrip("/"),
        # Jinja's contexts are cycles, which would keep the whole scan until a full collection.
        fit=weakref.proxy(fit),
        noun=nouns(fit)[0],
        part=nouns(fit)[1],
        level=f"{fit.settings.level * 100:g}%",
        summary=summary,
        median_notes=_median_notes(fit, sample),
        notes=() if scan is None else scan.notes,
        quantities=quantities(fit.model),
        viewer=viewer,
        series=series,
        curves=[(row, curves.curve_chart(fit, curve)) for row, curve in drawn],
        curve_count=len(regions.pooled) if regions else fit.status.size,
        curve_rows=curve_rows,
        regions=region_rows,
        region_quantities=quantities(region_model(fit)),
        models=model_cards(regions, models, most) if regions else [],
        spectra=[(name, spectrum_chart(x)) for name, x in islice((spectra or {}).items(), most)],
        region_count=len({row["region"] for row in regions or ()}),
        dropouts=by_volume.dropout_rows(fit, pooled),
        volume_charts=by_volume.volume_charts(fit),
        sampled=sample[0].size,
        residuals=[]
        if quartiles is None
        else residuals.residual_charts(fit, quartiles, sample[0].size),
        correlations=_correlations(fit, sample),
        settings=settings_table(fit),
        methods=methods_paragraph(
            fit, regions is not None, _gaps(fit, volumes) if excluded is None else excluded
        ),
    )


def _gaps(fit: FitData, volumes: ArrayLike | None) -> list[int]:
    """The volumes that were taken out, as far as the numbers of the others show it."""
    if volumes is None:
        if fit.scan is None or not fit.used.all():  # then a gap may be a high b-value instead
            return []
        volumes = fit.scan.volumes
    return np.setdiff1d(np.arange(np.asarray(volumes).max()), volumes).tolist()


def _region_rows(fit: FitData, regions: RegionTable | None) -> list[dict[str, Any]]:
    groups = ((name, list(rows)) for name, rows in groupby(regions or (), lambda x: x["region"]))
    return [
        {"name": name, "first": rows[0], "numbers": curves.region_values(region_model(fit), rows)}
        for name, rows in islice(groups, MAX_TABLE_ROWS)
    ]


def _curve_rows(fit: FitData, names: Sequence[str]) -> list[dict[str, Any]]:
    count = min(len(names), MAX_TABLE_ROWS)
    return [
        {"name": names[i], "status": status_words(fit.model, int(fit.status[i])), "numbers": row}
        for i, row in enumerate(curves.voxel_values(fit, (np.arange(count),)) if count else ())
    ]


def _median_notes(fit: FitData, at: Coordinates) -> dict[str, str]:
    """What holds for most voxels' values holds for their median."""
    return {
        name: f"mostly {caveat.words}"
        for name, codes in caveats(fit, at).items()
        for caveat in (Caveat.AT_BOUND, Caveat.UNDETERMINED)
        if 2 * np.count_nonzero(codes == caveat) > codes.size
    }


def _correlations(fit: FitData, at: Coordinates) -> dict[tuple[str, str], list[float]]:
    """The quartiles of each pair's correlation, where the method gives one."""
    return {
        pair: np.quantile(values[np.isfinite(values)], [0.25, 0.5, 0.75]).tolist()
        for pair, values in zip(fit.pair_names, fit.pairs[at].T, strict=True)
        if np.isfinite(values).any()
    }
