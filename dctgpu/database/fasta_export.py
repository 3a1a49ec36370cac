"""Writes a database's records as FASTA."""

from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.ragged import Ints
from dctgpu.database.reader import Database
from dctgpu.database.stored_records import require_sequences
from dctgpu.formats.tables import write_lines

RECORD_BATCH_SIZE = 1 << 16
_COLUMNS = ["id", "description", "sequence"]


def write_fasta(database: Database, file: IO[bytes], protein_indices: Ints | None = None) -> None:
    """Write all proteins, or `protein_indices` in that order, with each sequence on one line."""
    for table in _read_records(database, protein_indices):
        require_sequences(database, table)
        write_records(table, file)


def write_records(table: pa.Table, file: IO[bytes]) -> None:
    """Write the columns `id`, `description` and `sequence` of `table`."""
    for batch in table.to_batches():
        header = pc.binary_join_element_wise(">", batch["id"], " ", batch["description"], "")
        write_lines(file, "\n", pc.ascii_rtrim(header, " "), batch["sequence"])


def _read_records(database: Database, protein_indices: Ints | None) -> Iterator[pa.Table]:
    if protein_indices is None:
        yield from (proteins.table for proteins in database.stream(_COLUMNS, ()))
        return
    for start in range(0, len(protein_indices), RECORD_BATCH_SIZE):
        batch_indices = np.asarray(protein_indices[start : start + RECORD_BATCH_SIZE])
        yield database.take(batch_indices, _COLUMNS, ()).table
