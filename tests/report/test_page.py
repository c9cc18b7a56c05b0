import gc
import re
import shutil
import subprocess
import weakref
from dataclasses import replace

import matplotlib
import nibabel as nib
import numpy as np
import pytest

import ivim_bnnet as ivim
from ivim_bnnet.analysis.regions.table import region_table
from ivim_bnnet.cli.main import main
from ivim_bnnet.methods.registry import METHODS, Method
from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.phantom import REGIONS
from ivim_bnnet.report import curves, residuals
from ivim_bnnet.report.colours import colour_table
from ivim_bnnet.report.series import make_series

MARKUP = "</script></title><!--<b id='mine'>\"A&B\" {{ 7 * 7 }}</b>"


def paragraph(text):
    return re.search(r'id="paragraph"[^>]*>(.*?)</p>', text)[1]


def section(text, name):
    return text.split(f'<section id="{name}"')[1].split("</section>")[0]


@pytest.fixture(scope="module")
def regions(phantom, mended):
    return region_table(mended, phantom.labels, REGIONS | {2: MARKUP})


def test_a_whole_page_loads_offline_and_keeps_names_as_text(phantom, mended, regions, opened):
    options = {"title": MARKUP, "warnings": [MARKUP], "overview": "../a b#c/report.html"}
    shown = opened(mended, regions=regions, **options)
    sections = shown.locator("section").evaluate_all("all => all.map(each => each.id)")
    order = "verdict maps regions curves models done residuals correlations methods"
    assert " ".join(sections) == order
    for axis, index in zip("xy", np.argwhere(phantom.labels[..., 2] == 2)[0], strict=True):
        shown.locator(f"#voxel-{axis}").fill(str(index))
    shown.get_by_role("slider").fill("2")
    shown.locator("#probe-place", has_text="A&B").wait_for()
    assert shown.locator("#mine").count() == 0
    for part in ("h1", "#verdict", "#probe", ".checks", "#curves", "#regions"):
        assert MARKUP in shown.locator(part).inner_text()
    assert shown.locator("#overview").get_attribute("href") == "../a%20b%23c/report.html"
    assert shown.locator("#curves .band").count() == len(regions.pooled)
    cell = shown.locator("#regions tr", has_text=MARKUP).locator("td").first.inner_text()
    row = regions[MARKUP, "D"]
    wanted = [1e3 * row[key] for key in ("estimate", "low", "high")]
    assert [float(x) for x in re.findall(r"[\d.]+", cell)] == pytest.approx(wanted, rel=5e-3)


@pytest.mark.parametrize("kind", ["scan", "many parameters", "table"])
def test_nothing_is_cut_off_on_a_phone_or_on_paper(
    tmp_path, estimator, mended, regions, exact, opened, cut_off, kind
):
    if kind == "scan":
        shown = opened(mended, regions=regions, title="A_very_long_title_" * 6)
    elif kind == "table":
        fit = estimator.fit(ivim.simulate(estimator.bvals, 4, 20).signals)
        shown = opened(fit, names=[f"{'a_long_name_' * 8}{i}" for i in range(4)])
    else:
        fit = exact("tensor")
        shown = opened(fit, regions=region_table(fit, np.ones(fit.status.shape), {1: "kidney" * 9}))
    shown.set_viewport_size({"width": 390, "height": 844})
    shown.locator(".frame, #values tbody tr").first.tap()
    probe = shown.locator("#probe.up").bounding_box()
    assert probe["y"] > 0 and probe["y"] + probe["height"] < 845 and cut_off(shown) == []
    shown.locator("#close").tap()
    assert shown.locator("#probe.up").count() == 0 and cut_off(shown) == []
    shown.emulate_media(media="print")
    for width in (703, 725):  # A4 and Letter, inside the margins
        shown.set_viewport_size({"width": width, "height": 1000})
        assert cut_off(shown) == []
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not installed")
    wanted = shown.locator("h2:visible, h3, .numbers td b").all_inner_texts()
    for paper in ("A4", "Letter"):
        shown.pdf(path=tmp_path / "report.pdf", format=paper)
        command = ["pdftotext", "-layout", tmp_path / "report.pdf", "-"]
        printed = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
        assert [text for text in wanted if text.strip() not in printed] == []
        last_lines = {sheet.strip().rpartition("\n")[2].strip() for sheet in printed.split("\f")}
        assert not last_lines & set(shown.locator("h2, h3").all_inner_texts())


