import numpy as np
import pytest

from dctgpu import InputError
from dctgpu.formats.id_lists import load_ids
from dctgpu.formats.labels import read_label_table


@pytest.fixture
def write_table(tmp_path):
    def write(text):
        (tmp_path / "table").write_text(text)
        return tmp_path / "table"

    return write


@pytest.mark.parametrize(
    "text",
    [
        "id\tlabel\tname\na\tx.1\tP-loop fold\nb\ty\t\n",
        "Title\nsid,sccs,split,Label Name\na,x.1,train,P-loop fold\nb,y,val,\n",
        'id;name;label\na;"P-loop fold";x.1\nb;;y\n',
        "name,label,id\nP-loop fold,x.1,a\n,y,b\n",
        "id label name\na x.1 P-loop fold\nb y\n",
        ",id,label,name\n0,a,x.1,P-loop fold\n1,b,y,\n",
        "id\tlabel\tname\n\tx.1\tP-loop fold\na\tx.1\nid\tlabel\tname\nb\ty\n",
    ],
)
def test_names_come_from_a_column_that_is_headed_so(write_table, text):
    table = read_label_table(write_table(text))
    assert table.labels == {"a": "x.1", "b": "y"}
    assert table.names == {"x.1": "P-loop fold"}


@pytest.mark.parametrize("header", ["", "id\tsccs\tsplit\n"])
def test_another_third_column_gives_no_names(write_table, header):
    table = read_label_table(write_table(f"{header}a\tx.1\ttrain\n"))
    assert table.labels["a"] == "x.1"
    assert table.names == {}
    assert table.has_unheaded_column == (not header)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,x,one\nb,x,two\n", "line 3: x already has the name 'one'"),
        ("a,x,one\na,y,two\n", "line 3: a already has the label 'x'"),
        ("a,x,kinase, putative\n", "line 2: has more fields than line 1"),
    ],
)
def test_an_ambiguous_row_is_rejected(write_table, rows, message):
    with pytest.raises(InputError, match=message):
        read_label_table(write_table(f"id,label,name\n{rows}"))


def find_odd_ids(ids):
    return np.where(np.isin(ids, ["#7", "a;b,c"]), 0, -1)


def test_a_known_id_is_neither_a_comment_nor_several_fields(write_table):
    path = write_table("#7\n#8\na;b,c\nd,e\n")
    assert load_ids(path, "ids", find_odd_ids) == ["#7", "a;b,c", "d"]


def test_a_missing_value_is_no_label_and_no_name(write_table):
    table = read_label_table(write_table("id,label,name\na,NA,x\nb,#N/A,\nc,kinase,NA\n"))
    assert (table.labels, table.names) == ({"c": "kinase"}, {})


def test_ids_come_from_the_first_column_or_from_fasta_headers(write_table):
    path = write_table("# note\na\n\n>b kinase, putative\nc\t0.5\n'-1x\na\n")
    assert load_ids(path, "ids", find_odd_ids) == ["a", "b", "c", "-1x"]
    with pytest.raises(InputError, match="has no ids"):
        load_ids(write_table("\n"), "ids", find_odd_ids)
