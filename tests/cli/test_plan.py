import math

import pytest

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
