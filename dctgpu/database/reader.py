"""Reads a database in blocks: large chunks as they are, small ones concatenated."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.errors import DatabaseError, UsageError
from dctgpu.core.iterators import map_prefetched
from dctgpu.core.proteins import Proteins, concatenate_proteins
from dctgpu.core.ragged import (
    IndexGroup,
    Ints,
    compute_inverse_order,
    compute_offsets,
    expand_ragged,
    group_indices,
)
from dctgpu.core.weights import Weights
from dctgpu.database.chunk_files import SKIPPED_FILE, ChunkFiles, Names
from dctgpu.database.heads import read_head, verify_head
from dctgpu.database.index_shards import INDEX_KINDS, find_index_shards, verify_index_shard
from dctgpu.database.label_files import open_label_file, read_label_names
from dctgpu.database.manifest import PROTEINS_FILE, Chunk, Manifest, read_manifest
from dctgpu.database.records import SKIPPED_SCHEMA
from dctgpu.formats.arguments import validate_argument_types
from dctgpu.formats.text import PathLike

log = logging.getLogger(__name__)

MAX_READ_THREADS = 4  # that decode the tables of different chunks

BLOCK_SEGMENTS = 1 << 15
BLOCK_CHUNKS = 64  # each chunk's arrays stay mapped until the block is concatenated


@dataclass(frozen=True)
class Block:
    """Consecutive non-empty chunks that are read together."""

    first_protein: int  # the index of its first protein in the database
    chunks: list[Chunk]

    @property
    def protein_count(self) -> int:
        return sum(chunk.protein_count for chunk in self.chunks)


def group_blocks(chunks: Sequence[Chunk], start: int = 0) -> list[Block]:
    """Group `chunks[start:]` into blocks of up to `BLOCK_SEGMENTS`, or of one larger chunk."""
    blocks: list[Block] = []
    protein_index = sum(chunk.protein_count for chunk in chunks[:start])
    segment_count = 0  # of the last block
    for chunk in chunks[start:]:
        if chunk.protein_count == 0:
            continue
        is_too_large = segment_count + chunk.segment_count > BLOCK_SEGMENTS
        if not blocks or is_too_large or len(blocks[-1].chunks) == BLOCK_CHUNKS:
            blocks.append(Block(protein_index, []))
            segment_count = 0
        blocks[-1].chunks.append(chunk)
        segment_count += chunk.segment_count
        protein_index += chunk.protein_count
    return blocks


class _ChunkSelection(NamedTuple):
    """The requested proteins that one chunk holds."""

    files: ChunkFiles
    rows: Ints  # in the chunk
    positions: Ints  # in the request


class Database:
    """An open database. Proteins are indexed from 0 in the order in which they were added.

    All that it returns has been verified, each page once. The chunks of an unfinished build are
    included only with `unfinished`. The readers' `columns` and `arrays` select what goes into
    `Proteins.table` and `Proteins.arrays`; None means all.
    """

    @validate_argument_types
    def __init__(self, path: PathLike, *, unfinished: bool = False) -> None:
        self.path = Path(path)
        self.manifest = read_manifest(self.path)
        self.config = self.manifest.config
        if not (self.manifest.is_finished or unfinished):
            self.manifest = self.manifest.exclude_unfinished_job()
            if not self.manifest.chunks:
                raise DatabaseError(
                    f"{path}: the build has not finished; run build-db again, "
                    "or pass --unfinished to use what is there"
                )
            log.warning(
                "%s: an append has not finished; using the %s proteins from before it",
                path,
                f"{len(self):,}",
            )
        self.blocks = group_blocks(self.manifest.chunks)

    @classmethod
    def from_manifest(cls, path: Path, manifest: Manifest) -> "Database":
        """Open the chunks of a writer's `manifest`, which need not have been committed."""
        database = cls.__new__(cls)
        database.path = path
        database.manifest = manifest
        database.config = manifest.config
        database.blocks = group_blocks(manifest.chunks)
        return database

    @cached_property
    def head(self) -> Weights | None:
        return read_head(self.path, self.config)

    @cached_property
    def label_names(self) -> dict[str, str]:
        """The name of each label that has one."""
        return read_label_names(self.path, self.manifest)

    @property
    def metadata(self) -> dict[str, str]:
        """Those of `name`, `release`, `licence`, `source` and `citation` that are stored."""
        return dict(self.manifest.metadata)

    @cached_property
    def _chunk_files(self) -> dict[str, ChunkFiles]:
        return {chunk.name: ChunkFiles(self.path, chunk) for chunk in self.manifest.chunks}

    def __getstate__(self) -> dict[str, object]:
        """Workers and cluster jobs read the head, and verify files, for themselves."""
        cached_names = ("head", "label_names", "_chunk_files")
        return {name: value for name, value in self.__dict__.items() if name not in cached_names}

    def __len__(self) -> int:
        return self.manifest.protein_count

    def __repr__(self) -> str:
        return f"<Database {self.path}: {len(self):,} proteins>"

    def read_block(self, block: Block, columns: Names = None, arrays: Names = None) -> Proteins:
        """Read one of `blocks`. This verifies whole arrays; use `take` for a few proteins."""
        return concatenate_proteins(
            [self._chunk_files[chunk.name].read_proteins(columns, arrays) for chunk in block.chunks]
        )

    def stream(self, columns: Names = None, arrays: Names = None) -> Iterator[Proteins]:
        """Yield all proteins, a block at a time."""
        return (self.read_block(block, columns, arrays) for block in self.blocks)

    def read(self, columns: Names = None, arrays: Names = None) -> Proteins:
        """Read all proteins at once."""
        self.require_proteins()
        return concatenate_proteins(list(self.stream(columns, arrays)))

    def require_proteins(self) -> None:
        """Raise `DatabaseError` if the database is empty."""
        if not self.blocks:
            raise DatabaseError(f"{self.path}: holds no proteins")

    def group_by_block(self, protein_indices: Ints) -> Iterator[tuple[Block, Ints]]:
        """Yield each block that holds any of `protein_indices`, with their positions in that array."""
        for group in group_indices(protein_indices, [block.first_protein for block in self.blocks]):
            yield self.blocks[group.list_index], group.positions

    def group_by_chunk(self, protein_indices: Ints) -> list[IndexGroup]:
        """Group `protein_indices` by the chunk of the manifest that holds them."""
        self.validate_indices(protein_indices)
        starts = compute_offsets([chunk.protein_count for chunk in self.manifest.chunks])
        return group_indices(protein_indices, starts[:-1])

    def validate_indices(self, protein_indices: Ints) -> None:
        """Raise `UsageError` if one of `protein_indices` is out of range."""
        if np.any((protein_indices < 0) | (protein_indices >= len(self))):
            raise UsageError(f"{self.path}: protein indices must be from 0 to {len(self) - 1}")

    def take(self, proteins: Ints, columns: Names = None, arrays: Names = None) -> Proteins:
        """Copy the proteins with these indices, in this order, reading only their pages."""
        self.require_proteins()
        selections = self._select_rows(np.asarray(proteins, np.int64))
        offsets, values = _take_arrays(selections, arrays)

        def read_rows(selection: _ChunkSelection) -> pa.Table:
            return selection.files.read_table(PROTEINS_FILE, columns, selection.rows)

        depth = min(len(selections) - 1, MAX_READ_THREADS)
        table = pa.concat_tables(map_prefetched(read_rows, selections, depth))
        if table.num_columns:
            positions = [selection.positions for selection in selections]
            table = table.take(compute_inverse_order(positions))
        return Proteins(table, offsets, values)

    def take_labels(self, proteins: Ints) -> pa.Array:
        """Return the labels of the proteins with these indices; null where there is none."""
        self.require_proteins()
        selections = self._select_rows(np.asarray(proteins, np.int64))
        labels = pa.concat_arrays([files.read_labels(rows) for files, rows, _ in selections])
        return labels.take(compute_inverse_order([selection.positions for selection in selections]))

    def _select_rows(self, protein_indices: Ints) -> list[_ChunkSelection]:
        chunks = self.manifest.chunks
        if len(protein_indices) == 0:
            # An empty result still needs the column and array types of some chunk.
            files = self._chunk_files[self.blocks[0].chunks[0].name]
            return [_ChunkSelection(files, protein_indices, protein_indices)]
        return [
            _ChunkSelection(self._chunk_files[chunks[chunk_index].name], rows, positions)
            for chunk_index, positions, rows in self.group_by_chunk(protein_indices)
        ]

    def find(self, ids: Collection[str] | pa.Array) -> Ints:
        """Return the protein index of each id, or -1 if the database lacks it."""
        requested = pa.array(ids, pa.string()).dictionary_encode()
        protein_indices = np.full(len(requested.dictionary), -1)  # for each distinct id
        for block, proteins in zip(self.blocks, self.stream(["id"], ()), strict=True):
            matches = pc.index_in(proteins.table["id"], requested.dictionary)
            id_indices = np.asarray(matches.fill_null(-1))
            matched_rows = np.flatnonzero(id_indices >= 0)
            protein_indices[id_indices[matched_rows]] = block.first_protein + matched_rows
        return protein_indices[np.asarray(requested.indices)]

    def read_skipped(self) -> pa.Table:
        """Read the skipped records, each with its reason."""
        chunks = [chunk for chunk in self.manifest.chunks if chunk.skipped_count]
        tables = [self._chunk_files[chunk.name].read_table(SKIPPED_FILE, None) for chunk in chunks]
        return pa.concat_tables([SKIPPED_SCHEMA.empty_table(), *tables])

    def verify(self) -> None:
        """Read every file again, and check it against its checksum."""
        for chunk in self.manifest.chunks:
            ChunkFiles(self.path, chunk).verify()
        for entry in self.manifest.list_label_files():
            open_label_file(self.path, entry).map_verified()
        verify_head(self.path, self.config)
        for kind in INDEX_KINDS:
            for shard in find_index_shards(self.path, kind, self.manifest.chunks):
                verify_index_shard(shard)


