"""The Smith-Waterman alignments that are shown for hits, and their summaries."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from dctgpu.core.alignments import SUMMARY_DTYPE, Alignments, Summaries, get_aligned_spans
from dctgpu.core.device import download, upload
from dctgpu.core.ragged import Ints
from dctgpu.retrieval.hit_records import HitRecords, MatchedSegments
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.sequence_pairs import SequencePairs, SequenceRegions
from dctgpu.retrieval.sequence_scoring import SequenceScorer

# With a lower sequence score, the best alignment of two whole proteins may be a random match far
# from the segments that the vectors matched. So only those segments are aligned.
MIN_WHOLE_PROTEIN_BITS = 8


def add_local_alignments(
    hits: Hits, records: HitRecords, scorer: SequenceScorer, keep_columns: bool
) -> Hits:
    """Set each hit's `alignment_summary` and, with `keep_columns`, its `alignments`.

    Where the alignment lies mostly outside a matched segment, the whole chains become the segments.
    """
    if len(hits) == 0:
        return replace(hits, alignment_summary=np.empty(0, SUMMARY_DTYPE))
    device = hits.query.device
    query = records.select_queries(hits)
    target = records.select_targets(hits)
    query_spans = query.compute_spans()
    target_spans = target.compute_spans()
    is_whole = download(hits.sequence_score >= MIN_WHOLE_PROTEIN_BITS)
    pairs = SequencePairs.from_hits(scorer, hits, records)
    pairs = replace(
        pairs,
        query=_choose_regions(pairs.query, query_spans, is_whole),
        target=_choose_regions(pairs.target, target_spans, is_whole),
    )

    summaries = np.empty(len(hits), SUMMARY_DTYPE)
    batches = []
    for rows in pairs.list_batches():
        batch = pairs.take(rows)
        alignments = batch.align_regions()
        summaries[rows] = batch.summarize_alignments(alignments)
        if keep_columns:
            batches.append(alignments)

    is_outside = _is_outside(summaries, "query", query_spans)
    is_outside |= _is_outside(summaries, "target", target_spans)
    use_chains = upload(is_outside, device)
    hits = replace(
        hits,
        alignment_summary=summaries,
        query_segment=torch.where(use_chains, _find_chains(query, device), hits.query_segment),
        target_segment=torch.where(use_chains, _find_chains(target, device), hits.target_segment),
    )
    return replace(hits, alignments=Alignments.concatenate(batches)) if keep_columns else hits


def _choose_regions(
    proteins: SequenceRegions, spans: Ints, is_whole: NDArray[np.bool_]
) -> SequenceRegions:
    """Keep each whole protein where `is_whole`, and else only its span."""
    starts = np.where(is_whole, proteins.starts, spans[:, 0])
    stops = np.where(is_whole, proteins.stops, spans[:, 1])
    return replace(proteins, starts=starts, stops=stops)


def _is_outside(summaries: Summaries, role: str, spans: Ints) -> NDArray[np.bool_]:
    """Return whether an alignment and a span overlap by less than half of the shorter of the two."""
    starts, stops = get_aligned_spans(summaries, role)
    overlaps = np.minimum(stops, spans[:, 1]) - np.maximum(starts, spans[:, 0])
    return 2 * overlaps < np.minimum(stops - starts, spans[:, 1] - spans[:, 0])


def _find_chains(segments: MatchedSegments, device: torch.device) -> torch.Tensor:
    """Return the index of each hit's whole chain among its protein's segments."""
    return upload(np.diff(segments.proteins.offsets)[segments.protein_index] - 1, device)
