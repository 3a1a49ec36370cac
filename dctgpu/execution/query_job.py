"""A resumable job that maps each input chunk of a query, FASTA or database, to rows of a table."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from pathlib import Path

import numpy as np
import pyarrow as pa

from dctgpu.core.proteins import Proteins
from dctgpu.database.reader import Database
from dctgpu.database.records import RECORD_SCHEMA, RecordDeduplicator
from dctgpu.execution.chunk_reader import INPUT_DIGEST_BYTES, ChunkReader, InputChunk
from dctgpu.execution.chunk_size import choose_chunk_residues
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.execution.model_spec import ModelSpec
from dctgpu.execution.progress import ProgressCallback, ProgressTracker
from dctgpu.execution.saved_rows import read_saved_rows, write_saved_rows
from dctgpu.execution.workers import Shard, map_chunks
from dctgpu.formats.record_reader import RecordReader

log = logging.getLogger(__name__)

ProcessChunk = Callable[[Proteins, ModelLoader], pa.Table]

TYPICAL_PROTEIN_LENGTH = 300  # converts a limit in proteins to one in residues
MAX_CHUNK_PROTEINS = 1 << 14
SHARD_CHUNK_RESIDUES = 1 << 18  # all shards must split the input alike, whatever their devices


@dataclass(frozen=True)
class DatabaseChunk:
    """The counterpart of `InputChunk` for a query that is a database, and so is embedded already."""

    index: int
    proteins: Proteins
    digest: str

    @property
    def residue_count(self) -> int:
        return int(np.asarray(self.proteins.table["length"]).sum())


@dataclass(frozen=True)
class _QueryChunk:
    """An input chunk with its resume state. It implements `workers.WorkItem`."""

    input_chunk: InputChunk | DatabaseChunk
    rows_path: Path | None  # where its rows are saved for resuming
    saved_rows: pa.Table | None  # from an earlier run

    @property
    def residue_count(self) -> int:
        return self.input_chunk.residue_count

    @property
    def records(self) -> pa.Table:
        if isinstance(self.input_chunk, InputChunk) and self.saved_rows is None:
            return self.input_chunk.records
        return RECORD_SCHEMA.empty_table()


@dataclass(frozen=True)
class QueryJob:
    """An iterable of at least one table. Nothing is computed until it is iterated.

    Attributes:
        source: The query proteins.
        spec: The models that embed FASTA queries.
        process_chunk: Computes the rows of one input chunk. Workers receive it, so it must be
            picklable.
        empty_table: A table with the result's schema and no rows.
        identity: A digest of all that determines the rows, besides the query.
        progress: The user's progress callback.
        max_chunk_proteins: The limit on an input chunk's protein count; approximate for FASTA.
        chunk_residues: The residue count of an input chunk of FASTA; by default by the device.
        empty_result_warning: Logged if the result has no rows.
        uses_temporary_files: Whether it reads files that other machines cannot see.
    """

    source: Database | RecordReader
    spec: ModelSpec
    process_chunk: ProcessChunk
    empty_table: pa.Table
    identity: str
    progress: ProgressCallback | None
    max_chunk_proteins: int = MAX_CHUNK_PROTEINS
    chunk_residues: int | None = None
    empty_result_warning: str | None = None
    uses_temporary_files: bool = False

    def __iter__(self) -> Iterator[pa.Table]:
        return self.run()

    def run(
        self,
        shard: Shard = Shard(),
        resume_directory: Path | None = None,
        loader: ModelLoader | None = None,
    ) -> Iterator[pa.Table]:
        """Yield the result's rows. The arguments are those of `compute_chunk_rows`."""
        return self.compute_chunk_rows(shard, resume_directory, loader)

    def compute_chunk_rows(
        self, shard: Shard, resume_directory: Path | None, loader: ModelLoader | None = None
    ) -> Iterator[pa.Table]:
        """Yield the rows of each input chunk of `shard`.

        With a `resume_directory`, each chunk's rows are stored there, and a rerun reuses them.
        A `loader` that holds the models of `spec` is used in place of a new one.
        """
        input_chunks = self._open_input_chunks(shard)
        tracker = self._create_tracker(input_chunks, shard)
        query_chunks = (
            self._load_query_chunk(input_chunk, resume_directory)
            for input_chunk in input_chunks
            if shard.includes_chunk(input_chunk.index)
        )
        compute_rows = partial(_compute_rows, self.process_chunk)
        residue_count = 0
        row_counts = []
        for query_chunk, rows in map_chunks(
            compute_rows, query_chunks, self.spec, tracker.add_residues, loader
        ):
            residue_count += query_chunk.residue_count
            tracker.reused_residue_count = residue_count - tracker.computed_residue_count
            if rows is not None:
                row_counts.append(len(rows))
                yield rows
        if not row_counts:
            yield self.empty_table
        elif self.empty_result_warning and sum(row_counts) == 0:
            log.warning(self.empty_result_warning)
        if isinstance(input_chunks, ChunkReader):
            input_chunks.log_summary()

    def _open_input_chunks(self, shard: Shard) -> Iterable[InputChunk | DatabaseChunk]:
        if isinstance(self.source, Database):
            return _read_database_chunks(self.source, self.max_chunk_proteins)
        if self.chunk_residues:
            chunk_residues = self.chunk_residues
        elif shard.count > 1:
            chunk_residues = SHARD_CHUNK_RESIDUES
        else:
            chunk_residues = choose_chunk_residues(self.spec.runtime)
        chunk_residues = min(chunk_residues, self.max_chunk_proteins * TYPICAL_PROTEIN_LENGTH)
        return ChunkReader(self.source, RecordDeduplicator(), chunk_residues)

    def _create_tracker(self, input_chunks: Iterable[object], shard: Shard) -> ProgressTracker:
        total = self.source.manifest.residue_count if isinstance(self.source, Database) else 0

        def estimate_shard_total() -> int | None:
            if isinstance(input_chunks, ChunkReader):  # its estimate changes as it reads
                return (input_chunks.expected_residue_count or 0) // shard.count or None
            return total // shard.count or None

        return ProgressTracker(self.progress, estimate_shard_total)

    def _load_query_chunk(
        self, input_chunk: InputChunk | DatabaseChunk, directory: Path | None
    ) -> _QueryChunk:
        if directory is None:
            return _QueryChunk(input_chunk, rows_path=None, saved_rows=None)
        path = directory / f"{compute_digest(self._get_chunk_identity(), input_chunk.digest)}.arrow"
        return _QueryChunk(input_chunk, path, read_saved_rows(path))

    def _get_chunk_identity(self) -> str:
        return self.identity


