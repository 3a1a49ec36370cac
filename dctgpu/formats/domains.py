"""The table of domains, and its other formats: Chainsaw's chopping, and FASTA."""

from collections.abc import Iterable
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.intervals import (
    CONFIDENCE_COLUMN,
    DISORDERED_COLUMN,
    Intervals,
    create_list_array,
    format_residues,
)
from dctgpu.core.ragged import Ints, compute_list_indices, compute_offsets
from dctgpu.core.weights import Weights
from dctgpu.formats.columns import DOMAIN_COLUMNS
from dctgpu.formats.domain_text import INTERVAL_SEPARATOR, LIST_SEPARATOR, split_list
from dctgpu.formats.tables import write_tsv


def can_mark_disorder(head: Weights | None) -> bool:
    """The heads of database formats 2 to 4 lack the networks that do so."""
    return head is not None and head.has_prefix("boundaries.networks")


def create_domain_schema(with_boundaries: bool, with_sequences: bool) -> pa.Schema:
    """Return the schema of a table of domains, with or without its optional columns."""
    columns = dict(DOMAIN_COLUMNS)
    if not with_boundaries:
        del columns["boundaries"]
        del columns[CONFIDENCE_COLUMN]
        del columns[DISORDERED_COLUMN]
    if not with_sequences:
        del columns["domain_sequences"]
    return pa.schema(columns.items())


def format_domain_table(
    records: pa.Table,
    domains: Intervals,
    domain_offsets: Ints,
    schema: pa.Schema,
    residue_names: pa.Array | None = None,
) -> pa.Table:
    """Return a row for each protein, with the columns of `schema` from `create_domain_schema`.

    `records` has `id`, `length`, `sequence`, and optionally the lists `boundary_confidence` and
    `disordered`.
    Protein `p` has `domains[domain_offsets[p]:domain_offsets[p + 1]]`, with sorted intervals.
    For a single protein, `residue_names` are printed instead of the numbers 1, 2, 3...
    """
    protein_index = compute_list_indices(np.diff(domains.offsets[domain_offsets]))
    boundaries, boundary_offsets = _find_boundaries(domains, protein_index, len(records))
    columns = {
        "id": records["id"],
        "length": records["length"],
        "n_domains": np.diff(domain_offsets),
        "domains": _join_lists(create_list_array(domain_offsets, domains.to_text(residue_names))),
        "boundaries": _join_lists(
            create_list_array(boundary_offsets, format_residues(boundaries, residue_names))
        ),
    }
    for name in (CONFIDENCE_COLUMN, DISORDERED_COLUMN):
        is_known = name in records.column_names
        columns[name] = _join_lists(records[name]) if is_known else pa.nulls(len(records))
    if "domain_sequences" in schema.names:
        sequences = _extract_sequences(records["sequence"].to_pylist(), domains, protein_index)
        columns["domain_sequences"] = _join_lists(create_list_array(domain_offsets, sequences))
    return pa.table([columns[name] for name in schema.names], schema=schema)


def write_chopping(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write TSV in which `1-56,178-350;57-177` reads `1-56_178-350,57-177`."""
    write_tsv(map(_convert_to_chopping, tables), file)


def write_domain_fasta(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write a record `ID_NUMBER` for each domain, with its intervals as the description."""
    for table in tables:
        for row in table.filter(pc.field("n_domains") > 0).to_pylist():
            domains = split_list(row["domains"])
            sequences = split_list(row["domain_sequences"])
            for index, (domain, sequence) in enumerate(zip(domains, sequences, strict=True)):
                file.write(f">{row['id']}_{index + 1} {domain}\n{sequence}\n".encode())


def _find_boundaries(
    domains: Intervals, protein_index: Ints, protein_count: int
) -> tuple[Ints, Ints]:
    """Return the residues after which another domain starts, and each protein's offsets in them."""
    order = np.lexsort((domains.last, protein_index))
    sorted_proteins = protein_index[order]
    is_boundary = (np.diff(sorted_proteins) == 0) & (np.diff(domains.domain_index[order]) != 0)
    boundary_counts = np.bincount(sorted_proteins[:-1][is_boundary], minlength=protein_count)
    return domains.last[order[:-1][is_boundary]], compute_offsets(boundary_counts)


def _extract_sequences(sequences: list[str], domains: Intervals, protein_index: Ints) -> pa.Array:
    """Return each domain's residues. `protein_index` has an entry for each interval."""
    intervals = zip(protein_index, domains.first, domains.last, strict=True)
    residues = [sequences[protein][first - 1 : last] for protein, first, last in intervals]
    return pc.binary_join(create_list_array(domains.offsets, pa.array(residues, pa.string())), "")


def _join_lists(lists: pa.Array) -> pa.Array:
    return pc.binary_join(lists.cast(pa.list_(pa.string())), LIST_SEPARATOR)


def _convert_to_chopping(table: pa.Table) -> pa.Table:
    chopping = pc.replace_substring(table["domains"], INTERVAL_SEPARATOR, "_")
    chopping = pc.replace_substring(chopping, LIST_SEPARATOR, ",")
    return table.select(["id", "length", "n_domains"]).append_column("chopping", chopping)
