"""Two visits: their alignment, the change in voxels and regions, and the command."""

import json

import nibabel as nib
import numpy as np
import pytest

import ivim_bnnet as ivim
from benchmarks.change import BVALS, NAMES, blocks, called, holding_zero, visit
from ivim_bnnet.cli.main import main
from ivim_bnnet.physics.anatomy import LESION
from tests.bodies import make_body
from tests.workflows.study_data import contents
from tests.workflows.test_store import read_csv

pytest.importorskip("SimpleITK")
SHAPE = (96, 96, 18)


@pytest.fixture(scope="module")
def first():
    return visit(1, shape=SHAPE)


@pytest.fixture(scope="module")
def second():
    """On another grid, too."""
    return visit(2, ivim.SecondVisit(), (104, 90, 20))


@pytest.fixture(scope="module")
def change(first, second):
    return ivim.compare_fits(first[1], second[1])


@pytest.fixture(scope="module")
def folders(tmp_path_factory, first, second):
    root = tmp_path_factory.mktemp("visits")
    for name, (phantom, fit) in (("before", first), ("after", second)):
        fit.save(root / name)
        nib.save(nib.Nifti1Image(phantom.labels, phantom.affine), root / f"{name}.nii.gz")
    make_body().fit().save(root / "head")
    return root


def test_the_lesion_is_found_where_it_was_and_nothing_else(first, second, change):
    inside, places = first[0].labels == LESION, change.alignment.places
    seen = [(2 * x + 1) / n - 1 for x, n in zip(places, second[0].labels.shape, strict=True)]
    true = np.ix_(*((2 * np.arange(n) + 1) / n - 1 for n in SHAPE))
    for found, wanted, half in zip(
        ivim.SecondVisit().places(seen), true, (180, 180, 63), strict=True
    ):
        assert np.abs(found - wanted)[inside].mean() * half < 2
    assert np.mean(change.direction["D"][inside] == 1) > 0.6
    assert all(called(change, name, ~inside) < 0.01 for name in NAMES)
    assert change.estimate["D"][inside].mean() == pytest.approx(
        first[0].truth["D"][inside].mean() / 3, rel=0.25
    )
    np.testing.assert_array_equal(np.isnan(change.direction["D"]), np.isnan(change.estimate["D"]))
    assert np.isnan(change.direction["D"][0, 0, 0]) and len(change.plot().axes) == 6


def test_the_intervals_of_unchanged_voxels_and_regions_hold_zero(first, change):
    labels = first[0].labels * (first[0].labels != LESION)
    table = change.region_table(blocks(labels))
    for name in NAMES:
        assert np.mean(holding_zero(table, name)) > 0.85
        assert (
            np.nanmean(
                (change.low[name] < 0) & (change.high[name] > 0),
                where=np.isfinite(change.low[name]),
            )
            > 0.87
        )


def test_variation_between_days_is_measured_or_taken_from_a_study(first):
    rng, fit = np.random.default_rng(0), first[1]
    varied = {
        name: x * np.float32(rng.normal(1, 0.2, SHAPE)) if name == "D" else x
        for name, x in fit.estimate.items()
    }
    other = type(fit)(**vars(fit) | {"estimate": varied})
    measured = ivim.compare_fits(fit, other, register=False)
    assert (
        measured.errors["D"].day_to_day == pytest.approx(0.2, abs=0.04)
        and called(measured, "D") < 0.01
    )
    stated = ivim.compare_fits(fit, fit, register=False, repeatability={"D": {"liver": 0.1}})
    row = stated.region_table(first[0].labels)[2, "D"]
    assert row["high"] == pytest.approx(1.645 * 2**0.5 * 0.1 * row["before"], rel=0.02)


def test_a_single_slice_is_aligned_within_its_plane():
    before = visit(3, shape=(96, 96, 1))[1]
    after = visit(4, ivim.SecondVisit((9, -7, 0), lesion=0), (96, 96, 1))[1]
    change = ivim.compare_fits(before, after)
    assert change.alignment.similarity > 0.8 and called(change, "D") < 0.01
    with pytest.warns(ivim.InputWarning, match="Check the alignment"):
        ivim.compare_fits(before, after, register=False)


def test_the_command_writes_maps_a_table_and_a_report(folders, change, tmp_path):
    (tmp_path / "names.csv").write_text("index,name\n5,<b>lesion</b>\n")
    rois = "--rois", folders / "before.nii.gz", "--rois-after", folders / "after.nii.gz"
    words = (
        folders / "before",
        folders / "after",
        "-o",
        tmp_path / "out",
        *rois,
        "--roi-names",
        tmp_path / "names.csv",
    )
    assert main(["compare", *map(str, words)]) == 0
    for end, maps in (("change", change.estimate), ("change_low", change.low)):
        np.testing.assert_allclose(
            nib.load(tmp_path / f"out/D_{end}.nii.gz").get_fdata(), maps["D"], atol=1e-5
        )
    rows = {
        (row["region"], row["parameter"]): row for row in read_csv(tmp_path / "out/changes.csv")
    }
    lesion = rows["<b>lesion</b>", "D"]
    assert float(lesion["low"]) > 0 and float(lesion["increased"]) > 0.6
    for column in ("volume_before_ml", "volume_after_ml"):
        assert float(lesion[column]) == pytest.approx(4 / 3 * np.pi * 1.35**2 * 1.575, rel=0.2)
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert (
        "&lt;b&gt;lesion" in page
        and "tissue that did not change" in page
        and str(folders) not in page
    )
    assert json.loads((tmp_path / "out/change.json").read_text())["alignment"]["shift_mm"] > 5


@pytest.mark.parametrize(
    ("after", "options", "message"),
    [
        ("head", [], "could not be aligned"),
        ("head", ["--no-register"], "share only"),
        ("", [], "no finished fit"),
        ("after", ["--false-discovery", "5"], "between 0 and 1"),
    ],
)
def test_bad_input_is_named_and_loses_nothing(folders, tmp_path, capsys, after, options, message):
    if "share" in message:  # far from the abdomen
        scan = make_body().scan
        far = ivim.Grid(scan.affine + np.eye(4, k=3) * 900)
        ivim.Estimator(scan.acquisition).fit(ivim.Scan(scan.data, scan.acquisition, far)).save(
            folders / (after := "far")
        )
    before = contents(folders / "before")
    words = [str(folders / "before"), str(folders / after), "-o", str(tmp_path / "out"), *options]
    assert main(["compare", *words]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists() and contents(folders / "before") == before


def test_unlike_fits_are_refused(first):
    data = first[0].data[30:34, 30:34, 6:8]
    with pytest.raises(ivim.InputError, match="different models"):
        ivim.compare_fits(first[1], ivim.Estimator(BVALS, model="adc", method="lsq").fit(data))
    with pytest.raises(ivim.InputError, match="fit of an image"):
        ivim.compare_fits(first[1], ivim.Estimator(BVALS, method="segmented").fit(data[0]))
