import pytest

from ivim_bnnet.analysis.contrasts import contrast_rows
from ivim_bnnet.analysis.study import Contrast, Visit, gather, repeatability_rows


def series_of(scans):
    """`scans` holds f by name, or a tuple of f and other cells of its row."""
    visits = [Visit(name, dict(pair.split("-") for pair in name.split("_"))) for name in scans]
    fixed = {"model": "biexp", "verdict": "usable", "region": "liver", "parameter": "f"}
    cells = (x if isinstance(x, tuple) else (x, {}) for x in scans.values())
    rows = [
        {"scan": n, "estimate": f} | fixed | more for n, (f, more) in zip(scans, cells, strict=True)
    ]
    return gather(rows, visits)


def test_what_is_not_a_measurement_stays_out_of_the_statistics():
    scans = {
        "sub-1_ses-10": 0.3,
        "sub-1_ses-2": 0.1,
        "sub-2_ses-1": (0.0, {"note": "at a bound"}),
        "sub-2_ses-2": 0.1,
        "sub-2_ses-3": (1.0, {"note": "not determined: the interval spans the bounds"}),
        "sub-3_ses-1": 0.2,
        "sub-3_ses-2": (0.9, {"verdict": "unusable"}),
    }
    ((_, row),) = repeatability_rows(series_of(scans))
    assert (row["subjects"], row["scans"]) == (2, 4)
    assert (row["bias"], row["wsd"] ** 2) == pytest.approx((0.15, 0.0125))
    assert "left out: 2" in row["note"] and "included: 1" in row["note"]


def test_many_runs_of_one_subject_weigh_no_more_and_sites_stay_together():
    scans = {f"sub-1_acq-ge_run-{run}": 0.1 for run in range(5)}
    scans |= {"sub-2_acq-ge": 0.3, "sub-3_acq-philips": 0.4, "sub-4_acq-philips": 0.6}
    scans |= {"sub-5_acq-ge": 0.9}
    labels = {name: "aabbc"[int(name[4]) - 1] for name in scans}
    rows = [row for _, row in contrast_rows(series_of(scans), Contrast("g", [*"abc"], labels))]
    assert [row["estimate"] for row in rows] == pytest.approx([0.3, 0.7, 0.4])
    assert [row["subjects_first"] for row in rows] == [2, 2, 2]
    assert ["too few subjects" in row["note"] for row in rows] == [False, True, True]


def test_two_protocols_of_each_subject_are_compared_as_pairs_and_repeated_apart():
    scans = {
        f"sub-{i}_acq-{acq}_run-{run}": 0.1 * i + step + 0.01 * run
        for i in (1, 2, 3)
        for acq, step in (("a", 0), ("b", 0.05))
        for run in (1, 2)
    }
    series = series_of(scans)
    repeats = {row["acq"]: row["bias"] for _, row in repeatability_rows(series)}
    assert repeats == pytest.approx({"a": 0.01, "b": 0.01})
    labels = {name: name.split("_")[1] for name in scans}
    ((_, row),) = contrast_rows(series, Contrast("acq", ["acq-a", "acq-b"], labels))
    assert (row["test"], row["low"]) == ("paired t", pytest.approx(0.05))
