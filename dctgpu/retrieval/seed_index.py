"""The seed index: a database's residues, encoded and uncompressed, so that a search can map them.

A shard of n proteins holds n + 1 little-endian int64 offsets, the residues in the alphabet of
`alignment.encoding`, unmasked, and then their profile codes, if the database has those. Lists of each
k-mer's positions would be four times larger, and their seeds would still read every page of residues.

The readers take the proteins that `shards` do not cover from the database's tables.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dctgpu.alignment.encoding import ResidueArrays, encode_table
from dctgpu.core.errors import name_storage_errors
from dctgpu.core.iterators import map_prefetched
from dctgpu.core.proteins import PROFILE_COLUMN
from dctgpu.core.ragged import Ints, compute_offsets, flatten_strings, group_indices
from dctgpu.database.chunks import read_table
from dctgpu.database.index_shards import IndexShard
from dctgpu.database.manifest import PROTEINS_FILE, Chunk
from dctgpu.database.reader import Block, Database, group_blocks
from dctgpu.retrieval.target_subset import split_into_batches

OFFSET_DTYPE = np.dtype("<i8")
RESIDUE_PREFETCH_DEPTH = 2  # in blocks


def write_seed_shard(database: Path, chunks: Sequence[Chunk], path: Path) -> None:
    """Write the shard of the non-empty `chunks` to `path`, with one chunk in memory at a time."""
    protein_count = sum(chunk.protein_count for chunk in chunks)
    lengths = []
    with name_storage_errors(path), open(path, "wb") as file:
        file.seek((protein_count + 1) * OFFSET_DTYPE.itemsize)
        for chunk in chunks:
            arrays = encode_table(read_table(database, chunk, PROTEINS_FILE, ["sequence"]))
            file.write(arrays.residues.data)
            lengths.append(np.diff(arrays.offsets))
        for chunk in chunks:
            table = read_table(database, chunk, PROTEINS_FILE, [PROFILE_COLUMN])
            if table.num_columns:
                file.write(flatten_strings(table[PROFILE_COLUMN])[0].data)
        file.seek(0)
        file.write(compute_offsets(np.concatenate(lengths)).astype(OFFSET_DTYPE).data)


def stream_residues(
    database: Database, shards: Sequence[IndexShard]
) -> Iterator[tuple[int, ResidueArrays]]:
    """Yield the index of each block's first protein, and its residues without profile codes."""

    def decode_block(block: Block) -> tuple[int, ResidueArrays]:
        return block.first_protein, encode_table(database.read_block(block, ["sequence"], ()).table)

    chunks = database.manifest.chunks
    for shard in shards:
        blocks = group_blocks(chunks[: shard.stop], shard.start)
        yield from map_prefetched(
            _MappedShard.open(shard, chunks).read, blocks, RESIDUE_PREFETCH_DEPTH
        )
    blocks = group_blocks(chunks, shards[-1].stop if shards else 0)
    yield from map_prefetched(decode_block, blocks, RESIDUE_PREFETCH_DEPTH)


def stream_selected_residues(
    database: Database, shards: Sequence[IndexShard], protein_indices: Ints
) -> Iterator[tuple[int, ResidueArrays]]:
    """Like `stream_residues` for the ascending `protein_indices`, with positions in that array."""
    batches = split_into_batches(protein_indices)

    def read_batch(position: int) -> tuple[int, ResidueArrays]:
        return position, take_residues(database, shards, batches[position], ["sequence"])

    return map_prefetched(read_batch, batches, RESIDUE_PREFETCH_DEPTH)


def take_residues(
    database: Database, shards: Sequence[IndexShard], protein_indices: Ints, columns: list[str]
) -> ResidueArrays:
    """Copy the ascending `protein_indices`, with profile codes if `columns` has PROFILE_COLUMN."""
    chunks = database.manifest.chunks
    chunk_starts = compute_offsets([chunk.protein_count for chunk in chunks])
    starts = chunk_starts[[0, *(shard.stop for shard in shards)]]
    batches = []
    for shard_index, positions, rows in group_indices(protein_indices, starts):
        if shard_index < len(shards):
            mapped = _MappedShard.open(shards[shard_index], chunks)
            batches.append(mapped.take(rows, PROFILE_COLUMN in columns))
        else:
            batches.append(
                encode_table(database.take(protein_indices[positions], columns, ()).table)
            )
    return ResidueArrays.concatenate(batches)


class _MappedShard(NamedTuple):
    shard: IndexShard
    data: NDArray[np.uint8]  # the file; only `offsets` have been verified
    offsets: Ints
    first_protein: int  # in the database

    @staticmethod
    def open(shard: IndexShard, chunks: Sequence[Chunk]) -> "_MappedShard":
        """`chunks` are all of the database's."""
        protein_count = sum(chunk.protein_count for chunk in chunks[shard.start : shard.stop])
        header_size = (protein_count + 1) * OFFSET_DTYPE.itemsize
        data = shard.file.map_verified(np.array([[0, header_size]]))
        first_protein = sum(chunk.protein_count for chunk in chunks[: shard.start])
        return _MappedShard(shard, data, data[:header_size].view(OFFSET_DTYPE), first_protein)

    def read(self, block: Block) -> tuple[int, ResidueArrays]:
        """Return `block.first_protein`, and a view of the block's residues."""
        first_row = block.first_protein - self.first_protein
        offsets = self.offsets[first_row : first_row + block.protein_count + 1]
        start, stop = offsets[[0, -1]] + self.offsets.nbytes
        self.shard.file.verify(self.data, np.array([[start, stop]]))
        return block.first_protein, ResidueArrays(self.data[start:stop], offsets - offsets[0])

    def take(self, rows: Ints, has_codes: bool) -> ResidueArrays:
        residues, offsets = self._take_section(rows, self.offsets.nbytes)
        if not has_codes:
            return ResidueArrays(residues, offsets)
        codes, _ = self._take_section(rows, self.offsets.nbytes + int(self.offsets[-1]))
        return ResidueArrays(residues, offsets, codes)

    def _take_section(self, rows: Ints, section_start: int) -> tuple[NDArray[np.uint8], Ints]:
        """Copy the bytes of the proteins `rows` from a section that has one for each residue."""
        byte_ranges = self.offsets[np.stack([rows, rows + 1], 1)] + section_start
        self.shard.file.verify(self.data, byte_ranges)
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data[section_start:])]
        values = pa.Array.from_buffers(pa.large_binary(), len(self.offsets) - 1, buffers)
        return flatten_strings(values.take(rows))
