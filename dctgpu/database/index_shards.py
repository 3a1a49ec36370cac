"""The shards of a database's index, each of which covers consecutive chunks.

A shard is named after the checksums of its chunks, so it cannot go stale. Listing the shards needs
no numerical library.
"""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING

from dctgpu.database.manifest import OFFSETS_FILE, PROTEINS_FILE, Chunk

if TYPE_CHECKING:
    from dctgpu.database.checksums import ByteRanges, ChecksummedFile

log = logging.getLogger(__name__)

INDEX_DIRECTORY = "index"
SEED_KIND = "seeds"  # the other kinds are named after their vectors
INDEX_KINDS = ("structure", "dct", SEED_KIND)


@dataclass(frozen=True)
class IndexShard:
    path: Path
    start: int  # it covers `chunks[start:stop]`
    stop: int

    @property
    def checksum_path(self) -> Path:
        return self.path.with_suffix(".checksums")

    @cached_property
    def file(self) -> "ChecksummedFile":
        from dctgpu.database.index_checksums import open_checksummed_shard

        rank = get_index_rank(self.path.name.partition("-")[0])
        remedy = f"`dctgpu index {self.path.parent.parent} --rank {rank}` rebuilds it"
        return open_checksummed_shard(self.path, self.checksum_path, remedy)

    def __reduce__(self) -> tuple[type["IndexShard"], tuple[Path, int, int]]:
        """Workers and cluster jobs verify the file for themselves."""
        return IndexShard, (self.path, self.start, self.stop)


def get_index_rank(kind: str) -> str:
    """Return the ranking that uses the shards of `kind`, and with whose index they are built."""
    return "structure" if kind == SEED_KIND else kind


def has_index_files(database: Path, kind: str) -> bool:
    """Whether there is any shard of `kind`, even of chunks that have been replaced."""
    return any((database / INDEX_DIRECTORY).glob(f"{kind}-*{_get_suffix(kind)}"))


def verify_index_shard(shard: IndexShard, byte_ranges: "ByteRanges | None" = None) -> None:
    """Raise `DatabaseError` unless the file has its size, and these bytes have their checksums.

    `byte_ranges` is an (n, 2) array of start and stop offsets, in any order; None is the whole
    file. One `IndexShard` object verifies each page once.
    """
    shard.file.map_verified(None if byte_ranges is None else byte_ranges.astype("int64"))


def get_index_shard_path(
    database: Path, kind: str, chunks: Sequence[Chunk], start: int, stop: int
) -> Path:
    """Return the path of the shard that indexes the seeds, or the array `kind`, of these chunks."""
    source_file = PROTEINS_FILE if kind == SEED_KIND else f"{kind}.npy"
    contents = [
        (chunk.files.get(source_file), chunk.files[OFFSETS_FILE]) for chunk in chunks[start:stop]
    ]
    digest = blake2b(repr(contents).encode(), digest_size=8).hexdigest()
    return database / INDEX_DIRECTORY / f"{kind}-{start}-{stop}-{digest}{_get_suffix(kind)}"


def find_index_shards(database: Path, kind: str, chunks: Sequence[Chunk]) -> list[IndexShard]:
    """Return every shard of these chunks that has checksums. They may overlap, or leave gaps."""
    shards = _match_shard_files(database, kind, chunks)
    return [shard for shard in shards if shard.checksum_path.exists()]


def select_cover(shards: Sequence[IndexShard]) -> list[IndexShard]:
    """Return the longest shards that cover the chunks from the first on, without a gap."""
    longest = {shard.start: shard for shard in sorted(shards, key=lambda shard: shard.stop)}
    cover = []
    start = 0
    while start in longest:
        cover.append(longest[start])
        start = longest[start].stop
    return cover


def list_index_shards(database: Path, kind: str, chunks: Sequence[Chunk]) -> list[IndexShard]:
    """Return the shards that a search uses. One that cannot be verified is never among them."""
    shards = _match_shard_files(database, kind, chunks)
    cover = select_cover([shard for shard in shards if shard.checksum_path.exists()])
    covered_count = cover[-1].stop if cover else 0
    if any(shard.start == covered_count for shard in shards):
        log.warning(
            "%s: an index shard has no checksums and is not used; "
            "`dctgpu index --rank %s` rebuilds it",
            database,
            get_index_rank(kind),
        )
    return cover


def _get_suffix(kind: str) -> str:
    return ".residues" if kind == SEED_KIND else ".faiss"


def _match_shard_files(database: Path, kind: str, chunks: Sequence[Chunk]) -> list[IndexShard]:
    """Return the shard files whose names match the present contents of `chunks`."""
    shards = []
    for path in sorted((database / INDEX_DIRECTORY).glob(f"{kind}-*{_get_suffix(kind)}")):
        if match := re.fullmatch(r"\w+-(\d+)-(\d+)-\w+", path.stem):
            start = int(match[1])
            stop = int(match[2])
            is_in_range = start < stop <= len(chunks)
            if is_in_range and path == get_index_shard_path(database, kind, chunks, start, stop):
                shards.append(IndexShard(path, start, stop))
    return shards
