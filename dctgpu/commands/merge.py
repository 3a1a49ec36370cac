"""`merge`: joins shards, or whole databases, without recomputing anything."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path

from dctgpu.core.errors import DatabaseError
from dctgpu.database.chunk_files import SKIPPED_FILE
from dctgpu.database.chunks import read_chunk, read_table
from dctgpu.database.compact import ChunkContents, add_distinct_proteins, create_database
from dctgpu.database.inherited_labels import InheritedLabels
from dctgpu.database.manifest import Chunk
from dctgpu.database.reader import Database
from dctgpu.database.writer import DatabaseWriter
from dctgpu.formats.arguments import validate_argument_types
from dctgpu.formats.text import PathLike, list_paths


@validate_argument_types
def merge(databases: PathLike | Sequence[PathLike], output: PathLike) -> None:
    """Write the proteins of `databases` to a new database, and compact small chunks.

    Labels, their names and metadata are kept. Where databases disagree, the first one's count.

    Args:
        databases: One or more, with the same model, method and head. A job's shards may come in
            any order and must be complete; the result is that of an unsharded build.
        output: The new database, which must not exist.
    """
    merge_databases(databases, output, lambda writer: None)


def merge_databases(
    databases: PathLike | Sequence[PathLike],
    output: PathLike,
    before_commit: Callable[[DatabaseWriter], None],
) -> None:
    """As `merge`. `before_commit` may change the new database."""
    sources = [Database(path) for path in list_paths(databases)]
    _validate_sources(sources)
    chunks = []
    for group in _group_by_job(sources):
        _validate_shards(group)
        chunks += _list_chunks(group)
    with create_database(Path(output), sources[0].config, sources[0].head) as writer:
        labels = InheritedLabels(sources)
        add_distinct_proteins(writer, _read_chunks(chunks))
        labels.apply(writer)
        before_commit(writer)


def _validate_sources(databases: list[Database]) -> None:
    reference = databases[0]
    for database in databases[1:]:
        differences = reference.config.list_differences(database.config)
        if not differences and reference.config.head != database.config.head:
            differences = ["their heads; add one's FASTA to the other with build-db"]
        if differences:
            raise DatabaseError(
                f"{reference.path} and {database.path} differ in {'; '.join(differences)}"
            )
    if len({database.path.resolve() for database in databases}) < len(databases):
        raise DatabaseError("a database is given twice")


def _group_by_job(databases: list[Database]) -> list[list[Database]]:
    """Group the shards of each job. A whole database is a group by itself."""
    groups: defaultdict[Hashable, list[Database]] = defaultdict(list)
    for database in databases:
        job = database.manifest.job
        _, shard_count = database.manifest.shard
        if job and shard_count > 1:
            groups[job.input_digest, job.chunk_residues, shard_count].append(database)
        else:
            groups[database.path].append(database)
    return list(groups.values())


def _validate_shards(group: list[Database]) -> None:
    """Raise unless `group` has each shard of its job exactly once."""
    shards = [database.manifest.shard for database in group]
    _, shard_count = shards[0]
    for shard_index in range(1, shard_count + 1):
        occurrence_count = shards.count((shard_index, shard_count))
        shard_name = f"shard {shard_index}/{shard_count} of the job of {group[0].path}"
        if occurrence_count == 0:
            raise DatabaseError(f"{shard_name} is missing, or has another input or chunk size")
        if occurrence_count > 1:
            raise DatabaseError(f"{shard_name} is given twice")


def _list_chunks(group: list[Database]) -> list[tuple[Path, Chunk]]:
    """Return each chunk with its database's path, in the order of the input."""
    chunks = [(database.path, chunk) for database in group for chunk in database.manifest.chunks]
    if len(group) > 1:
        chunks.sort(key=lambda path_and_chunk: path_and_chunk[1].index_in_job)
    return chunks


def _read_chunks(chunks: list[tuple[Path, Chunk]]) -> Iterator[ChunkContents]:
    for path, chunk in chunks:
        skipped = read_table(path, chunk, SKIPPED_FILE, None) if chunk.skipped_count else None
        yield ChunkContents(read_chunk(path, chunk, None, None), skipped, chunk.provenance)
