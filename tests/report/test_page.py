import base64
import dataclasses
import io
import re

import matplotlib
import numpy as np
import pytest
from PIL import Image

import ivim_bnnet as ivim
from ivim_bnnet.analysis.regions.table import region_table
from ivim_bnnet.methods.registry import METHODS
from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.priors import resolve_prior
from ivim_bnnet.report import curves, gallery
from ivim_bnnet.report.colours import colour_table
from ivim_bnnet.report.page import write_report

MARKUP = "</title><b id='mine'>\"A&B\" {{ 7 * 7 }}</b>"


@pytest.fixture
def page(tmp_path):
    def write(fit, **options):
        write_report(tmp_path / "report.html", fit, **options)
        return (tmp_path / "report.html").read_text("utf-8")

    return write


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB")).astype(int)


def test_the_slider_shows_each_slice_in_the_colour_of_its_value(tmp_path, fit, page, visit):
    steps = np.broadcast_to(np.float32([0.4, 0.8, 1.2, 1.6, 2]) * 1e-3, fit.status.shape)
    plain = dataclasses.replace(fit, estimate=fit.estimate | {"D": steps}, status=0 * fit.status)
    page(plain)
    shown = visit(tmp_path / "report.html")
    panel = shown.locator(".panel").first
    assert panel.inner_text().split() == ["D", "10⁻³", "mm²/s", "0", "1", "≥", "2"]
    for number in (0, 3, 4):
        shown.get_by_role("slider").fill(str(number))
        image = pixels(panel.locator(".frame").screenshot())[3:-3, 3:-3]
        colour = matplotlib.colormaps["viridis"]((number + 1) / 5, bytes=True)[:3]
        assert np.abs(image - colour).max() <= 7
        assert shown.locator("#slice-number").inner_text() == str(number)


def test_a_whole_page_loads_offline_and_keeps_names_as_text(tmp_path, phantom, fit, page, visit):
    regions = region_table(fit, phantom.labels, {2: MARKUP})
    page(fit, title=MARKUP, affine=phantom.affine, regions=regions, warnings=[MARKUP])
    shown = visit(tmp_path / "report.html")
    sections = shown.locator("section").evaluate_all("all => all.map(each => each.id)")
    assert sections == "verdict maps curves residuals correlations regions methods".split()  # noqa: SIM905
    assert shown.locator("#mine").count() == 0
    for part in ("h1", "#verdict", "#maps", "#curves", "#regions"):
        assert MARKUP in shown.locator(part).inner_text()
    assert shown.locator("img").evaluate_all("all => all.every(each => each.naturalWidth > 0)")
    assert shown.locator("#curves .band").count() == len(regions.pooled)
    cell = shown.locator("#regions tr", has_text=MARKUP).locator("td").nth(2).inner_text()
    assert float(cell.split()[0]) == pytest.approx(regions[MARKUP, "D"]["estimate"] * 1e3, rel=1e-3)


@pytest.mark.parametrize("name", ["viridis", "magma", "gray"])
def test_colour_scales_are_matplotlibs(name):
    wanted = matplotlib.colormaps[name](np.arange(256))[:, :3] * 255
    assert np.abs(colour_table(name, 256) - wanted).max() < 6


@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_described_without_its_networks_path(fit, page, method):
    settings = Settings(method=method, network="/data/Jane Doe/net.safetensors")
    text = page(dataclasses.replace(fit, settings=settings))
    assert "Jane" not in text and "were analysed with ivim-bnnet" in text
    assert ("not a calibrated interval" in text.split('id="maps"')[0]) == (method == "bnnet-paper")


@pytest.mark.parametrize("name", MODELS)
def test_every_model_gets_its_maps_curves_and_columns(phantom, fit, page, name):
    model, ones = MODELS[name], np.ones_like(fit.sigma)
    values = {p.name: p.typical * ones for p in model.parameters} | {"S0": fit.estimate["S0"]}
    count = len(values) * (len(values) - 1) // 2
    other = dataclasses.replace(
        fit, model=model, prior=resolve_prior("broad", model), estimate=values, std=values,
        pairs=np.zeros((*ones.shape, count)),
    )  # fmt: skip
    text = page(other, regions=region_table(other, phantom.labels))
    for p in model.parameters:
        assert f'alt="Std of {p.label}"' in text and f"<li>{p.label} = " in text
    assert text.count("--strength: 0") == count


def test_a_fit_without_spread_or_dstar_shows_what_it_has(phantom, page):
    bvals = [0, 250, 600]
    volumes = [ivim.PUBLISHED_BVALS.tolist().index(b) for b in bvals]
    fit = ivim.Estimator(bvals, method="segmented").fit(phantom.data[..., volumes])
    text = page(fit, regions=region_table(fit, phantom.labels))
    assert 'alt="f"' in text and 'alt="D*"' not in text and "This fit gives none." in text
    assert not re.search(r"\bnan\b", re.sub(r'src="[^"]*"', "", text))


def test_a_table_shows_its_curves_by_name(estimator, page):
    signals = ivim.simulate(estimator.bvals, 30, 30).signals
    signals[1] = np.nan
    text = page(estimator.fit(signals), names=[f"rat {i}" for i in range(30)])
    assert "<b>rat 23</b>" in text and "first 24 of 30" in text and "<img" not in text


def test_a_scan_without_signal_still_gets_its_page(estimator, page):
    fit = estimator.fit(np.zeros((4, 4, 2, 104)))
    assert "Not usable" in page(fit, regions=region_table(fit, np.ones((4, 4, 2))))


def test_large_scans_and_many_regions_keep_the_page_small(phantom, fit, page, monkeypatch):
    monkeypatch.setattr(gallery, "PIXELS", 40_000)
    labels = np.zeros(fit.status.shape, int)
    labels[phantom.truth["S0"] > 0] = np.arange(np.sum(phantom.truth["S0"] > 0)) % 30 + 1
    text = page(fit, regions=region_table(fit, labels))
    sizes = [
        Image.open(io.BytesIO(base64.b64decode(data))).size
        for data in set(re.findall(r'base64,([^"]*)', text))
    ]
    assert sum(width * height for width, height in sizes) <= 1.1 * 40_000
    assert "are skipped" in text and text.count('class="band"') == 24


def test_residuals_point_to_a_corrupt_volume_by_its_number_in_the_file(phantom, estimator, page):
    data = phantom.data.astype(np.float32)
    data[..., 40] *= 0.7
    text = page(estimator.fit(data), volumes=np.arange(104) + 2)
    assert set(re.findall(r"<title>volume (\d+)", text)) == {"42"}


def test_the_band_holds_the_true_curve_nine_times_in_ten(estimator):
    simulation = ivim.simulate(estimator.bvals, 200, 50)
    fit = dataclasses.replace(estimator.fit(simulation.signals), noise="gaussian")
    table = region_table(fit, np.arange(200) + 1)
    drawn = [curves.region_curve(fit, table, name) for name in table.pooled]
    truth = fit.model.signal(drawn[0].grid, simulation.truth)
    inside = [abs(c.expected - true) < c.half_band for c, true in zip(drawn, truth, strict=True)]
    assert 0.85 < np.mean(inside) < 0.95
