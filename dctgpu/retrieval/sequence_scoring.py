"""The sequence scores of hits: their Smith-Waterman scores, above those of unrelated proteins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from dctgpu.alignment.local import EncodedProteins, LocalAligner
from dctgpu.core.device import download, upload
from dctgpu.core.iterators import map_prefetched
from dctgpu.core.ragged import Ints
from dctgpu.core.weights import Weights
from dctgpu.database.index_shards import IndexShard
from dctgpu.database.reader import Database
from dctgpu.retrieval.combined_score import CombinedScore, load_combined_score
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.seed_index import take_residues

SEQUENCE_BATCH_SIZE = 1 << 16  # distinct targets whose sequences are in memory together
SEQUENCE_PREFETCH_DEPTH = {"cpu": 1, "cuda": 0}  # in batches; uploads stay on the main thread


@dataclass(frozen=True)
class SequenceScorer:
    parameters: CombinedScore
    aligner: LocalAligner
    seed_shards: Sequence[IndexShard] = ()  # of the targets' database; they change no score
    # What `add_sequence_scores` computes. `forward` omits the reversal penalty, and so gives an upper
    # bound; `reversal` subtracts the penalty from the bounds that the hits have.
    stage: Literal["both", "forward", "reversal"] = "both"

    @staticmethod
    def from_codebook(codebook: Tensor | None, head: Weights | None = None) -> "SequenceScorer":
        """`codebook` is that of the profile codes; None unless queries and targets both have them.

        `head` is the structure head of the vectors that the scores are combined with.
        """
        parameters = load_combined_score(head, has_profile_codes=codebook is not None)
        return SequenceScorer(parameters, LocalAligner(parameters.scoring, codebook))

    def add_sequence_scores(self, hits: Hits, queries: EncodedProteins, database: Database) -> Hits:
        """Set the `sequence_score` and `reversed_bits` of `hits`, which should be sorted by query."""
        device = hits.query.device
        query_index = download(hits.query)
        distinct_targets, target_index = np.unique(download(hits.target), return_inverse=True)
        sequence_score = torch.empty_like(hits.query, dtype=torch.float64)
        reversed_bits = torch.zeros_like(sequence_score)

        def load_targets(start: int) -> EncodedProteins:
            indices = distinct_targets[start : start + SEQUENCE_BATCH_SIZE]
            stored = take_residues(database, self.seed_shards, indices, self.aligner.stored_columns)
            return self.aligner.mask_proteins(stored, device)

        starts = range(0, len(distinct_targets), SEQUENCE_BATCH_SIZE)
        batches = map_prefetched(load_targets, starts, SEQUENCE_PREFETCH_DEPTH[device.type])
        for start, targets in zip(starts, batches, strict=True):
            stop = start + SEQUENCE_BATCH_SIZE
            (rows,) = ((start <= target_index) & (target_index < stop)).nonzero()
            device_rows = upload(rows, device)
            query_regions = queries.list_regions(query_index[rows])
            target_regions = targets.list_regions(target_index[rows] - start)
            pairs = queries, targets, query_regions, target_regions
            if self.stage == "reversal":
                excess = hits.sequence_score[device_rows]
            else:
                excess = self._compute_excess_bits(*pairs)
            sequence_score[device_rows] = excess
            if self.stage != "forward":
                reversed_bits[device_rows] = self._compute_reversed_bits(excess, *pairs)
        sequence_score -= self.parameters.compute_reversal_penalty(reversed_bits)
        return replace(hits, sequence_score=sequence_score, reversed_bits=reversed_bits)

    def score_pairs(
        self,
        queries: EncodedProteins,
        targets: EncodedProteins,
        query_index: Ints,
        target_index: Ints,
    ) -> Tensor:
        """Return each pair's sequence score, in bits; `CombinedScore` has the formula."""
        regions = queries.list_regions(query_index), targets.list_regions(target_index)
        return self.score_regions(queries, targets, *regions)

    def score_regions(
        self,
        queries: EncodedProteins,
        targets: EncodedProteins,
        query_regions: Ints,
        target_regions: Ints,
    ) -> Tensor:
        """Like `score_pairs`, for regions as in `LocalAligner`, which may be parts of proteins."""
        return self.score_regions_with_reversal(queries, targets, query_regions, target_regions)[0]

    def score_regions_with_reversal(
        self,
        queries: EncodedProteins,
        targets: EncodedProteins,
        query_regions: Ints,
        target_regions: Ints,
    ) -> tuple[Tensor, Tensor]:
        """Return the sequence scores, and the reversed query's bits above the null."""
        pairs = queries, targets, query_regions, target_regions
        excess = self._compute_excess_bits(*pairs)
        reversed_bits = self._compute_reversed_bits(excess, *pairs)
        return excess - self.parameters.compute_reversal_penalty(reversed_bits), reversed_bits

    def _compute_excess_bits(
        self,
        queries: EncodedProteins,
        targets: EncodedProteins,
        query_regions: Ints,
        target_regions: Ints,
        reverse_queries: bool = False,
    ) -> Tensor:
        cell_counts = upload(query_regions[:, 1] * target_regions[:, 1], queries.sequences.device)
        bits = self.aligner.compute_bits(
            queries, targets, query_regions, target_regions, reverse_queries
        )
        return (bits - self.parameters.compute_null_bits(cell_counts)).relu_()

    def _compute_reversed_bits(
        self,
        excess: Tensor,
        queries: EncodedProteins,
        targets: EncodedProteins,
        query_regions: Ints,
        target_regions: Ints,
    ) -> Tensor:
        """Return the excess of the reversed query; 0 where the forward `excess` is 0."""
        (rows,) = excess.nonzero(as_tuple=True)
        host_rows = download(rows)
        reversed_bits = torch.zeros_like(excess)
        reversed_bits[rows] = self._compute_excess_bits(
            queries,
            targets,
            query_regions[host_rows],
            target_regions[host_rows],
            reverse_queries=True,
        )
        return reversed_bits
