"""`info`: a database's counts and settings, from its manifest alone."""

from dataclasses import asdict
from pathlib import Path

from dctgpu.database.index_shards import INDEX_KINDS, list_index_shards
from dctgpu.database.manifest import Chunk, read_manifest
from dctgpu.formats.arguments import validate_argument_types
from dctgpu.formats.text import PathLike


@validate_argument_types
def info(database: PathLike, *, verify: bool = False) -> dict[str, object]:
    """Return a database's counts and settings, by key.

    Args:
        database: The database's directory. It may be unfinished, or a shard.
        verify: First check every file against its checksum, and raise if one is corrupt.
    """
    path = Path(database)
    manifest = read_manifest(path)
    if verify:
        from dctgpu.database.reader import Database

        Database(database, unfinished=True).verify()
    config = manifest.config
    chunks = manifest.chunks
    shard_index, shard_count = manifest.shard
    chunk_bytes = sum(size for chunk in chunks for size, _ in chunk.files.values())
    provenances = {
        f"{chunk.provenance.device} {chunk.provenance.precision}"
        for chunk in chunks
        if chunk.provenance
    }
    return {
        **manifest.metadata,
        "format": manifest.format,
        "finished": manifest.is_finished,
        "shard": f"{shard_index}/{shard_count}",
        "proteins": manifest.protein_count,
        "domains": manifest.domain_count,
        "segments": manifest.segment_count,
        "residues": manifest.residue_count,
        "skipped": manifest.skipped_count,
        "labelled_proteins": manifest.labelled_count,
        "searchable_proteins": manifest.exclude_unfinished_job().protein_count,
        "chunks": len(chunks),
        "bytes": chunk_bytes + sum(entry.size for entry in set(manifest.list_label_files())),
        **{f"indexed_{kind}": _count_indexed_proteins(path, kind, chunks) for kind in INDEX_KINDS},
        "model": config.model,
        "revision": config.revision,
        "weights": config.weights,
        "head": config.head,
        **asdict(config.method),
        "computed_on": tuple(sorted(provenances)),
        **({"verified": True} if verify else {}),
    }


def _count_indexed_proteins(database: Path, kind: str, chunks: tuple[Chunk, ...]) -> int:
    index_shards = list_index_shards(database, kind, chunks)
    indexed_chunk_count = index_shards[-1].stop if index_shards else 0
    return sum(chunk.protein_count for chunk in chunks[:indexed_chunk_count])
