"""Searches regions against a reference, and gives each its best hit, a label and a probability."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.alignment.profile_store import ProfileStore
from dctgpu.annotation.probability import (
    FOLD_MODEL,
    HOMOLOGY_MODEL,
    SUPERFAMILY_MODEL,
    CandidateHits,
    compute_margins,
    compute_significance,
)
from dctgpu.annotation.reference_labels import ReferenceLabels
from dctgpu.annotation.regions import Regions
from dctgpu.core.config import Runtime
from dctgpu.core.device import download, upload
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Floats, Ints, expand_ragged
from dctgpu.retrieval.device_proteins import DeviceProteins
from dctgpu.retrieval.domain_vectors import extract_regions
from dctgpu.retrieval.hit_records import HitRecords
from dctgpu.retrieval.hit_vectors import HitVectors
from dctgpu.retrieval.hits import Hits, OutputRequest
from dctgpu.retrieval.results import complete_hits
from dctgpu.retrieval.searcher import HitSearcher

CANDIDATE_COUNT = 20  # the hits of a region that can lower its label's probability
DISTINCT_HIT_COUNT = 3  # of a region, which may hold several domains
MIN_CERTAIN_PROBABILITY = 0.9


class BestHits(NamedTuple):
    """The best hit of each region that has one. A hit's `query` is the region's index."""

    hits: Hits
    records: HitRecords
    labels: pa.Array  # a superfamily, a fold or the target's own label; null if it has none
    probabilities: Floats  # NaN by DCT
    distinct_hits: Hits  # the best hits, and the next best with other labels


@dataclass(frozen=True)
class RegionSearcher:
    searcher: HitSearcher  # it lists the weaker hits too, which lower the best one's probability
    reference: ReferenceLabels
    max_evalue: float  # of a best hit

    def find_best_hits(
        self,
        proteins: Proteins,
        regions: Regions,
        runtime: Runtime,
        request: OutputRequest,
        profile_store: ProfileStore | None = None,
    ) -> BestHits:
        """With a `profile_store`, the learned aligner ranks and aligns the hits."""
        searcher = self.searcher
        queries = extract_regions(proteins, regions.intervals, regions.protein_index)
        if searcher.scorer.sequence_scorer:  # unrelated disordered regions have similar vectors
            queries = queries.clear_structure_vectors(regions.is_disordered)
        hits, records = searcher.search(
            queries,
            runtime,
            request if profile_store else OutputRequest(),
            profile_store=profile_store,
            rerank=False,
        )
        candidates = CandidateHits(*map(download, (hits.query, hits.direct_score, hits.evalue)))
        best_rows = find_best_rows(candidates, self.max_evalue)
        target_labels = self.reference.take_labels(download(hits.target))
        hierarchy = self.reference.hierarchy
        superfamilies = (
            hierarchy.extract_superfamilies(target_labels) if hierarchy else target_labels
        )
        labels, probabilities = self._choose_labels(
            candidates, best_rows, target_labels, superfamilies
        )
        store = searcher.get_store(runtime)
        distinct_rows = find_distinct_rows(candidates, superfamilies, self.max_evalue)
        distinct_hits = hits.take(upload(distinct_rows, store.device))
        hits = hits.take(upload(best_rows, store.device))
        if profile_store is None:
            queries = records.queries
            vectors = HitVectors(DeviceProteins.from_host(queries, store.device), store)
            scorer = searcher.get_scorer(store.device)
            hits, records = complete_hits(hits, queries, vectors, scorer, request)
        return BestHits(hits, records, labels, probabilities, distinct_hits)

    def _choose_labels(
        self,
        candidates: CandidateHits,
        best_rows: Ints,
        target_labels: pa.Array,
        superfamilies: pa.Array,
    ) -> tuple[pa.Array, Floats]:
        """Prefer the superfamily, unless only the fold is certain."""
        hierarchy = self.reference.hierarchy
        best_labels = superfamilies.take(best_rows)
        if self.searcher.scorer.sequence_scorer is None:
            return best_labels, np.full(len(best_rows), np.nan)
        if hierarchy is None:
            significance = compute_significance(candidates.evalue[best_rows])
            return best_labels, HOMOLOGY_MODEL.predict_probabilities(significance)
        margins = compute_margins(candidates, best_rows, superfamilies)
        probabilities = SUPERFAMILY_MODEL.predict_probabilities(margins)
        folds = hierarchy.extract_folds(target_labels)
        fold_margins = compute_margins(candidates, best_rows, folds)
        fold_probabilities = FOLD_MODEL.predict_probabilities(fold_margins)
        use_fold = probabilities < MIN_CERTAIN_PROBABILITY
        use_fold &= fold_probabilities >= MIN_CERTAIN_PROBABILITY
        return (
            pc.if_else(use_fold, folds.take(best_rows), best_labels),
            np.where(use_fold, fold_probabilities, probabilities),
        )


def find_best_rows(hits: CandidateHits, max_evalue: float) -> Ints:
    """Return each query's first row within `max_evalue`, if it has one."""
    (rows,) = (hits.evalue <= max_evalue).nonzero()
    return rows[np.unique(hits.query[rows], return_index=True)[1]]


def find_distinct_rows(hits: CandidateHits, labels: pa.Array, max_evalue: float) -> Ints:
    """Return each query's first rows within `max_evalue` that differ in `labels`, or have none."""
    (rows,) = (hits.evalue <= max_evalue).nonzero()
    label_indices = np.asarray(labels.take(rows).dictionary_encode().indices.fill_null(-1))
    groups = np.where(label_indices < 0, -1 - rows, label_indices)
    _, first_indices = np.unique(np.stack([hits.query[rows], groups]), axis=1, return_index=True)
    rows = rows[np.sort(first_indices)]
    _, ranks = expand_ragged(np.bincount(hits.query[rows]))
    return rows[ranks < DISTINCT_HIT_COUNT]
