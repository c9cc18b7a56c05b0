from itertools import permutations

import pytest

from ivim_bnnet import InputError
from ivim_bnnet.io.tables.names import read_names
from ivim_bnnet.io.tables.reader import read_records

WANTED = {2: "liver", 3: "#1 Läsion", 1: "pancreas"}


@pytest.fixture
def saved(tmp_path):
    def saved(text, encoding="utf-8"):
        (tmp_path / "names.csv").write_bytes(text.encode(encoding))
        return tmp_path / "names.csv"

    return saved


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        '"","roi","tissue"\n"1",2,"liver"\n"2",3,"#1 Läsion"\n"3",1,"pancreas"',
        '"Nummer" "Gewebe"\n"1" 2 "liver"\n"2" 3 "#1 Läsion"\n"3" 1 "pancreas"',
        "Wert\tGewebe\n1\t2\tliver\n2\t3\t#1 Läsion\n3\t1\tpancreas",
        ",Wert,Gewebe\n0,2,liver\n5,3,#1 Läsion\n9,1,pancreas",
        "Unnamed: 0,name,label\n0,liver,2\n1,#1 Läsion,3\n2,pancreas,1",
        "Nr;Label;Name\n1;2;liver\n2;3;#1 Läsion\n3;1;pancreas",
        "# drawn in 2024\nliver,2\n#1 Läsion,3\npancreas,1",
        "Study,12\nlabel,name\n2,liver\n#4,spleen\n3,#1 Läsion\n1,pancreas\nby JS",
        "label,name\n[-],\n2.0e+00,liver\n3e0,#1 Läsion\n1,pancreas",
        "2 = liver\n3 = #1 Läsion\n1 = pancreas",
    ],
)
def test_labels_are_never_taken_from_row_numbers(saved, text, encoding):
    assert read_names(saved(text, encoding)) == WANTED


def test_dseg_columns_come_in_any_order(saved):
    columns = [
        ["index", *map(str, WANTED)],
        ["name", *WANTED.values()],
        ["abbreviation", "LI", "LE", "PA"],
        ["color", "#ff0000", "#00ff00", "#0000ff"],
        ["mapping", "1", "2", "3"],
    ]
    for order in permutations(columns):
        text = "\n".join(map("\t".join, zip(*order, strict=True)))
        assert read_names(saved(text)) == WANTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,liver\n2,3,kidney\n3,1,pancreas", "Columns 1 and 2 could both"),
        ("index,roi,name\n0,2,liver\n1,3,kidney", "Columns 1 and 2 could both"),
        ("Nr;Wert;Gewebe\n1;2;liver\n2;3;kidney", "Columns 1 and 2 could both"),
        ("label,name\n#N/A,liver\n2,kidney\n3,spleen", "'#N/A' is no label"),
        ("1,liver\n2a,kidney\n3,spleen", "line 2, '2a' is no label"),
        ("label,name\n1,liver\n2,kidney\n2.5,spleen", "line 4, '2.5' is no label"),
    ],
)
def test_doubtful_tables_are_refused(saved, text, cause):
    with pytest.raises(InputError, match=f"names.csv: .*{cause}"):
        read_names(saved(text))


@pytest.mark.parametrize("delimiter", "\t,;")
def test_records_keep_their_text(saved, delimiter):
    text = "Cohort 2\nparticipant_id|group|age\nsub-01|early stage|007\nsub-02|n/a\n"
    assert read_records(saved(text.replace("|", delimiter))) == [
        {"participant_id": "sub-01", "group": "early stage", "age": "007"},
        {"participant_id": "sub-02", "group": "n/a", "age": ""},
    ]
