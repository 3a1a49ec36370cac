"""Recomputes a database's corrupt chunks from the same records in the input."""

import logging
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from dctgpu.core.config import Runtime
from dctgpu.core.errors import DatabaseError
from dctgpu.database.chunk_files import SKIPPED_FILE, ChunkFiles
from dctgpu.database.chunks import load_deduplicator, read_table
from dctgpu.database.heads import read_head, verify_head, write_head
from dctgpu.database.manifest import Chunk
from dctgpu.database.records import RECORD_SCHEMA
from dctgpu.database.writer import DatabaseWriter
from dctgpu.execution.chunk_reader import ChunkReader
from dctgpu.execution.chunk_size import CHUNK_RESIDUES
from dctgpu.execution.devices import select_first_device
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.execution.model_spec import ModelSpec
from dctgpu.formats.record_reader import RecordReader

log = logging.getLogger(__name__)


def repair_database(
    writer: DatabaseWriter, chunk_count: int, record_reader: RecordReader, runtime: Runtime
) -> None:
    """Verify the head and the first `chunk_count` chunks, and replace the corrupt ones.

    Raises `DatabaseError` if the input lacks a corrupt chunk's records.
    """
    config = writer.manifest.config
    head = read_head(writer.path, config)
    try:
        verify_head(writer.path, config)
    except DatabaseError:
        log.warning("the head is corrupt; restoring it from the bundled one")
        write_head(writer.path, head)
    spec = ModelSpec(config, select_first_device(runtime), head)
    loader = ModelLoader(spec)
    for chunk_index, chunk in enumerate(writer.manifest.chunks[:chunk_count]):
        if _is_intact(writer.path, chunk):
            continue
        records = _find_records(writer, chunk_index, record_reader)
        if zlib.crc32(np.asarray(records["record_key"]).tobytes()) != chunk.keys_checksum:
            raise DatabaseError(
                f"{writer.path}: chunk {chunk.name} is corrupt; to repair it, "
                "give build-db the files that it was built from"
            )
        log.warning("chunk %s is corrupt; recomputing it", chunk.name)
        skipped = _recover_skipped_records(writer, chunk_index, record_reader)
        if chunk.skipped_count and skipped is None:
            log.warning("chunk %s: its skipped records could not be recovered", chunk.name)
        if chunk.provenance != loader.spec.previous_provenance:
            loader = ModelLoader(replace(spec, previous_provenance=chunk.provenance))
        proteins = loader.embed_records(records)
        writer.add_chunk(
            proteins,
            skipped,
            index_in_job=chunk.index_in_job,
            input_digest=chunk.input_digest,
            provenance=loader.provenance if len(records) else None,
            replaced_index=chunk_index,
        )
        writer.commit()


def _is_intact(database: Path, chunk: Chunk) -> bool:
    try:
        ChunkFiles(database, chunk).verify()
    except DatabaseError:
        return False
    return True


def _recover_skipped_records(
    writer: DatabaseWriter, chunk_index: int, record_reader: RecordReader
) -> pa.Table | None:
    """Return the chunk's skipped records, from its table or else from the input.

    Only the latest job's input chunks can be reproduced. An earlier job's skipped records count as
    new once their table is gone, so the next job that reads them lists them again.
    """
    chunks = writer.manifest.chunks
    chunk = chunks[chunk_index]
    if chunk.skipped_count == 0:
        return None
    with suppress(DatabaseError):
        return read_table(writer.path, chunk, SKIPPED_FILE, None)
    job = writer.manifest.job
    if job is None or chunk_index < job.first_chunk or not record_reader.is_rereadable:
        return None
    deduplicator = load_deduplicator(writer.path, chunks[: job.first_chunk])
    for input_chunk in ChunkReader(record_reader, deduplicator, job.chunk_residues):
        if input_chunk.digest == chunk.input_digest:
            return input_chunk.skipped
    return None


def _find_records(
    writer: DatabaseWriter, chunk_index: int, record_reader: RecordReader
) -> pa.Table:
    """Return up to the chunk's count of new input records, starting at its first record."""
    chunk = writer.manifest.chunks[chunk_index]
    chunk_records = RECORD_SCHEMA.empty_table()
    if not record_reader.is_rereadable:  # a pipe can be read only once, by the build
        return chunk_records
    deduplicator = load_deduplicator(writer.path, writer.manifest.chunks[:chunk_index])
    for input_chunk in ChunkReader(record_reader, deduplicator, CHUNK_RESIDUES["cuda"]):
        records = input_chunk.records
        if len(chunk_records) == 0:
            is_first = np.asarray(records["record_key"]) == np.uint64(chunk.first_key)
            start = int(is_first.argmax()) if is_first.any() else len(records)
            records = records[start:]
        chunk_records = pa.concat_tables([chunk_records, records])
        if len(chunk_records) >= chunk.protein_count:
            break
    return chunk_records[: chunk.protein_count]
