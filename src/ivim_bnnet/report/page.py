"""The report of one scan: a single HTML file that needs no network."""

import os
from collections.abc import Sequence
from itertools import groupby, islice
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.analysis.regions.table import RegionTable
from ivim_bnnet.analysis.verdict import summarise
from ivim_bnnet.errors import InputError
from ivim_bnnet.report import curves
from ivim_bnnet.report.gallery import make_gallery
from ivim_bnnet.report.provenance import methods_paragraph, settings_table
from ivim_bnnet.report.quantities import quantity
from ivim_bnnet.report.rendering import render
from ivim_bnnet.result import Fit

MAX_CURVES = 24
MAX_TABLE_ROWS = 500


def write_report(
    path: str | os.PathLike[str],
    fit: Fit,
    *,
    title: str = "IVIM fit",
    affine: np.ndarray | None = None,
    regions: RegionTable | None = None,
    warnings: Sequence[str] = (),
    names: Sequence[str] | None = None,
    volumes: ArrayLike | None = None,
    summary: dict[str, Any] | None = None,
    overview: str | None = None,
) -> None:
    """Write the report of a fit to an image, or to a table of curves called `names`.

    `affine` orients the maps. `volumes` are the numbers that the data's volumes have in their
    file, if some were taken out. `summary` saves computing `summarise(fit, warnings)` again.
    `overview` is the relative path of a study's overview, to link back to.
    """
    if not 1 <= fit.status.ndim <= 3:
        raise InputError(
            f"A report needs a table of curves or an image, not data of shape {fit.status.shape}."
        )
    is_image = fit.status.ndim > 1
    by_region = {
        name: list(rows) for name, rows in groupby(regions or (), lambda row: row["region"])
    }
    shown = _curves(fit, regions, names)
    sample = curves.sample_voxels(fit)
    residuals = curves.residual_quartiles(fit, sample)
    render(
        path,
        "scan.html",
        title=title,
        overview=quote(overview or "").lstrip("/"),
        fit=fit,
        noun="voxels" if is_image else "curves",
        level=f"{fit.settings.level * 100:g}%",
        summary=summary or summarise(fit, [*warnings, *(regions.warnings if regions else ())]),
        quantities=[quantity(name) for name in fit.model.names],
        gallery=make_gallery(fit, affine, regions.regions if regions else None)
        if is_image
        else None,
        curves=[(name, curves.curve_chart(curve), curve.values) for name, curve in shown],
        curve_count=len(regions.pooled) if regions else fit.status.size,
        regions=list(islice(by_region.items(), MAX_TABLE_ROWS)),
        region_count=len(by_region),
        sampled=sample[0].size,
        residuals=[] if residuals is None else curves.residual_charts(fit, residuals, volumes),
        correlations=_correlations(fit, sample),
        settings=settings_table(fit),
        methods=methods_paragraph(fit, regions is not None),
    )


def _curves(
    fit: Fit, regions: RegionTable | None, names: Sequence[str] | None
) -> list[tuple[str, curves.Curve]]:
    """The first few regions, or rows of a table."""
    if regions is not None:
        return [
            (name, curves.region_curve(fit, regions, name))
            for name in islice(regions.pooled, MAX_CURVES)
        ]
    count = min(fit.status.size, MAX_CURVES) if fit.status.ndim == 1 else 0
    return [
        (f"curve {i}" if names is None else names[i], curves.voxel_curve(fit, (i,)))
        for i in range(count)
    ]


def _correlations(fit: Fit, at: tuple[np.ndarray, ...]) -> dict[tuple[str, str], list[float]]:
    """The quartiles of each pair's correlation, where the method gives one."""
    return {
        pair: np.quantile(values[np.isfinite(values)], [0.25, 0.5, 0.75]).tolist()
        for pair, values in zip(fit.pair_names, fit.pairs[at].T, strict=True)
        if np.isfinite(values).any()
    }
