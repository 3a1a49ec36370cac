"""Moves each corrected sequence into the row of the protein that had its id.

The result has the ids and the order of a new build from the corrected input.
"""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from dctgpu.core.ragged import Ints, compute_offsets
from dctgpu.database.chunk_files import SKIPPED_FILE
from dctgpu.database.chunks import read_table
from dctgpu.database.reader import Database
from dctgpu.database.records import KEY_COLUMNS, Keys, find_keys, hash_strings
from dctgpu.database.writer import DatabaseWriter


def replace_proteins(writer: DatabaseWriter, input_record_keys: Keys) -> Ints:
    """Replace each protein whose id the input gives to another sequence, without a commit.

    The input's records must be stored already. Returns the former indices of those that moved.
    """
    database = Database.from_manifest(writer.path, writer.manifest)
    old_indices, new_indices = _match_replacements(database, input_record_keys)
    source_indices = np.arange(len(database))  # for each row; -1 drops it
    source_indices[old_indices] = new_indices
    source_indices[new_indices] = -1
    chunks = database.manifest.chunks
    starts = compute_offsets([chunk.protein_count for chunk in chunks])
    for chunk_index, _, _ in database.group_by_chunk(np.append(old_indices, new_indices)):
        chunk = chunks[chunk_index]
        rows = np.arange(starts[chunk_index], starts[chunk_index + 1])
        rows = rows[source_indices[rows] >= 0]
        proteins = database.take(source_indices[rows])
        ids = database.take(rows, ["id"], ()).table["id"]
        table = proteins.table.set_column(proteins.table.column_names.index("id"), "id", ids)
        labels = pc.coalesce(database.take_labels(source_indices[rows]), database.take_labels(rows))
        writer.add_chunk(
            replace(proteins, table=table),
            read_table(writer.path, chunk, SKIPPED_FILE, None) if chunk.skipped_count else None,
            index_in_job=chunk.index_in_job,
            input_digest=chunk.input_digest,
            provenance=chunk.provenance,
            labels=labels,
            replaced_index=chunk_index,
        )
    return new_indices


def _match_replacements(database: Database, input_record_keys: Keys) -> tuple[Ints, Ints]:
    """Return the proteins that are replaced, and for each the first of the input with its id."""
    keys = database.read(KEY_COLUMNS, ()).table
    is_in_input = find_keys(np.asarray(keys["record_key"]), input_record_keys) >= 0
    input_indices = np.flatnonzero(is_in_input)
    positions = find_keys(_hash_stored_ids(database), np.asarray(keys["id_key"])[input_indices])
    old_indices = np.flatnonzero((positions >= 0) & ~is_in_input)
    return old_indices, input_indices[positions[old_indices]]


def _hash_stored_ids(database: Database) -> Keys:
    """Return the key of each id as it is listed, which differs from `id_key` if it has a ~suffix."""
    batches = []
    for proteins in database.stream(["id", "id_key"], ()):
        keys = np.array(proteins.table["id_key"])
        may_have_suffix = pc.match_substring(proteins.table["id"], "~")
        suffixed_ids = proteins.table["id"].filter(may_have_suffix).to_pylist()
        keys[np.asarray(may_have_suffix)] = hash_strings(suffixed_ids)
        batches.append(keys)
    return np.concatenate(batches)
