import csv
import json
import os
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

import ivim_bnnet as ivim
from ivim_bnnet import PUBLISHED_BVALS, InputError, fit_scan, read_scan
from ivim_bnnet.cli.main import main
from ivim_bnnet.corrections import Corrections, Dropouts, Motion
from ivim_bnnet.io.results import maps_of, write_corrected
from ivim_bnnet.workflows.scan.store import load_fit
from tests.workflows.study_data import LEFT, SHAPE, add_scan, contents, group_rows, save, study

pytestmark = pytest.mark.filterwarnings("ignore::ivim_bnnet.InputWarning")


def curves(shape, seed=0):
    signals = ivim.simulate(PUBLISHED_BVALS, int(np.prod(shape)), snr=40, seed=seed).signals
    return signals.reshape(*shape, -1)


def assert_same(loaded, fit):
    for name, values in maps_of(fit).items():
        np.testing.assert_array_equal(maps_of(loaded)[name], values, name, strict=True)
    for name in ("settings", "acquisition", "prior", "noise", "corrections", "details"):
        assert getattr(loaded, name) == getattr(fit, name)


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("shape", [(), (1,), (5,), (3, 2), (3, 2, 1), (2, 1, 3, 2)], ids=str)
def test_any_shape_comes_back_as_it_was(tmp_path, shape):
    data = curves(shape)
    mask = np.arange(data[..., 0].size).reshape(shape) != 1
    fit = ivim.Estimator(PUBLISHED_BVALS, method="lsq", level=0.8, prior="broad").fit(data, mask)
    fit.save(tmp_path / "a")
    load_fit(tmp_path / "a").save(tmp_path / "b")
    assert_same(load_fit(tmp_path / "b"), fit)
    np.testing.assert_array_equal(load_fit(tmp_path / "b", data).scan.data, fit.scan.data)
    with pytest.raises(InputError, match="samples differ"):
        load_fit(tmp_path / "a", curves(shape, seed=1))
    with pytest.raises(InputError, match="earlier results"):
        fit.save(tmp_path / "a")


def test_the_record_keeps_columns_corrections_and_notes(tmp_path):
    acquisition = ivim.Acquisition(PUBLISHED_BVALS, te=60)
    scan = ivim.Scan(curves((3, 2, 1)), acquisition, ivim.Grid(), notes=("Two files were joined.",))
    found = Corrections(
        dropouts=Dropouts(np.float32(0.25), [[0.5]], [0.9]), motion=Motion(True, [1.5], 0)
    )
    prior = ivim.Prior(D=(1e-4, 4e-3), f=(0, 0.9), Dstar=ivim.Range(0.01, 0.3, log=True))
    fit = ivim.Estimator(acquisition, method="lsq").fit(scan)
    settings = replace(fit.settings, prior=prior, max_b=np.inf)
    fit = replace(fit, corrections=found, prior=prior, settings=settings)
    fit.save(tmp_path)
    assert_same(load_fit(tmp_path), fit)
    record = json.loads((tmp_path / "fit.json").read_text(), parse_constant=pytest.fail)
    assert record["notes"] == ["Two files were joined."]
    assert record["acquisition"]["te"] == [60] * 104
    assert record["corrections"]["dropouts"]["share"] == 0.25
    ignored = {name for name, value in record["settings"].items() if value is None}
    assert ignored >= {"noise", "network", "seed", "passes", "split_b", "reference"}
    assert record["settings"]["level"] == 0.9


def test_fit_scan_takes_keywords_and_its_folder_gives_the_same_regions(tmp_path):
    dwi = add_scan(tmp_path, "sub-01", 1e-3, np.r_[PUBLISHED_BVALS, 1500, 50])
    np.savetxt(tmp_path / "b", np.r_[PUBLISHED_BVALS, 1500, 50])
    save(tmp_path / "rois.nii.gz", LEFT)
    out, title = tmp_path / "maps", os.fsdecode("Müller".encode("cp1252"))
    keywords = {"bval": tmp_path / "b", "rois": tmp_path / "rois.nii.gz", "exclude_volumes": [105]}
    result = fit_scan(
        dwi, out, method="lsq", level=0.8, title=title, save_corrected=True, **keywords
    )
    scan = read_scan(dwi, bval=tmp_path / "b")
    loaded = load_fit(out, scan)
    assert_same(loaded, result.fit)
    assert loaded.record.title == "Müller"
    assert "Müller" in (out / "report.html").read_text("utf-8")
    assert ivim.region_table(loaded, LEFT).rows == result.regions.rows
    assert loaded.plot((0, 0, 0)).axes
    np.testing.assert_array_equal(read_scan(out / "corrected.nii.gz").data, scan.data[..., :104])
    with pytest.raises(InputError, match="needs the scan"):
        ivim.region_table(load_fit(out), LEFT)

    others = {
        "shape": replace(scan, data=scan.data[1:]),
        "b-values": replace(scan, acquisition=scan.acquisition.bvals * 1.01),
        "affine": replace(scan, grid=ivim.Grid(np.eye(4))),
        "volume 2": scan.select(~np.isin(scan.volumes, [2, 3, 4])),
        "samples": replace(scan, data=scan.data[::-1]),
    }
    for cause, other in others.items():
        with pytest.raises(InputError, match=f"not the scan that was fitted.*{cause}"):
            load_fit(out, other)


