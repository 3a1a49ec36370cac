import shutil
from itertools import combinations

import pytest

import dctgpu
from dctgpu.database.labels import store_labels
from dctgpu.formats.columns import CONFIDENCE_COLUMNS, HIT_COLUMNS
from dctgpu.retrieval.hit_table import COLUMN_SOURCES, HitTableBuilder
from dctgpu.retrieval.vector_space import DCT, STRUCTURE
from tests.helpers.support import read_ids


def test_every_column_has_a_type_and_a_source():
    assert COLUMN_SOURCES.keys() == HIT_COLUMNS.keys()


def test_each_column_alone_requests_all_that_it_needs(example_db):
    names = [name for name in HIT_COLUMNS if name not in CONFIDENCE_COLUMNS]
    pairs = list(combinations(read_ids(example_db)[::3], 2))
    all_columns = dctgpu.compare(example_db, pairs, columns=names)
    for name in names:
        assert dctgpu.compare(example_db, pairs, columns=[name]) == all_columns.select([name])


def test_columns_may_be_one_string_as_on_the_command_line():
    def list_names(columns):
        return HitTableBuilder.from_option(columns, STRUCTURE).column_names

    assert list_names("target,score") == ["target", "score"]
    assert list_names("+score,query_length") == [*list_names(None), "query_length"]


@pytest.mark.parametrize(
    ("name", "space", "message"),
    [
        ("confidence", STRUCTURE, "needs search --align"),
        ("cigar", DCT, "needs the ranking by structure"),
        ("x", STRUCTURE, "no column"),
    ],
)
def test_invalid_columns_are_rejected(name, space, message):
    with pytest.raises(dctgpu.UsageError, match=message):
        HitTableBuilder.from_option([name], space)


def test_query_domains_are_those_of_the_domains_command(example_db):
    pairs = [(name, name) for name in read_ids(example_db)[::-1]]
    rows = dctgpu.compare(example_db, pairs, columns="query_domains,query_disordered")
    expected = dctgpu.domains(example_db)[::-1]
    assert rows["query_domains"].to_pylist() == expected["domains"].to_pylist()
    assert rows["query_disordered"].to_pylist() == expected["disordered"].to_pylist()
    assert any(rows["query_disordered"].to_pylist())


def test_labels_and_their_names_are_null_where_none_is_stored(example_db, tmp_path):
    database = shutil.copytree(example_db, tmp_path / "labelled")
    ids = read_ids(database)
    store_labels(database, {ids[0]: "c.47", ids[20]: "b.1"}, {"c.47": "Thioredoxin fold"})
    pairs = [(ids[1], ids[index]) for index in (20, 5, 0)]
    rows = dctgpu.compare(database, pairs, columns="target_label,target_label_name")
    assert rows["target_label"].to_pylist() == ["b.1", None, "c.47"]
    assert rows["target_label_name"].to_pylist() == [None, None, "Thioredoxin fold"]
