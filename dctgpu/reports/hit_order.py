"""Which of a query's hits to show first, so that each of its domains has some."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dctgpu.core.alignments import get_aligned_spans
from dctgpu.core.device import download
from dctgpu.core.intervals import Intervals
from dctgpu.core.ragged import Ints, compute_offsets, expand_ragged, gather_ragged
from dctgpu.retrieval.hit_records import HitRecords
from dctgpu.retrieval.hits import UNSET, Hits
from dctgpu.retrieval.selection import MAX_RESERVED_EVALUE


class HitOrder(NamedTuple):
    priorities: Ints  # each hit's index in the order in which its query's hits should be shown
    is_domain_best: NDArray[np.bool_]  # whether it is the best hit of some domain


def order_hits(hits: Hits, records: HitRecords, max_evalue: float) -> HitOrder:
    """Apply `order_spans` to the hits' alignments or, without those, to their segments."""
    if len(hits) == 0:
        return HitOrder(np.zeros(0, np.int64), np.zeros(0, bool))
    if hits.alignment_summary is UNSET:
        spans = records.select_queries(hits).compute_spans()
    else:
        spans = np.stack(get_aligned_spans(hits.alignment_summary, "query"), 1)
    domains, domain_offsets = records.queries.parse_domains()
    evalues = download(hits.evalue)
    return order_spans(download(hits.query), spans, evalues, domains, domain_offsets, max_evalue)


def order_spans(
    query_index: Ints,
    spans: Ints,
    evalues: NDArray[np.float64],
    domains: Intervals,
    domain_offsets: Ints,
    max_evalue: float,
) -> HitOrder:
    """Put the best hit of each domain first, then the second best of each, and so on.

    A hit that covers no domain, or is neither a best one nor significant, comes last.

    Args:
        query_index: Of each hit. The hits are sorted by query, and then best first.
        spans: The zero-based start and stop of each hit in its query, (hit_count, 2).
        evalues: Of each hit; NaN counts as significant.
        domains: Of all queries.
        domain_offsets: Query `q` has the domains `domain_offsets[q]:domain_offsets[q + 1]`.
        max_evalue: The highest E-value of a hit that can be the best of a domain.
    """
    hit_count = len(query_index)
    eligible_hits = np.flatnonzero(~(evalues > max_evalue))
    pair_index, domain_index = _find_covered_domains(
        query_index[eligible_hits], spans[eligible_hits], domains, domain_offsets
    )
    order = domain_index.argsort(kind="stable")
    rounds = np.full(hit_count, hit_count)
    np.minimum.at(rounds, eligible_hits[pair_index[order]], _count_preceding(domain_index))
    rounds[(rounds > 0) & (evalues > MAX_RESERVED_EVALUE)] = hit_count
    priorities = np.empty(hit_count, np.int64)
    priorities[np.lexsort((rounds, query_index))] = _count_preceding(query_index)
    return HitOrder(priorities, is_domain_best=rounds == 0)


def _find_covered_domains(
    query_index: Ints, spans: Ints, domains: Intervals, domain_offsets: Ints
) -> tuple[Ints, Ints]:
    """Return the pairs of a span and a domain that share half of the shorter of the two."""
    span_index, local_domain_index = expand_ragged(np.diff(domain_offsets)[query_index])
    domain_index = domain_offsets[query_index[span_index]] + local_domain_index
    interval_index, interval_offsets = gather_ragged(domains.offsets, domain_index)
    starts, stops = np.repeat(spans[span_index], np.diff(interval_offsets), axis=0).T
    overlap_starts = np.maximum(starts, domains.first[interval_index] - 1)
    overlap_stops = np.minimum(stops, domains.last[interval_index])
    overlaps = np.diff(compute_offsets((overlap_stops - overlap_starts).clip(0))[interval_offsets])
    span_lengths = spans[:, 1] - spans[:, 0]
    shorter = np.minimum(span_lengths[span_index], domains.count_residues()[domain_index])
    is_covered = 2 * overlaps >= shorter
    return span_index[is_covered], domain_index[is_covered]


def _count_preceding(keys: Ints) -> Ints:
    """Return, for each of `keys` in sorted order, the number of equal ones before it."""
    _, ranks = expand_ragged(np.bincount(keys))
    return ranks
