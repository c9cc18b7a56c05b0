"""The page's script, in a browser, against the maps and samples that it was made from."""

import re
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ivim_bnnet as ivim
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.noise import Noise
from ivim_bnnet.report.probe import store
from ivim_bnnet.report.probe.packing import three_digits
from ivim_bnnet.report.quantities import quantities

READ = """() => {
    const all = (what) => [...document.querySelectorAll(what)];
    const marks = (style) => all(`#probe-chart .${style}`);
    return {
        rows: all("#probe-values tbody").map((x) => [...x.querySelectorAll("td")].map((td) => td.textContent)),
        status: document.getElementById("probe-status").textContent,
        data: marks("data").map((x) => x.dataset.tip), out: marks("out").map((x) => x.dataset.tip),
        ...Object.fromEntries(["fitted", "predicted", "rule"].map(
            (style) => [style, marks(style).map((x) => x.getAttribute("d"))])),
        levels: all("#probe-chart [text-anchor]").map((x) => x.textContent),
    };
}"""  # noqa: E501


def numbers(text):
    return [float(x) for x in re.findall(r"-?[\d.]+(?:e[-+]\d+)?", text.replace("−", "-"))]


def read(shown, at):
    shown.wait_for_selector(f'#probe[data-voxel="{",".join(map(str, at))}"]', state="attached")
    return shown.evaluate(READ)


def choose(shown, at):
    for axis, index in zip("xyz", at, strict=True):
        shown.locator(f"#voxel-{axis}").evaluate(
            "(x, to) => { x.value = to; x.dispatchEvent(new Event('change')) }", int(index)
        )
    return read(shown, at)


def signals(tips):
    return np.array([numbers(tip.split(": ")[1])[0] for tip in tips])


def drawn(probe, path, top_b):
    """The b-values and signals of a path, read off the chart's own axes."""
    rules = np.array([numbers(rule) for rule in probe["rule"]])
    x, y = np.reshape(numbers(path.removesuffix("h0")), (-1, 2)).T
    levels = [numbers(level)[0] for level in probe["levels"]]
    return np.interp(x, rules[0, [0, 2]], [0, top_b]), np.interp(-y, -rules[:, 1], levels)


def check_values(probe, fit, at):
    for q, (estimate, interval, std, _) in zip(quantities(fit.model), probe["rows"], strict=True):
        stored = [x[q.name][at] * q.factor for x in (fit.estimate, fit.low, fit.high, fit.std)]
        wanted = [float(f"{x:.3g}") for x in stored]
        assert numbers(f"{estimate} {interval} {std}") == pytest.approx(wanted, rel=1e-6, abs=1e-17)


def test_pointing_and_tapping_show_the_stored_values_of_that_voxel(phantom, fit, opened):
    shown = opened(replace(fit, status=fit.status & ~np.uint8(4)), affine=phantom.affine)
    frame = shown.locator(".frame").nth(2)
    box, (width, height, _) = frame.bounding_box(), fit.status.shape
    rng = np.random.default_rng(0)
    for n, (x, y, z) in enumerate(rng.integers(0, fit.status.shape, (8, 3)).tolist()):
        shown.get_by_role("slider").fill(str(z))
        # The phantom is stored left to right and back to front, and shown the other way round.
        left = box["x"] + box["width"] * (1 - (x + 0.5) / width)
        top = box["y"] + box["height"] * (1 - (y + 0.5) / height)
        (shown.mouse.move if n < 5 else shown.touchscreen.tap)(left, top)
        probe, at = read(shown, (x, y, z)), (x, y, z)
        check_values(probe, fit, at)
        assert probe["status"] == ivim.Status(int(fit.status[at]) & ~4).meaning
        peak = float(phantom.data[at].max())
        assert signals(probe["data"]) == pytest.approx(phantom.data[at], abs=0.01 * peak)
        b, line = drawn(probe, probe["fitted"][0], 600)
        assert line[5:] == pytest.approx(fit.predict(b[5:])[at], abs=0.012 * peak)


