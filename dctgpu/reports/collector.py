"""Collects the proteins and rows that a report holds, in bounded memory."""

import logging
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.errors import UsageError
from dctgpu.core.ragged import Ints, compute_offsets, expand_ragged
from dctgpu.reports import limits
from dctgpu.reports.alignment_text import pack_alignments
from dctgpu.reports.columns import HIT_DETAIL_COLUMNS, REPORT_COLUMNS, infer_command
from dctgpu.reports.page import ReportContents, write_page

log = logging.getLogger(__name__)

# The columns that describe a row's protein, and their names in the table of proteins.
_PROTEIN_COLUMNS = {
    "query": "id",
    "query_description": "description",
    "query_length": "length",
    "query_domains": "domains",
    "query_disordered": "disordered",
}


class ReportCollector:
    """Implements `side_outputs.Collector`. Without a `command`, the first table's columns decide."""

    def __init__(self, command: str | None, provenance: dict[str, str]) -> None:
        self._command = command
        self._provenance = provenance
        self._tables: list[pa.Table] = []
        self._added_row_count = 0  # since the last `_apply_limits`
        self._is_truncated = False

    def add_table(self, details: pa.Table) -> None:
        self._command = self._command or infer_command(details.column_names)
        if len(details) == 0 or self._is_truncated:
            return
        known_names = (*REPORT_COLUMNS[self._command], *HIT_DETAIL_COLUMNS)
        table = details.select([name for name in known_names if name in details.column_names])
        if self._command == "search" and "omitted_count" not in table.column_names:
            table = table.append_column("omitted_count", pa.array(np.zeros(len(table), np.int64)))
        self._tables.append(pack_alignments(table))
        self._added_row_count += len(table)
        if self._added_row_count > limits.MAX_PROTEINS:
            self._apply_limits()

    def write(self, file: IO[bytes]) -> None:
        if self._command is None:
            raise UsageError("an HTML report needs at least one table")
        proteins = pa.table({})
        rows = pa.table({})
        if self._tables:
            self._apply_limits()
            (proteins,) = self._tables
            if self._command != "domains":
                proteins, rows = _split_proteins_from_rows(proteins)
        if self._is_truncated:
            log.warning("the HTML report holds only the first %s proteins", f"{len(proteins):,}")
        contents = ReportContents(
            self._command, self._provenance, proteins, rows, self._is_truncated
        )
        write_page(contents, file)

    def _apply_limits(self) -> None:
        """Leave one table, in which each protein's rows are consecutive."""
        table = pa.concat_tables(self._tables)
        has_protein_rows = self._command == "domains"
        protein_index = np.arange(len(table)) if has_protein_rows else _index_proteins(table)
        order = protein_index.argsort(kind="stable")
        order = order[protein_index[order] < limits.MAX_PROTEINS]
        self._is_truncated |= len(order) < len(table)
        table = table.take(order)
        if self._command == "search":
            table = _limit_hits(table, protein_index[order])
        self._tables = [table]
        self._added_row_count = 0


def _index_proteins(table: pa.Table) -> Ints:
    """Return the index of each row's query, in order of first appearance."""
    queries = table["query"].cast(pa.string()).combine_chunks()  # a categorical has its own order
    encoded = pc.dictionary_encode(queries, null_encoding="encode")
    return np.asarray(encoded.indices, np.int64)


def _limit_hits(table: pa.Table, protein_index: Ints) -> pa.Table:
    """Drop each query's rows of lowest priority, and count them in `omitted_count`."""
    row_counts = np.bincount(protein_index)
    _, priorities = expand_ragged(row_counts)
    if "priority" in table.column_names:
        priorities = np.asarray(table["priority"].fill_null(0))
    is_kept = priorities < limits.get_hits_per_query(len(row_counts))
    omitted_counts = np.asarray(table["omitted_count"])[compute_offsets(row_counts)[:-1]]
    omitted_counts = omitted_counts + np.bincount(protein_index, ~is_kept).astype(np.int64)
    column_index = table.column_names.index("omitted_count")
    table = table.set_column(column_index, "omitted_count", pa.array(omitted_counts[protein_index]))
    return table.filter(is_kept)


def _split_proteins_from_rows(table: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Return a row for each query, and the other columns with each row's `protein` index."""
    protein_index = _index_proteins(table)
    first_rows = compute_offsets(np.bincount(protein_index))[:-1]
    names = [name for name in (*_PROTEIN_COLUMNS, "omitted_count") if name in table.column_names]
    proteins = table.select(names).take(first_rows)
    proteins = proteins.rename_columns([_PROTEIN_COLUMNS.get(name, name) for name in names])
    rows = table.drop_columns(names).append_column("protein", pa.array(protein_index))
    if "priority" in rows.column_names:  # it is null for a query without a hit
        rows = rows.filter(pc.field("priority").is_valid()).drop_columns("priority")
    return proteins, rows
