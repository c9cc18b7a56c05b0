import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivim_bnnet import InputError
from ivim_bnnet.io.bvals import BVAL_SUFFIXES, beside, read_bvals, read_bvecs, read_gradients
from ivim_bnnet.io.lists import read_list

WANTED = [0, 10, 50, 100, 800]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "dwi.bval").write_bytes(text.encode(encoding))
        return read_bvals(tmp_path / "dwi.bval").tolist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        "0 10 50 100 800",
        "0\n10\n50\n100\n800\n",
        "0\t10\t50\t100\t800\t\n",
        "0,10,50,100,800",
        "0, 10, 50, 100, 800,",
        "0;10;50;100;800;;\n;;;;;;",
        "0,\n10,\n50,\n100,\n800\n",
        "0.0 1e1 5.0E+01 1e2 800.",
        "\ufeff0\r\n10\r\n\r\n50\r\n100\r\n800\r\n\r\n",
        "b-values\n0 10 50 100 800",
        "Liver protocol 2, 3 T, s/mm²\n\n0 10 50 100 800",
        "# 5 volumes\n0 10 50 100 800 # trace\n% end",
        "b = [0, 10, 50, 100, 800];",
        "bvals,0,10,50,100,800",
        "b (s/mm2) 0 10 50 100 800",
        '"0","10","50","100","800"',
        "0,0;10,0;50,0;100,0;800,0",
        "0,0\n10,0\n50,0\n100,0\n800,0",
        "1,0\n2,10\n3,50\n4,100\n5,800",
        '"","x"\n"1",0\n"2",10\n"3",50\n"4",100\n"5",800',
        ",0\n0,0.0\n1,10.0\n2,50.0\n3,100.0\n4,800.0",
        "averages;b-Wert\n1;0\n1;10\n2;50\n2;100\n4;800",
    ],
)
def test_every_spelling_gives_the_same_values(read, text):
    assert read(text) == WANTED


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("0 9,8 10,3 49 198", [0, 9.8, 10.3, 49, 198]),
        ("0 0.001 0.004 50 800", [0, 0.001, 0.004, 50, 800]),
        ("0.000 9.875 50.125 800.000", [0, 9.875, 50.125, 800]),
        ("0 10 20 30 40\n50 800", [0, 10, 20, 30, 40, 50, 800]),
        ("0.0 50.0 1,000.0", [0, 50, 1000]),
    ],
)
def test_values_are_kept_as_given(read, text, wanted):
    assert read(text) == wanted


@given(
    st.lists(st.floats(0, 3000).map(lambda b: round(b, 2)), min_size=5, max_size=40),
    st.sampled_from([" ", "  ", "\t", ",", ", ", ";", "\n", "\r\n"]),
    st.sampled_from(["{}", "{:.2f}", "{:.6e}"]),
)
def test_a_typed_list_is_read_back(values, separator, form):
    values = [*values, 800.0]
    assert read_bvals(separator.join(map(form.format, values))).tolist() == values


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 0 0 0", "trace"),
        ("0 -10 50 800", "negative"),
        ("0 1e7 5e7 8e8", "s/m²"),
        ("0 0.01 0.05 0.8", "ms/µm²"),
        ("0 1 0 0\n0 0 1 0\n0 0 0 1", r"\.bvec"),
        ("0 0 0\n0.6 0.8 0\n0 0 -1\n1 0 0", r"\.bvec"),
        ("1,0\n3,10\n2,50\n1,800.0", "table"),
        ("nan 0 10 50 800", "volume 0 .* is nan"),
        ("nan\n0\n10\n800", "volume 0 .* is nan"),
        ("b = 0, NaN, 50, 800", "volume 1 .* is nan"),
        ("0 10 nan 50\n100 200 400 600 800", "volume 2 .* is nan"),
        ("0 0 0 0\n1 0 0 nan\n0 1 0 800", "volume 1 .* is nan"),
        ("b\nNA\n10\n800", "Line 2 holds 'NA'"),
        ("0,10,,800", "nothing as value 3"),
        ("0 10 5O 60 70\n100 200 400 600 800", "Line 1 holds '5O'"),
        ("0; 50; 1 000", "thousands"),
        ("[directions=3]\nVector[0] = (1, 0, 0)", "Siemens.*dcm2niix"),
        ("# GE\n2\n1.000 0.000 0.000\n0.000 -1.000 0.000", "GE"),
        ('{"EchoTime": 0.06}', "JSON"),
        ("NRRD0005\nDWMRI_b-value:=800", "NRRD"),
        ("800 0 0 -1 0 0\n" * 7, "b-matrices"),
        ("##TITLE=acqp\n##$ACQ_size=( 2 )\n64 64", "Bruker"),
        ("VERSION: GRADIENT_WAVEFORM\n2 0.01 0 0 0 0 0 0", "Camino"),
        ("0 10 5O 800", "Line 1 holds '5O'"),
        ("0\n10\nnan\n800", "volume 2 .* is nan"),
        ("0 50 500 1,000", "thousands"),
        ("0, 50, 500, 1,000", "thousands"),
        ("0 50 500 1.000", "thousands"),
        ("", "no numbers"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, text, cause):
    with pytest.raises(InputError, match=rf"dwi\.bval: .*{cause}"):
        read(text)


