"""A database's sequences as an input of a `RecordReader`, for commands that must embed them."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from dctgpu.core.errors import DatabaseError
from dctgpu.core.ragged import Ints
from dctgpu.database.reader import Database
from dctgpu.database.records import RECORD_SCHEMA, hash_strings
from dctgpu.formats.fasta_records import Record


@dataclass(frozen=True)
class StoredRecords:
    """An id that got a ~suffix is read without it, so that a new build gives it the same keys."""

    database: Database

    @property
    def name(self) -> str:
        return str(self.database.path)

    @property
    def size(self) -> int:
        return self.database.manifest.residue_count

    def read_batches(self) -> Iterator[tuple[list[Record], float]]:
        record_number = 0
        for proteins in self.database.stream(["id", "description", "sequence", "id_key"], ()):
            require_sequences(self.database, proteins.table)
            rows = proteins.table.to_pylist()
            id_keys = hash_strings([row["id"] for row in rows]).tolist()
            records = []
            for row, id_key in zip(rows, id_keys, strict=True):
                record_number += 1
                has_suffix = id_key != row["id_key"]
                record_id = row["id"].rpartition("~")[0] if has_suffix else row["id"]
                records.append(
                    Record(record_id, row["description"], row["sequence"], self.name, record_number)
                )
            yield records, record_number / len(self.database)

    def compute_identity(self) -> object:
        return self.database.manifest.chunks


def read_stored_records(database: Database, protein_indices: Ints | None = None) -> pa.Table:
    """Return a table of `RECORD_SCHEMA` with these proteins (default: all), under their stored ids."""
    if protein_indices is None:
        records = database.read(RECORD_SCHEMA.names, ()).table
    else:
        records = database.take(protein_indices, RECORD_SCHEMA.names, ()).table
    require_sequences(database, records)
    return records


def require_sequences(database: Database, records: pa.Table) -> None:
    """Raise DatabaseError if `records`, which were read from `database`, lack a sequence."""
    if records["sequence"].null_count:
        raise DatabaseError(f"{database.path}: was imported from an npz file, without sequences")
