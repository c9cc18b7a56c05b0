"""The report's time, size and time to open: `python -m benchmarks.report [--slices 21 210]`."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

import ivim_bnnet as ivim
from benchmarks.datasets import row


def open_time(path):
    """Seconds until Chromium has painted the maps and the first voxel's chart."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("#probe[data-voxel]")
        return time.perf_counter() - start


def measure(slices, path):
    """The phantom with dropouts and without a mask. The first call includes the imports."""
    phantom = ivim.make_phantom(shape=(144, 144, slices), faults=ivim.Faults(dropouts=0.3))
    fit = ivim.Estimator(phantom.acquisition).fit(phantom.data)
    regions = ivim.region_table(fit, phantom.labels, ivim.REGIONS)
    start = time.perf_counter()
    ivim.write_report(path, fit, affine=phantom.affine, regions=regions)
    seconds, size = time.perf_counter() - start, path.stat().st_size / 1e6
    shown = path.read_text("utf-8").count('<script class="slice"')
    row(
        f"{fit.status.size:,}",
        shown,
        f"{seconds:.2f} s",
        f"{size:.1f} MB",
        f"{open_time(path):.2f} s",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, nargs="+", default=[21, 210])
    print("| Voxels | Slices shown | Writing | Page | Opening |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for slices in parser.parse_args().slices:
            measure(slices, Path(folder) / "report.html")


if __name__ == "__main__":
    main()
