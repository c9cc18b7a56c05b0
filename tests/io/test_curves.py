import numpy as np
import openpyxl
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


def numbered(text, heading):
    header, *rows = text.splitlines()
    return "\n".join([heading + header, *(f"{i},{row}" for i, row in enumerate(rows, 1))])


def long(header, row, by_b=False):
    cells = [
        {"i": i, "name": name, "first": "" if b else name, "b": b, "s": s}
        for i, name in enumerate(["liver", "kidney"])
        for b, s in zip(BVALS, SIGNALS[i], strict=True)
    ]
    cells.sort(key=lambda cell: cell["b" if by_b else "i"])
    return "\n".join([header, *(row.format(**cell) for cell in cells)])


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
    def read(text, encoding="utf-8"):
        (tmp_path / "curves.csv").write_bytes(text.encode(encoding))
        return read_curves(tmp_path / "curves.csv")

    return read


@pytest.mark.parametrize("table", [COLUMNS, ROWS], ids=["columns", "rows"])
@pytest.mark.parametrize("way", SAVED_AS)
def test_tables_as_spreadsheets_save_them(read, table, way):
    curves = read(SAVED_AS[way](table))
    assert list(curves.names) == ["liver", "kidney"]
    assert curves.acquisition.bvals.tolist() == BVALS
    assert curves.data.tolist() == SIGNALS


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
        (COLUMNS.replace("b,", ""), ["liver", "kidney"]),
        (COLUMNS.replace("b,", "weighting,"), ["liver", "kidney"]),
        (COLUMNS.replace("liver,kidney", "A,B"), ["A", "B"]),
        (COLUMNS.replace("liver,kidney", "#1,#2"), ["#1", "#2"]),
        (COLUMNS.replace("liver,kidney", "ROI,ROI"), ["ROI (1)", "ROI (2)"]),
        (COLUMNS.replace("b,liver,kidney", "weighting,B,C"), ["B", "C"]),
        (ROWS.replace("kidney", "B"), ["liver", "B"]),
        (COLUMNS.replace("y\n", "y\n# by JS, twice\n") + "# end, here", ["liver", "kidney"]),
        ("Region,liver,kidney\nb,,\n" + COLUMNS.partition("\n")[2], ["liver", "kidney"]),
        ("#" + COLUMNS, ["liver", "kidney"]),
        ("# " + COLUMNS.replace(",", " "), ["liver", "kidney"]),
        (numbered(COLUMNS, "Nr,").replace("b,", "b-Wert,"), ["liver", "kidney"]),
        (numbered(COLUMNS, "Messung,").replace("b,", "Wichtung,"), ["liver", "kidney"]),
        (numbered(COLUMNS, '"",'), ["liver", "kidney"]),
        (numbered(COLUMNS, ""), ["liver", "kidney"]),
        (numbered(COLUMNS, "").replace(",", " "), ["liver", "kidney"]),
        (numbered(ROWS, ","), ["liver", "kidney"]),
        (numbered(ROWS, "Unnamed: 0,"), ["liver", "kidney"]),
        (",0,1,2,3,4\n" + ROWS.replace("name", "b"), ["liver", "kidney"]),
        (ROWS.replace("name,", ""), ["liver", "kidney"]),
        (ROWS.replace("name,0,10,50,200,800", "roi,X0,X10,X50,X200,X800"), ["liver", "kidney"]),
        (ROWS.replace("liver", "#1").replace("kidney", "# 2 left"), ["#1", "# 2 left"]),
        (long("b,signal,region", "{b},{s},{name}"), ["liver", "kidney"]),
        (long("b,signal,region", "{b},{s},{name}", by_b=True), ["liver", "kidney"]),
        (long("Stelle,b,Wert", "{name},{b},{s}"), ["liver", "kidney"]),
        (long("Tier,b,Wert", "{i}7,{b},{s}"), ["07", "17"]),
        (long("subject,roi,age,b,mean,sd", "1,{name},5{i},{b},{s},3"), ["1 liver", "1 kidney"]),
        (numbered(long("label,b,signal", "{i},{b},{s}"), ","), ["0", "1"]),
        (long("roi,b,signal", "{first},{b},{s}"), ["liver", "kidney"]),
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
    assert list(curves.names) == names
    assert (curves.acquisition.bvals.tolist(), curves.data.tolist()) == (BVALS, SIGNALS)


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
        np.testing.assert_array_equal(curves.data, signals)


@pytest.mark.parametrize(("grouped", "mark"), [("1,000", "."), ("1.000", ","), ("1 000", ",")])
def test_the_signals_show_what_a_mark_in_a_b_value_is(read, grouped, mark):
    for table in (COLUMNS, ROWS):
        curves = read(table.replace(",", ";").replace(".", mark).replace("800", grouped))
        assert curves.acquisition.bvals[-1] == 1000 and curves.data.tolist() == SIGNALS


