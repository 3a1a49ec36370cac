"""What `search` computes for each input chunk of queries."""

from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from dctgpu.core.proteins import Proteins
from dctgpu.database.reader import Database
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.execution.side_outputs import DetailRequest
from dctgpu.reports.hit_details import HitDetails
from dctgpu.retrieval.hit_table import HitTableBuilder
from dctgpu.retrieval.hits import OutputRequest
from dctgpu.retrieval.msa_table import MsaTableBuilder
from dctgpu.retrieval.reciprocal import filter_reciprocal_best
from dctgpu.retrieval.results import SearchResult
from dctgpu.retrieval.searcher import HitSearcher


@dataclass(frozen=True)
class SearchChunk:
    """Turns one input chunk's queries into rows. It implements `side_outputs.DetailedChunk`."""

    command: ClassVar[str] = "search"

    searcher: HitSearcher
    table_builder: HitTableBuilder | MsaTableBuilder
    align: bool
    all_alignments: bool
    reverse_searcher: HitSearcher | None  # of the queries, for reciprocal best hits

    @property
    def target_database(self) -> Database:
        return self.searcher.database

    def __call__(self, queries: Proteins, loader: ModelLoader) -> pa.Table:
        result = self._find_hits(queries, loader, self.table_builder.request)
        return self.table_builder.build_table(*result)

    def compute_details(
        self, queries: Proteins, loader: ModelLoader, detail_request: DetailRequest
    ) -> tuple[pa.Table, pa.Table]:
        """Return the rows, and what a report shows of them."""
        details = HitDetails.from_names(
            detail_request.column_names, self.searcher.space, self.align
        )
        request = details.extend_request(self.table_builder.request)
        result = self._find_hits(queries, loader, request)
        detail_table = details.build_table(*result, detail_request.min_protein_count)
        return self.table_builder.build_table(*result), detail_table

    def _find_hits(
        self, queries: Proteins, loader: ModelLoader, request: OutputRequest
    ) -> SearchResult:
        hits, records = self.searcher.search(
            queries,
            loader.spec.runtime,
            request,
            profile_store=loader.profile_store if self.align else None,
            all_alignments=self.all_alignments,
        )
        if self.reverse_searcher:
            hits = filter_reciprocal_best(
                hits, queries, self.searcher.database, self.reverse_searcher, loader.spec.runtime
            )
        return SearchResult(hits, records)
