import shutil

import numpy as np
import pytest

import ivim_bnnet as ivim
from ivim_bnnet.physics.phantom import make_phantom


@pytest.fixture(scope="session")
def phantom():
    return make_phantom(shape=(40, 36, 5))


@pytest.fixture(scope="session")
def estimator():
    return ivim.Estimator(np.array(ivim.PUBLISHED_BVALS), method="lsq")


@pytest.fixture(scope="session")
def fit(phantom, estimator):
    return estimator.fit(phantom.data)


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
    page, problems = browser.new_page(offline=True), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("request", lambda request: requests.append(request.url))
    requests = []

    def open_page(path):
        page.goto(path.as_uri())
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