def test_missing_cells_are_nan(read):
    curves = read(COLUMNS.replace("80.25", "").replace("700", "NA"))
    assert np.argwhere(np.isnan(curves.data)).tolist() == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no table of numbers"),
        ("0 10 50 200 800", "No b-values"),
        (COLUMNS.replace("80.25", "8o"), "'liver' holds '8o' at b = 50"),
        (ROWS.replace("800", "800,ADC").replace("33", "33,1.1"), "'ADC'"),
        (ROWS.replace("name,0", "name,n/a"), "Among the b-values is 'n/a'"),
        ("liver,kidney\n100,1200\n92,1150\n80,1020\n61,700\n", "signals rise"),
        (COLUMNS + "mean,73,856\n", "'mean'"),
        (COLUMNS.replace("80.25", '"80,25"'), "mix points"),
        (ROWS.replace("0,10,50,200,800", "0,0.01,0.05,0.2,0.8"), "ms/µm²"),
        (COLUMNS.replace("\n50,", "\n,"), "an empty cell .*has a signal"),
        (COLUMNS.replace("\n50,", "\nnan,"), "'nan' .*has a signal"),
        (COLUMNS.replace("\n0,", "\nnan,"), "'nan' .*has a signal"),
        (COLUMNS.replace(",kidney", ""), "header in line 1 has 2 cells"),
        (COLUMNS.replace("80.25", "80,25"), "no heading"),
        (COLUMNS.replace("80.25,", "").replace(",", " "), "Line 4 has 2 cells"),
        (COLUMNS.replace("kidney", '"kidney'), "quotation mark"),
        (COLUMNS + "spleen\n" + COLUMNS, "'spleen'"),
        ("b,b,liver\n0,0,9\n50,60,7\n800,700,2", "unclear which curves"),
        ("x,liver,x,kidney\n0,9,0,8\n50,7,60,6\n200,5,300,3\n800,2,700,1", "rises as b-values"),
        ("b,liver\n800,9\n200,7\n50,5\n0,2", "wrong order"),
        (long("roi,b,S", "{name},{b},{s}").replace("liver", "Liver", 1), "'Liver' has fewer"),
        (long("roi,b,S", "{name},{b},{s}").replace(",0,", ",NA,", 1), "'NA' .*has a signal"),
    ],
)
def test_refusals(read, text, cause):
    with pytest.raises(InputError, match=rf"curves\.csv: .*{cause}"):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_no_letter_is_lost(read, encoding):
    assert read(COLUMNS.replace("liver,kidney", "Läsion,Lösion"), encoding).names == (
        "Läsion",
        "Lösion",
    )


@pytest.mark.parametrize(
    "text",
    [
        "b,liver,b,kidney\n0,9,0,8\n50,7,100,6\n800,2,800,1\n,,900,0.5",
        "liver,b,kidney,b.1\n9,0,8,0\n7,50,6,100\n2,800,1,800\n,,0.5,900",
        "roi,b,S\nliver,0,9\nliver,50,7\nliver,800,2\n"
        "kidney,0,8\nkidney,100,6\nkidney,800,1\nkidney,900,0.5",
    ],
)
def test_curves_keep_their_own_b_values(read, text):
    curves = read(text)
    assert curves.names == ("liver", "kidney")
    assert curves.acquisition.bvals.tolist() == [0, 50, 800, 100, 900]
    wanted = [[9, 7, 2, np.nan, np.nan], [8, np.nan, 1, 6, 0.5]]
    np.testing.assert_array_equal(curves.data, wanted)
    assert "Empty" not in curves.notes[0]


@pytest.mark.parametrize("in_rows", [False, True])
def test_headings_name_other_settings(read, in_rows):
    table = np.array(
        [["b", "TE (ms)", "NEX", "cval", "liver"], [0, 60, 1, 0, 9], [0, 90, 2, 0, 5]]
        + [[800, 60, 4, 1.5, 3]]
    )
    curves = read("\n".join(map(",".join, table.T if in_rows else table)))
    known = {name: values.tolist() for name, values in curves.acquisition.columns.items()}
    assert known == {
        "bvals": [0, 0, 800],
        "averages": [1, 2, 4],
        "te": [60, 90, 60],
        "cvals": [0, 0, 1.5],
    }
    assert curves.data.tolist() == [[9, 5, 3]]


def test_the_note_accounts_for_what_is_not_fitted(read):
    text = "Study 12\nb;liver;liver SD;spleen\n0;9;1;\n# 20;1;1;1\n50;7;1;\n800;2;1;\nby JS"
    curves = read(text)
    assert curves.names == ("liver", "spleen") and np.isnan(curves.data[1]).all()
    for said in ("semicolons", "2 curves at 3 b-values", "'liver SD'", "samples: 3", ": 1, 4, 7."):
        assert said in curves.notes[0]


def test_workbooks(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "curves.xlsx"
    book.active.append(["Read me"])
    sheet = book.create_sheet("data")
    for row in [["b", "liver"], [0, 1200], [50, 1.234], [800, None]]:
        sheet.append([None, *row])
    book.save(path)
    curves = read_curves(path)
    np.testing.assert_array_equal(curves.data, [[1200, 1.234, np.nan]])
    assert curves.names == ("liver",) and "sheet 2 of 2" in curves.notes[0]
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="both hold a table"):
        read_curves(path)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match="curves.xlsx: This cannot be read as an Excel"):
        read_curves(path)