def _take_arrays(
    selections: list[_ChunkSelection], names: Names
) -> tuple[Ints, dict[str, np.ndarray]]:
    """Return the offsets and the arrays `names` of the selected proteins, in the requested order."""
    # Segment counts come first, so that each array is allocated once and filled in place.
    protein_count = sum(len(selection.rows) for selection in selections)
    first_segments = np.empty(protein_count, np.int64)
    segment_counts = np.empty(protein_count, np.int64)
    for files, rows, positions in selections:
        starts, stops = np.split(files.read_array("offsets", np.append(rows, rows + 1)), 2)
        first_segments[positions] = starts
        segment_counts[positions] = stops - starts
    offsets = compute_offsets(segment_counts)
    arrays: dict[str, np.ndarray] = {}
    for files, _, positions in selections:
        protein_indices, segment_indices = expand_ragged(segment_counts[positions])
        source_rows = first_segments[positions][protein_indices] + segment_indices
        output_rows = offsets[positions][protein_indices] + segment_indices
        for name in files.list_arrays() if names is None else names:
            selected = files.read_array(name, source_rows)
            if name not in arrays:
                arrays[name] = np.empty((offsets[-1], *selected.shape[1:]), selected.dtype)
            arrays[name][output_rows] = selected
    return offsets, arrays


def open_database(database: PathLike | Database, unfinished: bool) -> Database:
    """Return a non-empty database. A path to one job shard of several needs `unfinished`."""
    if isinstance(database, Database):
        database.require_proteins()
        return database
    opened = Database(database, unfinished=unfinished)
    opened.require_proteins()
    _, shard_count = opened.manifest.shard
    if shard_count > 1 and not unfinished:
        raise DatabaseError(f"{database}: is only one shard; merge them all, or pass --unfinished")
    return opened
