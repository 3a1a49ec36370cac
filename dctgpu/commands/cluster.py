"""`cluster`: groups of homologous proteins or domains, each with a representative."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from dctgpu.clustering.levels import LevelName, get_level
from dctgpu.clustering.representatives import (
    write_representative_database,
    write_representative_fasta,
)
from dctgpu.commands.build import build_db
from dctgpu.commands.cluster_job import ClusterStages, create_cluster_job
from dctgpu.commands.temporary_database import build_temporary_database
from dctgpu.core.config import Runtime
from dctgpu.core.errors import DatabaseError, InputError, UsageError
from dctgpu.core.ragged import Ints
from dctgpu.database.compact import validate_new_database
from dctgpu.database.reader import Database
from dctgpu.execution.eager import make_eager
from dctgpu.execution.inputs import DATABASE_SUFFIX, ProteinSource, get_source_name, open_targets
from dctgpu.execution.model_spec import choose_head, create_embedding_config
from dctgpu.execution.progress import ProgressCallback
from dctgpu.execution.query_job import QueryJob, compute_digest
from dctgpu.execution.stream_inputs import declare_inputs, list_input_files
from dctgpu.formats.output import check_output
from dctgpu.formats.pair_lists import PairList
from dctgpu.formats.record_reader import RecordReader
from dctgpu.formats.suffixes import infer_format
from dctgpu.formats.text import PathLike


@declare_inputs("proteins", "update")
def stream_cluster(
    proteins: ProteinSource,
    *,
    level: LevelName = "superfamily",
    domains: bool = False,
    update: PairList | None = None,
    representatives: PathLike | None = None,
    force: bool = False,
    work_directory: PathLike | None = None,
    unfinished: bool = False,
    runtime: Runtime = Runtime(),
    progress: ProgressCallback | None = None,
) -> QueryJob:
    """A row for each protein: its cluster's representative, and its score and E-value against it.

    Args:
        proteins: A database, or anything that `build_db` takes.
        level: `family`, `superfamily` or `fold`.
        domains: Cluster the domains that `dctgpu.domains` lists, as ID_1, ID_2 and so on.
        update: An earlier result for some of `proteins`. Its clusters and representatives stay,
            and the other proteins join them or form new clusters.
        representatives: Also write the representatives there: a FASTA file, or a new `.dctdb`.
        force: Replace a FASTA file `representatives` that is not an unmodified result.
        work_directory: Where sequences are embedded, so that a rerun resumes. By default they go
            to a temporary database.
        unfinished: Use a database whose build has not finished.
        runtime: The devices, and the model that embeds sequences.
        progress: Receives the progress of the embedding, and then that of the graph.
    """
    thresholds = get_level(level)
    source = open_targets(proteins, unfinished, "proteins")
    if isinstance(update, str | os.PathLike) and update != "-" and not os.path.exists(update):
        raise InputError(f"{update}: no such file")  # before an embedding that may take hours
    inputs = list_input_files(proteins, update)
    path = None if representatives is None else _validate_output(representatives, force, inputs)
    if isinstance(source, Database):
        database = source
    else:
        database = _embed_records(source, work_directory, runtime, progress)
    if database.head is None:
        raise DatabaseError(
            f"{get_source_name(source)}: has no structure vectors, which cluster needs; "
            "build it from FASTA with the default model and head"
        )
    write_representatives = _create_writer(database, domains, path, force) if path else None
    stages = ClusterStages(database, domains, thresholds, write_representatives)
    if update is not None:
        source_name = get_source_name(source)
        members_name = f"the domains of {source_name}" if domains else source_name
        stages.load_previous_clusters(update, members_name)
    job = create_cluster_job(stages, runtime, progress, path)
    return replace(job, uses_temporary_files=database is not source)


cluster = make_eager(stream_cluster)


def _validate_output(representatives: PathLike, force: bool, inputs: list[PathLike]) -> Path:
    path = Path(representatives).absolute()
    if path.suffix == DATABASE_SUFFIX:
        validate_new_database(path)
    elif infer_format(path) == "fasta":
        check_output(path, force, inputs)
    else:
        raise UsageError(
            f"--representatives must end in .fa, .faa, .fasta or {DATABASE_SUFFIX}, "
            f"unlike {representatives}"
        )
    return path


def _create_writer(
    database: Database, domains: bool, path: Path, force: bool
) -> Callable[[Ints], None]:
    if path.suffix == DATABASE_SUFFIX:
        return partial(write_representative_database, database, domains=domains, path=path)
    return partial(write_representative_fasta, database, domains=domains, path=path, force=force)


def _embed_records(
    reader: RecordReader,
    work_directory: PathLike | None,
    runtime: Runtime,
    progress: ProgressCallback | None,
) -> Database:
    if choose_head(None, create_embedding_config(None, runtime)) is None:
        raise UsageError(
            "cluster needs structure vectors, and the bundled head is for ESM-2 t30; for another "
            "model, run build-db with --head first"
        )
    if work_directory is None or not reader.is_rereadable:
        return build_temporary_database(reader, None, runtime, progress)
    # A changed input gets another name, since `build_db` would append it.
    digest = compute_digest(reader.compute_identity(), runtime.model, runtime.precision)
    path = Path(work_directory) / f"{digest}{DATABASE_SUFFIX}"
    path.parent.mkdir(exist_ok=True)
    build_db(reader, path, runtime=runtime, progress=progress)
    return Database(path)
