"""`subset`: copies some proteins of a database to a new one, without recomputing anything."""

from functools import partial
from numbers import Integral
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dctgpu.core.errors import UsageError
from dctgpu.database.compact import validate_new_database
from dctgpu.database.id_lookup import find_proteins
from dctgpu.database.reader import Database, open_database
from dctgpu.database.subset import write_subset
from dctgpu.database.taxa import select_by_taxon
from dctgpu.execution.unmatched_ids import report_unmatched_ids
from dctgpu.formats.arguments import validate_argument_types
from dctgpu.formats.id_lists import get_list_name, load_ids
from dctgpu.formats.memory_lists import IdSource
from dctgpu.formats.taxonomy import Taxa, TaxonFilter
from dctgpu.formats.text import PathLike


@validate_argument_types
def subset(
    database: PathLike | Database,
    output: PathLike,
    *,
    ids: IdSource | None = None,
    exclude: IdSource | None = None,
    taxon: Taxa | None = None,
    exclude_taxon: Taxa | None = None,
    taxdump: PathLike | None = None,
    min_length: int | None = None,
    max_length: int | None = None,
    unfinished: bool = False,
) -> None:
    """Write the proteins that pass all given filters to a new database, in their stored order.

    They keep their ids and labels, and the database its metadata. The index is not copied.

    Args:
        database: The source, which is not changed.
        output: The new database, which must not exist.
        ids: Keep only these ids or accessions: a file with one in each row, a list or a table.
        exclude: Omit these, given as `ids` are.
        taxon: Keep only these taxa, as in `search`.
        exclude_taxon: Omit these taxa.
        taxdump: NCBI's taxdump, with which a taxon stands for its whole clade.
        min_length: The minimum residue count, inclusive.
        max_length: The maximum residue count, inclusive.
        unfinished: Include the proteins of an unfinished build.
    """
    filters = (ids, exclude, taxon, exclude_taxon, min_length, max_length)
    if all(value is None for value in filters):
        raise UsageError(
            "give --ids, --exclude, --taxon, --exclude-taxon, --min-length or --max-length"
        )
    _validate_lengths(min_length, max_length)
    source = open_database(database, unfinished)
    validate_new_database(Path(output))
    taxon_filter = TaxonFilter.from_options(taxon, exclude_taxon, taxdump)
    is_selected = np.ones(len(source), bool)
    if ids is not None:
        is_selected &= _select_by_id(source, ids, "ids")
    if exclude is not None:
        is_selected &= ~_select_by_id(source, exclude, "exclude")
    if taxon_filter is not None:
        is_selected &= select_by_taxon(source, taxon_filter)
    if min_length is not None or max_length is not None:
        is_selected &= _select_by_length(source, min_length, max_length)
    if not is_selected.any():
        raise UsageError(f"{source.path}: no protein passes all the filters")
    write_subset(source, np.flatnonzero(is_selected), output)


def _validate_lengths(min_length: int | None, max_length: int | None) -> None:
    for name, length in (("min-length", min_length), ("max-length", max_length)):
        if length is not None and not (isinstance(length, Integral) and length >= 0):
            raise UsageError(f"{name} must be an integer of at least 0, not {length!r}")
    if min_length is not None and max_length is not None and min_length > max_length:
        raise UsageError(f"min-length {min_length} exceeds max-length {max_length}")


def _select_by_id(database: Database, source: IdSource, parameter: str) -> NDArray[np.bool_]:
    ids = pa.array(load_ids(source, parameter, partial(find_proteins, database)), pa.string())
    protein_indices = find_proteins(database, ids)
    report_unmatched_ids(ids, protein_indices, get_list_name(source, parameter), str(database.path))
    is_listed = np.zeros(len(database), bool)
    is_listed[protein_indices[protein_indices >= 0]] = True
    return is_listed


def _select_by_length(
    database: Database, min_length: int | None, max_length: int | None
) -> NDArray[np.bool_]:
    blocks = database.stream(["length"], ())
    lengths = np.concatenate([np.asarray(proteins.table["length"]) for proteins in blocks])
    is_long_enough = lengths >= (min_length or 0)
    return is_long_enough if max_length is None else is_long_enough & (lengths <= max_length)