def compute_digest(*values: object) -> str:
    """Return a hash of the `repr` of `values`, which must be the same in every process."""
    return blake2b(repr(values).encode(), digest_size=INPUT_DIGEST_BYTES).hexdigest()


def _read_database_chunks(database: Database, max_chunk_proteins: int) -> Iterator[DatabaseChunk]:
    chunk_index = 0
    for block, proteins in zip(database.blocks, database.stream(), strict=True):
        for start in range(0, len(proteins), max_chunk_proteins):
            stop = min(start + max_chunk_proteins, len(proteins))
            digest = compute_digest(block.chunks, start, stop)
            yield DatabaseChunk(chunk_index, proteins.take(np.arange(start, stop)), digest)
            chunk_index += 1


def _compute_rows(
    process_chunk: ProcessChunk, loader: ModelLoader, query_chunk: _QueryChunk, proteins: Proteins
) -> pa.Table | None:
    """Return the rows of `query_chunk`, or None if it has no proteins."""
    if query_chunk.saved_rows is not None:
        return query_chunk.saved_rows
    input_chunk = query_chunk.input_chunk
    # The model reports the progress of FASTA queries; a database's bypass the model.
    if isinstance(input_chunk, DatabaseChunk):
        loader.on_progress(0)
        proteins = input_chunk.proteins
    if len(proteins) == 0:
        return None
    rows = process_chunk(proteins, loader)
    if query_chunk.rows_path:
        write_saved_rows(query_chunk.rows_path, rows)
    if isinstance(input_chunk, DatabaseChunk):
        loader.on_progress(input_chunk.residue_count)
    return rows
