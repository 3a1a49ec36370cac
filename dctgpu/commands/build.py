"""`build_db`: builds, resumes, repairs, extends or labels a database."""

import dataclasses
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from dctgpu.commands.build_report import BuildReport
from dctgpu.core.config import Method, Runtime
from dctgpu.core.errors import UsageError
from dctgpu.database.index_shards import has_index_files
from dctgpu.database.reader import Database, open_database
from dctgpu.database.writer import DatabaseWriter, lock_database
from dctgpu.execution.build_run import BuildRun, choose_build_job
from dctgpu.execution.build_settings import (
    inherit_settings,
    initialize_database,
    validate_settings,
    validate_shard,
)
from dctgpu.execution.default_name import derive_default_output, validate_related_input
from dctgpu.execution.devices import select_first_device
from dctgpu.execution.inputs import OpenedSource, ProteinSource, open_query, open_records
from dctgpu.execution.label_update import LabelUpdate
from dctgpu.execution.progress import ProgressCallback
from dctgpu.execution.repair import repair_database
from dctgpu.execution.workers import Shard
from dctgpu.formats.arguments import validate_argument_types
from dctgpu.formats.memory_lists import LabelSource
from dctgpu.formats.record_reader import RecordReader
from dctgpu.formats.text import PathLike

if TYPE_CHECKING:
    from dctgpu.execution.indexer import Indexer
    from dctgpu.retrieval.vector_space import Rank


@validate_argument_types
def build_db(
    fasta: ProteinSource | RecordReader,
    output: PathLike | None = None,
    *,
    labels: LabelSource | None = None,
    metadata: Mapping[str, str] | None = None,
    replace: bool = False,
    method: Method | None = None,
    head: PathLike | None = None,
    runtime: Runtime = Runtime(),
    shard: Shard = Shard(),
    chunk_residues: int | None = None,
    index: bool = False,
    restart: bool = False,
    progress: ProgressCallback | None = None,
) -> BuildReport:
    """Add proteins to a database, which is created if it does not exist.

    A rerun resumes an interrupted build, and repairs corrupt chunks. An existing database keeps
    its model, method and head.

    Args:
        fasta: FASTA, PDB or mmCIF files, directories of them, or sequences in memory; `-` is
            standard input. Or one database, whose sequences are computed again into `output`, with
            its model, method and labels; without `output`, it only gets `labels` and `metadata`.
        output: The database; by default `NAME.dctdb` for `NAME.fa`. A database with the default
            name is extended only by an input that has all its proteins.
        labels: A file, a dict or a table of ids or accessions, labels and optional names. Proteins
            that it does not list keep their labels. `none` removes all labels and names.
        metadata: Any of `name`, `release`, `licence`, `source` and `citation`.
        replace: A new sequence takes over its id and label from a stored protein, which is
            deleted. An existing index is updated.
        method: The settings that determine the vectors; by default the paper's.
        head: A structure head from `train`, or `none` for fingerprints only; by default the
            bundled one, if the model is t30.
        runtime: The model, the devices and the precision.
        shard: Build only this shard. `merge` joins the shards.
        chunk_residues: Residues between commits; by default by the device. A resumed build keeps
            its value.
        index: Also build the index, from the vectors on the device.
        restart: Drop an unfinished job's chunks, once the input has been read without an error.
        progress: Called with a `Progress` after each batch.
    """
    start_time = time.monotonic()
    if chunk_residues is not None and chunk_residues < 1:
        raise UsageError("chunk-residues must be at least 1")
    if replace and shard.count > 1:
        raise UsageError("--replace applies to a whole database, not to a shard")
    opened = open_query(fasta, unfinished=True, parameter="fasta")
    has_labels = labels is not None or metadata is not None
    if has_labels and isinstance(opened, Database) and _is_own_output(opened, output):
        label_update = LabelUpdate(labels, metadata)
        with lock_database(opened.path) as manifest:
            assert manifest
            validate_settings(opened.path, manifest.config, method, head, runtime)
            writer = DatabaseWriter(opened.path, manifest)
            indexers = _create_indexers(writer, Shard(*manifest.shard), runtime, index, False)
            _finish_build(writer, label_update, indexers)
        return BuildReport.from_manifest(writer.path, writer.manifest, start_time)
    source = open_rebuilt_database(fasta, opened, output)
    record_reader = open_records(opened if source is None else source)
    method, runtime = inherit_settings(source, method, runtime)
    path = derive_default_output(record_reader, shard) if output is None else Path(output)
    label_update = LabelUpdate(labels, metadata, source)
    with lock_database(path) as manifest:
        if manifest:
            validate_settings(path, manifest.config, method, head, runtime)
            validate_shard(path, manifest, shard)
        else:
            manifest = initialize_database(path, method, head, runtime)
        writer = DatabaseWriter(path, manifest)
        is_restart = restart and not manifest.is_finished
        retained = manifest.exclude_unfinished_job() if is_restart else manifest
        repair_database(writer, len(retained.chunks), record_reader, runtime)
        job = choose_build_job(writer.manifest, runtime, shard, chunk_residues, is_restart)
        if output is None:
            validate_related_input(path, writer.manifest.chunks[: job.first_chunk], record_reader)
        run = BuildRun(writer, job, record_reader, is_restart, progress, replace)
        label_update.validate_ids(record_reader, Database.from_manifest(path, writer.manifest))
        indexers = _create_indexers(writer, shard, runtime, index, replace)
        # A replacement rewrites the new chunks, so they are not indexed as they come.
        run.complete_job(runtime, indexers[0] if index and not replace else None)
        replaced_count = run.replace_proteins() if replace else 0
        _finish_build(writer, label_update, indexers)
    run.chunk_reader.log_summary()
    return dataclasses.replace(
        BuildReport.from_manifest(path, writer.manifest, start_time),
        added=run.added_protein_count,
        residues=run.tracker.computed_residue_count,
        repeated=run.chunk_reader.deduplicator.repeated_count,
        renamed=run.chunk_reader.deduplicator.renamed_count,
        skipped=run.chunk_reader.skipped_count,
        replaced=replaced_count,
    )