def test_unreadable_files(read, tmp_path):
    with pytest.raises(InputError, match="not text"):
        read("0 10 800", "utf-16-le")
    with pytest.raises(InputError, match="limit"):
        read("0 " * 600_000)
    with pytest.raises(InputError, match="gone.bval: No such file"):
        read_bvals(str(tmp_path / "gone.bval"))


@pytest.mark.parametrize("name", ["a.1.bval", "a.1.bvals", "a.1.txt", "A.1.BVAL", "bvals"])
def test_the_file_beside_the_image(tmp_path, name):
    (tmp_path / "other.bval").touch()
    assert beside(tmp_path / "a.1.NII.GZ", *BVAL_SUFFIXES) is None
    (tmp_path / name).touch()
    assert beside(tmp_path / "a.1.NII.GZ", *BVAL_SUFFIXES).samefile(tmp_path / name)


def test_directions_in_rows_or_columns(tmp_path):
    directions = np.array([[np.nan] * 3, [1, 0, 0], [0, -0.6, 0.8], [0, 0.5, 0]])
    for layout in (directions, directions.T):
        np.savetxt(tmp_path / "dwi.bvec", layout)
        np.testing.assert_array_equal(read_bvecs(tmp_path / "dwi.bvec"), np.nan_to_num(directions))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_encodings(read, encoding):
    assert read("b in s/mm²\r\n0 10 50 100 800", encoding) == WANTED


DIRECTIONS = np.array([[0, 0, 0], [1, 0, 0], [0, -0.6, 0.8], [0, 0, 1], [0.6, 0.8, 0]])


def lines(*columns):
    return "\n".join(" ".join(f"{x:.9g}" for x in row) for row in np.column_stack(columns))


def stejskal_tanner():
    """With Δ = 30 ms and δ = 15 ms, 44.58 mT/m give b = 800."""
    strength = 0.044582 * np.sqrt(np.array(WANTED) / 800)
    return "VERSION: STEJSKALTANNER\n" + lines(DIRECTIONS, strength, [[0.03, 0.015, 0.06]] * 5)


GRADIENT_TABLES = {
    "MRtrix": "# command_history: mrinfo (version=3.0.4)\n" + lines(DIRECTIONS, WANTED),
    "MRtrix with nan": lines(DIRECTIONS, WANTED).replace("0 0 0 0", "-nan -nan -nan 0"),
    "in rows": lines(np.vstack([DIRECTIONS.T, WANTED])),
    "b first": lines(WANTED, DIRECTIONS),
    "headed": "b gx gy gz\n" + lines(WANTED, DIRECTIONS),
    "Camino in s/m²": "# six\nVERSION: BVECTOR\n" + lines(DIRECTIONS, 1e6 * np.array(WANTED)),
    "Camino gradients": stejskal_tanner(),
    "Bruker": "##TITLE=x\n##$PVM_DwBvalEach=( 2 )\n5 700\n##$PVM_DwEffBval=( 5 )\n0 10 50\n"
    "100 800\n$$ @vis= 1\n##$PVM_DwGradVec=( 5, 3 )\n@3*(0) "
    + lines(0.2 * DIRECTIONS[1:])
    + "\n##END=",
}


@pytest.mark.parametrize("name", GRADIENT_TABLES)
def test_gradient_tables_give_b_values_and_directions(tmp_path, name):
    (tmp_path / "table").write_text(GRADIENT_TABLES[name])
    gradients = read_gradients(tmp_path / "table")
    np.testing.assert_allclose(gradients.bvals, WANTED, rtol=1e-3)
    np.testing.assert_allclose(gradients.bvecs, DIRECTIONS, atol=1e-6)
    np.testing.assert_allclose(read_bvecs(tmp_path / "table"), DIRECTIONS, atol=1e-6)
    assert gradients.notes
    if name == "Camino gradients":
        assert gradients.te.tolist() == [60] * 5


def test_other_lists_are_typed_or_read(tmp_path):
    assert read_list("62.5", "te").tolist() == [62.5]
    assert read_list("1, 2 4", "averages").tolist() == [1, 2, 4]
    (tmp_path / "volumes.tsv").write_text("b\tTE (ms)\tcval\n0\t60\t0\n50\t80\t0,4\n")
    assert read_list(tmp_path / "volumes.tsv", "te").tolist() == [60, 80]
    assert read_list(tmp_path / "volumes.tsv", "cvals").tolist() == [0, 0.4]
    with pytest.raises(InputError, match="--te: .*volume 1 .* is nan"):
        read_list("60 nan 80", "te")
