"""Pairs, labels and lists of ids that a Python caller passes in memory."""

import os
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.errors import UsageError
from dctgpu.formats.arguments import create_type_error
from dctgpu.formats.labels import LabelTable, add_entry, read_label_table
from dctgpu.formats.memory_tables import (
    ID_HEADINGS,
    Columns,
    DataFrame,
    create_string_table,
    extract_columns,
    find_heading,
    is_collection,
    is_mapping,
    transpose_rows,
)
from dctgpu.formats.text import PathLike

LabelSource = PathLike | LabelTable | DataFrame | Mapping[str, str] | Iterable[Sequence[str]]
IdSource = PathLike | DataFrame | Iterable[str]

_PAIR_HEADINGS = (("query", "target"), ("representative", "member"))
_LABEL_HEADINGS = ("id", "label", "name")


def convert_pairs(
    pairs: object, value_headings: Sequence[str] = (), parameter: str = "pairs"
) -> pa.Table:
    """Return the string columns `query` and `target`, and those of `value_headings` that exist.

    The ids of a table are in the columns of `_PAIR_HEADINGS`, or else in the first two. The later
    fields of tuples are those of `value_headings`, in order.
    """
    columns = extract_table_columns(pairs, parameter, ("query", "target", *value_headings))
    named_pairs = (headings for headings in _PAIR_HEADINGS if set(headings) <= set(columns))
    query, target = next(named_pairs, [*columns][:2])
    selected = {"query": columns[query], "target": columns[target]}
    selected |= {heading: columns[heading] for heading in value_headings if heading in columns}
    return _trim_ids(create_string_table(selected, parameter), "query", "target")


def load_labels(labels: LabelSource, parameter: str = "labels") -> LabelTable:
    """Return the labels of a file, a dict, tuples (id, label, optional name) or a table.

    A table's ids and labels are in the columns of those names, or else in the first two.
    """
    if isinstance(labels, LabelTable):
        return labels
    if isinstance(labels, str | os.PathLike):
        return read_label_table(labels)
    table = LabelTable()
    columns = _select_label_columns(extract_table_columns(labels, parameter, _LABEL_HEADINGS))
    strings = _trim_ids(create_string_table(columns, parameter), "id")
    fields = [column.to_pylist() for column in strings.columns]
    for row_number, (protein_id, label, *name) in enumerate(zip(*fields, strict=True), 1):
        location = f"{parameter}, row {row_number}"
        label = " ".join(label.split())
        if label and protein_id:
            add_entry(table.labels, protein_id, label, "label", location)
        if label and any(name):
            add_entry(table.names, label, " ".join(name[0].split()), "name", location)
    return table


def convert_ids(ids: object, parameter: str) -> list[str]:
    """Return the non-empty ids of an iterable, or of a table's column `id` or first column."""
    columns = extract_columns(ids)
    # A dict of lists is a table only with a column of ids; otherwise its keys are the ids.
    if columns and (not isinstance(ids, Mapping) or find_heading(columns, ID_HEADINGS)):
        ids = columns[find_heading(columns, ID_HEADINGS) or next(iter(columns))]
    if not is_collection(ids):
        raise create_type_error(parameter, "a path, a list of ids or a table", ids)
    table = _trim_ids(create_string_table({"id": ids}, parameter), "id")
    return list(filter(None, table["id"].to_pylist()))


def extract_table_columns(data: object, parameter: str, headings: Sequence[str]) -> Columns:
    """Return at least two columns. `headings` name the fields of tuples and of a mapping."""
    columns = extract_columns(data)
    # Otherwise an id's list of values would pass as a column.
    if columns is None or (
        is_mapping(data) and not {*headings, *ID_HEADINGS, "id1"} & set(columns)
    ):
        columns = transpose_rows(data, parameter, headings)
    if columns is None:
        raise create_type_error(parameter, "a path, a dict, a list of tuples or a table", data)
    if len(columns) < 2:
        raise UsageError(f"{parameter} needs two columns: {headings[0]} and {headings[1]}")
    return columns


def _trim_ids(table: pa.Table, *headings: str) -> pa.Table:
    """Keep the first word in these columns, so that the keys that named the proteins find them."""
    for heading in headings:
        words = pc.utf8_split_whitespace(table[heading], max_splits=1)
        table = table.set_column(
            table.column_names.index(heading), heading, pc.list_element(words, 0)
        )
    return table


def _select_label_columns(columns: Columns) -> Columns:
    """Return the ids, the labels and any names, in that order."""
    remaining = dict(columns)
    labels = remaining.pop("label", None)
    selected = {"id": remaining.pop(find_heading(remaining, ID_HEADINGS) or next(iter(remaining)))}
    selected["label"] = remaining.pop(next(iter(remaining))) if labels is None else labels
    if name_heading := find_heading(remaining, ("label_name", "name")):
        selected["name"] = remaining[name_heading]
    return selected
