"""Writes the `.dom`, `-dct.npz` and SQLite files of DCTdomain."""

import io
import shutil
import sqlite3
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from dctgpu.core.config import FINGERPRINT_DIM
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Ints
from dctgpu.formats.domain_text import LIST_SEPARATOR
from dctgpu.formats.tables import write_lines

# Reads the database again at each call, so that no writer holds more than a block.
BlockReader = Callable[[], Iterable[Proteins]]

_CREATE_TABLES = """
CREATE TABLE sequences (pid text PRIMARY KEY, sequence text NOT NULL, length integer NOT NULL,
    fpcount integer NOT NULL);
CREATE TABLE fingerprints (vid integer PRIMARY KEY, domain text NOT NULL, fingerprint blob NOT NULL,
    pid text NOT NULL REFERENCES sequences(pid));
CREATE TABLE metadata (datetime text PRIMARY KEY, seq_num integer NOT NULL, avg_len real NOT NULL,
    fp_num integer NOT NULL, seqs_fp string NOT NULL);
"""
_INSERT_METADATA = """INSERT INTO metadata
    SELECT datetime('now'), count(*), avg(length), sum(fpcount),
    count(*) || '/' || count(*) FROM sequences"""


def write_dom(read_blocks: BlockReader, file: IO[bytes]) -> None:
    """Write a `.dom` line for each protein: its id, its RecCut domain count, and those domains."""
    for block in read_blocks():
        domains = block.get_raw_domains()
        ids = block.table["id"].combine_chunks()
        domain_counts = pc.list_value_length(domains).cast(pa.string())
        write_lines(file, " ", ids, domain_counts, pc.binary_join(domains, LIST_SEPARATOR))


def write_npz(read_blocks: BlockReader, file: IO[bytes]) -> None:
    """Write a `-dct.npz` file: protein ids, segment offsets, segment text and fingerprints."""
    # A first pass, because each array's header holds its shape and its string width.
    protein_count = 0
    segment_count = 0
    id_width = 1
    segment_width = 1
    for block in read_blocks():
        protein_count += len(block)
        segment_count += int(block.offsets[-1])
        id_width = max(id_width, _get_max_length(block.table["id"]))
        segment_width = max(segment_width, _get_max_length(block.segments()))
    with zipfile.ZipFile(file, "w") as archive:
        ids = (block.table["id"] for block in read_blocks())
        _write_array(archive, "sid", f"<U{id_width}", (protein_count,), ids)
        _write_array(archive, "idx", "<i8", (protein_count + 1,), _stream_offsets(read_blocks()))
        segments = (block.segments() for block in read_blocks())
        _write_array(archive, "dom", f"<U{segment_width}", (segment_count,), segments)
        fingerprints = (block.arrays["dct"] for block in read_blocks())
        _write_array(archive, "dct", "|i1", (segment_count, FINGERPRINT_DIM), fingerprints)


def write_sqlite(read_blocks: BlockReader, file: IO[bytes]) -> None:
    """Write a `.db` file. SQLite needs a path, so it is built in a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "db")
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.executescript(_CREATE_TABLES)
            for block in read_blocks():
                _insert_proteins(connection, block)
            connection.execute(_INSERT_METADATA)
        with open(path, "rb") as source:
            shutil.copyfileobj(source, file)


def _get_max_length(strings: pa.Array | pa.ChunkedArray) -> int:
    return pc.max(pc.utf8_length(strings)).as_py() or 0


def _stream_offsets(blocks: Iterable[Proteins]) -> Iterator[Ints]:
    """Yield consecutive slices of the segment offsets of all `blocks` together."""
    yield np.zeros(1, np.int64)
    segment_count = 0
    for block in blocks:
        yield block.offsets[1:] + segment_count
        segment_count += block.offsets[-1]


def _write_array(
    archive: zipfile.ZipFile,
    name: str,
    dtype: str,
    shape: tuple[int, ...],
    batches: Iterable[ArrayLike],
) -> None:
    """Write the member `name.npy` from consecutive batches of its rows."""
    with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
        header = {"descr": dtype, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for batch in batches:
            file.write(np.asarray(batch).astype(dtype).tobytes())


def _insert_proteins(connection: sqlite3.Connection, proteins: Proteins) -> None:
    ids = proteins.table["id"].to_pylist()
    sequences = proteins.table["sequence"].fill_null("").to_pylist()
    lengths = proteins.table["length"].to_pylist()
    segment_counts = np.diff(proteins.offsets)
    protein_rows = zip(ids, sequences, lengths, segment_counts.tolist(), strict=True)
    connection.executemany("INSERT INTO sequences VALUES (?, ?, ?, ?)", protein_rows)
    blobs = map(_serialize_fingerprint, proteins.arrays["dct"])
    segment_ids = np.repeat(np.array(ids, object), segment_counts)
    segment_rows = zip(proteins.segments().to_pylist(), blobs, segment_ids, strict=True)
    connection.executemany("INSERT INTO fingerprints VALUES (NULL, ?, ?, ?)", segment_rows)


def _serialize_fingerprint(fingerprint: NDArray[np.int8]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, fingerprint)
    return buffer.getvalue()
