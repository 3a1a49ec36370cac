"""The labels and the metadata that a build stores in its last commit."""

import logging
from collections.abc import Iterator, Mapping
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.errors import InputError
from dctgpu.core.ragged import Ints
from dctgpu.database.id_lookup import find_proteins, find_rows
from dctgpu.database.inherited_labels import InheritedLabels
from dctgpu.database.labels import (
    assign_labels,
    update_label_names,
    update_metadata,
    validate_metadata,
)
from dctgpu.database.reader import Database
from dctgpu.database.writer import DatabaseWriter
from dctgpu.execution.unmatched_ids import report_unmatched_ids, require_matched_id
from dctgpu.formats.id_lists import get_list_name
from dctgpu.formats.labels import LabelTable
from dctgpu.formats.memory_lists import LabelSource, load_labels
from dctgpu.formats.record_reader import RecordReader

log = logging.getLogger(__name__)

NO_LABELS = "none"
ID_BATCH_SIZE = 1 << 21  # a larger input is read only until a batch has a listed id


class LabelUpdate:
    """Reads and validates its arguments at once, so that an error precedes any embedding.

    Args:
        labels: A user's labels; `NO_LABELS` removes the stored ones and their names.
        metadata: By key.
        source: The database that is being rebuilt, whose labels and metadata are the defaults.
    """

    def __init__(
        self,
        labels: LabelSource | None,
        metadata: Mapping[str, str] | None,
        source: Database | None = None,
    ) -> None:
        self._metadata = {} if metadata is None else metadata
        validate_metadata(self._metadata)
        self._name = get_list_name(labels, "labels")
        self._removes_labels = isinstance(labels, str) and labels == NO_LABELS
        table = LabelTable()
        if labels is not None and not self._removes_labels:
            table = load_labels(labels)
            if not table.labels and not table.names:
                raise InputError(f"{self._name}: no row has an id and a label")
        if table.has_unheaded_column:
            log.warning(
                "%s: the third column is ignored; to store it as the labels' names, "
                "add a header with the columns id, label and name",
                self._name,
            )
        self._ids = pa.array(list(table.labels), pa.string())
        self._labels = pa.array(list(table.labels.values()), pa.large_string())
        self._names = table.names
        self._inherited = InheritedLabels([] if source is None else [source])

    def validate_ids(self, record_reader: RecordReader, stored: Database | None) -> None:
        """Look up the ids in the input and the `stored` proteins. For a pipe, only `apply` can."""
        if len(self._ids) == 0 or not record_reader.is_rereadable:
            return
        indices = np.full(len(self._ids), -1)
        for known_ids in _read_id_batches(record_reader, stored):
            indices = find_rows(known_ids, self._ids, record_reader.name)
            if (indices >= 0).any():
                break
        require_matched_id(self._ids, indices, self._name, record_reader.name)

    def apply(self, writer: DatabaseWriter) -> None:
        """Change the manifest of `writer`, without a commit."""
        self._inherited.apply(writer)
        if self._removes_labels:
            writer.set_chunk_labels(dict.fromkeys(range(len(writer.manifest.chunks))))
            writer.set_label_names({})
        if len(self._ids):
            protein_indices = self._find_proteins(writer)
            rows = np.flatnonzero(protein_indices >= 0)
            assign_labels(writer, protein_indices[rows], self._labels.take(rows))
        update_label_names(writer, self._names)
        update_metadata(writer, self._metadata)

    def _find_proteins(self, writer: DatabaseWriter) -> Ints:
        database = Database.from_manifest(writer.path, writer.manifest)
        protein_indices = find_proteins(database, self._ids)
        _, shard_count = writer.manifest.shard
        if shard_count == 1:  # a shard lacks most ids
            report_unmatched_ids(self._ids, protein_indices, self._name, str(writer.path))
        return protein_indices


def _read_id_batches(record_reader: RecordReader, stored: Database | None) -> Iterator[pa.Array]:
    """Yield the ids of the input and of `stored`, about `ID_BATCH_SIZE` at a time."""
    input_ids = ([record.id for record in batch] for batch in record_reader.read_batches())
    blocks = () if stored is None else stored.stream(["id"], ())
    stored_ids = (proteins.table["id"].to_pylist() for proteins in blocks)
    ids = chain.from_iterable(chain(input_ids, stored_ids))
    while batch := list(islice(ids, ID_BATCH_SIZE)):
        yield pc.unique(pa.array(batch, pa.string()))
