"""Reads the files of one chunk. No byte is parsed or returned before it has been verified."""

import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from dctgpu.core.errors import DatabaseError
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Ints, compute_offsets, gather_ragged
from dctgpu.database.checksums import (
    CHECKSUM_DTYPE,
    PAGE_SIZE,
    ByteRanges,
    ChecksummedFile,
    Checksums,
    count_pages,
    create_corruption_error,
)
from dctgpu.database.label_files import open_label_file
from dctgpu.database.manifest import (
    CHUNKS_DIRECTORY,
    LABELS_DIRECTORY,
    MANIFEST_FILE,
    OFFSETS_FILE,
    PROTEINS_FILE,
    Chunk,
)
from dctgpu.database.mapping import Bytes

SKIPPED_FILE = "skipped.parquet"
PAGE_CHECKSUMS_FILE = "checksums.bin"
PARQUET_TRAILER_SIZE = 8  # the footer's length, and the magic number
PARQUET_FOOTER_LENGTH_SIZE = 4
REMEDY = "build-db with the same input repairs it"

Names = Collection[str] | None  # of columns or of arrays; None means all


@dataclass(frozen=True)
class _ArrayHeader:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_column_major: bool
    data_offset: int


def get_chunk_directory(database: Path, name: str) -> Path:
    """Return the directory of the chunk `name`."""
    return database / CHUNKS_DIRECTORY / name


