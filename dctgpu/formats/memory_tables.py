"""Converts a Python caller's tables, mappings and iterables to Arrow string columns.

pandas, polars and Biopython are recognized without importing them.
"""

import io
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.errors import InputError, UsageError
from dctgpu.formats.arguments import create_type_error

ID_HEADINGS = ("id", "protein_id", "seq_id", "accession", "entry")
INDEX_HEADING = "index"  # of a pandas index without a name

Columns = dict[str, Any]  # by lower-case heading; each is an Arrow array, a list or a Series


@runtime_checkable
class DataFrame(Protocol):
    """An Arrow table, a pandas or polars DataFrame, or any table that exports an Arrow stream."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


def is_instance_of(value: object, module_name: str, class_name: str) -> bool:
    """`isinstance` for a class of a module that is imported only if the caller uses it."""
    value_class = getattr(sys.modules.get(module_name), class_name, None)
    return value_class is not None and isinstance(value, value_class)


def is_collection(value: object) -> bool:
    """Whether `value` is an iterable of items, unlike a string or an open file."""
    if isinstance(value, str | bytes | bytearray | os.PathLike | io.IOBase):
        return False
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def is_mapping(value: object) -> bool:
    """Whether `value.items()` gives ids with their values."""
    return isinstance(value, Mapping) or is_instance_of(value, "pandas", "Series")


def list_items(values: Any) -> list[Any]:
    """Return the items of an iterable, or of any library's column, as Python objects."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.to_pylist()
    if is_instance_of(values, "pandas", "Series") or is_instance_of(values, "pandas", "Index"):
        return values.to_numpy(dtype=object, na_value=None).tolist()
    return list(values)


def extract_columns(data: Any) -> Columns | None:
    """Return the columns of a table, or of a dict of lists; None for any other object.

    The index of a pandas DataFrame is its first column if it has a name or holds text.
    """
    if is_instance_of(data, "pandas", "DataFrame"):
        columns = list(data.items())
        index = data.index
        if index.nlevels > 1 or index.name is not None or index.dtype.kind not in "iu":
            columns[:0] = [
                (name or INDEX_HEADING, index.get_level_values(level))
                for level, name in enumerate(index.names)
            ]
    elif isinstance(data, DataFrame) and (hasattr(data, "schema") or hasattr(data, "columns")):
        table = pa.table(data)
        columns = list(zip(table.column_names, table.columns, strict=True))
    elif isinstance(data, dict) and data and all(map(_is_column, data.values())):
        columns = list(data.items())
    else:
        return None
    distinct_columns: Columns = {}
    for heading, column in columns:
        distinct_columns.setdefault(str(heading).strip().lower(), column)
    return distinct_columns


def find_heading(columns: Columns, headings: Sequence[str]) -> str | None:
    """Return the first of `headings` that `columns` has."""
    return next((heading for heading in headings if heading in columns), None)


def transpose_rows(data: Any, parameter: str, headings: Sequence[str]) -> Columns | None:
    """Return the columns of a mapping, or of an iterable of tuples; None for any other object.

    A tuple needs two fields. Missing later ones are null, and those past `headings` are ignored.
    """
    if not is_collection(data):
        return None
    rows = list(data.items()) if is_mapping(data) else list_items(data)
    for index, row in enumerate(rows):
        if not _is_column(row) or len(row) < 2:
            raise UsageError(
                f"{parameter}[{index}] must be a tuple ({', '.join(headings[:2])}), "
                f"not {repr(row)[:40]}"
            )
    field_count = max(map(len, rows), default=2)
    return {
        heading: [row[position] if position < len(row) else None for row in rows]
        for position, heading in enumerate(headings[:field_count])
    }


def convert_to_strings(values: Any, description: str) -> pa.Array:
    """Return text and numbers as strings, with "" for a missing value.

    `description` names the values in the error for any other type.
    """
    if isinstance(values, pa.Array | pa.ChunkedArray) and _is_text_type(values.type):
        return pa.chunked_array(values).cast(pa.large_string()).fill_null("").combine_chunks()
    texts = [
        value if type(value) is str else _format_value(value, f"{description}, item {index},")
        for index, value in enumerate(list_items(values))
    ]
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeEncodeError as error:
        raise InputError(f"{description}: {error.object[:40]!r} is not valid Unicode") from None


def create_string_table(columns: Columns, parameter: str) -> pa.Table:
    """Return `columns` as strings without surrounding whitespace, as a file's fields are read."""
    arrays = {
        heading: pc.utf8_trim_whitespace(convert_to_strings(column, f"{parameter}: {heading}"))
        for heading, column in columns.items()
    }
    if len(set(map(len, arrays.values()))) > 1:
        raise UsageError(f"{parameter}: the columns {', '.join(arrays)} differ in length")
    return pa.table(arrays)


def _is_column(value: object) -> bool:
    return isinstance(value, list | tuple | pa.Array | pa.ChunkedArray) or (
        getattr(value, "ndim", 0) == 1
    )


def _is_text_type(data_type: pa.DataType) -> bool:
    return pa.types.is_string(data_type) or pa.types.is_large_string(data_type)


def _format_value(value: object, description: str) -> str:
    if value is None:
        return ""
    if isinstance(value, Real):
        if value != value:  # NaN, which is how pandas and numpy mark a missing value
            return ""
        return str(value).removesuffix(".0")  # a missing value turns integers into floats
    is_biopython_sequence = type(value).__module__ == "Bio.Seq"
    if isinstance(value, str) or is_biopython_sequence:
        return str(value)
    raise create_type_error(description, "text", value)
