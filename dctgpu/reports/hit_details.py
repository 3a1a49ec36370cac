"""The details of `search`: every query, with as many of its hits as a report can hold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dctgpu.core.device import download, upload
from dctgpu.core.ragged import compute_offsets, expand_ragged
from dctgpu.formats.columns import ALIGNMENT_COLUMNS, CONFIDENCE_COLUMNS, HIT_COLUMNS
from dctgpu.reports.alignment_text import pack_alignments
from dctgpu.reports.hit_order import order_hits
from dctgpu.reports.limits import get_hits_per_query
from dctgpu.retrieval.hit_records import HitRecords
from dctgpu.retrieval.hit_table import HitTableBuilder, format_disordered, format_protein_domains
from dctgpu.retrieval.hits import Hits, OutputRequest
from dctgpu.retrieval.selection import MAX_RESERVED_EVALUE
from dctgpu.retrieval.vector_space import DCT, VectorSpace

_QUERY_COLUMNS = {"query": "id", "query_description": "description", "query_length": "length"}


@dataclass(frozen=True)
class HitDetails:
    """Formats the hits that a report may show. A query without a hit has a row with no target."""

    table_builder: HitTableBuilder

    @staticmethod
    def from_names(column_names: Sequence[str], space: VectorSpace, aligned: bool) -> "HitDetails":
        """Take those of `column_names` that exist. See `HitTableBuilder.from_option` for the rest."""
        excluded = {*_QUERY_COLUMNS}
        if space == DCT:
            excluded |= {*ALIGNMENT_COLUMNS}
        if not aligned:
            excluded |= {*CONFIDENCE_COLUMNS}
        names = [name for name in column_names if name in HIT_COLUMNS and name not in excluded]
        return HitDetails(HitTableBuilder(names))

    def extend_request(self, request: OutputRequest) -> OutputRequest:
        """Return `request`, with what `build_table` needs."""
        needed = self.table_builder.request
        request = request.add_hit_fields(needed.hit_fields)
        return request.add_stored_data(needed.target_columns, needed.target_arrays)

    def build_table(self, hits: Hits, records: HitRecords, min_query_count: int = 0) -> pa.Table:
        """Return the rows by query and then by score, with each hit's `rank` and `priority`.

        `min_query_count` is a lower bound for the whole search, which limits the hits of each.
        """
        query_index = download(hits.query)
        hit_counts = np.bincount(query_index, minlength=len(records.queries))
        priorities = order_hits(hits, records, MAX_RESERVED_EVALUE).priorities
        hits_per_query = get_hits_per_query(max(min_query_count, len(hit_counts)))
        selected = np.flatnonzero(priorities < hits_per_query)
        table = self.table_builder.build_table(
            hits.take(upload(selected, hits.query.device)), records
        )
        table = pack_alignments(table)
        ranks = selected - compute_offsets(hit_counts)[query_index[selected]] + 1
        table = table.append_column("rank", pa.array(ranks))
        table = table.append_column("priority", pa.array(priorities[selected]))

        selected_counts = np.bincount(query_index[selected], minlength=len(hit_counts))
        row_queries, hit_index = expand_ragged(selected_counts.clip(1))
        hit_rows = compute_offsets(selected_counts)[row_queries] + hit_index
        table = table.take(pa.array(hit_rows, mask=selected_counts[row_queries] == 0))
        query_columns = _describe_queries(records)
        query_columns["omitted_count"] = pa.array(hit_counts - selected_counts)
        for name, column in query_columns.items():
            table = table.append_column(name, column.take(row_queries))
        return table


def _describe_queries(records: HitRecords) -> dict[str, pa.Array]:
    queries = records.queries
    return {
        **{name: queries.table[stored] for name, stored in _QUERY_COLUMNS.items()},
        "query_domains": format_protein_domains(queries),
        "query_disordered": format_disordered(queries, records.database.head),
    }