class ChunkFiles:
    """Remembers what it has verified, and holds no file open or mapped between calls."""

    def __init__(self, database: Path, chunk: Chunk) -> None:
        self._database = database
        self._chunk = chunk
        self._files: dict[str, ChecksummedFile] = {}
        if chunk.labels:
            self._files[LABELS_DIRECTORY] = open_label_file(database, chunk.labels)
        self._array_headers: dict[str, _ArrayHeader] = {}

    def list_arrays(self) -> list[str]:
        """Return the names of the arrays that have a row for each segment."""
        names = [name for name in self._chunk.files if name.endswith(".npy")]
        return [name.removesuffix(".npy") for name in names if name != OFFSETS_FILE]

    def read_proteins(self, columns: Names, arrays: Names) -> Proteins:
        """Read all proteins. Their `arrays` are mapped, not copied."""
        names = self.list_arrays() if arrays is None else arrays
        return Proteins(
            self.read_table(PROTEINS_FILE, columns),
            self.read_array("offsets"),
            {name: self.read_array(name) for name in names},
        )

    def take_proteins(self, rows: Ints) -> Proteins:
        """Copy all columns and arrays of the proteins `rows`."""
        segment_rows, offsets = gather_ragged(self.read_array("offsets"), rows)
        arrays = {name: self.read_array(name, segment_rows) for name in self.list_arrays()}
        return Proteins(self.read_table(PROTEINS_FILE, None, rows), offsets, arrays)

    def read_labels(self, rows: Ints | None = None) -> pa.Array:
        """Return the label of each protein, or of `rows`; null where there is none."""
        if self._chunk.labels is None:
            return pa.nulls(self._chunk.protein_count if rows is None else len(rows), pa.string())
        return self.read_table(LABELS_DIRECTORY, None, rows)["label"].combine_chunks()

    def read_array(self, name: str, rows: Ints | None = None) -> NDArray[Any]:
        """Map the whole array, or copy its `rows`."""
        file = self._get_file(f"{name}.npy")
        data = file.map_unverified()
        if rows is None:
            file.verify(data)
        if name not in self._array_headers:
            self._array_headers[name] = self._read_array_header(name, file, data)
        header = self._array_headers[name]
        order: Any = "F" if header.is_column_major else "C"
        array = data[header.data_offset :].view(header.dtype).reshape(header.shape, order=order)
        if rows is None:
            return array
        # Every file that has page checksums is row-major.
        starts = header.data_offset + rows * array.strides[0]
        file.verify(data, np.stack([starts, starts + array.strides[0]], axis=1))
        return array.take(rows, axis=0)

    def read_table(self, name: str, columns: Names, rows: Ints | None = None) -> pa.Table:
        """Read `columns` from all row groups, or only from those that hold `rows`."""
        if columns is not None and not columns:
            return pa.table({})
        file = self._get_file(name)
        data = file.map_unverified()
        parquet = _open_parquet(file, data)
        metadata = parquet.metadata
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        expected = self._chunk.skipped_count if name == SKIPPED_FILE else self._chunk.protein_count
        self._check_row_count(name, metadata.num_rows, expected)
        is_needed = np.ones(len(groups), bool)
        if rows is not None:
            group_sizes = np.array([group.num_rows for group in groups])
            group_indices = np.searchsorted(compute_offsets(group_sizes), rows, side="right") - 1
            is_needed = np.bincount(group_indices, minlength=len(groups)) > 0
            omitted_sizes = np.where(is_needed, 0, group_sizes)
            rows = rows - compute_offsets(omitted_sizes)[group_indices]
        needed_indices = np.flatnonzero(is_needed).tolist()
        needed_groups = [groups[index] for index in needed_indices]
        file.verify(data, _locate_columns(metadata.schema, needed_groups, columns))
        table = parquet.read_row_groups(
            needed_indices, None if columns is None else list(columns), use_threads=False
        )
        return table if rows is None or not table.num_columns else table.take(rows)

    def map_file(self, name: str) -> Bytes:
        """Map and verify the whole file `name`."""
        return self._get_file(name).map_verified()

    def verify(self) -> None:
        """Verify every byte of every file in the chunk's directory."""
        for name in self._chunk.files:
            self.map_file(name)

    def _get_file(self, name: str) -> ChecksummedFile:
        if name not in self._files:
            path = get_chunk_directory(self._database, self._chunk.name) / name
            if name not in self._chunk.files:
                raise create_corruption_error(path, REMEDY)
            size, checksum = self._chunk.files[name]
            has_page_checksums = (
                PAGE_CHECKSUMS_FILE in self._chunk.files and name != PAGE_CHECKSUMS_FILE
            )
            load = partial(self._get_page_checksums, name) if has_page_checksums else None
            self._files[name] = ChecksummedFile(path, size, checksum, REMEDY, load)
        return self._files[name]

    def _get_page_checksums(self, name: str) -> Checksums:
        return self._page_checksums[name]

    @cached_property
    def _page_checksums(self) -> dict[str, Checksums]:
        # A copy, since a process may hold only so many mappings.
        checksums = self.map_file(PAGE_CHECKSUMS_FILE).view(CHECKSUM_DTYPE).copy()
        names = sorted(self._chunk.files.keys() - {PAGE_CHECKSUMS_FILE})
        lengths = [count_pages(self._chunk.files[name][0]) + 1 for name in names]
        return dict(zip(names, np.split(checksums, np.cumsum(lengths[:-1])), strict=True))

    def _read_array_header(self, name: str, file: ChecksummedFile, data: Bytes) -> _ArrayHeader:
        first_page = data[:PAGE_SIZE]
        file.verify(data, np.array([[0, len(first_page)]]))
        stream = io.BytesIO(first_page.data)
        np.lib.format.read_magic(stream)
        shape, is_column_major, dtype = np.lib.format.read_array_header_1_0(stream)
        expected = self._chunk.protein_count + 1 if name == "offsets" else self._chunk.segment_count
        self._check_row_count(file.path.name, shape[0], expected)
        return _ArrayHeader(shape, dtype, is_column_major, stream.tell())

    def _check_row_count(self, name: str, row_count: int, expected: int) -> None:
        """The file has been verified, but a manifest of format 1 or 2 may have no checksum."""
        if row_count != expected:
            raise DatabaseError(
                f"{self._database}: {MANIFEST_FILE} is corrupt: {name} of chunk {self._chunk.name} "
                f"has {row_count:,} rows, not {expected:,}"
            )


def _open_parquet(file: ChecksummedFile, data: Bytes) -> pq.ParquetFile:
    """Verify the footer first: Parquet's own checksums cover neither it nor the page headers."""
    footer_stop = len(data) - PARQUET_TRAILER_SIZE
    length_bytes = data[footer_stop : footer_stop + PARQUET_FOOTER_LENGTH_SIZE].tobytes()
    footer_size = int.from_bytes(length_bytes, "little")
    file.verify(data, np.array([[footer_stop - footer_size, len(data)]]))
    return pq.ParquetFile(pa.BufferReader(pa.py_buffer(data)), pre_buffer=False)


def _locate_columns(
    schema: pq.ParquetSchema, groups: Sequence[pq.RowGroupMetaData], columns: Names
) -> ByteRanges:
    """Return the byte ranges of `columns` in the row groups `groups`."""
    leaf_indices = [
        index
        for index in range(len(schema))
        if columns is None or schema.column(index).path.partition(".")[0] in columns
    ]
    byte_ranges = []
    for group in groups:
        for column in map(group.column, leaf_indices):
            start = column.dictionary_page_offset or column.data_page_offset
            byte_ranges.append((start, start + column.total_compressed_size))
    return np.array(byte_ranges, np.int64).reshape(-1, 2)
