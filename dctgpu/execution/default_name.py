"""The name of a database that `-o` does not name, and the check that it mixes no unrelated inputs."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dctgpu.core.errors import DatabaseError, UsageError
from dctgpu.database.chunks import read_table
from dctgpu.database.manifest import PROTEINS_FILE, Chunk
from dctgpu.database.records import KEY_COLUMNS, RecordDeduplicator
from dctgpu.execution.chunk_reader import ChunkReader
from dctgpu.execution.chunk_size import CHUNK_RESIDUES
from dctgpu.execution.inputs import DATABASE_SUFFIX
from dctgpu.execution.workers import Shard
from dctgpu.formats.record_reader import RecordReader
from dctgpu.formats.suffixes import infer_compression
from dctgpu.formats.text import is_regular_file


def derive_default_output(record_reader: RecordReader, shard: Shard) -> Path:
    """Return a path in the current directory: `uniref.fa.gz` gives `uniref.dctdb`.

    Shard 1/4 of it gives `uniref.1of4.dctdb`, and the directory `models` gives `models.dctdb`.
    """
    if not record_reader.given_paths:
        raise UsageError("output must name the database when the input is not a file")
    first_path = record_reader.given_paths[0]
    is_directory = first_path != "-" and os.path.isdir(first_path)
    if not (is_directory or is_regular_file(first_path)):
        raise UsageError("name the database with -o when reading standard input or a pipe")
    path = Path(os.path.abspath(first_path))
    # `.GZ` is not stripped: existing databases are named so, and a rerun must find them.
    if infer_compression(path) and path.suffix.islower():
        path = path.with_suffix("")
    shard_suffix = "" if shard.count == 1 else f".{shard.label}"
    stem = path.name if is_directory else path.stem
    return Path(f"{stem}{shard_suffix}{DATABASE_SUFFIX}")


def validate_related_input(
    database: Path, chunks: Sequence[Chunk], record_reader: RecordReader
) -> None:
    """Raise unless the input has all proteins of `chunks`, or is the first input of `database`.

    The records decide, since paths change when files move, and two genomes share some records.
    """
    chunks = [chunk for chunk in chunks if chunk.protein_count]
    if not chunks:
        return
    if not record_reader.is_rereadable:
        raise UsageError(f"{database}: exists already; to add a pipe's records, name it with -o")
    deduplicator = RecordDeduplicator()
    input_count = 0
    first_key = None
    for input_chunk in ChunkReader(record_reader, deduplicator, CHUNK_RESIDUES["cuda"]):
        if input_count == 0 and len(input_chunk.records):
            first_key = input_chunk.records["record_key"][0].as_py()
        input_count += len(input_chunk.records)
    stored_count = sum(chunk.protein_count for chunk in chunks)
    absent_count = 0  # stored proteins that are not in the input
    for chunk in chunks:
        keys = read_table(database, chunk, PROTEINS_FILE, KEY_COLUMNS)
        absent_count += int(np.count_nonzero(deduplicator.mark_seen(keys)))
    adds_nothing = input_count == stored_count - absent_count
    is_first_input = adds_nothing and first_key == chunks[0].first_key
    if absent_count and not is_first_input:
        raise DatabaseError(
            f"{database}: exists already, with {absent_count:,} proteins that are not in this input; "
            f"name a new database with -o, or pass -o {database} to add to it"
        )
