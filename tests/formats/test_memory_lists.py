import numpy as np
import pyarrow as pa
import pytest

from dctgpu import DctgpuError
from dctgpu.formats.memory_lists import convert_ids, convert_pairs, load_labels

ROWS = [("a", " x  1"), ("b described", "y")]


def import_table_class(library):
    return pa.table if library == "pyarrow" else pytest.importorskip(library).DataFrame


@pytest.mark.parametrize("convert", [list, iter, dict, np.array])
def test_rows_give_pairs_and_labels(convert):
    assert load_labels(convert(ROWS)).labels == {"a": "x 1", "b": "y"}
    assert convert_pairs(convert(ROWS)).to_pydict() == {
        "query": ["a", "b"],
        "target": ["x", "y"],
    }


@pytest.mark.parametrize("library", ["pyarrow", "pandas", "polars"])
def test_columns_are_found_by_name_or_by_position(library):
    create_table = import_table_class(library)
    named = {"score": [1, 2], "Target": ["t", "u"], "Query": [7, 8]}
    for columns in (named, {"first": [7, 8], "second": ["t", "u"]}):
        pairs = convert_pairs(create_table(columns))
        assert pairs.to_pydict() == {"query": ["7", "8"], "target": ["t", "u"]}
    columns = {"name": ["X", "Y", None], "label": ["x", "y", None], "id": ["a", None, "c"]}
    table = load_labels(create_table(columns))
    assert (table.labels, table.names) == ({"a": "x"}, {"x": "X", "y": "Y"})
    assert convert_ids(create_table(columns), "ids") == convert_ids(columns, "ids") == ["a", "c"]


@pytest.mark.parametrize(
    ("read", "data", "message"),
    [
        (convert_pairs, ("a", "b"), r"pairs\[0\] must be a tuple \(query, target\)"),
        (convert_pairs, [("a",)], r"pairs\[0\] must be a tuple"),
        (convert_pairs, pa.table({"id": ["a"]}), "pairs needs two columns"),
        (convert_pairs, {"a": ["b"], "c": ["d"]}, "pairs: target, item 0, must be text, not list"),
        (load_labels, [("a", "x"), ("a", "y")], "labels, row 2: a already has the label 'x'"),
        (load_labels, 3, "labels must be a path, .* not int"),
    ],
)
def test_bad_data_names_the_parameter(read, data, message):
    with pytest.raises(DctgpuError, match=message):
        read(data)