def test_excluded_volumes_and_the_mask_reach_the_methods_paragraph(tmp_path, phantom):
    for name, data in (("dwi", phantom.data), ("mask", phantom.mask.astype(np.uint8))):
        nib.save(nib.Nifti1Image(data, phantom.affine), tmp_path / f"{name}.nii")
    np.savetxt(tmp_path / "dwi.bval", ivim.PUBLISHED_BVALS[None], fmt="%g")
    files = [tmp_path / "dwi.nii", "--mask", tmp_path / "mask.nii", "-o", tmp_path / "out"]
    options = ["--method", "lsq", "--exclude-volumes", "3", "40", "103"]
    assert main(["fit", *map(str, files), *options]) == 0
    text = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "(101 volumes; b = 0 (×14), 10 (×9), 20 (×9), 30 (×8)," in paragraph(text)
    assert "Volumes 3, 40, 103 of the input, counted from 0, were excluded" in paragraph(text)
    assert f"a mask of {phantom.mask.sum():,} voxels" in paragraph(text)
    named = set(map(int, re.findall(r"<title>volume (\d+)", text)))
    assert named == set(range(103)) - {3, 40}


def test_what_the_stages_did_is_shown_and_is_in_the_methods(phantom, mended, page):
    spleen = (phantom.labels == 4) & (np.arange(5) == 2)
    text = page(mended, regions=region_table(mended, {"spleen": spleen}))
    for words in ("Volumes 0, 1 of the input", "rejected 1.2%", "largest 6.0 mm", "neighbours"):
        assert words in paragraph(text)
    assert "volume 42, slice 2 (up to 86% of the signal lost)" in section(text, "verdict")
    assert "Anisotropy" in paragraph(text) and "Anisotropy" in section(text, "verdict")
    done = section(text, "done")
    assert "The regions were resampled." in done and "<th>volume 42</th>" in done
    assert "spleen 100%" in done and "volume 42, b = 30, slice 2:" in done
    assert "volume 105, b = 600: 6.0 mm" in done and "volume 105, b = 600: 66<" in done
    (tip,) = re.findall(r'class="out"[^>]*><title>([^<]*)', section(text, "curves"))
    assert re.fullmatch(r"volume 42, b = 30: \d+, 86% below the fit; left out", tip)


def test_a_denoised_scan_is_nowhere_called_calibrated(mended, page):
    found = replace(mended.corrections, noise=replace(mended.corrections.noise, denoised=True))
    text = page(replace(mended, corrections=found, settings=Settings(), calibrated=False))
    assert "No calibrated intervals" in text and "Fit the original" in section(text, "verdict")
    assert "are not calibrated" in paragraph(text) and "credible" not in paragraph(text)


def test_a_loss_that_no_stage_left_out_is_marked_in_its_region(phantom, estimator, page):
    data = phantom.data.astype(np.float32)
    data[phantom.labels == 4, 40] *= 0.14
    fit = estimator.fit(data)
    text = section(page(fit, regions=region_table(fit, phantom.labels)), "curves")
    assert re.findall(r'class="alert"[^>]*><title>volume (\d+)', text) == ["40"]


def test_a_regions_note_stands_in_the_table_and_under_its_curve(mended, regions, page):
    rows = [row | {"note": "at a bound" * (row is regions["spleen", "f"])} for row in regions]
    text = page(mended, regions=replace(regions, rows=rows))
    assert [section(text, name).count("at a bound") for name in ("regions", "curves")] == [1, 1]


@pytest.mark.parametrize("name", ["viridis", "magma"])
def test_colour_scales_are_matplotlibs(name):
    wanted = matplotlib.colormaps[name](np.arange(256))[:, :3] * 255
    assert np.abs(colour_table(name, 256) - wanted).max() < 6


@pytest.mark.parametrize("method", [*METHODS, "mine"])
def test_every_method_is_described_by_what_it_reads(exact, page, monkeypatch, method):
    monkeypatch.setitem(METHODS, "mine", Method("mine", id, "guessing {passes} times", ("passes",)))
    settings = Settings(method=method, passes=7, network="/data/Jane Doe/net.safetensors")
    text = page(replace(exact("biexp"), settings=settings))
    assert "Jane" not in text and ("by guessing 7 times." in text) == (method == "mine")
    assert ("<th>passes</th>" in text) == (method in ("bnnet", "bnnet-paper", "mine"))
    assert ("not a calibrated interval" in section(text, "verdict")) == (method == "bnnet-paper")


