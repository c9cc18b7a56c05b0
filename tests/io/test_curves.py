import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivim_bnnet import InputError
from ivim_bnnet.io.tables.curves import read_curves

BVALS = [0, 10, 50, 200, 800]
SIGNALS = [[100.5, 92, 80.25, 61, 33], [1200, 1150.5, 1020, 700, 210]]
COLUMNS = "b,liver,kidney\n0,100.5,1200\n10,92,1150.5\n50,80.25,1020\n200,61,700\n800,33,210\n"
ROWS = "name,0,10,50,200,800\nliver,100.5,92,80.25,61,33\nkidney,1200,1150.5,1020,700,210\n"

B_IN_THE_MIDDLE = ",liver,b-value,kidney\n" + "".join(
    f"{i},{SIGNALS[0][i]},{b},{SIGNALS[1][i]}\n" for i, b in enumerate(BVALS)
)

SAVED_AS = {
    "plain": str,
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", "   "),
    "padded": lambda text: text.replace(",", " , "),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted commas": lambda text: (
        '"' + text.replace(",", '","').replace(".", ",").replace("\n", '"\n"')[:-1]
    ),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "empty rows": lambda text: "\n,,\n" + text.replace("\n", "\n\n") + ",,,\n",
    "empty columns": lambda text: "," + text.replace("\n", ",,\n,")[:-1],
    "title": lambda text: "Study 12\nMean signals,,\n\n" + text,
    "title of two cells": lambda text: "Exported,2024\n" + text,
    "note below": lambda text: text + "\nMeans of 40 voxels\n",
    "comment": lambda text: "# 1,2,3\n" + text,
    "separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "thousands": lambda text: text.replace("1200", '"1,200"').replace("1150.5", '"1,150.5"'),
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "curves.csv").write_bytes(text.encode())
        return read_curves(tmp_path / "curves.csv")

    return read


@pytest.mark.parametrize("table", [COLUMNS, ROWS], ids=["columns", "rows"])
@pytest.mark.parametrize("way", SAVED_AS)
def test_tables_as_spreadsheets_save_them(read, table, way):
    curves = read(SAVED_AS[way](table))
    assert curves.names == ["liver", "kidney"]
    assert curves.bvals.tolist() == BVALS
    assert curves.signals.tolist() == SIGNALS


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (COLUMNS.replace("b,liver,kidney\n", ""), ["1", "2"]),
        (COLUMNS.replace("liver,kidney", "101,102"), ["101", "102"]),
        (COLUMNS.replace("liver,kidney", "B1,B2"), ["B1", "B2"]),
        (COLUMNS.replace("y\n", "y\ns/mm²,a.u.,[-]\n"), ["liver", "kidney"]),
        (COLUMNS.replace("y\n", "y,remark\n").replace("700", "700,ok"), ["liver", "kidney"]),
        (B_IN_THE_MIDDLE, ["liver", "kidney"]),
        (COLUMNS.replace("b,", ","), ["liver", "kidney"]),
        (ROWS.replace("liver", "101").replace("kidney", "102"), ["101", "102"]),
        (ROWS.replace("name,", "").replace("liver,", "").replace("kidney,", ""), ["1", "2"]),
        (ROWS.replace("name,0,10,50,200,800", "roi,b0,b=10,B_50,b 200,b800"), ["liver", "kidney"]),
        (
            ROWS.replace("name", "id,roi").replace("\nl", "\n7,l").replace("\nk", "\n7,k"),
            ["7 liver", "7 kidney"],
        ),
    ],
)
def test_the_b_values_are_found_on_either_edge(read, text, names):
    curves = read(text)
    assert (curves.names, curves.bvals.tolist(), curves.signals.tolist()) == (names, BVALS, SIGNALS)


@given(st.integers(1, 30), st.floats(0, 5), st.booleans(), st.randoms())
def test_bare_numbers_are_read_right_or_refused(tmp_path_factory, count, size, in_rows, random):
    rng = np.random.default_rng(random.getrandbits(32))
    bvals = np.array([0, 10, 20, 50, 100, 200, 400, 800.0])
    signals = 10**size * rng.uniform(0.5, 2, (count, 1)) * np.exp(-bvals * 2e-3)
    path = tmp_path_factory.mktemp("table") / "bare.csv"
    table = np.vstack([bvals, signals])
    np.savetxt(path, table if in_rows else table.T, delimiter=",")
    try:
        curves = read_curves(path)
    except InputError as error:
        assert "Both the first row and the first column" in str(error) and count < 6
    else:
        np.testing.assert_array_equal(curves.signals, signals)


def test_missing_cells_are_nan(read):
    curves = read(COLUMNS.replace("80.25", "").replace("700", "NA"))
    assert np.argwhere(np.isnan(curves.signals)).tolist() == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no table of numbers"),
        ("0 10 50 200 800", "No b-values"),
        (COLUMNS.replace("80.25", "8o"), "'liver' holds '8o' at b = 50"),
        (ROWS.replace("800", "800,ADC"), "'ADC'"),
        (ROWS.replace("name,0", "name,n/a"), "Among the b-values is 'n/a'"),
        ("liver,kidney\n100,1200\n92,1150\n80,1020\n61,700\n", "signals rise"),
        (COLUMNS + "mean,73,856\n", "'mean'"),
        (COLUMNS.replace("80.25", '"80,25"'), "mix points"),
        (ROWS.replace("0,10,50,200,800", "0,0.01,0.05,0.2,0.8"), "ms/µm²"),
    ],
)
def test_refusals(read, text, cause):
    with pytest.raises(InputError, match=rf"curves\.csv: .*{cause}"):
        read(text)
