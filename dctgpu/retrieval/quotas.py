"""Limits a query's candidates to a multiple of k, however many segments or regions it has.

Each part of a query, a segment or a region, retrieves k targets. Aligning them all would take time
quadratic in the query's length. So a query keeps its k best over all parts, and each of its n parts
keeps the best QUOTA_FACTOR * k / n, rounded up, which no other part can displace.
"""

from dataclasses import replace

from torch import Tensor

from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.selection import compute_run_ranks
from dctgpu.retrieval.top_k import select_top_k

# A query with up to this many parts keeps all their candidates. At 16, significant hits were lost.
QUOTA_FACTOR = 32


class CandidateQuotas:
    """Collects the candidates of the parts of queries. `part_queries` has each part's query."""

    def __init__(self, part_queries: Tensor, k: int) -> None:
        part_counts = part_queries.bincount()
        self._part_queries = part_queries
        self._query_count = len(part_counts)
        self._k = k
        self._quotas = -(-QUOTA_FACTOR * k // part_counts[part_queries])
        self._reserved: list[Hits] = []
        self._best: list[Hits] = []  # one batch, after the first `add_hits`

    def add_hits(self, hits: Hits) -> None:
        """`hits.query` indexes the parts. `hits` are sorted by that, and then by `distance`.

        All hits of a part come in one call.
        """
        is_reserved = compute_run_ranks(hits.query) < self._quotas[hits.query]
        hits = replace(hits, query=self._part_queries[hits.query])
        self._reserved.append(hits.filter(is_reserved))
        self._best = [select_top_k([*self._best, hits], self._query_count, self._k)]

    def collect_pair_keys(self, target_count: int) -> Tensor:
        """Return query * `target_count` + target for the distinct candidates, ascending."""
        hits = Hits.concatenate([*self._reserved, *self._best])
        return hits.compute_pair_keys(target_count).unique()
