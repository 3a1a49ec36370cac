"""Changes a database: one writer at a time, and only by replacing the manifest."""

import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from dctgpu.core.errors import DatabaseError
from dctgpu.core.proteins import Proteins
from dctgpu.database.chunk_files import get_chunk_directory
from dctgpu.database.chunks import serialize_content, write_chunk, write_file
from dctgpu.database.heads import HEAD_FILE
from dctgpu.database.label_files import (
    TEMPORARY_LABEL_FILE,
    derive_label_file_name,
    remove_label_files,
)
from dctgpu.database.manifest import (
    CHUNKS_DIRECTORY,
    CREATION_MARKER,
    FIRST_LABELLED_FORMAT,
    LABELS_DIRECTORY,
    Chunk,
    LabelFile,
    Manifest,
    Provenance,
    check_manifest_not_lost,
    is_database,
    read_manifest,
    write_manifest,
)
from dctgpu.database.records import SKIPPED_SCHEMA
from dctgpu.formats.locks import hold_lock
from dctgpu.formats.output import DATABASE_LOCK_FILE, check_outside_database, sync_path


def inspect_destination(path: Path) -> Manifest | None:
    """Return the manifest of `path`, or None if a new database may be created there."""
    if is_database(path):
        return read_manifest(path)
    check_manifest_not_lost(path)
    check_outside_database(path)
    is_unused = not path.exists() or (
        path.is_dir() and all(entry.name.startswith(DATABASE_LOCK_FILE) for entry in path.iterdir())
    )
    if not (is_unused or (path / CREATION_MARKER).exists()):
        raise DatabaseError(f"{path}: exists and is not a dctgpu database")
    return None


@contextmanager
def lock_database(path: Path) -> Iterator[Manifest | None]:
    """Lock the directory, creating it if need be, and yield its manifest if it has one."""
    inspect_destination(path)  # before the lock file is written among foreign files
    with ExitStack() as stack:
        if not path.exists():
            path.mkdir(parents=True, exist_ok=True)
            stack.callback(_remove_if_empty, path)
        try:
            stack.enter_context(hold_lock(path / DATABASE_LOCK_FILE))
        except BlockingIOError:
            raise DatabaseError(f"{path}: another process is writing to it") from None
        manifest = inspect_destination(path)
        if manifest is None:
            stack.callback(_roll_back_creation, path)
            (path / CREATION_MARKER).touch()
            _remove_contents(path)  # from a killed writer
        else:
            (path / CREATION_MARKER).unlink(missing_ok=True)
        yield manifest


def _roll_back_creation(path: Path) -> None:
    """Remove a new database unless it has been committed."""
    if (path / CREATION_MARKER).exists() and not is_database(path):
        _remove_contents(path)
        (path / CREATION_MARKER).unlink()
        (path / DATABASE_LOCK_FILE).unlink(missing_ok=True)


def _remove_contents(path: Path) -> None:
    shutil.rmtree(path / CHUNKS_DIRECTORY, ignore_errors=True)
    shutil.rmtree(path / LABELS_DIRECTORY, ignore_errors=True)
    (path / HEAD_FILE).unlink(missing_ok=True)


def _remove_if_empty(path: Path) -> None:
    with suppress(OSError):
        path.rmdir()


