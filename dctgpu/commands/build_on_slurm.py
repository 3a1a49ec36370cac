"""`build_db_on_slurm`: `build_db` in shards on a Slurm cluster, followed by `merge`."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from dctgpu.commands.build import build_db, open_rebuilt_database
from dctgpu.commands.build_report import BuildReport
from dctgpu.commands.merge import merge_databases
from dctgpu.core.config import Method, Runtime
from dctgpu.core.errors import DatabaseError
from dctgpu.database.manifest import is_database, read_manifest
from dctgpu.database.writer import inspect_destination
from dctgpu.execution.build_settings import inherit_settings
from dctgpu.execution.default_name import derive_default_output
from dctgpu.execution.inputs import ProteinSource, open_query, open_records
from dctgpu.execution.label_update import LabelUpdate
from dctgpu.execution.model_spec import choose_head
from dctgpu.execution.query_job import compute_digest
from dctgpu.execution.shard_databases import (
    drop_unfinished_shards,
    get_shard_database_path,
    remove_databases,
)
from dctgpu.execution.slurm import Slurm, SlurmWork, run_on_slurm
from dctgpu.execution.slurm_setup import SlurmSetup, prepare_fasta_input
from dctgpu.execution.workers import Shard
from dctgpu.formats.arguments import validate_argument_types
from dctgpu.formats.memory_lists import LabelSource
from dctgpu.formats.text import PathLike


@validate_argument_types
def build_db_on_slurm(
    fasta: ProteinSource,
    output: PathLike | None,
    slurm: Slurm,
    *,
    labels: LabelSource | None = None,
    metadata: Mapping[str, str] | None = None,
    method: Method | None = None,
    head: PathLike | None = None,
    runtime: Runtime = Runtime(),
    chunk_residues: int | None = None,
    restart: bool = False,
) -> BuildReport:
    """Build a new database in shards, and merge them. A rerun resumes.

    Args:
        fasta: As in `build_db`, but not a pipe: every task reads it.
        output: The new database; None gives `NAME.dctdb` for `NAME.fa`. The shards and the logs
            are in `OUTPUT.slurm`.
        slurm: The shard count and the sbatch options.
        labels: As in `build_db`.
        metadata: As in `build_db`.
        method: As in `build_db`.
        head: As in `build_db`.
        runtime: Of each task, which requests a GPU unless the device is `cpu`.
        chunk_residues: As in `build_db`.
        restart: Drop the unfinished shards of an earlier call.
    """
    start_time = time.monotonic()
    opened = open_query(fasta, unfinished=True, parameter="fasta")
    source = open_rebuilt_database(fasta, opened, output)
    record_reader = open_records(opened if source is None else source)
    method, runtime = inherit_settings(source, method, runtime)
    path = Path(output or derive_default_output(record_reader, Shard())).absolute()
    if inspect_destination(path):
        raise DatabaseError(f"{path}: exists already; build a new database, and `merge` the two")
    config = prepare_fasta_input(record_reader, method, runtime)
    next(iter(record_reader))  # a file that is not FASTA fails here, rather than in the queue
    label_update = LabelUpdate(labels, metadata, source)
    label_update.validate_ids(record_reader, None)
    weights = choose_head(head, config)
    setup = SlurmSetup(path, runtime)
    directory = setup.log_directory
    chunk_residues = chunk_residues or setup.default_chunk_residues
    shard_paths = {shard: get_shard_database_path(directory, shard) for shard in slurm.shards}

    def build_shard(shard: Shard) -> None:
        build_db(
            record_reader,
            shard_paths[shard],
            method=method,
            head=head,
            runtime=setup.node_runtime,
            shard=shard,
            chunk_residues=chunk_residues,
        )

    settings = (config, weights.digest if weights else None, runtime.precision, chunk_residues)
    work = SlurmWork(
        run_shard=build_shard,
        merge=partial(_merge_shards, list(shard_paths.values()), path, label_update),
        has_result=lambda shard: is_database(shard_paths[shard]),
        identity=compute_digest(record_reader.compute_identity(), settings),
        uses_gpu=setup.uses_gpu,
        restart=partial(drop_unfinished_shards, directory, record_reader) if restart else None,
    )
    run_on_slurm(slurm, directory, work)
    manifest = read_manifest(path)
    return replace(
        BuildReport.from_manifest(path, manifest, start_time),
        added=manifest.protein_count,
        residues=manifest.residue_count,
        repeated=None,
        renamed=None,
        skipped=manifest.skipped_count,
    )


def _merge_shards(shard_paths: list[Path], output: Path, label_update: LabelUpdate) -> None:
    # This raises if a database has appeared at `output`, so the shards are kept.
    merge_databases(shard_paths, output, label_update.apply)
    remove_databases(shard_paths)