@pytest.mark.parametrize("name", MODELS)
def test_every_model_gets_its_region_curves_and_columns(exact, page, name):
    fit = exact(name)
    text = page(fit, regions=region_table(fit, np.ones(fit.status.shape)))
    for q in fit.model.shown:
        assert f">{q.label} = " in text and f"<th>{q.label} <small>" in section(text, "regions")
    assert text.count("--strength: 0") == len(fit.model.shown) * (len(fit.model.shown) - 1) // 2
    assert section(text, "curves").count('class="fitted') == (
        2 if name in ("t2", "ballistic") else 1
    )
    assert "A1" not in text and ("D*" in text) == ("Dstar" in fit.estimate)


def test_too_many_echo_times_for_lines_leave_the_fit_of_each_volume(exact):
    fit = exact("t2")
    series = make_series(fit.model, ivim.Acquisition(fit.bvals, te=np.linspace(40, 400, 48)))
    chart = curves.curve_chart(fit, curves.voxel_curve(fit, series, (0, 0, 0)))
    assert {mark.style for mark in chart.marks} == {"data", "predicted"}


def test_a_fit_without_spread_or_dstar_shows_what_it_has(phantom, page):
    bvals = [0, 250, 600]
    volumes = [ivim.PUBLISHED_BVALS.tolist().index(b) for b in bvals]
    fit = ivim.Estimator(bvals, method="segmented").fit(phantom.data[..., volumes])
    text = page(fit, regions=region_table(fit, phantom.labels))
    assert '"estimate f"' in text and '"estimate Dstar"' not in text and "gives none." in text
    assert not re.search(r"\bnan\b", text)


def test_a_table_lists_every_curve_and_does_not_speak_of_images(estimator, page):
    signals = ivim.simulate(estimator.bvals, 30, 30).signals
    signals[1] = np.nan
    fit = estimator.fit(signals)
    text = page(fit, names=[f"rat {i}" for i in range(30)])
    last = re.search(r"<th>rat 29</th>.*?<b>(.*?)</b>", text, re.DOTALL)[1]
    assert float(last) == pytest.approx(1e3 * fit.estimate["D"][29], rel=5e-3)
    assert paragraph(text).startswith("30 diffusion decay curves (104 samples;")
    said = paragraph(text) + re.sub(
        "<[^>]*>", "", section(text, "curves") + section(text, "verdict")
    )
    assert not re.search("image|voxel|volume|motion", said)


def test_writing_a_report_does_not_keep_its_fit_alive(exact, page):
    fit = exact("biexp")
    watched = weakref.ref(fit.scan)
    gc.disable()
    try:
        page(fit)
        del fit
        assert watched() is None
    finally:
        gc.enable()


def test_a_scan_without_signal_still_gets_its_page(estimator, opened):
    fit = estimator.fit(np.zeros((4, 4, 2, 104)))
    shown = opened(fit, regions=region_table(fit, np.ones((4, 4, 2))))
    assert "Not usable" in shown.locator("#verdict").inner_text()


def test_residuals_point_to_a_corrupt_volume_by_its_number_in_the_file(phantom, estimator, page):
    data = phantom.data.astype(np.float32)
    data[..., 40] *= 0.7
    text = page(estimator.fit(data), volumes=np.arange(104) + 2)
    assert set(re.findall(r'class="alert"[^>]*><title>volume (\d+)', text)) == {"42"}


def test_residuals_have_a_trend_with_b_only_if_the_model_is_wrong(phantom, estimator):
    def trend(fit):
        median = residuals.residual_quartiles(fit, residuals.sample_voxels(fit))[1]
        return np.ptp([median[fit.bvals == b].mean() for b in np.unique(fit.bvals)])

    posterior = ivim.Estimator(estimator.bvals).fit(phantom.data[phantom.mask])
    assert trend(posterior) < 0.08  # about the curve of the posterior means it is twice that
    bump = 1 + 0.04 * np.exp(-(((estimator.bvals - 250) / 100) ** 2))
    assert trend(estimator.fit(phantom.data[phantom.labels == 2] * bump)) > 0.3


def test_the_band_holds_the_true_curve_nine_times_in_ten(estimator):
    simulation = ivim.simulate(estimator.bvals, 200, 50)
    fit = replace(estimator.fit(simulation.signals), noise="gaussian")
    table, series = region_table(fit, np.arange(200) + 1), make_series(fit.model, fit.acquisition)
    drawn = [curves.region_curve(fit, series, table, name) for name in table.pooled]
    truth = fit.model.signal(series.grid, simulation.truth)
    inside = [abs(c.expected - true) < c.half_band for c, true in zip(drawn, truth, strict=True)]
    assert 0.85 < np.mean(inside) < 0.95