def open_rebuilt_database(
    fasta: ProteinSource | RecordReader, opened: OpenedSource, output: PathLike | None
) -> Database | None:
    """Return the database that is to be computed again, if `fasta`, opened as `opened`, is one."""
    if not isinstance(opened, Database):
        return None
    if _is_own_output(opened, output):
        raise UsageError(f"{opened.path}: is a database; name the rebuilt one with -o")
    return open_database(fasta if isinstance(fasta, Database) else opened.path, unfinished=False)


def _is_own_output(source: Database, output: PathLike | None) -> bool:
    return output is None or Path(output).resolve() == source.path.resolve()


def _finish_build(
    writer: DatabaseWriter, label_update: LabelUpdate, indexers: "list[Indexer]"
) -> None:
    label_update.apply(writer)
    writer.commit()
    writer.remove_unlisted_chunks()
    for indexer in indexers:
        indexer.update_index(writer.manifest.exclude_unfinished_job(), is_final=True)


def _create_indexers(
    writer: DatabaseWriter, shard: Shard, runtime: Runtime, index: bool, replace: bool
) -> "list[Indexer]":
    """With `index`, that of the default ranking; with `replace`, those of the existing indexes."""
    all_ranks: tuple[Rank, ...] = ("structure", "dct")
    default_rank = "structure" if writer.manifest.config.head else "dct"
    ranks = [
        rank
        for rank in all_ranks
        if (index and rank == default_rank) or (replace and has_index_files(writer.path, rank))
    ]
    if not ranks:
        return []
    from dctgpu.execution.indexer import Indexer

    if shard.count > 1:
        raise UsageError("a shard cannot be indexed; run `dctgpu index` after the merge")
    device_runtime = select_first_device(runtime)
    return [Indexer(writer.path, writer.manifest, rank, device_runtime) for rank in ranks]