def test_the_slider_shows_each_slice_in_the_colour_of_its_value(fit, opened):
    steps = np.broadcast_to(np.float32([0.4, 0.8, 1.2, 1.6, 2]) * 1e-3, fit.status.shape)
    shown = opened(replace(fit, estimate=fit.estimate | {"D": steps}, status=0 * fit.status))
    panel = shown.locator(".panel").first
    assert panel.locator(".scale").inner_text().split() == ["0", "1", "≥", "2"]
    for number in (0, 3, 4):
        shown.get_by_role("slider").fill(str(number))
        shown.wait_for_selector(f'#probe[data-voxel$=",{number}"]')
        pixels = panel.locator("canvas").evaluate(
            "x => [...x.getContext('2d').getImageData(0, 0, x.width, x.height).data]"
        )
        colour = matplotlib.colormaps["viridis"]((number + 1) / 5, bytes=True)
        assert np.abs(np.reshape(pixels, (-1, 4)) - colour).max() <= 7
        assert shown.locator("#slice-number").inner_text() == str(number)


@pytest.mark.parametrize("room", [10**7, 10**4])
def test_left_out_samples_show_by_number_also_where_repeats_are_averaged(
    phantom, mended, opened, monkeypatch, room
):
    monkeypatch.setattr(store, "ROOMY", room)
    shown, at = opened(mended), (*np.argwhere(phantom.labels[..., 2] == 4)[3].tolist(), 2)
    probe, data = choose(shown, at), mended.scan.data[at]
    check_values(probe, mended, at)
    assert [tip.split(":")[0] for tip in probe["out"]] == ["volume 42, b = 30"]
    assert signals(probe["out"]) == pytest.approx(
        data[40], abs=(0.01 if room > 10**6 else 0.025) * data.max()
    )
    kept, b = np.delete(data, 40), np.delete(mended.bvals, 40)
    wanted = kept if room > 10**6 else [kept[b == each].mean() for each in np.unique(b)]
    assert signals(probe["data"]) == pytest.approx(wanted, abs=0.01 * data.max())
    assert ("a dot is the mean" in shown.locator("#maps").inner_text()) == (room < 10**6)

    shown.get_by_role("slider").fill("0")
    shown.get_by_role("button", name="Show where").click()
    read(shown, at)
    red = shown.locator(".lost canvas").evaluate(
        "x => x.getContext('2d').getImageData(0, 0, x.width, x.height).data"
        ".filter((red, i, all) => i % 4 == 0 && red > all[i + 1]).length"
    )
    assert red == np.sum(phantom.labels[..., 2] == 4)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_has_its_values_and_lines_through_its_samples(exact, opened, name):
    fit, at = exact(name), (4, 1, 1)
    shown = opened(fit)
    probe, data = choose(shown, at), fit.scan.data[at]
    check_values(probe, fit, at)
    assert len(probe["fitted"]) == (2 if name in ("t2", "ballistic") else 1)
    if fit.acquisition.bvecs is None:
        lines = [np.interp(fit.bvals, *drawn(probe, line, 800)) for line in probe["fitted"]]
        fitted = np.where(np.arange(48) < 24, lines[0], lines[-1])
    else:
        fitted = [drawn(probe, mark, 800)[1][0] for mark in probe["predicted"]]
    assert fitted == pytest.approx(data, abs=0.012 * data.max())
    titles = shown.locator(".pair b").all_inner_texts()
    wanted = [text for q in fit.model.shown for text in (q.label, f"Std of {q.label}")]
    assert titles == wanted + ["Direction"] * bool(fit.vectors) and "A1" not in titles
    assert ("TE = 90 ms" in shown.locator("#probe").inner_text()) == (name == "t2")


def test_the_main_direction_is_red_green_or_blue(exact, opened):
    fit = exact("tensor")
    along_z = {f"A{i}": np.full(fit.status.shape, float(i == 1)) for i in range(1, 6)}
    shown = opened(replace(fit, estimate=fit.estimate | along_z))
    pixel = "x => [...x.getContext('2d').getImageData(2, 2, 1, 1).data]"
    red, green, blue, _ = shown.locator(".rgb canvas").evaluate(pixel)
    assert red == green == 0 and blue > 100


def test_a_value_at_a_bound_or_undetermined_says_so(exact, opened):
    fit, at = exact("t2"), (2, 2, 0)
    fit.std["T2blood"][at] = fit.estimate["T2blood"][at]
    fit.estimate["D"][at] = fit.low["f"][at] = 0
    fit.status[at] = ivim.Status.AT_BOUND | ivim.Status.DSTAR_UNDETERMINED
    shown = opened(fit)
    notes = ["at a bound", "interval ends at a bound", "not determined", "", "not determined", ""]
    assert [row[3] for row in choose(shown, at)["rows"]] == notes
    assert [row[3] for row in choose(shown, (2, 3, 0))["rows"]] == [""] * 6


