import gc
import json
import os
import re
import shutil

import nibabel as nib
import numpy as np
import pytest

from ivim_bnnet import PUBLISHED_BVALS, Estimator, Fit
from ivim_bnnet.cli.main import main
from ivim_bnnet.workflows.scan import fit as steps
from tests.workflows.study_data import (
    LEFT,
    add_scan,
    contents,
    d_map,
    folder_of,
    group_rows,
    make_study,
    save,
    study,
)


@pytest.fixture
def fitted(capsys):
    """The scans that were fitted since the last call."""
    return lambda: re.findall(r"\] (\S+): fitted", capsys.readouterr().err)


def test_maps_regions_and_table_of_a_study(tmp_path):
    bids, out = make_study(tmp_path, 1)
    truth = {"sub-01": 0.8e-3, "sub-02_ses-a_run-1": 1e-3, "sub-02_ses-a_run-2": 1.2e-3}
    derived = bids / "derivatives" / "drawn"
    mask = np.indices(LEFT.shape)[1] > 0
    for stem, d in truth.items():
        add_scan(bids, stem, d)
    for stem in ("sub-01", "sub-02_ses-a"):
        save(folder_of(derived, stem) / f"{stem}_desc-body_mask.nii.gz", mask)
        save(folder_of(derived, stem) / f"{stem}_dseg.nii.gz", LEFT)
        save(folder_of(derived, stem) / f"{stem}_label-lesion_mask.nii.gz", ~LEFT)
    (derived / "dseg.tsv").write_text("index\tname\n1\t=liver\n")
    before = contents(bids)
    assert study(bids, out, "--derivatives", derived) == 0
    assert study(bids, out, level="group") == 0
    assert contents(bids) == before

    data = nib.load(bids / "sub-01/dwi/sub-01_dwi.nii.gz").get_fdata()
    direct = Estimator(PUBLISHED_BVALS, method="lsq").fit(data, mask)
    name = out / "sub-01/dwi/sub-01_model-ivim_param-dstar_desc-std_dwimap"
    np.testing.assert_array_equal(nib.load(f"{name}.nii.gz").get_fdata(), direct.std["Dstar"])
    sidecar = json.loads(name.with_suffix(".json").read_text())
    assert (sidecar["Units"], sidecar["Description"]) == ("mm^2/s", "Standard deviation of D*")
    files = contents(out)
    assert all(n.replace(".nii.gz", ".json") in files for n in files)
    assert json.loads(files["dataset_description.json"])["DatasetType"] == "derivative"
    assert not any(os.fsencode(tmp_path) in content for content in files.values())

    rows = group_rows(out)
    assert len(rows) == 3 * 2 * 6
    for row in rows:
        if row["parameter"] == "D":
            factor = {"'=liver": 1, "lesion": 2}[row["region"]]
            assert float(row["estimate"]) == pytest.approx(factor * truth[row["scan"]], rel=0.01)
            assert row["voxels"] == "40"
    assert {(r["participant_id"], r["session_id"], r["run"]) for r in rows} == {
        ("sub-01", "", ""), ("sub-02", "ses-a", "1"), ("sub-02", "ses-a", "2"),
    }  # fmt: skip
    links = set(re.findall(r'href="(sub-[^"]+)"', files["group.html"].decode()))
    assert len(links) == 3
    assert links <= files.keys()


def test_failing_scans_are_named_and_the_rest_go_on(tmp_path, capsys):
    bids, out = make_study(tmp_path, 4)
    cut = bids / "sub-01/dwi/sub-01_dwi.nii.gz"
    cut.write_bytes(cut.read_bytes()[:2000])
    absent = bids / "sub-03/dwi/sub-03_dwi.nii.gz"  # as DataLad leaves a file that is not fetched
    absent.unlink()
    absent.symlink_to("nowhere")
    assert study(bids, out) == 2
    said = capsys.readouterr().err
    assert "Not done: sub-01, sub-03." in said
    assert "truncated" in said
    assert study(bids, out, level="group") == 0
    assert "Left out sub-01" in capsys.readouterr().err
    medians = {r["scan"]: float(r["median"]) for r in group_rows(out) if r["parameter"] == "f"}
    assert medians == pytest.approx({"sub-02": 0.2, "sub-04": 0.2}, abs=0.01)
    page = (out / "group.html").read_text()
    assert "truncated" in page
    assert str(tmp_path) not in page

    add_scan(bids, "sub-01", 1e-3)
    assert study(bids, out, "--participant_label", "01", "sub-02") == 0
    assert study(bids, out, level="group") == 0
    assert {row["scan"] for row in group_rows(out)} == {"sub-01", "sub-02", "sub-04"}


def test_unexpected_error_in_one_scan_gives_status_1(tmp_path, monkeypatch, fitted):
    bids, out = make_study(tmp_path, 2)
    analyse = steps.analyse

    def faulty(scan, *more):
        if "sub-01" in scan.source:
            raise MemoryError
        return analyse(scan, *more)

    monkeypatch.setattr(steps, "analyse", faulty)
    assert study(bids, out) == 1
    assert fitted() == ["sub-02"]


