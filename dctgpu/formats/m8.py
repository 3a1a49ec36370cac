"""Writes aligned hits in the m8 format, with the ids and number formats of MMseqs2."""

from collections.abc import Iterable
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.formats.columns import M8_COLUMNS
from dctgpu.formats.tables import ROW_BATCH_SIZE, write_lines

# What precedes the accession, for each database prefix that MMseqs2 recognizes.
_DATABASE_PREFIXES = (
    r"uc",
    r"(?:cl|sp|tr|gb|ref|pdb|bbs|lcl)\|",
    r"(?:pir|prf)\|\|",
    r"(?:gnl|pat)\|[^|]*\|",
    r"gi\|[^|]*\|[^|]*\|",
)
_ACCESSION_PATTERN = (
    rf"^(?:consensus_)?(?:{'|'.join(_DATABASE_PREFIXES)})([^|]+).*$|^consensus_(.+)$"
)


def write_m8(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write the `M8_COLUMNS` of each row, without a header."""
    for table in tables:
        for batch in table.to_batches(ROW_BATCH_SIZE):
            write_lines(file, "\t", *(_format_column(name, batch[name]) for name in M8_COLUMNS))


def extract_accessions(ids: pa.Array) -> pa.Array:
    """`sp|Q4UKL7|NAME` gives `Q4UKL7`. An id that MMseqs2 would reduce to nothing stays whole."""
    return pc.replace_substring_regex(ids, _ACCESSION_PATTERN, r"\1\2")


def _format_column(name: str, column: pa.Array) -> pa.Array:
    if name in ("query", "target"):
        return extract_accessions(column)
    if name in ("identity", "evalue"):
        template = "%.3f" if name == "identity" else "%.3E"
        return pa.array(np.strings.mod(template, np.asarray(column, np.float64)), pa.string())
    if name == "bits":
        column = pc.round(column, round_mode="half_up").cast(pa.int64())
    return column.cast(pa.string())