def test_the_corrected_scan_has_nan_for_what_was_left_out(tmp_path):
    data = np.full((*SHAPE, 4), 7, np.int16)
    weights = np.ones(data.shape, np.float32)
    weights[1, 2, 0, 3] = 0
    write_corrected(tmp_path, ivim.Scan(data, [0, 50, 200, 800], ivim.Grid(), weights))
    written = nib.load(tmp_path / "corrected.nii.gz").get_fdata()
    np.testing.assert_array_equal(written, np.where(weights, 7, np.nan))
    assert np.loadtxt(tmp_path / "corrected.bval").tolist() == [0, 50, 200, 800]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("image/fit.json", lambda text: text[:200], "damaged"),
        ("image/fit.json", lambda text: text.replace(b'"bvals"', b'"b"'), "damaged.*bvals"),
        ("image/fit.json", lambda text: text.replace(b'version": 1', b'version": 2'), "Upgrade"),
        ("image/f_low.nii.gz", lambda text: text[:-20], "f_low.nii.gz"),
        ("table/parameters.csv", lambda text: text.replace(b",", b";"), "changed"),
    ],
)
def test_damage_is_named(first_release, name, damage, message):
    path = first_release / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        load_fit(path.parent)


def _rewrite(path, change):
    image = nib.load(path)
    nib.save(change(nib.Nifti1Image(image.get_fdata(dtype="f4"), image.affine)), path)


def _edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


