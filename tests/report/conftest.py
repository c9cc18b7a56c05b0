import shutil
from dataclasses import replace

import numpy as np
import pytest

import ivim_bnnet as ivim
from ivim_bnnet.corrections import Corrections, Dropouts, MeasuredNoise, Missing, Motion, Neighbours
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.phantom import make_phantom
from ivim_bnnet.physics.priors import resolve_prior
from ivim_bnnet.report.page import write_report
from ivim_bnnet.scan import Grid, Scan


@pytest.fixture(scope="session")
def phantom():
    return make_phantom(shape=(40, 36, 5))


@pytest.fixture(scope="session")
def estimator():
    return ivim.Estimator(np.array(ivim.PUBLISHED_BVALS), method="lsq")


@pytest.fixture(scope="session")
def fit(phantom, estimator):
    return estimator.fit(phantom.data)


@pytest.fixture(scope="session")
def mended(phantom, fit):
    """As after every stage, with volume 40 (42 in the input) down by 86% in slice 2's spleen."""
    patch = np.zeros(phantom.data.shape, bool)
    patch[:, :, 2, 40] = phantom.labels[:, :, 2] == 4
    data, weights = np.where(patch, 0.14, 1) * phantom.data, (~patch).astype(np.float32)
    shares = patch.sum(axis=(0, 1)).T / phantom.mask.sum(axis=(0, 1))
    found = Corrections(
        Missing(0, 0, 0),
        MeasuredNoise(33, [1.0] * 103 + [2.0], 1.25, 1, "air", 0.02, [0, 0, 0], 0, False),
        Dropouts(0.012, shares.tolist(), (0.86 * patch.any(axis=(0, 1, 2))).tolist()),
        Motion(True, np.linspace(0, 6, 104).tolist(), None),
        Neighbours({"D": 0.5, "f": 0.6, "Dstar": 0.7}, ""),
        anisotropy=True,
    )
    scan = Scan(
        np.asfortranarray(data), fit.acquisition, Grid(phantom.affine), weights,
        numbers=np.arange(104) + 2, notes=("The regions were resampled.",),
    )  # fmt: skip
    return replace(fit, scan=scan, kept=weights.mean(axis=-1), corrections=found)


@pytest.fixture(scope="session")
def exact(fit):
    """Makes the fit of a model, by its name, that found the truth in data without noise."""

    def make(name):
        model, b = MODELS[name], np.tile([0.0, 10, 30, 60, 100, 200, 400, 800], 6)
        second = np.arange(48) >= 24
        columns = {
            "te": np.where(second, 90, 50),
            "cvals": second * np.round(0.2 * np.sqrt(b), 2),
            "bvecs": np.random.default_rng(0).uniform(-1, 1, (48, 3)),
        }
        acquisition = ivim.Acquisition(b, **{key: columns[key] for key in model.columns})
        rng, shape = np.random.default_rng(1), (6, 5, 2)
        tissue = {p.name: p.typical * rng.uniform(0.6, 1.4, shape) for p in model.parameters}
        values = model.complete(tissue) | {"S0": rng.uniform(500, 900, shape)}
        std, low, high = (
            {key: x * times for key, x in values.items()} for times in (0.1, 0.8, 1.2)
        )
        ones, pairs = np.ones(shape), len(values) * (len(values) - 1) // 2
        return replace(
            fit,
            settings=replace(fit.settings, model=name),
            model=model, prior=resolve_prior("broad", model), acquisition=acquisition,
            scan=Scan(model.signal(acquisition, values), acquisition, Grid()), estimate=values,
            std=std, low=low, high=high, pairs=np.zeros((*shape, pairs)), sigma=ones, kept=ones,
            status=np.zeros(shape, np.uint8), used=np.ones(48, bool),
        )  # fmt: skip

    return make


@pytest.fixture
def page(tmp_path):
    """Writes a report and returns its text, without the packed voxels."""

    def write(fit, **options):
        write_report(tmp_path / "report.html", fit, **options)
        return (tmp_path / "report.html").read_text("utf-8").split('<script class="slice"')[0]

    return write


@pytest.fixture
def opened(tmp_path, page, visit):
    """Writes a report and opens it."""

    def open_report(fit, **options):
        page(fit, **options)
        return visit(tmp_path / "report.html")

    return open_report


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Open a page, and fail the test if it logs anything or asks for anything but a local page."""
    page, problems = browser.new_page(offline=True, has_touch=True), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("request", lambda request: requests.append(request.url))
    requests = []

    def open_page(path):
        page.goto(path.as_uri())
        if page.locator("#probe").count():
            page.wait_for_selector("#probe[data-voxel]", state="attached")
        return page

    yield open_page
    page.close()
    assert not problems
    assert all(url.startswith("file:") and url.endswith(".html") for url in requests)


@pytest.fixture
def cut_off():
    """The texts and images of a page that reach beyond its sides, or beyond a box that clips."""
    script = """() => [...document.querySelectorAll("main *:not(svg *, option)")].filter((each) => {
        const box = each.getBoundingClientRect(), clip = each.parentElement.closest(".scroll");
        const right = clip?.getBoundingClientRect().right ?? document.documentElement.clientWidth;
        return box.width && (box.left < -1 || box.right > right + 1);
    }).map((each) => each.textContent.trim().slice(0, 40) || each.tagName)"""
    return lambda page: page.evaluate(script)
