"""Pair lists and label tables."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dctgpu import InputError
from dctgpu.formats.labels import read_label_table
from dctgpu.formats.pair_lists import resolve_pairs
from dctgpu.formats.tables import write_tsv


@pytest.fixture(scope="module")
def write_table(tmp_path_factory):
    def write(text, encoding="utf-8"):
        path = tmp_path_factory.mktemp("table") / "table"
        path.write_bytes(text.encode(encoding))
        return path

    return write


def resolve_ids(path, known_ids):
    def find_ids(ids):
        return np.array([known_ids.index(name) if name in known_ids else -1 for name in ids])

    pairs = zip(*resolve_pairs(path, find_ids, find_ids, ("db", "db")), strict=True)
    return [(known_ids[query], known_ids[target]) for query, target in pairs]


@pytest.mark.parametrize("separator", ["\t", " ", "   ", ",", ", ", ";"])
@pytest.mark.parametrize(
    "text",
    [
        '\ufeff# a "comment\r\n\r\nx|1_y_more\r\n__\r\n#y_2\r\n"2"_"y"\r\n',
        "My pairs\n\nid1_id2\nx|1_y\nid1_id2\n2_y\n",
        "_query_target\n_x|1_y\n_2_y\n",
        '""_"query"_"target"\n"1"_"x|1"_"y"\n"2"_"2"_"y"\n',
        '"V1"_"V2"\n"1"_"x|1"_"y"\n"2"_"2"_"y"\n',
        "rank_target_query\n1_y_x|1\n2_y_2\n",
    ],
    ids=["comments", "title", "empty_column", "write_csv", "write_table", "named_columns"],
)
def test_pair_lists_in_common_layouts(write_table, caplog, separator, text):
    path = write_table(text.replace("_", separator))
    assert resolve_ids(path, ["x|1", "y", "1", "2"]) == [("x|1", "y"), ("2", "y")]
    assert not caplog.messages


def test_an_unknown_id_that_resembles_a_heading_is_reported(write_table, caplog):
    assert resolve_ids(write_table("seq9 seq1\nseq1 seq2\n"), ["seq1", "seq2"]) == [
        ("seq1", "seq2")
    ]
    assert "line 1: 'seq9' is not in db" in caplog.text


def assert_round_trip(path, ids, columns):
    values = {"query": ids, "target": ids[::-1], "score": [0.5] * len(ids)}
    values["query_description"] = ['"a" b', ""] * len(ids)
    with open(path, "wb") as file:
        write_tsv([pa.table({name: values[name][: len(ids)] for name in columns})], file)
    assert resolve_ids(path, ids) == list(zip(ids, ids[::-1], strict=True))


@pytest.mark.parametrize(
    "columns", [("query", "target", "score"), ("query_description", "target", "query")]
)
def test_dctgpu_tables_read_back_with_every_id(write_table, caplog, columns):
    ids = ["#1", "=a", "-1", "+", "@b", '"c"', '"', '5"', "'d", "'=e", ",f", ";", "query", "target"]
    assert_round_trip(write_table(""), ids, columns)
    assert not caplog.messages


@given(st.lists(st.text('"#=-,;a1é', min_size=1, max_size=4), min_size=1, unique=True))
def test_dctgpu_tables_read_back_with_random_ids(write_table, ids):
    assert_round_trip(write_table(""), ids, ("query", "target"))


def test_an_id_that_is_also_an_escaped_id_is_rejected(write_table):
    with pytest.raises(InputError, match="also the escaped form"):
        resolve_ids(write_table("'=a\tb\n"), ["'=a", "=a", "b"])


def test_labels_may_hold_other_separators(write_table):
    text = 'a\tkinase, putative\tx\nb,"kinase, putative"\nc kinase, putative\nd,,x\n'
    assert read_label_table(write_table(text)).labels == dict.fromkeys("abc", "kinase, putative")


@pytest.mark.parametrize("separator", ["\t", ",", ";", " "])
def test_labels_keep_their_quotes_and_lines(write_table, separator):
    text = 'a_"putative" kinase\nb_3" end\nc_"a ""long""\n\nlabel"\nd_ß-barrel\n'
    assert read_label_table(write_table(text.replace("_", separator))).labels == {
        "a": '"putative" kinase',
        "b": '3" end',
        "c": 'a "long" label',
        "d": "ß-barrel",
    }


def test_a_quoted_csv_field_may_hold_a_tab_or_a_newline(write_table):
    path = write_table('id,label\n"a\nb",x\nc,"y\tz"\n')
    assert read_label_table(path).labels == {"id": "label", "a\nb": "x", "c": "y z"}


@pytest.mark.parametrize(
    ("text", "encoding", "reason"),
    [
        ("a x\na y\n", "utf-8", "line 2: a already"),
        ("a\tx\n", "utf-16", "line 1: the file is UTF-16"),
        ("a\tx\n", "utf-16-be", "line 1: the file is UTF-16"),
        ("a\tx\nb\tß\n", "latin-1", "line 2: .*Latin-1.*save it as UTF-8"),
        ('a\t"x\nb\t3"\n', "utf-8", "line 1: .*not closed"),
        ('a,"x\nb,"y"\n', "utf-8", "line 1: .*not closed"),
        ('a,x\nb,"y\n', "utf-8", "line 2: .*not closed"),
        ("id,label\na,1,4-glucanase\n", "utf-8", "line 2: .*in quotes"),
        (f"a\tx\nb\t{'y' * 140_000}\n", "utf-8", "line 2: a field has over 131,072"),
    ],
    ids=range(9),
)
def test_a_bad_table_names_the_line_and_the_reason(write_table, text, encoding, reason):
    with pytest.raises(InputError, match=reason):
        read_label_table(write_table(text, encoding))


def test_the_header_of_a_cluster_table_is_not_a_pair(write_table, caplog):
    path = write_table("representative\tmember\tscore\na\tb\t1\n")
    assert resolve_ids(path, ["a", "b"]) == [("a", "b")]
    assert not caplog.messages
