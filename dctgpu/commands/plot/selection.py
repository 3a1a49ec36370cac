"""Selects the one protein of a file or a database that a figure shows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.errors import UsageError
from dctgpu.core.proteins import Proteins
from dctgpu.database.id_lookup import find_proteins, find_rows
from dctgpu.database.reader import Database
from dctgpu.execution.chunk_reader import read_records
from dctgpu.formats.arguments import create_type_error
from dctgpu.formats.record_reader import RecordReader
from dctgpu.formats.text import PathLike


def find_unique_id(
    ids: Sequence[str], requested: str | None, source: PathLike, option: str = "--id"
) -> int:
    """Return the index of the id or accession `requested`, or else of the only id that contains it.

    None matches every id. `source` and the command-line `option` appear in error messages.
    """
    if requested is not None:
        _validate_id(requested, option)
        if (index := int(find_rows(ids, [requested], str(source))[0])) >= 0:
            return index
    matches = [index for index, name in enumerate(ids) if requested is None or requested in name]
    if not matches:
        raise UsageError(f"{source} has no protein {requested or ''}".strip())
    if len(matches) > 1:
        condition = f" with {requested} in their id" if requested else ""
        raise UsageError(
            f"{source} has several proteins{condition}; "
            f"name one, as in {option} '{ids[matches[0]]}'"
        )
    return matches[0]


def select_record(reader: RecordReader, requested: str | None) -> pa.Table:
    """Return the record that `find_unique_id` selects, as a table of one row."""
    records = read_records(reader)
    return records.slice(find_unique_id(records["id"].to_pylist(), requested, reader.name), 1)


def select_stored_protein(database: Database, requested: str | None) -> Proteins:
    """Return the protein that `find_stored_protein` selects."""
    return database.take(np.array([find_stored_protein(database, requested)]))


def find_stored_protein(database: Database, requested: str | None, option: str = "--id") -> int:
    """As `find_unique_id`, without listing all ids in memory."""
    if requested is not None:
        _validate_id(requested, option)
        if (protein_index := int(find_proteins(database, [requested])[0])) >= 0:
            return protein_index
    candidates: dict[str, int] = {}  # id -> protein index
    for block, proteins in zip(database.blocks, database.stream(["id"], ()), strict=True):
        ids = proteins.table["id"]
        # Two matches are enough to report an ambiguity.
        for row in np.flatnonzero(pc.match_substring(ids, requested or ""))[:2]:
            candidates[ids[row].as_py()] = block.first_protein + row
        if len(candidates) > 1:
            break
    candidate_ids = list(candidates)
    candidate_index = find_unique_id(candidate_ids, requested, database.path, option)
    return candidates[candidate_ids[candidate_index]]


def _validate_id(requested: object, option: str) -> None:
    if not isinstance(requested, str):
        raise create_type_error(option.removeprefix("--"), "an id", requested)
