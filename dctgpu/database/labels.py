"""Stores labels, their names and metadata in a database, without computing any vector."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.errors import DatabaseError, UsageError
from dctgpu.core.ragged import Ints
from dctgpu.database.chunk_files import ChunkFiles
from dctgpu.database.label_files import read_label_names
from dctgpu.database.manifest import METADATA_KEYS, read_manifest
from dctgpu.database.reader import Database
from dctgpu.database.writer import DatabaseWriter, lock_database
from dctgpu.formats.text import PathLike

log = logging.getLogger(__name__)

LABEL_SCHEMA = pa.schema([("id", pa.string()), ("label", pa.string())])


def store_labels(
    path: PathLike,
    labels: Mapping[str, str] | pa.Table | None = None,
    names: Mapping[str, str] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> int:
    """Update a database in one commit, and return how many of its proteins `labels` lists.

    Args:
        path: The database.
        labels: By id, or a table with the columns `id` and `label`. Other proteins keep theirs.
        names: By label. Other labels keep theirs.
        metadata: By one of `METADATA_KEYS`. An empty value removes its key.
    """
    path = Path(path)
    read_manifest(path)  # locking would create a missing database
    with lock_database(path) as manifest:
        assert manifest
        writer = DatabaseWriter(path, manifest)
        matched_count = 0 if labels is None or len(labels) == 0 else update_labels(writer, labels)
        update_label_names(writer, names or {})
        update_metadata(writer, metadata or {})
        writer.commit()
    return matched_count


def update_labels(writer: DatabaseWriter, labels: Mapping[str, str] | pa.Table) -> int:
    """Set `labels` by id, as in `store_labels`, without a commit."""
    if not isinstance(labels, pa.Table):
        labels = pa.table([list(labels), list(labels.values())], schema=LABEL_SCHEMA)
    labels = labels.select(LABEL_SCHEMA.names).drop_null()
    database = Database.from_manifest(writer.path, writer.manifest)
    protein_indices = database.find(labels["id"].combine_chunks())
    is_found = protein_indices >= 0
    assign_labels(writer, protein_indices[is_found], labels["label"].filter(is_found))
    return len(np.unique(protein_indices[is_found]))


def assign_labels(
    writer: DatabaseWriter,
    protein_indices: Ints,
    labels: pa.Array | pa.ChunkedArray,
    *,
    overwrite: bool = True,
) -> None:
    """Give each protein its label; without `overwrite`, only if it has none.

    Of the labels of one protein, the first counts.
    """
    labels = labels.cast(pa.large_string())  # all of them may exceed 2 GiB
    if isinstance(labels, pa.ChunkedArray):
        labels = labels.combine_chunks()
    chunks = writer.manifest.chunks
    database = Database.from_manifest(writer.path, writer.manifest)
    chunk_labels = {}
    for chunk_index, positions, rows in database.group_by_chunk(protein_indices):
        chunk = chunks[chunk_index]
        label_indices = np.full(chunk.protein_count, -1)
        rows, first_indices = np.unique(rows, return_index=True)
        label_indices[rows] = positions[first_indices]
        given = labels.take(pa.array(label_indices, mask=label_indices < 0)).cast(pa.string())
        try:
            stored = ChunkFiles(writer.path, chunk).read_labels()
        except DatabaseError:
            log.warning("the labels of chunk %s are corrupt; it keeps the given ones", chunk.name)
            stored = given
        combined = pc.coalesce(given, stored) if overwrite else pc.coalesce(stored, given)
        chunk_labels[chunk_index] = writer.write_labels(combined)
    writer.set_chunk_labels(chunk_labels)


def update_label_names(
    writer: DatabaseWriter, names: Mapping[str, str], *, overwrite: bool = True
) -> None:
    """Give each label its name; without `overwrite`, only if it has none."""
    if not names:
        return
    try:
        stored = read_label_names(writer.path, writer.manifest)
    except DatabaseError:
        log.warning("the names of labels are corrupt; the database keeps the given ones")
        stored = {}
    writer.set_label_names({**stored, **names} if overwrite else {**names, **stored})


def update_metadata(writer: DatabaseWriter, metadata: Mapping[str, str]) -> None:
    """Set the keys of `metadata`, without a commit."""
    validate_metadata(metadata)
    values = {**writer.manifest.metadata, **metadata}
    lines = {key: " ".join(values.get(key, "").split()) for key in METADATA_KEYS}
    retained = {key: line for key, line in lines.items() if line}
    writer.manifest = replace(writer.manifest, metadata=retained)


def validate_metadata(metadata: Mapping[str, str]) -> None:
    if not isinstance(metadata, Mapping):
        raise UsageError(f"metadata must be a dict, not {type(metadata).__name__}")
    for key, value in metadata.items():
        if key not in METADATA_KEYS:
            raise UsageError(f"metadata: the keys are {', '.join(METADATA_KEYS)}, not {key!r}")
        if not isinstance(value, str):
            raise UsageError(f"metadata: {key} must be a string, not {type(value).__name__}")
