"""Writes some proteins of a database as a new database, a few chunks at a time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from dctgpu.core.proteins import concatenate_proteins
from dctgpu.core.ragged import Ints
from dctgpu.database.chunk_files import PAGE_CHECKSUMS_FILE, ChunkFiles
from dctgpu.database.chunks import copy_chunk, write_chunk
from dctgpu.database.compact import create_database
from dctgpu.database.labels import update_label_names, update_metadata
from dctgpu.database.manifest import Chunk
from dctgpu.database.reader import BLOCK_SEGMENTS, Database
from dctgpu.database.records import SKIPPED_SCHEMA
from dctgpu.formats.text import PathLike

WRITE_THREADS = 4  # each holds one chunk in memory
MIN_CHUNK_SEGMENTS = BLOCK_SEGMENTS // 2

_Batch = list[tuple[Chunk, Ints]]  # the source chunks of a new one, each with its selected rows


def write_subset(database: Database, protein_indices: Ints, output: PathLike) -> None:
    """Create the database `output` atomically, with the labels, names and metadata of `database`.

    It has each of `protein_indices` once, under the same id, in the order of `database`.
    """
    protein_indices = np.asarray(protein_indices, np.int64)
    database.validate_indices(protein_indices)
    with create_database(Path(output), database.config, database.head) as writer:
        update_label_names(writer, database.label_names)
        update_metadata(writer, database.metadata)
        batches = list(_create_batches(database, protein_indices))
        directories = [writer.reserve_directory() for _ in batches]
        pool = ThreadPoolExecutor(WRITE_THREADS)
        try:
            for chunk, labels in pool.map(partial(_write_batch, database), batches, directories):
                writer.register_chunk(chunk, labels)
        finally:
            pool.shutdown(cancel_futures=True)  # no thread may write during a rollback


def _create_batches(database: Database, protein_indices: Ints) -> Iterator[_Batch]:
    """Combine consecutive chunks until their selected rows have about `MIN_CHUNK_SEGMENTS`."""
    is_selected = np.zeros(len(database), bool)
    is_selected[protein_indices] = True
    batch: _Batch = []
    segment_count = 0.0
    start = 0
    for chunk in database.manifest.chunks:
        rows = np.flatnonzero(is_selected[start : start + chunk.protein_count])
        start += chunk.protein_count
        if len(rows):
            batch.append((chunk, rows))
            segment_count += chunk.segment_count * len(rows) / chunk.protein_count
        if segment_count >= MIN_CHUNK_SEGMENTS:
            yield batch
            batch = []
            segment_count = 0
    if batch:
        yield batch


def _write_batch(database: Database, batch: _Batch, directory: Path) -> tuple[Chunk, pa.Array]:
    """Write one chunk, and return its entry and its labels."""
    # Not the database's own `ChunkFiles`, which would keep every chunk's page checksums.
    sources = [(ChunkFiles(database.path, chunk), rows) for chunk, rows in batch]
    labels = pa.concat_arrays([files.read_labels(rows) for files, rows in sources])
    last_chunk, _ = batch[-1]
    is_whole_chunk = len(batch) == 1 and len(labels) == last_chunk.protein_count
    if is_whole_chunk and PAGE_CHECKSUMS_FILE in last_chunk.files and not last_chunk.skipped_count:
        return copy_chunk(database.path, last_chunk, directory), labels
    proteins = concatenate_proteins([files.take_proteins(rows) for files, rows in sources])
    skipped = SKIPPED_SCHEMA.empty_table()
    return write_chunk(directory, proteins, skipped, 0, "", last_chunk.provenance), labels
