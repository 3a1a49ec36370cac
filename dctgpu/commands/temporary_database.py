"""A database that a command builds for itself, from proteins that are not embedded yet."""

import shutil
import tempfile
import weakref
from dataclasses import replace
from pathlib import Path

from dctgpu.commands.build import build_db
from dctgpu.core.config import Runtime
from dctgpu.database.heads import HEAD_FILE, write_head
from dctgpu.database.reader import Database
from dctgpu.execution.inputs import DATABASE_SUFFIX, ProteinSource, open_targets
from dctgpu.execution.progress import ProgressCallback
from dctgpu.formats.record_reader import RecordReader


def open_as_database(
    source: ProteinSource,
    parameter: str,
    like: Database | None,
    unfinished: bool,
    runtime: Runtime,
    progress: ProgressCallback | None,
) -> Database:
    """Return the database that `source` is, or else `build_temporary_database` of its records."""
    opened = open_targets(source, unfinished, parameter)
    if isinstance(opened, Database):
        return opened
    return build_temporary_database(opened, like, runtime, progress)


def build_temporary_database(
    reader: RecordReader, like: Database | None, runtime: Runtime, progress: ProgressCallback | None
) -> Database:
    """Build under TMPDIR, with the settings and head of `like`, or else with the default ones.

    The files are deleted when the result is garbage collected, or the process exits.
    """
    directory = Path(tempfile.mkdtemp(prefix="dctgpu-"))
    input_name = Path((reader.given_paths or [reader.name])[0]).name
    path = directory / f"{input_name}{DATABASE_SUFFIX}"
    try:
        if like is None:
            build_db(reader, path, runtime=runtime, progress=progress)
        else:
            write_head(directory, like.head)
            build_db(
                reader,
                path,
                method=like.config.method,
                head=directory / HEAD_FILE if like.head else "none",
                runtime=replace(runtime, model=runtime.model or like.config.model),
                progress=progress,
            )
        database = Database(path)
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    weakref.finalize(database, shutil.rmtree, directory, ignore_errors=True)
    return database
