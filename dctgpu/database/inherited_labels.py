"""Copies labels, their names and metadata from the databases that another one is made of."""

import logging
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.database.chunk_files import ChunkFiles
from dctgpu.database.labels import assign_labels, update_label_names, update_metadata
from dctgpu.database.manifest import METADATA_KEYS, PROTEINS_FILE
from dctgpu.database.reader import Database
from dctgpu.database.records import Keys, find_keys
from dctgpu.database.writer import DatabaseWriter

log = logging.getLogger(__name__)

METADATA_SEPARATOR = "; "


class InheritedLabels:
    """The labels of `sources`, which are read and verified at once. The first source wins."""

    def __init__(self, sources: Sequence[Database]) -> None:
        self._record_keys, self._labels = _read_labelled_records(sources)
        self._metadata = [source.metadata for source in sources]
        self._names: dict[str, str] = {}
        name_conflicts = set()
        for source in sources:
            for label, name in source.label_names.items():
                if self._names.setdefault(label, name) != name:
                    name_conflicts.add(label)
        if name_conflicts:
            log.warning("labels with several names, which keep the first: %d", len(name_conflicts))
        first_labels = self._labels.take(find_keys(self._record_keys, self._record_keys))
        if conflict_count := pc.not_equal(first_labels, self._labels).true_count:
            log.warning("proteins with several labels, which keep the first: %d", conflict_count)

    def apply(self, writer: DatabaseWriter) -> None:
        """Add the labels and the names that the database lacks, and all metadata, without a commit."""
        if len(self._labels):
            database = Database.from_manifest(writer.path, writer.manifest)
            # By record, since a protein's id may have got a ~suffix.
            stored_keys = np.asarray(database.read(["record_key"], ()).table["record_key"])
            positions = find_keys(stored_keys, self._record_keys)
            protein_indices = np.flatnonzero(positions >= 0)
            labels = self._labels.take(positions[protein_indices])
            assign_labels(writer, protein_indices, labels, overwrite=False)
        update_label_names(writer, self._names, overwrite=False)
        update_metadata(writer, _join_metadata([writer.manifest.metadata, *self._metadata]))


def _read_labelled_records(sources: Sequence[Database]) -> tuple[Keys, pa.Array]:
    record_keys = [np.empty(0, np.uint64)]
    labels = [pa.array([], pa.large_string())]
    for source in sources:
        for chunk in source.manifest.chunks:
            if chunk.labels:
                files = ChunkFiles(source.path, chunk)
                chunk_labels = files.read_labels().cast(pa.large_string())
                keys = files.read_table(PROTEINS_FILE, ["record_key"])["record_key"]
                record_keys.append(np.asarray(keys.filter(chunk_labels.is_valid())))
                labels.append(chunk_labels.drop_null())
    return np.concatenate(record_keys), pa.concat_arrays(labels)


def _join_metadata(sources: Sequence[dict[str, str]]) -> dict[str, str]:
    """Keep every distinct value of a key, since each source's licence and citation still apply."""
    joined = {}
    for key in METADATA_KEYS:
        text = METADATA_SEPARATOR
        for source in sources:
            if (
                key in source
                and f"{METADATA_SEPARATOR}{source[key]}{METADATA_SEPARATOR}" not in text
            ):
                text += source[key] + METADATA_SEPARATOR
        joined[key] = text.removeprefix(METADATA_SEPARATOR).removesuffix(METADATA_SEPARATOR)
    return joined
