import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivim_bnnet.io.tables.spreadsheet import write_table


def read(path, **dialect):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **dialect))


def test_numbers_stay_numbers_and_gaps_are_empty(tmp_path):
    rows = [
        {"region": "Leber, süd", "voxels": np.int64(12345678), "low": np.float32(-0.00125)},
        {"region": None, "low": np.nan, "note": "late"},
    ]
    write_table(tmp_path / "t.csv", rows)
    assert read(tmp_path / "t.csv") == [
        ["region", "voxels", "low", "note"],
        ["Leber, süd", "12345678", "-0.00125", ""],
        ["", "", "", "late"],
    ]


@pytest.mark.parametrize("name", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "  =1"])
def test_formulas_become_text_in_cells_and_header(tmp_path, name):
    write_table(tmp_path / "t.csv", [{name: name}])
    assert read(tmp_path / "t.csv") == [[f"'{name}"], [f"'{name}"]]


@given(st.text('=+-@;,"\t\r\n a1', max_size=12), st.sampled_from(",;\t"))
def test_no_cell_is_a_formula_whatever_the_separator(tmp_path_factory, name, separator):
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    write_table(path, [{"voxels": 1, "region": name}, {"voxels": 2, "region": f"a;={name}"}])
    cells = [cell for row in read(path, delimiter=separator) for cell in row]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
