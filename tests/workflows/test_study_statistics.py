import shutil

import numpy as np
import pytest
from scipy import stats

from ivim_bnnet import PUBLISHED_BVALS
from tests.workflows.study_data import LEFT, add_scan, group_rows, make_study, save, study

# D in 10⁻³ mm²/s by subject, at the visits pre and post. The last has only one.
TRUTH = {"01": (1.0, 1.1), "02": (1.1, 1.3), "03": (1.4, 1.45), "04": (1.6, 1.8), "05": (1.5,)}
TABLE = (
    "participant_id\tgroup\tage\nsub-01\tcontrol\t31\nsub-02\tControl \t45\nsub-03\tcirrhosis\t52\n"
)
TABLE += "sub-04\tcirrhosis\t60\nsub-05\tn/a\t33\nsub-99\tother\t70\n"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    root = tmp_path_factory.mktemp("statistics")
    (root / "bids é").mkdir()
    bids, out = make_study(root, 0)
    for subject, values in TRUTH.items():
        save(root / f"drawn/sub-{subject}/sub-{subject}_label-liver_mask.nii.gz", LEFT)
        for session, d in zip(("pre", "post"), values, strict=False):
            add_scan(bids, f"sub-{subject}_ses-{session}", d * 1e-3)
    assert study(bids, out, "--derivatives", root / "drawn", "--no-report") == 0
    return root


@pytest.fixture
def folders(fitted, tmp_path):
    root = shutil.copytree(fitted, tmp_path / "copy")
    (root / "bids é/participants.tsv").write_text(TABLE)
    return root / "bids é", root / "out"


def row_of_d(out, name):
    (row,) = (row for row in group_rows(out, name) if row["parameter"] == "D")
    return row


def numbers(row, *keys):
    return [float(row[key]) for key in keys]


def test_repeatability_and_groups_count_subjects(folders, capsys):
    bids, out = folders
    assert study(bids, out, "--contrast", "group", level="group") == 0
    assert "without a group: sub-05_ses-pre" in capsys.readouterr().err
    pairs = np.array(list(TRUTH.values())[:4]) * 1e-3
    row = row_of_d(out, "repeatability.csv")
    assert (row["region"], row["subjects"], row["scans"]) == ("liver", "4", "8")
    within, between = pairs.var(axis=1, ddof=1), 2 * pairs.mean(axis=1).var(ddof=1)
    wcv = np.sqrt(np.mean(within / pairs.mean(axis=1) ** 2))
    icc = (between - within.mean()) / (between + within.mean())
    assert numbers(row, "wcv", "icc", "bias") == pytest.approx([wcv, icc, 0.1375e-3], rel=0.02)

    row = row_of_d(out, "contrasts.csv")
    assert (row["first"], row["second"], row["subjects_first"]) == ("control", "cirrhosis", "2")
    test = stats.ttest_ind(pairs[2:].mean(axis=1), pairs[:2].mean(axis=1), equal_var=False)
    expected = [0.4375e-3, *test.confidence_interval()]
    assert numbers(row, "estimate", "low", "high") == pytest.approx(expected, rel=0.02)
    assert study(bids, out, level="group") == 0
    assert not (out / "contrasts.csv").exists()


@pytest.mark.parametrize("column", ["session", "treated"])
def test_visits_are_compared_as_pairs(folders, column):
    bids, out = folders
    for subject in TRUTH:
        table = "session_id\ttreated\nses-pre\tno\nses-post\tyes\n"
        (bids / f"sub-{subject}/sub-{subject}_sessions.tsv").write_text(table)
    assert study(bids, out, "--contrast", column, "--no-report", level="group") == 0
    row = row_of_d(out, "contrasts.csv")
    reach = stats.t.ppf(0.975, 3) * np.std([0.1, 0.2, 0.05, 0.2], ddof=1) / 2
    expected = (0.1375 + np.array([0, -reach, reach])) * 1e-3
    assert numbers(row, "estimate", "low", "high") == pytest.approx(expected, abs=4e-6)
    assert (row["subjects_first"], row["note"]) == ("4", "subjects without both, left out: 1")


