"""The further local alignments of a hit: other copies of a repeat, or domains in another order.

The query's unaligned regions are aligned with the whole target, until none is significant; then the
target's with the whole query. So each alignment has residues of its own in one of the two proteins.

A long region is cut into windows that overlap by half, and each round aligns every window that beats
its two neighbors. So the time is linear in the number of copies, and not quadratic.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dctgpu.core.alignments import Alignments, Summaries, get_aligned_spans
from dctgpu.core.device import download, upload
from dctgpu.core.ragged import Floats, Ints, expand_ragged
from dctgpu.retrieval.hit_records import HitRecords
from dctgpu.retrieval.hits import UNSET, Hits
from dctgpu.retrieval.sequence_fallback import estimate_confidence
from dctgpu.retrieval.sequence_pairs import MIN_SIGNIFICANT_BITS, SequencePairs
from dctgpu.retrieval.sequence_scoring import SequenceScorer

# A window is two strides long, so an alignment of up to one stride is whole in some window.
STRIDE_PER_RESIDUE = 2  # of the other protein
MAX_STRIDE = 2048


class _Spans(NamedTuple):
    """Zero-based regions, each of the query or each of the target of the pair `pair_index`."""

    pair_index: Ints
    starts: Ints
    stops: Ints

    def take(self, rows: Ints) -> "_Spans":
        return _Spans(self.pair_index[rows], self.starts[rows], self.stops[rows])


class FoundAlignments(NamedTuple):
    """Some alignments, each of the pair `pair_index`."""

    pair_index: Ints
    summaries: Summaries
    alignments: Alignments


def add_further_alignments(
    hits: Hits, records: HitRecords, scorer: SequenceScorer, as_log_odds: bool = False
) -> Hits:
    """Follow each of the aligned `hits` by a copy for each further alignment, by descending bits.

    With `as_log_odds` those have bits and confidences like the learned aligner's.
    """
    # No part of a pair is significant unless the whole is.
    (significant_rows,) = download(hits.sequence_score >= MIN_SIGNIFICANT_BITS).nonzero()
    if len(significant_rows) == 0:
        return hits
    device = hits.query.device
    pairs = SequencePairs.from_hits(scorer, hits, records)
    unaligned_hits = replace(hits, alignment_summary=UNSET, alignments=UNSET)
    batches = [hits]
    row_batches = [np.arange(len(hits))]
    for batch_rows in pairs.take(significant_rows).list_batches():
        rows = significant_rows[batch_rows]
        for found in _find_alignments(pairs.take(rows), hits.alignment_summary[rows], as_log_odds):
            row_batches.append(rows[found.pair_index])
            batch = replace(
                unaligned_hits.take(upload(row_batches[-1], device)),
                alignment_summary=found.summaries,
                alignments=UNSET if hits.alignments is UNSET else found.alignments,
            )
            batches.append(batch)
    all_hits = Hits.concatenate(batches)
    summaries = all_hits.alignment_summary
    is_further = np.arange(len(all_hits)) >= len(hits)
    positions = summaries["target_start"], summaries["query_start"]
    order = np.lexsort((*positions, -summaries["bits"], is_further, np.concatenate(row_batches)))
    return all_hits.take(upload(order, device))


def iterate_disjoint_alignments(
    pairs: SequencePairs, role: str, excluded: _Spans | None = None, as_log_odds: bool = False
) -> Iterator[FoundAlignments]:
    """Yield, round by round, the significant alignments that share no residue of one protein.

    `role` says whether that is the query or the target. Its `excluded` residues are not aligned.
    """
    proteins = getattr(pairs, role)
    regions = _Spans(np.arange(len(pairs)), proteins.starts, proteins.stops)
    if excluded:
        regions = _subtract_spans(regions, excluded)
    while True:
        regions, windows, scores = _choose_windows(pairs, role, regions)
        if len(scores) == 0:
            return
        window_pairs = _restrict_pairs(pairs, role, windows)
        alignments = window_pairs.align_regions()
        if as_log_odds:
            confidence = estimate_confidence(alignments, window_pairs)
            alignments = replace(alignments, bits=scores, confidence=confidence)
        summaries = window_pairs.summarize_alignments(alignments)
        yield FoundAlignments(windows.pair_index, summaries, alignments)
        aligned_spans = _Spans(windows.pair_index, *get_aligned_spans(summaries, role))
        regions = _subtract_spans(regions, aligned_spans)


def _find_alignments(
    pairs: SequencePairs, first_summaries: Summaries, as_log_odds: bool
) -> Iterator[FoundAlignments]:
    aligned = [(np.arange(len(pairs)), first_summaries)]
    for role in ("query", "target"):
        pair_index, summaries = map(np.concatenate, zip(*aligned, strict=True))
        excluded = _Spans(pair_index, *get_aligned_spans(summaries, role))
        for found in iterate_disjoint_alignments(pairs, role, excluded, as_log_odds):
            aligned.append((found.pair_index, found.summaries))
            yield found


def _choose_windows(
    pairs: SequencePairs, role: str, regions: _Spans
) -> tuple[_Spans, _Spans, Floats]:
    """Return the regions that have a significant window, the windows to align, and their scores.

    Those windows are disjoint. One that truncates an alignment loses to the neighbor that has it all.
    """
    if len(regions.starts) == 0:
        return regions, regions, np.empty(0)
    other_proteins = pairs.target if role == "query" else pairs.query
    strides = (STRIDE_PER_RESIDUE * other_proteins.lengths[regions.pair_index]).clip(max=MAX_STRIDE)
    window_counts = ((regions.stops - regions.starts - 1) // strides).clip(min=1)
    region_index, window_index = expand_ragged(window_counts)
    starts = regions.starts[region_index] + window_index * strides[region_index]
    stops = np.minimum(starts + 2 * strides[region_index], regions.stops[region_index])
    windows = _Spans(regions.pair_index[region_index], starts, stops)
    scores = _restrict_pairs(pairs, role, windows).compute_scores()

    is_chosen = scores >= MIN_SIGNIFICANT_BITS
    pending_regions = regions.take(np.unique(region_index[is_chosen]))
    # Even windows win ties, so that a run of identical copies needs no more rounds than others.
    is_even = window_index[:-1] % 2 == 0
    beats_next = np.where(is_even, scores[:-1] >= scores[1:], scores[:-1] > scores[1:])
    overlaps_next = window_index[1:] > 0
    is_chosen[:-1] &= ~overlaps_next | beats_next
    is_chosen[1:] &= ~overlaps_next | ~beats_next
    (chosen,) = is_chosen.nonzero()
    return pending_regions, windows.take(chosen), scores[chosen]


def _restrict_pairs(pairs: SequencePairs, role: str, spans: _Spans) -> SequencePairs:
    """Return a pair for each of `spans`, with the whole of the other protein."""
    pairs = pairs.take(spans.pair_index)
    regions = replace(getattr(pairs, role), starts=spans.starts, stops=spans.stops)
    return replace(pairs, **{role: regions})


def _subtract_spans(regions: _Spans, removed: _Spans) -> _Spans:
    """Return what is left of the disjoint `regions`, in order. `removed` may overlap each other."""
    positions = np.concatenate([regions.starts, regions.stops, removed.starts, removed.stops])
    pair_index = np.concatenate([np.tile(spans.pair_index, 2) for spans in (regions, removed)])
    counts = np.repeat([len(regions.starts), len(removed.starts)], 2)
    order = np.lexsort((positions, pair_index))
    positions = positions[order]
    # After each position, the count of regions minus that of removed spans.
    depths = np.repeat([1, -1, -1, 1], counts)[order].cumsum()
    (rows,) = ((depths[:-1] == 1) & (np.diff(positions) > 0)).nonzero()
    return _Spans(pair_index[order][rows], positions[rows], positions[rows + 1])
