"""The rows of `annotate`: search each region, refine the regions, and search those that changed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dctgpu.alignment.profile_store import ProfileStore
from dctgpu.annotation.best_hits import RegionSearcher
from dctgpu.annotation.domain_copies import find_domain_copies
from dctgpu.annotation.refinement import RegionRefiner
from dctgpu.annotation.regions import Regions
from dctgpu.annotation.table import BestHitFormatter, build_annotation_table
from dctgpu.core.config import Runtime
from dctgpu.core.proteins import Proteins
from dctgpu.formats.columns import ALIGNMENT_COLUMNS, CONFIDENCE_COLUMNS
from dctgpu.retrieval.masked_segments import clear_masked_vectors
from dctgpu.retrieval.sequence_scoring import SequenceScorer

MAX_REFINEMENT_ROUNDS = 2  # the rest of a split domain can hold further domains
MIN_DISORDERED_QUERY_LENGTH = 20  # shorter regions seldom have a significant alignment
ALIGNED_HIT_COUNT = 5  # for each region, since the model embeds each of these targets


@dataclass(frozen=True)
class Annotator:
    region_searcher: RegionSearcher

    @property
    def _sequence_scorer(self) -> SequenceScorer | None:
        return self.region_searcher.searcher.scorer.sequence_scorer

    def annotate_proteins(
        self,
        proteins: Proteins,
        runtime: Runtime,
        column_names: Sequence[str],
        profile_store: ProfileStore | None = None,
    ) -> pa.Table:
        """With a `profile_store`, the learned aligner ranks the hits of the final regions again.

        A column that this search does not compute is null.
        """
        if self._sequence_scorer:
            proteins = clear_masked_vectors(proteins)
        if profile_store is None:
            missing_names = CONFIDENCE_COLUMNS if self._sequence_scorer else ALIGNMENT_COLUMNS
            names = [name for name in column_names if name not in missing_names]
            regions, hit_table = self._search_and_refine(proteins, runtime, names)
        else:
            regions, _ = self._search_and_refine(proteins, runtime, ())
            hit_table = self._realign(proteins, regions, runtime, column_names, profile_store)
        return build_annotation_table(proteins, regions, hit_table, column_names)

    def _search_and_refine(
        self, proteins: Proteins, runtime: Runtime, column_names: Sequence[str]
    ) -> tuple[Regions, pa.Table]:
        """Return the final regions, and a row of their best hit for each."""
        reference = self.region_searcher.reference
        scorer = self._sequence_scorer
        formatter = BestHitFormatter(column_names, reference)
        regions = Regions.from_proteins(proteins)
        refiner = RegionRefiner(regions)
        searched = regions.take(np.arange(0))
        hit_tables = [formatter.schema.empty_table()]
        for round_index in range(MAX_REFINEMENT_ROUNDS + 1):
            pending = self._select_queries(regions)
            pending = pending.filter(np.asarray(pending.find_in(searched).is_null()))
            if len(pending) == 0:
                break
            best_hits = self.region_searcher.find_best_hits(
                proteins, pending, runtime, formatter.request
            )
            hit_tables.append(formatter.build_table(pending, best_hits))
            searched = Regions.concatenate([searched, pending])
            if scorer and round_index < MAX_REFINEMENT_ROUNDS:
                are_domains = reference.hierarchy is not None
                regions = refiner.add_copies(
                    find_domain_copies(
                        proteins, pending.protein_index, best_hits, scorer, are_domains
                    )
                )
        return regions, pa.concat_tables(hit_tables).take(regions.find_in(searched))

    def _realign(
        self,
        proteins: Proteins,
        regions: Regions,
        runtime: Runtime,
        column_names: Sequence[str],
        profile_store: ProfileStore,
    ) -> pa.Table:
        formatter = BestHitFormatter(column_names, self.region_searcher.reference)
        queries = self._select_queries(regions)
        hit_table = formatter.schema.empty_table()
        if len(queries):
            searcher = self.region_searcher.searcher
            searcher = replace(searcher, k=min(searcher.k, ALIGNED_HIT_COUNT))
            best_hits = replace(self.region_searcher, searcher=searcher).find_best_hits(
                proteins, queries, runtime, formatter.request, profile_store
            )
            hit_table = formatter.build_table(queries, best_hits)
        return hit_table.take(regions.find_in(queries))

    def _select_queries(self, regions: Regions) -> Regions:
        """A disordered region is searched by its sequence alone."""
        is_query = ~regions.is_disordered
        if self._sequence_scorer:
            is_query |= regions.intervals.count_residues() >= MIN_DISORDERED_QUERY_LENGTH
        return regions.filter(is_query)