def test_the_groups_changes_are_compared_and_adjusted(folders):
    bids, out = folders
    options = "--contrast", "group", "--change", "pre", "ses-post"
    assert study(bids, out, *options, level="group") == 0
    row, changes = row_of_d(out, "contrasts.csv"), np.array([0.1, 0.2, 0.05, 0.2]) * 1e-3
    test = stats.ttest_ind(changes[2:], changes[:2], equal_var=False)
    assert numbers(row, "mean_first", "estimate") == pytest.approx([0.15e-3, -0.025e-3], abs=3e-6)
    assert (
        float(row["p"]) == pytest.approx(test.pvalue, abs=0.03)
        and row["change"] == "ses-pre to ses-post"
    )
    assert float(row["p"]) <= float(row["p_fdr"]) <= float(row["p_holm"])

    assert study(bids, out, *options, "--covariates", "Age", "--no-report", level="group") == 0
    row, design = row_of_d(out, "contrasts.csv"), [[0, 1, 31], [0, 1, 45], [1, 1, 52], [1, 1, 60]]
    assert float(row["estimate"]) == pytest.approx(np.linalg.lstsq(design, changes)[0][0], abs=6e-6)
    assert (row["test"], row["covariates"]) == ("ANCOVA", "Age (a number)")

    assert study(bids, out, "--change", "post", "pre", "--no-report", level="group") == 0
    assert float(row_of_d(out, "contrasts.csv")["estimate"]) == pytest.approx(-0.1375e-3, abs=4e-6)


SITES = "participant_id\tgroup\tsite\tage\tweight\n" + "".join(
    f"sub-0{i}\t{group}\t{site}\t{age}\t{weight}\n"
    for i, group, site, age, weight in zip(
        "1234", "aabb", "1122", (31, 45, 52, "n/a"), (70, 80, 95, 60), strict=True
    )
)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--contrast group --covariates sex", "Choose from: group, site"),
        ("--contrast group --covariates age", "missing for sub-04"),
        ("--contrast group --covariates site", "follows from site"),
        ("--contrast group --covariates weight participant_id", "neither a column"),
        ("--contrast session --covariates weight", "separate groups"),
        ("--covariates weight", "Add --contrast"),
        ("--change pre later", "which are pre, post"),
        ("--change pre post --participant-label 04 05", "two subjects or more"),
    ],
)
def test_a_design_that_cannot_be_fitted_is_refused(folders, capsys, options, message):
    bids, out = folders
    (bids / "participants.tsv").write_text(SITES)
    assert study(bids, out, *options.split(), level="group") == 2
    assert message in capsys.readouterr().err and not (out / "group.csv").exists()


def test_a_site_or_protocol_that_goes_with_the_contrast_is_named(folders, capsys):
    bids, out = folders
    (bids / "participants.tsv").write_text(SITES)
    other = PUBLISHED_BVALS * 1.25
    for session in ("pre", "post"):
        path = add_scan(bids, f"sub-01_ses-{session}", 1e-3, other)
        np.savetxt(path.with_name(path.name.replace(".nii.gz", ".bval")), other[None])
    assert study(bids, out, "--derivatives", bids.with_name("drawn"), "--no-report") == 0
    assert study(bids, out, "--contrast", "group", "--no-report", level="group") == 0
    said = capsys.readouterr().err
    assert "The site goes with group" in said and "The protocol goes with group" in said
    protocols = {row["participant_id"]: row["protocol"] for row in group_rows(out)}
    assert protocols["sub-01"] != protocols["sub-02"] == protocols["sub-03"]


def test_another_acquisition_is_no_repeat(tmp_path):
    bids, out = make_study(tmp_path, 1)
    add_scan(bids, "sub-01_acq-triggered", 1e-3)
    assert study(bids, out) == study(bids, out, level="group") == 0
    assert not (out / "repeatability.csv").exists()
    page = (out / "sub-01/dwi/sub-01_model-ivim_report.html").read_text("utf-8")
    assert 'href="../../group.html"' in page


@pytest.mark.parametrize(
    ("column", "table", "message"),
    [
        ("sex", TABLE, "Choose from: group, age, session"),
        ("age", TABLE, "No two subjects share"),
        ("group", TABLE + "sub-01\tcirrhosis\t31\n", "sub-01 is listed twice"),
        ("group", TABLE.replace("participant_id", "id"), "no column participant_id"),
        ("group", TABLE.replace("cirrhosis", "n/a"), "finished scans 1: control"),
    ],
    ids=["unknown", "continuous", "twice", "no identifier", "one group"],
)
def test_a_contrast_that_cannot_be_made_is_refused(folders, capsys, column, table, message):
    bids, out = folders
    (bids / "participants.tsv").write_text(table)
    assert study(bids, out, "--contrast", column, level="group") == 2
    assert message in capsys.readouterr().err
    assert not (out / "group.csv").exists()
