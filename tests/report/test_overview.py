import re
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivim_bnnet.analysis.contrasts import contrast_rows
from ivim_bnnet.analysis.study import Contrast, Visit, gather, repeatability_rows
from ivim_bnnet.report.overview.page import Entry, write_overview

ODD = "<b id=mine>#1 100%?</script>"
SUMMARY = {"verdict": "usable", "doubts": [], "snr": 30.0, "poor_fit": 0.01}
REASON = "<i>The file</i> sub-x/ses-1/dwi/sub-x_ses-1_acq-freebreathing_dwi.nii.gz is cut off."
REGIONS = ("liver", "spleen", "kidney", "pancreas")


def write(path, values, sessions=1, regions=REGIONS[:1], notes=None, failed=True):
    """`values` are f by subject. The last subject has an odd name."""
    rng, rows, visits = np.random.default_rng(0), [], []
    for i, (label, f) in enumerate(zip([*range(len(values) - 1), ODD], values, strict=True)):
        for session in range(sessions):
            visit = Visit(f"sub-{label}_ses-{session}", {"sub": str(label), "ses": str(session)})
            visits.append(visit)
            for region in regions:
                for name, x in (("D", 1e-3), ("f", f), ("Dstar", 0.05)):
                    x *= 1 + 0.03 * rng.normal() * (sessions > 1)
                    note = (notes or {}).get(i, "") if name == "f" else ""
                    rows.append(
                        {"scan": visit.scan, "model": "biexp", "verdict": "usable", "note": note}
                        | {"region": region, "parameter": name, "level": 0.9}
                        | {"estimate": x, "low": 0 if note else 0.96 * x, "high": 1.04 * x}
                    )
    scans = [Entry(v.scan, f"{v.scan.replace('/', '')}/report.html", SUMMARY) for v in visits]
    scans += [Entry("sub-x", error=REASON)] * failed
    series, contrast = gather(rows, visits), None
    if sessions > 1:
        labels = {visit.scan: f"ses-{visit.entities['ses']}" for visit in visits}
        contrast = Contrast("session", ["ses-0", "ses-1"], labels)
    contrasts = contrast_rows(series, contrast) if contrast else []
    write_overview(path, scans, series, repeatability_rows(series), contrasts, contrast)
    return path


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    path = tmp_path_factory.mktemp("overview") / "group.html"
    return write(path, np.linspace(0.2, 0.3, 10), sessions=2, regions=REGIONS)


def test_outliers_and_failures_are_listed_and_the_keyboard_reaches_a_report(tmp_path, visit):
    folder = tmp_path / f"sub-{ODD}_ses-0".replace("/", "")
    folder.mkdir()
    (folder / "report.html").write_text("<h1>found</h1>")
    page = visit(write(tmp_path / "group.html", [0.25, 0.27, 0.22, 0.24, 0.26, 0.6]))
    assert page.locator("#outliers a").all_inner_texts() == [f"sub-{ODD}_ses-0"]
    assert page.locator("#mine").count() == 0 and page.locator("#scans a").count() == 6
    assert REASON in page.locator("#scans tr", has_text="Left out").inner_text()
    assert page.locator("header a").get_attribute("href") == "group.csv"

    figure = page.locator("figure", has_text="f in liver")
    assert "6 subjects, 6 scans. Bars: 90% intervals." in figure.inner_text()
    assert "sub-4" in figure.locator("text").all_text_contents()
    figure.scroll_into_view_if_needed()
    box = figure.locator(".point").nth(1).bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    assert page.locator("#tip").inner_text() == "sub-1_ses-0: 0.270 (0.259 to 0.281)"
    page.mouse.move(0, 0)
    page.locator("#scans a").last.focus()
    for key in ("Tab", "Tab", *["ArrowRight"] * 6):
        page.keyboard.press(key)
    assert page.locator("#tip").inner_text().endswith("an outlier")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert page.locator("h1").inner_text() == "found"


@pytest.mark.parametrize("note", ["not determined", "at a bound"])
def test_a_doubtful_value_is_marked_and_three_scans_are_not_searched(tmp_path, visit, note):
    page = visit(write(tmp_path / "g.html", [0.2, 1.0, 0.22], notes={1: note}, failed=False))
    assert page.locator("#verdict h2").inner_text() == "Too few scans to search for outliers"
    assert page.locator("#verdict.usable").count() == 0
    figure = page.locator("figure", has_text="f in liver")
    ticks = [float(t) for t in figure.locator("text").all_text_contents() if t[0].isdigit()]
    assert 0.15 <= min(ticks) <= 0.2 and 0.22 <= max(ticks) <= 0.3
    assert figure.locator(".beyond").count() == 1
    assert re.fullmatch(f"sub-1_ses-0: 1.00 .*, {note}", figure.locator(".note").inner_text())


def test_it_reads_on_a_phone(full, visit, cut_off):
    page = visit(full)
    page.set_viewport_size({"width": 390, "height": 800})
    assert cut_off(page) == []
    assert page.get_by_text(REASON).bounding_box()["width"] > 300


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="Poppler is not installed")
@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_it_prints_whole_with_each_heading_above_its_own_charts(full, visit, paper):
    pdf = visit(full).pdf(format=paper)
    text = subprocess.run(["pdftotext", "-layout", "-", "-"], input=pdf, capture_output=True).stdout
    for last_column in ("paired t", "ICC(1,1)", "Doubts", "off."):
        assert last_column in text.decode()
    headed = []
    for sheet in text.decode().split("\f"):
        for region, below in re.findall(r"(?s)Region: (\w+)(.*?)(?=Region: |\Z)", sheet):
            assert set(re.findall(r"\bf in (\w+)", below)) == {region}
            headed.append(region)
    assert tuple(headed) == REGIONS


@given(st.data())
def test_any_values_give_a_page_without_a_broken_number(tmp_path_factory, data):
    cell = st.tuples(
        st.sampled_from([0.0, 0.2, 0.2001, 1.0, None]),
        st.sampled_from([None, 0.0, 0.05]),
        st.sampled_from(["", "", "at a bound", "not determined"]),
    )
    visits = [
        Visit(f"sub-{i // 2}_run-{i}", {"sub": str(i // 2), "run": str(i)})
        for i in range(data.draw(st.integers(1, 8)))
    ]
    rows = [
        {"scan": visit.scan, "model": "biexp", "verdict": "usable", "region": "r", "note": note}
        | {"parameter": "Dstar", "median": x, "level": 0.9}
        | ({} if None in (x, reach) else {"estimate": x, "low": x - reach, "high": x + reach})
        for visit in visits
        for x, reach, note in [data.draw(cell)]
    ]
    contrast = Contrast("g", [*"ab"], {v.scan: data.draw(st.sampled_from("ab")) for v in visits})
    series, path = gather(rows, visits), tmp_path_factory.mktemp("any") / "group.html"
    scans = [Entry(visit.scan, summary=SUMMARY) for visit in visits]
    tables = repeatability_rows(series), contrast_rows(series, contrast)
    write_overview(path, scans, series, *tables, contrast)
    body = path.read_text("utf-8").split("<main>")[1].split("</main>")[0]
    assert not re.search(r"(?<![a-z])(nan|inf|None)(?![a-z])", body)
    assert body.count("<figure>") == 2 * len(series) + len(tables[0])
