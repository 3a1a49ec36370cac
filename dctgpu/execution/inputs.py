"""Opens the proteins that a command is given, whatever their form."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dctgpu.core.errors import InputError, UsageError
from dctgpu.database.manifest import CHUNKS_DIRECTORY, CREATION_MARKER, is_database
from dctgpu.database.reader import Database, open_database
from dctgpu.database.stored_records import StoredRecords
from dctgpu.formats.arguments import create_type_error
from dctgpu.formats.directories import FASTA_SUFFIX
from dctgpu.formats.memory_records import MemoryRecords, SeqRecord, is_single_record
from dctgpu.formats.memory_tables import (
    DataFrame,
    extract_columns,
    is_collection,
    is_mapping,
    list_items,
)
from dctgpu.formats.record_reader import RecordReader
from dctgpu.formats.structures import STRUCTURE_SUFFIX
from dctgpu.formats.text import PathLike

DATABASE_SUFFIX = ".dctdb"

ProteinSource = (
    PathLike
    | Database
    | RecordReader
    | DataFrame
    | SeqRecord
    | Mapping[str, str | SeqRecord]
    | Iterable[PathLike | SeqRecord | tuple[str, str]]
)
OpenedSource = Database | RecordReader

_EXPECTED_TYPES = "a path, a Database, a dict or list of sequences, SeqRecords, or a table"
_FILE_SUFFIX = re.compile(
    rf"{FASTA_SUFFIX.pattern}|{STRUCTURE_SUFFIX.pattern}|\.(dctdb|txt|a[23]m|gz|bz2|xz|zst)$",
    re.IGNORECASE,
)
_SEQUENCE_TEXT = re.compile(r">.*\n|[A-Z*\s-]{10,}\Z|[A-Za-z*\s-]{30,}\Z")


def open_query(source: ProteinSource, unfinished: bool, parameter: str = "query") -> OpenedSource:
    """Open `source` as a database, whose proteins are embedded already, or else as records.

    An iterator is consumed, so call this once; its result may be passed again. `unfinished` admits
    an unfinished database, and `parameter` names `source` in messages.
    """
    opened = _open_source(source, parameter)
    return Database(opened, unfinished=unfinished) if isinstance(opened, str) else opened


def open_targets(
    source: ProteinSource, unfinished: bool, parameter: str = "database"
) -> OpenedSource:
    """As `open_query`, but a database must pass the checks of `open_database`."""
    opened = _open_source(source, parameter)
    return opened if isinstance(opened, RecordReader) else open_database(opened, unfinished)


def open_records(source: ProteinSource, parameter: str = "fasta") -> RecordReader:
    """Open any `source` as records to embed. A database gives its stored sequences."""
    opened = open_targets(source, unfinished=False, parameter=parameter)
    return opened if isinstance(opened, RecordReader) else RecordReader(StoredRecords(opened))


def get_source_name(source: OpenedSource) -> str:
    """Return the path or the parameter that names `source` in a message."""
    return str(source.path) if isinstance(source, Database) else source.name


def is_path_list(items: Sequence[object]) -> bool:
    """Whether `items` are paths, not sequences: the first exists, or one has a path's syntax."""
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        return False
    paths: Sequence[Any] = items
    return paths[0] == "-" or os.path.exists(paths[0]) or any(map(_has_path_syntax, paths))


def _open_source(source: Any, parameter: str) -> OpenedSource | str:
    """Return the path of a database unopened."""
    if isinstance(source, Database | RecordReader):
        return source
    if isinstance(source, str | os.PathLike):
        _reject_sequence_text(os.fspath(source), parameter)
        return _open_paths([os.fspath(source)], parameter)
    if (columns := extract_columns(source)) is not None:
        return RecordReader(MemoryRecords.from_columns(columns, parameter))
    if is_mapping(source):
        ids = list_items(source.keys())
        values = list(source.values()) if isinstance(source, Mapping) else list_items(source)
        return RecordReader(MemoryRecords.from_items(values, parameter, ids))
    if is_single_record(source):
        source = [source]
    if not is_collection(source) or isinstance(source, set | frozenset):  # a set has no order
        raise create_type_error(parameter, _EXPECTED_TYPES, source)
    items = list_items(source)
    if is_path_list(items):
        return _open_paths([os.fspath(item) for item in items], parameter)
    return RecordReader(MemoryRecords.from_items(items, parameter))


def _open_paths(paths: list[str], parameter: str) -> RecordReader | str:
    database_paths = list(filter(_is_database_path, paths))
    if not database_paths:
        return RecordReader(paths)
    if len(paths) > 1:
        raise UsageError(
            f"{parameter}: the database {database_paths[0]} cannot be combined with other inputs; "
            "`merge` joins databases"
        )
    return paths[0]


def _is_database_path(path: str) -> bool:
    """True also for a missing or corrupt database, whose reader then names the cause."""
    if not os.path.isdir(path):
        return path.endswith(DATABASE_SUFFIX)
    directory = Path(path)
    has_chunks = any((directory / CHUNKS_DIRECTORY).glob("*/*.npy"))
    is_new = directory.suffix == DATABASE_SUFFIX or (directory / CREATION_MARKER).exists()
    return is_database(directory) or has_chunks or is_new


def _has_path_syntax(item: PathLike) -> bool:
    if not isinstance(item, str) or "/" in item:
        return True
    return "." in item and bool(_FILE_SUFFIX.search(item))


def _reject_sequence_text(path: str, parameter: str) -> None:
    if _SEQUENCE_TEXT.match(path) and not os.path.exists(path):
        raise InputError(
            f"{parameter}: {path[:30]!r} is not a file; save a sequence as FASTA or, in Python, "
            "pass it in a list or a dict"
        )
