"""Where whole proteins hold copies of reference domains, by significant sequence alignments."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dctgpu.annotation.best_hits import BestHits
from dctgpu.core.alignments import get_aligned_spans
from dctgpu.core.device import download
from dctgpu.core.intervals import DOMAINS_COLUMN
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Ints
from dctgpu.retrieval.further_alignments import FoundAlignments, iterate_disjoint_alignments
from dctgpu.retrieval.hit_records import HitRecords
from dctgpu.retrieval.hits import OutputRequest
from dctgpu.retrieval.sequence_pairs import MIN_SIGNIFICANT_BITS, SequencePairs
from dctgpu.retrieval.sequence_scoring import SequenceScorer

MAX_REFINING_EVALUE = 0.01  # a higher `--evalue` adds labels, but changes no domain
MIN_REFERENCE_COVERAGE = 0.6  # a shorter alignment says little about boundaries
MIN_INSERTION_LENGTH = 30  # query residues opposite one gap, which may be a nested domain
MAX_JOINED_OVERLAP = 10  # reference residues that two alignments of one copy can share

Span = tuple[int, int]  # zero-based start and stop


@dataclass(frozen=True)
class DomainCopy:
    spans: tuple[Span, ...]  # of the query
    bits: float
    unaligned_count: int  # residues of the reference domain outside its alignments


class _Alignment(NamedTuple):
    spans: list[Span]  # of the query, without its long insertions
    reference_span: Span
    bits: float


def find_domain_copies(
    proteins: Proteins,
    protein_index: Ints,
    best_hits: BestHits,
    scorer: SequenceScorer,
    references_are_domains: bool,
) -> Iterator[tuple[int, DomainCopy]]:
    """Align each protein with its regions' distinct hits, and yield its index with each copy found.

    `protein_index` has the protein of each region. Unless `references_are_domains`, only a
    reference with one domain counts, since another's boundaries are no better than the query's.
    """
    hits = best_hits.distinct_hits
    is_significant = hits.sequence_score >= MIN_SIGNIFICANT_BITS
    hits = hits.filter(is_significant & (hits.evalue <= MAX_REFINING_EVALUE))
    columns = [*scorer.aligner.stored_columns, "segments", "length", DOMAINS_COLUMN]
    request = OutputRequest(target_columns=columns)
    records = HitRecords.read(hits, best_hits.records.queries, best_hits.records.database, request)
    targets = records.targets
    target_index = records.select_targets(hits).protein_index
    is_used = np.ones(len(hits), bool)
    starts = np.zeros(len(targets), np.int64)
    stops = np.asarray(targets.table["length"], np.int64)
    if not references_are_domains:
        has_one_domain, starts, stops = _locate_single_domains(targets)
        is_used = has_one_domain[target_index]
    if not is_used.any():
        return
    indices = np.stack([protein_index[download(hits.query)], target_index])[:, is_used]
    query_index, target_index = np.unique(indices, axis=1)
    pairs = SequencePairs.from_tables(
        scorer, proteins.table, targets.table, query_index, target_index, hits.query.device
    )
    domains = replace(pairs.target, starts=starts[target_index], stops=stops[target_index])
    alignments = defaultdict(list)
    for found in iterate_disjoint_alignments(replace(pairs, target=domains), "query"):
        for pair_index, alignment in zip(found.pair_index, _split_alignments(found), strict=True):
            alignments[pair_index].append(alignment)
    domain_lengths = domains.lengths.tolist()
    for pair_index in sorted(alignments):
        for copy in _join_alignments(alignments[pair_index], domain_lengths[pair_index]):
            yield int(query_index[pair_index]), copy


def _locate_single_domains(proteins: Proteins) -> tuple[NDArray[np.bool_], Ints, Ints]:
    """Return whether each protein has one domain, and that domain's start and stop."""
    domains, offsets = proteins.parse_domains()
    has_one_domain = np.diff(offsets) == 1
    spans = np.zeros((2, len(proteins)), np.int64)
    spans[:, has_one_domain] = (
        domains.sort_intervals().take(offsets[:-1][has_one_domain]).get_spans()
    )
    return has_one_domain, spans[0], spans[1]


def _split_alignments(found: FoundAlignments) -> Iterator[_Alignment]:
    positions = found.alignments.query_positions
    offsets = found.alignments.offsets
    is_start = np.diff(positions, prepend=0) > MIN_INSERTION_LENGTH
    is_start[offsets[:-1]] = True
    starts = positions[is_start].tolist()
    stops = (positions[np.roll(is_start, -1)] + 1).tolist()
    spans = list(zip(starts, stops, strict=True))
    span_offsets = np.searchsorted(np.flatnonzero(is_start), offsets).tolist()
    reference_spans = np.stack(get_aligned_spans(found.summaries, "target"), 1).tolist()
    for index, bits in enumerate(found.summaries["bits"].tolist()):
        query_spans = spans[span_offsets[index] : span_offsets[index + 1]]
        yield _Alignment(query_spans, tuple(reference_spans[index]), bits)


def _join_alignments(alignments: list[_Alignment], domain_length: int) -> Iterator[DomainCopy]:
    """Consecutive alignments to different parts of the reference are one discontinuous copy."""
    groups: list[list[_Alignment]] = []
    for alignment in sorted(alignments):
        if groups and not any(_share_reference(alignment, other) for other in groups[-1]):
            groups[-1].append(alignment)
        else:
            groups.append([alignment])
    for group in groups:
        aligned_count = sum(stop - start for _, (start, stop), _ in group)
        if aligned_count >= MIN_REFERENCE_COVERAGE * domain_length:
            spans = tuple(span for alignment in group for span in alignment.spans)
            bits = sum(alignment.bits for alignment in group)
            yield DomainCopy(spans, bits, max(domain_length - aligned_count, 0))


def _share_reference(first: _Alignment, second: _Alignment) -> bool:
    starts, stops = zip(first.reference_span, second.reference_span, strict=True)
    return min(stops) - max(starts) > MAX_JOINED_OVERLAP
