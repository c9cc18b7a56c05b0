import math

import numpy as np
import pytest
from scipy import stats

import ivim_bnnet as ivim
from ivim_bnnet import Acquisition
from ivim_bnnet.analysis.planning.precision import protocol_precision
from ivim_bnnet.cli.main import main


def line(text, start):
    return next(line for line in text.splitlines() if line.startswith(start))


def test_prints_the_bound_for_the_volumes_that_a_fit_would_use(tmp_path, capsys):
    (tmp_path / "dwi.bval").write_text("0 800 2000")
    command = ["plan", "--bval", str(tmp_path / "dwi.bval"), "--snr", "40", "--model", "adc"]
    assert main([*command, "--noise", "gaussian", "--tissue", "D=0.0015"]) == 0
    out, err = capsys.readouterr()
    assert f"{math.sqrt(1 + math.exp(2.4)) / 800 / 40:.3g} (7.2%)" in line(out, "D ")
    assert "b = 2000" in err


def test_the_gain_is_that_of_the_printed_proposal(capsys):
    given = [0, 50, 100, 200, 400, 800]
    assert main(["plan", "--bval", str(given), "--snr", "30", "--optimise", "24"]) == 0
    out = capsys.readouterr().out
    proposed = [float(word) for word in line(out, "For a .bval").split(":")[1].split()]
    gain = protocol_precision(given, 30)["Dstar"] / protocol_precision(proposed, 30)["Dstar"]
    assert len(proposed) == 24 and gain > 2
    assert line(out, "Dstar").split()[-2:] == [f"{gain:.2f}×", f"{gain / 2:.2f}×"]


@pytest.mark.parametrize("typed", [["f=0.3,D*=0.08"], ["F", "=", "0.3;", "dstar=8e-2"]])
def test_tissue_can_be_typed_in_several_ways(capsys, typed):
    main(["plan", "--snr", "30", "--tissue", "f=0.3", "Dstar=0.08"])
    plain = capsys.readouterr().out
    assert main(["plan", "--snr", "30", "--tissue", *typed]) == 0
    assert capsys.readouterr().out == plain


@pytest.mark.parametrize(
    ("typed", "cause"),
    [("f=0,3", "decimal point"), ("liver", "NAME=VALUE"), ("f=0.1 f=0.2", "twice")],
)
def test_a_mistyped_tissue_exits_with_its_cause(capsys, typed, cause):
    assert main(["plan", "--snr", "30", "--tissue", typed]) == 2
    assert cause in capsys.readouterr().err


def test_a_proposal_names_the_echo_time_of_each_volume(capsys):
    bvals, te = [0, 20, 60, 200, 700] * 2, [50] * 5 + [90] * 5
    words = ["plan", "--model", "t2", "--bval", str(bvals), "--snr", "50", "--optimise", "20"]
    assert main(words) == 2 and "--te" in capsys.readouterr().err
    assert main([*words, "--te", *map(str, te), "--tissue", "t2=35"]) == 0
    out = capsys.readouterr().out
    proposed = Acquisition(line(out, "For a").split()[4:], te=line(out, "With --te").split()[2:])
    bound = protocol_precision(proposed, 50, model="t2", tissue={"T2": 35})["T2"]
    assert line(out, "T2 ").split()[5] == f"{bound:.3g}"


def test_a_tensor_is_planned_in_the_fields_own_terms(tmp_path, capsys):
    np.savetxt(tmp_path / "b.bvec", np.random.default_rng(0).uniform(-1, 1, (3, 104)))
    words = ["plan", "--model", "tensor", "--bvec", str(tmp_path / "b.bvec"), "--snr", "30"]
    assert main([*words, "--tissue", "FA=0.4"]) == 0
    out = capsys.readouterr().out
    assert line(out, "FA").split()[1] == "0.4" and "A1" not in out
    assert main([*words, "--tissue", "FA=40"]) == 2


def test_a_proposal_keeps_the_averages(capsys):
    printed = []
    for snr, more in (("20", ["--averages", "4"]), ("40", []), ("40", ["--averages", "1"])):
        assert main(["plan", "--snr", snr, "--noise", "gaussian", "--optimise", "12", *more]) == 0
        printed.append(capsys.readouterr().out)
    averaged, plain, one = printed
    assert plain == one
    line = "With --averages" + " 4" * 12 + "\n"
    assert line in averaged and averaged.replace("SNR 20", "SNR 40").replace(line, "") == plain


@pytest.mark.parametrize("change", [0.05, 0.12])
def test_the_subjects_that_are_planned_give_that_power(change):
    rng, within, between = np.random.default_rng(0), 0.06, 0.1
    counts = ivim.subjects_needed(change, within, between)

    def scans(count, std):
        return rng.normal(0, std, (4000, count))

    twice, once = 2**0.5 * within, np.hypot(within, between)
    tests = [
        stats.ttest_1samp(scans(counts.paired, twice) + change, 0, axis=1),
        stats.ttest_ind(
            scans(counts.groups, once) + change, scans(counts.groups, once), axis=1, equal_var=False
        ),
        stats.ttest_ind(
            scans(counts.changes, twice) + change,
            scans(counts.changes, twice),
            axis=1,
            equal_var=False,
        ),
    ]
    for test, count in zip(tests, counts, strict=True):
        assert 0.78 < np.mean(test.pvalue < 0.05) < 0.82 + 0.5 / count  # one subject is a step


def test_subjects_come_from_a_protocol_or_a_pilot(tmp_path, capsys):
    """R's power.t.test(power=0.9, delta=1) needs 22.02 in each group."""
    (tmp_path / "pilot.csv").write_text("Region;Parameter;wCV;ICC\nliver;D;0,06;0,64\n")
    change = ["plan", "--change", "10%", "--power", "0.9"]
    assert main([*change, "--pilot", str(tmp_path / "pilot.csv")]) == 0
    pilot = capsys.readouterr().out.splitlines()[-1].split()
    assert pilot[:3] == ["liver", "D", "6.0%"] and pilot[4] == "23"
    assert (
        main([*change, "--snr", "1e3", "--voxels", "99", "--day-to-day", "6", "--between", "8"])
        == 0
    )
    assert pilot[1:] in [line.split() for line in capsys.readouterr().out.splitlines()]
    assert main(["plan", "--snr", "30", "--between", "8"]) == main(["plan"]) == 2