def test_the_keyboard_reaches_voxels_outlines_dots_and_the_methods(phantom, fit, opened):
    regions = ivim.region_table(fit, phantom.labels, {2: "liver"})
    shown = opened(fit, regions=regions, affine=phantom.affine)
    x, y, z = map(int, shown.locator("#probe").get_attribute("data-voxel").split(","))
    visible = shown.locator(".frame:has(.outlines path:visible)")
    assert visible.count() == 1
    for key in ("Tab", "Tab", "Space", "Tab", "ArrowLeft", "ArrowDown", "PageUp"):
        shown.keyboard.press(key)
    check_values(read(shown, (x + 1, y - 1, z + 1)), fit, (x + 1, y - 1, z + 1))
    assert visible.count() == shown.locator(".frame").count()

    shown.locator("#residuals svg").first.focus()
    for key in ("End", "ArrowLeft"):
        shown.keyboard.press(key)
    assert shown.locator("#tip").inner_text().startswith("volume 102, b = 600")
    shown.context.grant_permissions(["clipboard-read", "clipboard-write"])
    shown.get_by_role("button", name="Copy").press("Enter")
    shown.get_by_text("Copied").wait_for()
    copied = shown.evaluate("navigator.clipboard.readText()")
    assert copied == shown.locator("#paragraph").inner_text() and "ivim-bnnet" in copied


def test_any_curve_of_a_long_table_is_found_by_name_at_any_scale(estimator, opened, monkeypatch):
    monkeypatch.setattr("ivim_bnnet.report.page.MAX_TABLE_ROWS", 30)
    data = 1e-9 * ivim.simulate(estimator.bvals, 60, 30).signals
    fit = estimator.fit(np.tile(data, (90, 1))[: store.CHUNK + 9])
    shown = opened(fit, names=[f"rat {i}" for i in range(fit.status.size)])
    shown.get_by_role("searchbox").fill("rat 5003")
    probe = read(shown, [5003])
    check_values(probe, fit, 5003)
    assert signals(probe["data"]) == pytest.approx(data[23], abs=0.01 * float(data[23].max()))
    shown.get_by_role("row", name="rat 7 ").click()
    check_values(read(shown, [7]), fit, 7)
    assert shown.get_by_role("link").get_attribute("href") == "parameters.csv"


def test_a_large_scan_loses_slices_and_says_so(fit, opened, monkeypatch):
    monkeypatch.setattr(store, "LIMIT", 900_000)
    shown = opened(fit)
    packed = shown.locator("script.slice").evaluate_all("all => all.map(x => x.text.length)")
    assert len(packed) == 3 and sum(packed) <= 900_000
    assert "one slice in 2" in shown.locator("#reduced").inner_text()
    check_values(choose(shown, (20, 18, 4)), fit, (20, 18, 4))


def test_the_measured_noise_has_its_map(phantom, mended, opened):
    sigma, levels = np.float32(20 + np.indices(phantom.mask.shape)[0]), np.ones(104)
    noise = Noise(sigma, levels, 1.25 * sigma, levels, 1, 0, 0 * sigma, 0 * sigma, 100)
    shown = opened(replace(mended, scan=replace(mended.scan, noise=noise)))
    choose(shown, (17, 18, 1))
    assert "(thermal 37.0)" in shown.locator("#probe").inner_text()
    assert "≥ 60" in shown.locator(".panel", has_text="Thermal noise").inner_text()


def test_a_fit_without_its_scan_has_maps_and_values_but_no_curves(mended, opened):
    shown = opened(replace(mended, scan=None))
    check_values(choose(shown, (20, 18, 1)), mended, (20, 18, 1))
    assert shown.locator("#probe-chart, #residuals svg").count() == 0
    assert "without their scan" in shown.locator("#probe").inner_text()


@given(st.integers(100, 999), st.integers(-19, 14), st.floats(-0.49, 0.49))
def test_three_digits_count_the_numbers_of_that_form(digits, power, rest):
    value = (digits + max(rest, 100 - digits)) * 10.0**power
    code, negative = three_digits(np.array([value, -value])).tolist()
    assert (100 + code % 900, code // 900 - 20, negative) == (digits, power, -code)
