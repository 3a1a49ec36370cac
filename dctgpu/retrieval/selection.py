"""The filter stage: which scored hits are listed."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from dctgpu.core.device import upload
from dctgpu.core.errors import UsageError
from dctgpu.retrieval.hit_records import HitRecords
from dctgpu.retrieval.hits import Hits

MAX_RESERVED_EVALUE = 0.01  # a weaker hit competes for the k rows by its score alone


@dataclass(frozen=True, kw_only=True)
class HitFilters:
    """The options of `search` that drop hits, besides the E-value."""

    min_identity: float = 0
    min_coverage: float = 0  # of the query and of the target
    no_self: bool = False

    def __post_init__(self) -> None:
        for name, value in (
            ("min-identity", self.min_identity),
            ("min-coverage", self.min_coverage),
        ):
            if not (isinstance(value, Real) and 0 <= float(value) <= 1):
                raise UsageError(f"{name} is {value!r}, but must be a fraction from 0 to 1")

    @property
    def needs_alignments(self) -> bool:
        return self.min_identity > 0 or self.min_coverage > 0

    def check_alignments(self, hits: Hits, records: HitRecords) -> Tensor:
        """Return whether each of `hits`, which have their `alignment_summary`, passes."""
        summaries = hits.alignment_summary
        coverage = np.minimum(
            records.select_queries(hits).compute_aligned_coverage(summaries, "query"),
            records.select_targets(hits).compute_aligned_coverage(summaries, "target"),
        )
        passes = (summaries["identity"] >= self.min_identity) & (coverage >= self.min_coverage)
        return upload(passes, hits.query.device)


NO_FILTERS = HitFilters()


def select_best_hits(hits: Hits, segment_counts: Tensor, k: int) -> Hits:
    """Return each query's `k` best hits, by query and then by `score`. The lower target wins a tie.

    `segment_counts` has each query's. A query's segments have equal quotas of the k rows for their
    significant hits, so that a domain with many hits cannot displace all those of another.
    """
    hits = hits.take(
        sort_by_query_and_score(hits.target.argsort(stable=True), hits.query, hits.score)
    )
    segment_starts = segment_counts.cumsum(0) - segment_counts
    segment = segment_starts[hits.query] + hits.query_segment
    order = segment.argsort(stable=True)
    is_reserved = hits.evalue <= MAX_RESERVED_EVALUE
    is_reserved[order] &= compute_run_ranks(segment[order]) < k // segment_counts[hits.query[order]]

    order = (~is_reserved).byte().argsort(stable=True)
    order = order[hits.query[order].argsort(stable=True)]
    is_listed = torch.empty_like(is_reserved)
    is_listed[order] = compute_run_ranks(hits.query[order]) < k
    return hits.filter(is_listed)


def sort_by_query_and_score(order: Tensor, query: Tensor, score: Tensor) -> Tensor:
    """Reorder the rows `order`, keeping their order among ties."""
    order = order[score[order].argsort(descending=True, stable=True)]
    return order[query[order].argsort(stable=True)]


def compute_run_ranks(sorted_keys: Tensor) -> Tensor:
    """Return each element's index among the consecutive elements that equal it."""
    indices = torch.arange(len(sorted_keys), device=sorted_keys.device)
    return indices - torch.searchsorted(sorted_keys, sorted_keys)
