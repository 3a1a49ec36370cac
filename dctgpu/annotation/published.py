"""The rows of `annotate --published`: the best reference of each RecCut domain."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.annotation.reference_labels import ReferenceLabels, fill_missing_labels
from dctgpu.annotation.repeat_domains import QueryDomains, Span, cut_at_copies, find_repeats
from dctgpu.annotation.table import create_annotation_schema
from dctgpu.core.config import Runtime
from dctgpu.core.device import download, upload
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Ints, compute_list_indices
from dctgpu.formats.annotation_columns import PUBLISHED_ANNOTATION_COLUMNS, UNANNOTATED
from dctgpu.retrieval.hit_records import HitRecords
from dctgpu.retrieval.hit_table import HitTableBuilder
from dctgpu.retrieval.hits import UNSET, Hits
from dctgpu.retrieval.masked_segments import clear_masked_vectors
from dctgpu.retrieval.searcher import HitSearcher
from dctgpu.retrieval.sequence_pairs import SequencePairs

PUBLISHED_SCHEMA = create_annotation_schema(PUBLISHED_ANNOTATION_COLUMNS)
# The columns that describe a domain's best hit, and are null without one.
BEST_HIT_COLUMNS = ["target", "target_domain", "score", "tm_score", "evalue"]
BEST_HIT_TABLE = HitTableBuilder([*BEST_HIT_COLUMNS, "target_description"])
BEST_HIT_REQUEST = BEST_HIT_TABLE.request.add_stored_data(["length"], ["size"])  # for the coverage
CANDIDATES_PER_DOMAIN = 5  # the best score does not always have the lowest E-value


class _DomainHits(NamedTuple):
    """Some domains, and the best hit of each that has one. A hit's `query` is a domain's index."""

    domains: QueryDomains
    protein_index: Ints  # of each domain
    hits: Hits
    records: HitRecords


@dataclass(frozen=True)
class PublishedAnnotator:
    """Gives a row for each RecCut domain, or copy of a repeat."""

    searcher: HitSearcher
    reference: ReferenceLabels

    def annotate_proteins(self, proteins: Proteins, runtime: Runtime) -> pa.Table:
        if self.searcher.scorer.sequence_scorer:
            proteins = clear_masked_vectors(proteins)
        reccut_hits = self._search_domains(proteins, QueryDomains.from_reccut(proteins), runtime)
        table = self._build_table(proteins, reccut_hits)
        new_domains = cut_at_copies(proteins, self._find_repeats(proteins, reccut_hits))
        if new_domains is None:
            return table
        new_hits = self._search_domains(proteins, new_domains, runtime)
        is_kept = ~np.isin(reccut_hits.protein_index, new_hits.protein_index)
        table = pa.concat_tables([table.filter(is_kept), self._build_table(proteins, new_hits)])
        protein_index = np.append(reccut_hits.protein_index[is_kept], new_hits.protein_index)
        return table.take(protein_index.argsort(kind="stable"))

    def _search_domains(
        self, proteins: Proteins, domains: QueryDomains, runtime: Runtime
    ) -> _DomainHits:
        hits, records = self.searcher.search(
            domains.extract_proteins(proteins), runtime, BEST_HIT_REQUEST, rerank=False
        )
        _, best_rows = np.unique(download(hits.query), return_index=True)
        protein_index = compute_list_indices(np.diff(proteins.offsets))[domains.segment_indices]
        best_hits = hits.take(upload(best_rows, hits.query.device))
        return _DomainHits(domains, protein_index, best_hits, records)

    def _find_repeats(
        self, proteins: Proteins, domain_hits: _DomainHits
    ) -> dict[int, list[list[Span]]]:
        """Align each whole protein with the best hits of its domains."""
        _, protein_index, hits, records = domain_hits
        scorer = self.searcher.scorer.sequence_scorer
        if scorer is None or len(hits) == 0 or hits.sequence_score is UNSET:
            return {}
        targets = records.select_targets(hits)
        indices = np.stack([protein_index[download(hits.query)], targets.protein_index])
        (query_index, target_index), rows = np.unique(indices, axis=1, return_index=True)
        tables = proteins.table, records.targets.table
        device = hits.query.device
        pairs = SequencePairs.from_tables(scorer, *tables, query_index, target_index, device)
        return find_repeats(pairs, targets.compute_spans()[rows])

    def _build_table(self, proteins: Proteins, domain_hits: _DomainHits) -> pa.Table:
        domains, protein_index, hits, records = domain_hits
        best_hits = BEST_HIT_TABLE.build_table(hits, records)
        # Null for a domain without a hit.
        hit_rows = pc.index_in(np.arange(len(protein_index)), pa.array(download(hits.query)))
        lengths = np.asarray(proteins.table["length"])[protein_index]
        labels = fill_missing_labels(
            self.reference.take_labels(download(hits.target)),
            best_hits["target_description"],
            best_hits["target"],
        )
        columns = {
            "query": proteins.table["id"].take(protein_index),
            "query_domain": domains.intervals.to_text(),
            "label": labels.take(hit_rows).fill_null(UNANNOTATED),
            "query_coverage": domains.intervals.count_residues() / lengths,
            "target_coverage": pc.take(records.select_targets(hits).compute_coverage(), hit_rows),
            **{name: best_hits[name].take(hit_rows) for name in BEST_HIT_COLUMNS},
        }
        columns["tm_score"] = pc.if_else(domains.has_vectors, columns["tm_score"], None)
        return pa.table(columns, schema=PUBLISHED_SCHEMA)
