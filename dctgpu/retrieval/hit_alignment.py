"""The align stage of `search --align`: new scores for the hits, and the alignments that are shown.

A hit's structure score is raised by a semi-global alignment of its two matched segments, or of its two
chains. The alignment that is shown is a local one of the two proteins, so that it does not stop at
RecCut's boundaries. Where the sequences say as much as the learned aligner, it is a Smith-Waterman one.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dctgpu.alignment.profile_store import ProfileStore
from dctgpu.core.alignments import SUMMARY_DTYPE, Alignments
from dctgpu.core.device import download, upload
from dctgpu.core.ragged import Floats, Ints, compute_inverse_order, compute_offsets
from dctgpu.database.reader import Database
from dctgpu.retrieval.evalues import compute_aligned_evalues
from dctgpu.retrieval.hit_domains import HitDomains
from dctgpu.retrieval.hit_records import HitRecords
from dctgpu.retrieval.hit_vectors import HitVectors
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.local_alignment import add_local_alignments
from dctgpu.retrieval.scoring import PairScorer
from dctgpu.retrieval.sequence_fallback import (
    apply_sequence_fallback,
    unmask_low_complexity_proteins,
)
from dctgpu.retrieval.sequence_pairs import MIN_SIGNIFICANT_BITS, SequencePairs

HIT_BATCH_SIZE = 512
# An alignment with fewer columns inside the matched segments is repeated on them and a margin.
MIN_COLUMNS_INSIDE = 15
REALIGNMENT_MARGIN = 30


@dataclass(frozen=True)
class AlignedScore:
    """The score of an aligned hit: structure score - penalties + alignment score.

    The last term is `PairwiseAligner.compute_alignment_score`.
    """

    # For each of the two segments that is not a whole chain: unrelated domains align better too.
    domain_penalty: float


ALIGNED_SCORE = AlignedScore(domain_penalty=0.1)


@dataclass(frozen=True)
class HitAligner:
    """Aligns the hits of one chunk of queries."""

    records: HitRecords
    database: Database
    store: ProfileStore

    def rescore(
        self, hits: Hits, vectors: HitVectors, scorer: PairScorer, field_names: Collection[str]
    ) -> Hits:
        """Return each of the matched `hits` as its segments or as its chains, whichever score higher.

        `direct_score` and `score` gain what the aligned score has over the vector score, if anything.
        `evalue` becomes the lower of the two. `field_names` are the optional scores to set.
        """
        device = hits.query.device
        field_names = {*field_names, "vector_score", "bonferroni_factor"}
        # The candidates are all hits, and then the chains of those that matched by a domain.
        (domain_rows,) = self._count_domains(hits).nonzero()
        domain_hits = hits.take(upload(domain_rows, device))
        chain_hits = scorer.match_chains(domain_hits, vectors)
        candidates = Hits.concatenate(
            [scorer.add_scores(group, vectors, field_names) for group in (hits, chain_hits)]
        )
        scores = self._compute_aligned_scores(candidates)
        hit_index = np.concatenate([np.arange(len(hits)), domain_rows])
        best_rows = _find_best_rows(hit_index, scores)
        aligned_score = upload(scores[best_rows], device)
        score = hits.direct_score + (aligned_score - candidates.vector_score[: len(hits)]).relu_()
        best_hits = candidates.take(upload(best_rows, device))
        null_distribution = self.store.null_distribution
        evalue = compute_aligned_evalues(
            best_hits, aligned_score, null_distribution, scorer.protein_count
        )
        # Unrelated coiled coils and repeats align well too, so their aligned score is no evidence.
        assert scorer.sequence_scorer
        is_periodic = hits.reversed_bits > scorer.sequence_scorer.parameters.max_reversed_bits
        evalue = hits.evalue.where(is_periodic, evalue.minimum(hits.evalue))
        # As without --align, a row describes the chains if its sequence match is outside a domain.
        chain_rows = self._find_outside_matches(domain_hits, scorer)
        best_rows[domain_rows[chain_rows]] = len(hits) + chain_rows
        hits = candidates.take(upload(best_rows, device))
        return replace(hits, direct_score=score, score=score, evalue=evalue)

    def add_alignments(self, hits: Hits, scorer: PairScorer) -> Hits:
        """Give each hit a local alignment that overlaps its matched segments, and its summary."""
        assert scorer.sequence_scorer
        if len(hits) == 0:
            return replace(hits, alignment_summary=np.empty(0, SUMMARY_DTYPE))
        pairs = SequencePairs.from_hits(scorer.sequence_scorer, hits, self.records)
        pairs = unmask_low_complexity_proteins(pairs)
        summaries = np.empty(len(hits), SUMMARY_DTYPE)
        batches = []
        row_batches = []
        for rows, query, target in self._embed_batches(hits):
            alignments = self._align_windows(query, target)
            # An alignment misses the matched segments if, for example, two domains are swapped.
            is_missed = _count_columns_inside(alignments, query, target) < MIN_COLUMNS_INSIDE
            if is_missed.any():
                missed = np.flatnonzero(is_missed)
                narrow_query = query.narrow(missed, REALIGNMENT_MARGIN)
                narrow_target = target.narrow(missed, REALIGNMENT_MARGIN)
                realigned = self._align_windows(narrow_query, narrow_target)
                alignments = alignments.replace_pairs(missed, realigned)
            batch_pairs = pairs.take(rows)
            alignments, _ = apply_sequence_fallback(alignments, batch_pairs, is_local=True)
            summaries[rows] = batch_pairs.summarize_alignments(alignments)
            batches.append(alignments)
            row_batches.append(rows)
        alignments = _restore_order(batches, row_batches)
        return replace(hits, alignments=alignments, alignment_summary=summaries)

    def _find_outside_matches(self, hits: Hits, scorer: PairScorer) -> Ints:
        """Return the rows whose significant Smith-Waterman alignment misses a matched segment."""
        assert scorer.sequence_scorer
        (rows,) = (hits.sequence_score >= MIN_SIGNIFICANT_BITS).nonzero(as_tuple=True)
        hits = hits.take(rows)
        aligned = add_local_alignments(
            hits, self.records, scorer.sequence_scorer, keep_columns=False
        )
        is_changed = aligned.query_segment != hits.query_segment
        is_changed |= aligned.target_segment != hits.target_segment
        return download(rows[is_changed])

    def _count_domains(self, hits: Hits) -> Ints:
        """Return how many of each hit's two segments are not a whole chain."""
        is_query_domain = self.records.select_queries(hits).compute_coverage() < 1
        is_target_domain = self.records.select_targets(hits).compute_coverage() < 1
        return is_query_domain.astype(np.int64) + is_target_domain.astype(np.int64)

    def _compute_aligned_scores(self, hits: Hits) -> Floats:
        penalties = ALIGNED_SCORE.domain_penalty * self._count_domains(hits)
        scores = hits.vector_score.cpu().numpy() - penalties
        for rows, query, target in self._embed_batches(hits):
            scores[rows] += self.store.create_aligner(
                query.load_segments(self.store),
                target.load_segments(self.store),
                query.segment_index,
                target.segment_index,
            ).compute_alignment_score()
        return scores

    def _align_windows(self, query: HitDomains, target: HitDomains) -> Alignments:
        alignments = self.store.create_aligner(
            query.load_windows(self.store),
            target.load_windows(self.store),
            query.segment_index,
            target.segment_index,
        ).align(is_local=True)
        # Starts of the positions' type keep the positions 32 bits wide.
        dtype = alignments.query_positions.dtype
        return alignments.shift_positions(
            query.get_window_starts().astype(dtype), target.get_window_starts().astype(dtype)
        )

    def _embed_batches(self, hits: Hits) -> Iterator[tuple[Ints, HitDomains, HitDomains]]:
        """Yield batches of rows of `hits`, by ascending target, with their queries and targets.

        The last bits of a score depend on which sequences are embedded and aligned together.
        """
        queries = self.records.select_queries(hits)
        targets = self.records.select_targets(hits)
        query_intervals = queries.parse_intervals()
        target_intervals = targets.parse_intervals()
        query_sequences = queries.proteins.table["sequence"].combine_chunks()
        target_sequences = targets.proteins.table["sequence"].combine_chunks()
        for _, block_rows in self.database.group_by_block(hits.target.cpu().numpy()):
            for rows in np.array_split(block_rows, math.ceil(len(block_rows) / HIT_BATCH_SIZE)):
                query = HitDomains.embed(
                    self.store,
                    query_sequences,
                    queries.protein_index[rows],
                    query_intervals.take(rows),
                )
                target = HitDomains.embed(
                    self.store,
                    target_sequences,
                    targets.protein_index[rows],
                    target_intervals.take(rows),
                )
                yield rows, query, target


def _find_best_rows(group_index: Ints, scores: Floats) -> Ints:
    """Return the row with the highest score in each of the groups 0, 1, 2...; the first of a tie."""
    group_starts = compute_offsets(np.bincount(group_index))[:-1]
    return np.lexsort((-scores, group_index))[group_starts]


def _count_columns_inside(alignments: Alignments, query: HitDomains, target: HitDomains) -> Ints:
    """Return how many columns of each alignment are inside both matched segments."""
    hit_index = alignments.pair_indices
    is_inside = query.is_inside(hit_index, alignments.query_positions)
    is_inside &= target.is_inside(hit_index, alignments.target_positions)
    return np.bincount(hit_index[is_inside], minlength=len(alignments))


def _restore_order(batches: list[Alignments], row_batches: list[Ints]) -> Alignments:
    """Join `batches` in the order of the rows. Empties the list, so that two copies exist at most."""
    order = compute_inverse_order(row_batches)
    unordered = Alignments.concatenate(batches)
    batches.clear()
    # In slices, since `take` makes several indices for each column.
    for start in range(0, len(order), HIT_BATCH_SIZE):
        batches.append(unordered.take(order[start : start + HIT_BATCH_SIZE]))
    del unordered
    return Alignments.concatenate(batches)