def test_only_what_changed_is_redone(tmp_path, fitted):
    bids, out = make_study(tmp_path, 2)
    derived, prior = tmp_path / "drawn", tmp_path / "prior.toml"
    save(derived / "sub-01/dwi/sub-01_mask.nii.gz", LEFT)
    prior.write_text("D = [0.0001, 0.004]\n")

    def redone(*more):
        assert study(bids, out, "--derivatives", derived, "--prior", prior, *more) == 0
        return fitted()

    both = ["sub-01", "sub-02"]
    assert redone("--no-report") == both
    assert redone() == both
    assert redone() == redone("--no-report") == []
    bids = shutil.copytree(bids, tmp_path / "moved", copy_function=shutil.copy)
    out = out.rename(tmp_path / "moved out")
    assert redone() == []

    add_scan(bids, "sub-02", 1.3e-3)
    assert redone() == ["sub-02"]
    assert np.median(d_map(out, "sub-02")[LEFT]) == pytest.approx(1.3e-3, rel=0.02)
    np.savetxt(bids / "sub-02/sub-02_dwi.bval", PUBLISHED_BVALS * 1.02)
    assert redone() == ["sub-02"]
    (derived / "sub-01/dwi/sub-01_mask.nii.gz").rename(derived / "sub-01/dwi/sub-01_dseg.nii.gz")
    assert redone() == ["sub-01"]
    assert np.isfinite(d_map(out, "sub-01")).all()
    (out / "sub-01/dwi/sub-01_model-ivim_param-f_dwimap.nii.gz").unlink()
    assert redone() == ["sub-01"]
    (out / "sub-02/dwi/sub-02_model-ivim_param-f_dwimap.nii.gz").write_bytes(b"")
    assert redone() == ["sub-02"]
    (out / "sub-02/dwi/sub-02_model-ivim_fit.json").write_text('{"title": ')
    assert redone() == ["sub-02"]
    prior.write_text("D = [0.0001, 0.003]\n")
    assert redone() == redone("--overwrite") == redone("--level", 0.8) == both


def test_group_never_takes_stale_results(tmp_path, capsys):
    bids, out = make_study(tmp_path, 5)
    assert study(bids, out, level="group") == 2
    assert study(bids, out, "--no-report") == 0
    add_scan(bids, "sub-01", 2e-3)
    assert study(bids, out, "--participant-label", "02", "--max-b", 15) == 2
    assert study(bids, out, "--participant-label", "03", "--level", 0.5) == 0
    capsys.readouterr()
    assert study(bids, out, level="group") == 0
    said = capsys.readouterr().err
    assert "sub-01: Its dwi changed" in said
    assert "Left out sub-02" in said
    assert "The level differs from the other scans' in sub-03." in said
    assert (out / "group.html").read_text().count(
        "The level differs from the other scans&#39;."
    ) == 1
    assert {row["scan"] for row in group_rows(out)} == {"sub-03", "sub-04", "sub-05"}
    # The mistaken option has cost nothing.
    assert study(bids, out, "--participant-label", "02", "--no-report") == 0
    assert "sub-02: up to date" in capsys.readouterr().err


def test_nothing_of_a_scan_is_kept_after_it(tmp_path):
    bids, out = make_study(tmp_path, 4)
    for number in range(1, 5):
        np.savetxt(bids / f"sub-0{number}/dwi.bval", PUBLISHED_BVALS * (1 + number / 1000))

    def alive():
        return np.array([[type(x) is Fit, type(x) is Estimator] for x in gc.get_objects()]).sum(0)

    gc.collect()
    before = alive()
    assert study(bids, out) == 0
    assert (alive() - before <= [0, 2]).all()


def test_models_stand_side_by_side(tmp_path, fitted):
    bids, out = make_study(tmp_path, 1)
    assert study(bids, out) == study(bids, out, "--model", "adc") == study(bids, out) == 0
    assert fitted() == ["sub-01", "sub-01"]
    assert study(bids, out, level="group") == 0
    assert [row["model"] for row in group_rows(out)] == ["biexp"] * 4 + ["adc"] * 2


def test_one_network_serves_a_protocol_with_jitter_and_in_any_order(tmp_path):
    bids, out = make_study(tmp_path, 1)
    for stem, bvals in [("sub-02", PUBLISHED_BVALS * 1.01), ("sub-03", PUBLISHED_BVALS[::-1])]:
        add_scan(bids, stem, 0.8e-3, bvals)
        np.savetxt(folder_of(bids, stem) / f"{stem}_dwi.bval", bvals)
    assert main(["study", str(bids), str(out), "participant", "--no-report"]) == 0
    hashes = [json.loads(p.read_text())["network_hash"] for p in out.glob("*/dwi/*_fit.json")]
    assert hashes[0] is not None
    assert hashes == hashes[:1] * 3
    for stem in ("sub-01", "sub-02", "sub-03"):
        assert np.median(d_map(out, stem)[LEFT]) == pytest.approx(0.8e-3, rel=0.03)


def test_other_data_sets_and_users_files_are_spared(tmp_path):
    bids, out = make_study(tmp_path, 1)
    other = tmp_path / "other"
    other.mkdir()
    (other / "dataset_description.json").write_text('{"GeneratedBy": [{"Name": "QSIPrep"}]}')
    before = contents(tmp_path)
    assert study(bids, bids) == study(bids, other) == study(bids, bids / "dwi.bval") == 2
    assert study(bids, out, "--participant-label", "99") == study(out, bids) == 2
    (tmp_path / "loop").symlink_to("loop")
    assert study(bids, tmp_path / "loop") == study(bids, tmp_path / "loop/out") == 2
    assert contents(tmp_path) == before

    assert study(bids, out) == 0
    for name in ("sub-01/dwi/notes.txt", "group.csv"):
        (out / name).write_text("mine")
    assert study(bids, out, "--overwrite") == 0
    assert study(bids, out, level="group") == 2
    assert (out / "sub-01/dwi/notes.txt").read_text() == (out / "group.csv").read_text() == "mine"