CHANGES = {
    "mirrored": lambda at: _rewrite(at / "f.nii.gz", lambda image: image.slicer[::-1]),
    "swapped": lambda at: shutil.copy(at / "Dstar.nii.gz", at / "f.nii.gz"),
    "of another fit": lambda at: shutil.copy(at.with_name("other") / "D_std.nii.gz", at),
    "settings": lambda at: _edit(at / "fit.json", settings={"method": "lsq", "level": [1]}),
    "prior": lambda at: _edit(at / "fit.json", prior={"D": 3}),
    "used": lambda at: _edit(at / "fit.json", used=[True]),
    "acquisition": lambda at: _edit(at / "fit.json", acquisition={"speed": [1]}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_folder_that_was_changed_is_refused(tmp_path, change):
    for seed, name in enumerate(("maps", "other")):
        ivim.Estimator(PUBLISHED_BVALS, method="lsq").fit(curves((3, 2, 2), seed)).save(
            tmp_path / name
        )
    CHANGES[change](tmp_path / "maps")
    with pytest.raises(InputError, match="maps"):
        load_fit(tmp_path / "maps")


def test_an_image_of_the_second_release_loads_whole(second_release):
    folder, scan = second_release / "image", read_scan(second_release / "dwi.nii.gz")
    with pytest.warns(ivim.InputWarning, match="corrects the scan otherwise"):
        fit = load_fit(folder, scan)
    for name, values in maps_of(fit).items():
        np.testing.assert_array_equal(values, nib.load(folder / f"{name}.nii.gz").get_fdata())
    stored = json.loads((folder / "fit.json").read_text())["corrections"]
    assert fit.corrections.motion.displacement_mm == stored["motion"]["displacement_mm"]
    assert fit.corrections.dropouts.share == stored["dropouts"]["share"] > 0
    assert fit.corrections.neighbours.gain == stored["neighbours"]["gain"]
    regions = ivim.region_table(fit, nib.load(second_release / "rois.nii.gz").get_fdata())
    for row in read_csv(folder / "regions.csv"):
        assert regions[row["region"], row["parameter"]]["median"] == pytest.approx(
            float(row["median"])
        )


def test_a_study_of_the_second_release_goes_on(second_release, capsys):
    bids, out = second_release / "bids", second_release / "study"
    before, scans = group_rows(out), contents(out / "sub-01")
    command = ["study", str(bids), str(out), "participant", "--no-report"]
    assert main([*command, "--no-spatial"]) == 0
    assert contents(out / "sub-01") == scans and not load_fit(out / "sub-01").settings.spatial
    assert main([*command[:3], "group"]) == 0
    for new, old in zip(group_rows(out), before, strict=True):
        assert new.items() >= old.items()
    capsys.readouterr()
    assert main(command) == 0
    assert "with another spatial, are replaced" in capsys.readouterr().err


def test_an_image_of_the_first_release_loads_whole(first_release):
    folder, scan = first_release / "image", read_scan(first_release / "dwi.nii.gz")
    fit = load_fit(folder, scan)
    for name, values in maps_of(fit).items():
        if name != "kept":
            np.testing.assert_array_equal(values, nib.load(folder / f"{name}.nii.gz").get_fdata())
    assert (fit.settings.robust, fit.settings.motion, fit.settings.spatial) == (False,) * 3
    assert (fit.settings.level, fit.prior["D"].high, np.nansum(fit.kept)) == (0.8, 0.004, 23)
    np.testing.assert_array_equal(fit.scan.data, np.delete(scan.data, [3, 105], axis=-1))
    regions = ivim.region_table(fit, nib.load(first_release / "rois.nii.gz").get_fdata())
    for row in read_csv(folder / "regions.csv"):
        assert float(row["low"]) < regions[row["region"], row["parameter"]]["estimate"]
        assert float(row["high"]) > regions[row["region"], row["parameter"]]["estimate"]
    with pytest.raises(InputError, match="do not describe"):
        load_fit(folder, replace(scan, data=scan.data[::-1]))


def test_a_table_of_the_first_release_loads_whole(first_release):
    fit = load_fit(first_release / "table", read_scan(first_release / "curves.csv"))
    rows = read_csv(first_release / "table/parameters.csv")
    assert fit.scan.names == ("liver", "=spleen", "empty")
    assert fit.estimate["D"][:2] == pytest.approx([1e-3, 1.5e-3], rel=0.03)
    assert fit.correlation[1, 1, 2] == pytest.approx(float(rows[1]["correlation_f_Dstar"]))
    assert fit.status[2] == ivim.Status.INVALID
    assert fit.details.keys() == {"network_hash", "network_settings"}


def test_a_study_of_the_first_release_goes_on(first_release, capsys):
    bids, out = first_release / "bids", first_release / "study"
    fit = load_fit(
        out / "sub-02", read_scan(bids / "sub-02/dwi/sub-02_dwi.nii.gz", bval=bids / "dwi.bval")
    )
    assert fit.estimate["D"][:2] == pytest.approx(1e-3, rel=0.03)
    with pytest.raises(InputError, match="2 fits.*sub-01_model-ivim_fit.json"):
        load_fit(out)
    before, scans = group_rows(out), contents(out / "sub-01") | contents(out / "sub-02")
    np.savetxt(bids / "dwi.cval", np.zeros(104))  # which that release did not read
    drawn = ("--derivatives", str(first_release / "drawn"))
    assert study(bids, out, *drawn, level="group") == 0
    for new, old in zip(group_rows(out), before, strict=True):
        assert new.items() >= old.items()
    (bids / "dwi.cval").unlink()

    more = (*drawn, "--no-report", "--participant-label")
    assert study(bids, out, *more, "01") == 0
    second = ["study", str(bids), str(out), "participant", *more, "02"]
    assert main([*second, "--no-robust", "--no-motion", "--no-spatial"]) == 0
    assert contents(out / "sub-01") | contents(out / "sub-02") == scans
    capsys.readouterr()
    assert main([*second, "--no-motion", "--no-spatial"]) == 0
    assert "with another robust, are replaced" in capsys.readouterr().err
    assert load_fit(out / "sub-02").settings.robust


def test_loading_with_the_scan_repeats_the_stages(tmp_path):
    phantom = ivim.make_phantom(shape=(32, 32, 3), faults=ivim.Faults(dropouts=0.5))
    scan = ivim.Scan(phantom.data, phantom.acquisition, ivim.Grid(phantom.affine))
    estimator = ivim.Estimator(PUBLISHED_BVALS, method="lsq", robust=True, motion=True)
    fit = estimator.fit(scan, phantom.labels > 0)
    assert fit.corrections.dropouts.share > 0
    fit.save(tmp_path)
    loaded = load_fit(tmp_path, scan)
    assert_same(loaded, fit)
    np.testing.assert_array_equal(loaded.scan.weights, fit.scan.weights)
