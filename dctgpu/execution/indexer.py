"""Builds the missing shards of a database's index, and removes the obsolete ones."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dctgpu.core.config import Runtime
from dctgpu.core.device import choose_device
from dctgpu.core.errors import DatabaseError
from dctgpu.core.ragged import expand_ragged
from dctgpu.database.chunks import read_chunk
from dctgpu.database.index_checksums import write_shard_checksums
from dctgpu.database.index_shards import (
    INDEX_DIRECTORY,
    SEED_KIND,
    IndexShard,
    find_index_shards,
    get_index_rank,
    get_index_shard_path,
    select_cover,
    verify_index_shard,
)
from dctgpu.database.manifest import Chunk, Manifest
from dctgpu.formats.output import sync_path
from dctgpu.retrieval.ivf import build_index_shard, load_faiss
from dctgpu.retrieval.seed_index import write_seed_shard
from dctgpu.retrieval.vector_space import Rank, choose_vector_space

log = logging.getLogger(__name__)

INDEX_SHARD_SEGMENTS = 1 << 21  # an index shard is full at this segment count, about 1 GB


class Indexer:
    """Keeps the index of one ranking up to date: its vectors and, by structure, the seeds.

    The database must be locked.

    Args:
        path: The database's directory.
        manifest: Its current manifest. Corrupt index shards of these chunks are deleted.
        rank: The kind of vector; None for the one that `search` uses by default.
        runtime: Selects the device that builds the index shards.
    """

    def __init__(self, path: Path, manifest: Manifest, rank: Rank | None, runtime: Runtime) -> None:
        load_faiss()
        no_head_reason = None if manifest.config.head else f"{path} has no structure vectors"
        self._path = path
        self._kind = choose_vector_space(rank, no_head_reason).name
        self._device = choose_device(runtime)
        self._vectors_by_digest: dict[str, Tensor] = {}
        self._series = [_ShardSeries(path, manifest, self._kind, self._write_vector_shard)]
        if self._kind == get_index_rank(SEED_KIND):
            write_shard = partial(write_seed_shard, path)
            self._series.append(_ShardSeries(path, manifest, SEED_KIND, write_shard))

    @property
    def is_cache_full(self) -> bool:
        """Whether the cached vectors would fill an index shard."""
        return sum(map(len, self._vectors_by_digest.values())) >= INDEX_SHARD_SEGMENTS

    def cache_vectors(self, input_digest: str, device_arrays: dict[str, Tensor]) -> None:
        """Keep a new chunk's vectors on the device, so that they need not be read from disk."""
        if self._kind in device_arrays:
            self._vectors_by_digest[input_digest] = device_arrays[self._kind]

    def update_index(self, manifest: Manifest, is_final: bool) -> None:
        """Index the chunks of `manifest`. The last index shard is built only if `is_final`."""
        for series in self._series:
            series.update_shards(manifest.chunks, is_final)
        if cover := self._series[0].find_cover(manifest.chunks):
            for chunk in manifest.chunks[: cover[-1].stop]:
                self._vectors_by_digest.pop(chunk.input_digest, None)

    def _write_vector_shard(self, chunks: Sequence[Chunk], path: Path) -> None:
        device_vectors = [self._vectors_by_digest.pop(chunk.input_digest, None) for chunk in chunks]

        def read_vectors() -> Iterator[Tensor]:
            for chunk, vectors in zip(chunks, device_vectors, strict=True):
                if vectors is None:
                    proteins = read_chunk(self._path, chunk, (), [self._kind])
                    yield torch.from_numpy(proteins.arrays[self._kind])
                else:
                    yield vectors

        build_index_shard(read_vectors, self._read_protein_indices(chunks), path, self._device)

    def _read_protein_indices(self, chunks: Sequence[Chunk]) -> Tensor:
        """Return the index of each segment's protein, counted from the first of `chunks`."""
        counts = [np.diff(read_chunk(self._path, chunk, (), ()).offsets) for chunk in chunks]
        return torch.from_numpy(expand_ragged(np.concatenate(counts))[0])


class _ShardSeries:
    """The shard files of one `kind`. `write_shard(chunks, path)` writes that of non-empty chunks."""

    def __init__(
        self,
        path: Path,
        manifest: Manifest,
        kind: str,
        write_shard: Callable[[Sequence[Chunk], Path], None],
    ) -> None:
        self._path = path
        self._kind = kind
        self._write_shard = write_shard
        self._remove_corrupt_shards(manifest.chunks)
        # Searches may be reading these, so only a later run removes those that get superseded.
        self._initial_shards = [
            *self.find_cover(manifest.exclude_unfinished_job().chunks),
            *self.find_cover(manifest.chunks),
        ]

    def update_shards(self, chunks: Sequence[Chunk], is_final: bool) -> None:
        start = self._find_first_chunk_to_index(chunks)
        segment_count = 0
        for stop, chunk in enumerate(chunks[start:], start + 1):
            segment_count += chunk.segment_count
            is_remainder = is_final and segment_count > 0 and stop == len(chunks)
            if segment_count >= INDEX_SHARD_SEGMENTS or is_remainder:
                path = get_index_shard_path(self._path, self._kind, chunks, start, stop)
                self._build_shard(chunks[start:stop], IndexShard(path, start, stop))
                start = stop
                segment_count = 0
        self._remove_obsolete_files(chunks)

    def find_cover(self, chunks: Sequence[Chunk]) -> list[IndexShard]:
        return select_cover(find_index_shards(self._path, self._kind, chunks))

    def _find_first_chunk_to_index(self, chunks: Sequence[Chunk]) -> int:
        cover = self.find_cover(chunks)
        if not cover:
            return 0
        last = cover[-1]
        segment_count = sum(chunk.segment_count for chunk in chunks[last.start : last.stop])
        # A small last shard is rebuilt with the new chunks, so that small shards do not accumulate.
        if last.stop < len(chunks) and segment_count < INDEX_SHARD_SEGMENTS // 2:
            return last.start
        return last.stop

    def _remove_corrupt_shards(self, chunks: Sequence[Chunk]) -> None:
        for index_shard in find_index_shards(self._path, self._kind, chunks):
            try:
                verify_index_shard(index_shard)
            except DatabaseError:
                log.warning("index shard %s is corrupt; rebuilding it", index_shard.path.name)
                index_shard.path.unlink()

    def _remove_obsolete_files(self, chunks: Sequence[Chunk]) -> None:
        retained_paths = {
            path
            for index_shard in (*self._initial_shards, *self.find_cover(chunks))
            for path in (index_shard.path, index_shard.checksum_path)
        }
        for path in set((self._path / INDEX_DIRECTORY).glob(f"{self._kind}-*")) - retained_paths:
            path.unlink()

    def _build_shard(self, chunks: Sequence[Chunk], index_shard: IndexShard) -> None:
        if index_shard.path.exists() and index_shard.checksum_path.exists():
            return  # an intact shard after a gap
        index_shard.path.parent.mkdir(exist_ok=True)
        temporary_path = index_shard.path.with_suffix(".tmp")
        try:
            self._write_shard([chunk for chunk in chunks if chunk.protein_count], temporary_path)
            sync_path(temporary_path)
            # The new checksums must never coexist with an older file of this name.
            index_shard.path.unlink(missing_ok=True)
            write_shard_checksums(temporary_path, index_shard.checksum_path)
            os.replace(temporary_path, index_shard.path)
        finally:
            temporary_path.unlink(missing_ok=True)
