"""Writes a new database from proteins that already have vectors, combining small chunks."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dctgpu.core.config import EmbeddingConfig
from dctgpu.core.errors import DatabaseError
from dctgpu.core.proteins import Proteins, concatenate_proteins
from dctgpu.core.weights import Weights
from dctgpu.database.heads import write_head
from dctgpu.database.manifest import Manifest, Provenance
from dctgpu.database.reader import BLOCK_SEGMENTS
from dctgpu.database.records import SKIPPED_SCHEMA, RecordDeduplicator
from dctgpu.database.writer import DatabaseWriter, inspect_destination, lock_database

log = logging.getLogger(__name__)


class ChunkContents(NamedTuple):
    proteins: Proteins
    skipped: pa.Table | None = None  # the skipped records
    provenance: Provenance | None = None


def validate_new_database(path: Path) -> None:
    """Raise unless a database may be created at `path`."""
    if inspect_destination(path):
        raise DatabaseError(f"{path}: exists already; name a new database")


@contextmanager
def create_database(
    path: Path, config: EmbeddingConfig, head: Weights | None
) -> Iterator[DatabaseWriter]:
    """Yield the writer of the new database `path`, which is committed at the end, or removed."""
    with lock_database(path):
        validate_new_database(path)
        writer = DatabaseWriter(path, Manifest(config=config))
        write_head(path, head)
        yield writer
        if not writer.manifest.chunks:
            raise DatabaseError(f"{path}: there are no proteins to store")
        writer.commit()


def write_new_database(
    path: Path, config: EmbeddingConfig, head: Weights | None, sources: Iterable[ChunkContents]
) -> None:
    """Create the database `path` atomically. As in `build_db`, each record is stored once."""
    with create_database(path, config, head) as writer:
        add_distinct_proteins(writer, sources)


def add_distinct_proteins(writer: DatabaseWriter, sources: Iterable[ChunkContents]) -> None:
    """Add each record of `sources` once, under a distinct id, to a new database."""
    deduplicator = RecordDeduplicator()
    _write_combined_chunks(writer, deduplicator, sources)
    if deduplicator.repeated_count:
        log.warning("duplicate records, which are stored once: %d", deduplicator.repeated_count)
    deduplicator.log_renamed_ids()


def _write_combined_chunks(
    writer: DatabaseWriter, deduplicator: RecordDeduplicator, sources: Iterable[ChunkContents]
) -> None:
    """Write a chunk for every `BLOCK_SEGMENTS` or more, with the provenance of its last source."""
    pending: list[Proteins] = []
    pending_skipped = SKIPPED_SCHEMA.empty_table()
    provenance = None
    for proteins, skipped, source_provenance in sources:
        if pending and sum(batch.offsets[-1] for batch in pending) >= BLOCK_SEGMENTS:
            writer.add_chunk(concatenate_proteins(pending), pending_skipped, provenance=provenance)
            pending = []
            pending_skipped = SKIPPED_SCHEMA.empty_table()
        if skipped is not None:
            new_skipped = skipped.filter(deduplicator.mark_seen(skipped))
            pending_skipped = pa.concat_tables([pending_skipped, new_skipped])
        proteins = proteins.take(np.flatnonzero(deduplicator.mark_seen(proteins.table)))
        if len(proteins):
            table = deduplicator.assign_distinct_ids(proteins.table)
            pending.append(replace(proteins, table=table))
            provenance = source_provenance
        elif not pending and writer.manifest.chunks and len(pending_skipped):
            # A chunk of skipped records alone, since they are lost if no proteins follow.
            writer.add_chunk(proteins, pending_skipped)
            pending_skipped = SKIPPED_SCHEMA.empty_table()
    if pending:
        writer.add_chunk(concatenate_proteins(pending), pending_skipped, provenance=provenance)
