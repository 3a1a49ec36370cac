"""Writes Arrow tables as tab-separated text, or as Parquet."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

ROW_BATCH_SIZE = 1 << 16
TSV_DECIMALS = 4

_MIN_LOG_ARGUMENT = 1e-300  # an E-value may be 0
_FORMULA_START = "[=+@-]."
_FORMULA_ESCAPE = re.compile(f"^'(?={_FORMULA_START})")
_USER_TEXT_COLUMNS = (
    "id",
    "query",
    "target",
    "query_description",
    "target_description",
    "label",
    "label_name",
    "domain_id",
    "architecture",
    "architecture_names",
    "target_label",
    "target_label_name",
    "representative",
    "member",
)


def write_tsv(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write a header and all rows. `tables` share their columns, and there is at least one."""
    for table_index, table in enumerate(tables):
        if table_index == 0:
            file.write("\t".join(table.column_names).encode() + b"\n")
        for batch in table.to_batches(ROW_BATCH_SIZE):
            columns = [_format_column(name, batch[name]) for name in batch.column_names]
            write_lines(file, "\t", *columns)


def write_parquet(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write all rows unformatted. `tables` share their schema, and there is at least one."""
    import pyarrow.parquet as pq

    remaining = iter(tables)
    first = next(remaining)
    with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
        for table in chain([first], remaining):
            writer.write_table(table)


def write_lines(file: IO[bytes], separator: str, *columns: pa.Array | str) -> None:
    """Write a line for each row of the string arrays `columns`."""
    lines = pc.binary_join_element_wise(*columns, separator)
    if len(lines):
        all_lines = pa.ListArray.from_arrays([0, len(lines)], lines)
        file.write(pc.binary_join(all_lines, "\n")[0].as_buffer())
        file.write(b"\n")


def unescape_id(field: str) -> str:
    """Remove the `'` that `write_tsv` puts before an id that looks like a spreadsheet formula."""
    return _FORMULA_ESCAPE.sub("", field)


def _format_column(name: str, column: pa.Array) -> pa.Array:
    if name in _USER_TEXT_COLUMNS:
        return _escape_user_text(column)
    if name == "evalue":
        return _format_evalues(np.asarray(column, np.float64))
    if pa.types.is_floating(column.type):
        rounded = np.asarray(column, np.float64).round(TSV_DECIMALS) + 0.0  # turns -0.0 into 0.0
        column = pa.array(rounded, from_pandas=True)
    return column.cast(pa.string()).fill_null("NA")


def _escape_user_text(column: pa.Array) -> pa.Array:
    """A spreadsheet would evaluate a formula, and read on over tabs after a leading quote."""
    column = pc.replace_substring_regex(column, f"^({_FORMULA_START})", r"'\1")
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
    return pc.if_else(pc.starts_with(column, '"'), quoted, column).fill_null("")


def _format_evalues(evalues: NDArray[np.float64]) -> pa.Array:
    """Round to two significant digits first, so that Python formats only a few distinct values."""
    exponents = np.floor(np.log10(np.maximum(evalues, _MIN_LOG_ARGUMENT)))
    unit = 10 ** (exponents - 1)
    distinct, inverse_index = np.unique((evalues / unit).round() * unit, return_inverse=True)
    texts = [f"{evalue:.2g}".replace("nan", "NA") for evalue in distinct]
    return pa.array(texts, pa.string()).take(inverse_index)
