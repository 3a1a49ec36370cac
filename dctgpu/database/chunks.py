"""Writes and reads a chunk: a Parquet table of proteins, and a raw array per kind of vector."""

import io
import os
import shutil
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dctgpu.core.errors import name_storage_errors
from dctgpu.core.proteins import Proteins
from dctgpu.database.checksums import compute_page_checksums
from dctgpu.database.chunk_files import (
    PAGE_CHECKSUMS_FILE,
    SKIPPED_FILE,
    ChunkFiles,
    Names,
)
from dctgpu.database.manifest import OFFSETS_FILE, PROTEINS_FILE, Chunk, Provenance
from dctgpu.database.records import KEY_COLUMNS, RecordDeduplicator
from dctgpu.formats.output import sync_path

ROW_GROUP_SIZE = 2048  # reading one protein decodes its whole row group


def write_chunk(
    directory: Path,
    proteins: Proteins,
    skipped: pa.Table,
    index_in_job: int,
    input_digest: str,
    provenance: Provenance | None,
) -> Chunk:
    """Write and sync a chunk's files, and return its manifest entry.

    A chunk counts only once the manifest lists it, so an existing `directory` is replaced.
    """
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    contents = {PROTEINS_FILE: proteins.table}
    if len(skipped):
        contents[SKIPPED_FILE] = skipped
    contents |= {f"{name}.npy": array for name, array in proteins.arrays.items()}
    contents[OFFSETS_FILE] = proteins.offsets
    files = _write_files(directory, contents)
    sync_path(directory)
    sync_path(directory.parent)
    record_keys = np.asarray(proteins.table["record_key"])
    return Chunk(
        name=directory.name,
        protein_count=len(proteins),
        segment_count=int(proteins.offsets[-1]),
        domain_count=int(np.count_nonzero(proteins.is_domain())),
        residue_count=int(np.asarray(proteins.table["length"]).sum()),
        skipped_count=len(skipped),
        files=files,
        index_in_job=index_in_job,
        input_digest=input_digest,
        provenance=provenance,
        first_key=int(record_keys[0]) if len(record_keys) else 0,
        keys_checksum=zlib.crc32(record_keys.tobytes()),
    )


def copy_chunk(database: Path, chunk: Chunk, directory: Path) -> Chunk:
    """Verify, copy and sync the files in the directory of `chunk`, and return the copy's entry."""
    directory.mkdir(parents=True)
    files = ChunkFiles(database, chunk)
    for name in chunk.files:
        write_file(directory / name, files.map_file(name).data)
    sync_path(directory)
    sync_path(directory.parent)
    return replace(chunk, name=directory.name, index_in_job=0, input_digest="", labels=None)


def read_chunk(database: Path, chunk: Chunk, columns: Names, arrays: Names) -> Proteins:
    """Read a chunk, with its arrays verified and mapped. None means all columns, or all arrays."""
    return ChunkFiles(database, chunk).read_proteins(columns, arrays)


def read_table(database: Path, chunk: Chunk, name: str, columns: Names) -> pa.Table:
    """Read `columns` of the chunk's file `name`: `PROTEINS_FILE` or `SKIPPED_FILE`."""
    return ChunkFiles(database, chunk).read_table(name, columns)


def load_deduplicator(database: Path, chunks: Sequence[Chunk]) -> RecordDeduplicator:
    """Return a deduplicator that has seen the stored and the skipped records of `chunks`."""
    deduplicator = RecordDeduplicator()
    for chunk in chunks:
        deduplicator.add_keys(read_table(database, chunk, PROTEINS_FILE, KEY_COLUMNS))
        if chunk.skipped_count:
            skipped_keys = read_table(database, chunk, SKIPPED_FILE, KEY_COLUMNS)
            deduplicator.add_keys(skipped_keys, reserve_ids=False)
    return deduplicator


def _write_files(
    directory: Path, contents: dict[str, pa.Table | np.ndarray]
) -> dict[str, list[int]]:
    """Write `contents` by file name, then their page checksums. Return each size and CRC-32."""
    files = {}
    page_checksums = {}
    for name, content in contents.items():
        data = serialize_content(content)
        write_file(directory / name, data)
        page_checksums[name] = compute_page_checksums(data)
        files[name] = [len(data), int(page_checksums[name][-1])]
    data = memoryview(b"".join(page_checksums[name].tobytes() for name in sorted(files)))
    write_file(directory / PAGE_CHECKSUMS_FILE, data)
    files[PAGE_CHECKSUMS_FILE] = [len(data), zlib.crc32(data)]
    return files


def serialize_content(content: pa.Table | np.ndarray) -> memoryview:
    """Return a table as a Parquet file, or an array as an npy file."""
    buffer = io.BytesIO()
    if isinstance(content, pa.Table):
        # Parquet's own page checksums serve other programs that read the table.
        pq.write_table(
            content,
            buffer,
            ROW_GROUP_SIZE,
            use_dictionary=False,  # sequences and ids are distinct
            compression="zstd",
            write_page_checksum=True,
        )
        return buffer.getbuffer()
    # `np.save` would copy the values twice on their way into `buffer`.
    array = np.ascontiguousarray(content)
    np.lib.format.write_array_header_1_0(buffer, np.lib.format.header_data_from_array_1_0(array))
    return np.concatenate([buffer.getbuffer(), array.reshape(-1).view(np.uint8)]).data


def write_file(path: Path, data: memoryview) -> None:
    """Write and sync `data`."""
    with name_storage_errors(path), open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