class DatabaseWriter:
    """Changes `manifest` of a locked database. Readers see nothing of that until `commit`."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path
        self.manifest = manifest
        self._committed_names = {chunk.name for chunk in manifest.chunks}
        # Searches may be reading these, so only a later writer removes those that get superseded.
        self._initial_label_files = manifest.list_label_files()
        self._has_new_label_files = False
        # A dropped chunk is in use until the next commit, so its name is not reused.
        self._next_index = max(map(int, self._committed_names), default=-1) + 1

    def add_chunk(
        self,
        proteins: Proteins,
        skipped: pa.Table | None = None,
        *,
        index_in_job: int = 0,
        input_digest: str = "",
        provenance: Provenance | None = None,
        labels: pa.Array | None = None,
        replaced_index: int | None = None,
    ) -> None:
        """Write a chunk, and append it to `manifest.chunks` or replace the one at `replaced_index`.

        `skipped` lists the skipped records. `labels` has a value for each protein; by default they
        are those of the replaced chunk. The other arguments are fields of `Chunk`.
        """
        directory = self.reserve_directory()
        skipped = SKIPPED_SCHEMA.empty_table() if skipped is None else skipped
        chunk = write_chunk(directory, proteins, skipped, index_in_job, input_digest, provenance)
        self.register_chunk(chunk, labels, replaced_index)

    def reserve_directory(self) -> Path:
        """Return the directory of a new chunk."""
        self._next_index += 1
        return get_chunk_directory(self.path, f"{self._next_index - 1:06d}")

    def register_chunk(
        self, chunk: Chunk, labels: pa.Array | None, replaced_index: int | None = None
    ) -> None:
        """As `add_chunk`, for a chunk that has been written to a reserved directory."""
        chunks = list(self.manifest.chunks)
        if labels is not None:
            chunk = replace(chunk, labels=self.write_labels(labels))
        elif replaced_index is not None:
            chunk = replace(chunk, labels=chunks[replaced_index].labels)
        if replaced_index is None:
            chunks.append(chunk)
        else:
            chunks[replaced_index] = chunk
        self.manifest = replace(self.manifest, chunks=tuple(chunks))

    def write_labels(self, labels: pa.Array) -> LabelFile | None:
        """Write the labels of one chunk, unless all are null."""
        return self._write_label_file(pa.table({"label": labels}))

    def set_chunk_labels(self, label_files: Mapping[int, LabelFile | None]) -> None:
        """Replace the label files of the chunks with these indices."""
        chunks = list(self.manifest.chunks)
        for chunk_index, label_file in label_files.items():
            chunks[chunk_index] = replace(chunks[chunk_index], labels=label_file)
        self.manifest = replace(self.manifest, chunks=tuple(chunks))

    def set_label_names(self, names: Mapping[str, str]) -> None:
        """Replace the names of all labels."""
        schema = pa.schema([("label", pa.string()), ("name", pa.string())])
        table = pa.table([list(names), list(names.values())], schema=schema).sort_by("label")
        self.manifest = replace(self.manifest, label_names=self._write_label_file(table))

    def commit(self) -> None:
        """Replace the manifest, and then delete the files that it no longer lists."""
        label_files = self.manifest.list_label_files()
        if label_files or self.manifest.metadata:
            format_version = max(self.manifest.format, FIRST_LABELLED_FORMAT)
            self.manifest = replace(self.manifest, format=format_version)
        if self._has_new_label_files:
            sync_path(self.path / LABELS_DIRECTORY)
        write_manifest(self.path, self.manifest)
        (self.path / CREATION_MARKER).unlink(missing_ok=True)
        names = {chunk.name for chunk in self.manifest.chunks}
        for name in self._committed_names - names:
            shutil.rmtree(get_chunk_directory(self.path, name), ignore_errors=True)
        self._committed_names = names
        if self._has_new_label_files:
            remove_label_files(self.path, [*self._initial_label_files, *label_files])
            self._has_new_label_files = False

    def remove_unlisted_chunks(self) -> None:
        """Delete the chunks that a killed or failed writer left behind."""
        for directory in (self.path / CHUNKS_DIRECTORY).glob("[0-9]*"):
            if directory.name.isdigit() and directory.name not in self._committed_names:
                shutil.rmtree(directory)

    def _write_label_file(self, table: pa.Table) -> LabelFile | None:
        label_count = len(table) - table["label"].null_count
        if label_count == 0:
            return None
        data = serialize_content(table)
        path = self.path / LABELS_DIRECTORY / derive_label_file_name(data)
        path.parent.mkdir(exist_ok=True)
        temporary_path = path.with_name(TEMPORARY_LABEL_FILE)  # a reader may be using `path`
        write_file(temporary_path, data)
        temporary_path.replace(path)
        self._has_new_label_files = True
        return LabelFile(
            name=path.name, size=len(data), checksum=zlib.crc32(data), label_count=label_count
        )
