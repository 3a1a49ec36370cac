"""The temporary databases of a build on Slurm, one for each shard."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from dctgpu.core.errors import DatabaseError
from dctgpu.database.manifest import is_database, read_manifest
from dctgpu.execution.build_run import validate_records
from dctgpu.execution.inputs import DATABASE_SUFFIX
from dctgpu.execution.workers import Shard
from dctgpu.formats.record_reader import RecordReader


def get_shard_database_path(directory: Path, shard: Shard) -> Path:
    return directory / f"{shard.label}{DATABASE_SUFFIX}"


def drop_unfinished_shards(directory: Path, record_reader: RecordReader) -> None:
    """Delete the shard databases in `directory`, unless one is finished or the input is invalid."""
    paths = list(directory.glob(f"*of*{DATABASE_SUFFIX}"))  # of any shard count
    if not paths:
        return
    for path in paths:
        if is_database(path) and read_manifest(path).is_finished:
            raise DatabaseError(
                f"{path}: is a finished shard, which --restart does not drop; "
                f"name another database, or delete {directory}"
            )
    validate_records(record_reader)
    remove_databases(paths)


def remove_databases(paths: Iterable[Path]) -> None:
    for path in paths:
        shutil.rmtree(path, ignore_errors=True)
