"""Average linkage on a sparse graph, in rounds (the SCC algorithm of Monath et al., KDD 2021).

In a round, every cluster links to its best neighbor if their score reaches a threshold, and the
connected components merge. The threshold falls from round to round. The graph only proposes the
neighbors: a score is over all nodes of both clusters, so it does not depend on the graph's density.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from dctgpu.clustering.evidence import Evidence, pack_pairs, unpack_pairs
from dctgpu.clustering.levels import Level
from dctgpu.clustering.neighbors import MIN_VECTOR_SCORE, NEIGHBOR_COUNT, NeighborIndex
from dctgpu.clustering.pair_scores import compute_vector_scores
from dctgpu.clustering.partition import Partition
from dctgpu.core.device import download
from dctgpu.core.ragged import Floats, Ints

MAX_VECTOR_THRESHOLD = 0.95
VECTOR_THRESHOLD_STEP = 0.025
# The rounds before the last threshold: how far above it each is, and how many of each cluster's
# unscored edges it scores.
SCHEDULE = ((0.6, 1), (0.4, 1), (0.3, 2), (0.2, 2), (0.15, 2), (0.1, 4), (0.05, 4), (0.025, 4))


class Agglomeration:
    """Merges the clusters of `partition`, starting from the graph's edges `keys`.

    Clusters with a node that `is_fixed` flags can absorb others, but never merge with each other.
    """

    def __init__(
        self,
        partition: Partition,
        keys: Ints,
        is_fixed: NDArray[np.bool_],
        evidence: Evidence,
        device: torch.device,
    ) -> None:
        self._partition = partition
        self._evidence = evidence
        self._device = device
        self._is_fixed = is_fixed.copy()  # valid for the nodes that name a cluster
        self._needs_search = np.zeros_like(is_fixed)  # whether a cluster has grown since its search
        self._keys: Ints = np.empty(0, np.int64)  # of the edges, ascending
        self._vector_scores: Floats = np.empty(0)
        self._terms: Floats = np.empty(0)  # from `Evidence`; NaN until an edge is scored
        self._add_edges(*unpack_pairs(keys))

    def merge_to_level(self, level: Level) -> None:
        """Merge by vectors alone while they suffice, and then by the whole linkage score."""
        threshold = level.vector_threshold
        for step_threshold in np.arange(MAX_VECTOR_THRESHOLD, threshold, -VECTOR_THRESHOLD_STEP):
            self._run_round(step_threshold, 1, None)
        self._run_to_convergence(threshold, None)
        self._terms[self._terms == 0] = np.nan
        for margin, edge_count in SCHEDULE:
            self._run_round(level.threshold + margin, edge_count, level)
        self._run_to_convergence(level.threshold, level)

    def _run_to_convergence(self, threshold: float, level: Level | None) -> None:
        """In a family of many near-duplicates, a node's neighbors are all in its own subfamily.

        So the merged clusters search again by their means, until none has a new neighbor to merge.
        """
        while True:
            self._search_merged_clusters()
            while self._run_round(threshold, NEIGHBOR_COUNT, level):
                pass
            if not self._needs_search.any():
                return

    def _run_round(self, threshold: float, edge_count: int, level: Level | None) -> bool:
        """Return whether any edge was scored or merged. Without a `level`, nothing is aligned."""
        min_vector_score = threshold - (level.max_sequence_term if level else 0)
        (rows,) = (np.isnan(self._terms) & (self._vector_scores >= min_vector_score)).nonzero()
        scored_rows = self._select_best_edges(rows, self._vector_scores, edge_count)
        self._terms[scored_rows] = self._evidence.compute_terms(
            self._partition, self._keys[scored_rows], align=level is not None
        )
        scores = self._vector_scores + self._terms
        link_rows = self._select_best_edges(np.flatnonzero(scores >= threshold), scores, 1)
        if len(link_rows):
            self._merge_edges(link_rows)
        return len(scored_rows) + len(link_rows) > 0

    def _select_best_edges(self, rows: Ints, scores: Floats, count: int) -> Ints:
        """Return those of the edges `rows` that are among the `count` best of a free cluster.

        A fixed cluster selects none. So with one edge each, no component has two fixed clusters.
        """
        ranked_rows = rows[np.argsort(-scores[rows], kind="stable")]
        ranks = np.arange(len(ranked_rows))
        clusters = np.stack(unpack_pairs(self._keys[ranked_rows]))
        entries = (clusters * len(ranks) + ranks)[~self._is_fixed[clusters]]
        clusters, ranks = np.divmod(np.sort(entries), max(len(ranks), 1))
        is_best = np.ones(len(clusters), bool)
        is_best[count:] = clusters[count:] != clusters[:-count]
        is_selected = np.zeros(len(scores), bool)
        is_selected[ranked_rows[ranks[is_best]]] = True
        return np.flatnonzero(is_selected)

    def _merge_edges(self, rows: Ints) -> None:
        is_changed = self._partition.merge_clusters(*unpack_pairs(self._keys[rows]))
        labels = self._partition.labels
        self._is_fixed[labels[self._is_fixed]] = True
        self._needs_search |= is_changed
        first, second = unpack_pairs(self._keys)
        is_node_changed = is_changed[labels]
        is_stale = is_node_changed[first] | is_node_changed[second]
        self._keys = self._keys[~is_stale]
        self._vector_scores = self._vector_scores[~is_stale]
        self._terms = self._terms[~is_stale]
        self._add_edges(first[is_stale], second[is_stale])

    def _search_merged_clusters(self) -> None:
        clusters = np.flatnonzero(self._partition.sizes)
        (rows,) = (self._needs_search & ~self._is_fixed)[clusters].nonzero()
        self._needs_search[:] = False
        if len(rows):
            means = self._partition.means[torch.from_numpy(clusters)]
            index = NeighborIndex(means, len(rows), self._device)
            hits = index.find_neighbors(torch.from_numpy(rows))
            self._add_edges(clusters[download(hits.query)], clusters[download(hits.target)])

    def _add_edges(self, first_nodes: Ints, second_nodes: Ints) -> None:
        """Add the edges between these nodes' clusters that are new, and may lead to a merge."""
        first = self._partition.labels[first_nodes]
        second = self._partition.labels[second_nodes]
        is_possible = (first != second) & ~(self._is_fixed[first] & self._is_fixed[second])
        keys = np.sort(pack_pairs(first[is_possible], second[is_possible]))
        positions = np.searchsorted(self._keys, keys)
        is_new = (np.diff(keys, prepend=-1) > 0) & (np.append(self._keys, -1)[positions] != keys)
        keys = keys[is_new]
        means = self._partition.means
        vector_scores = compute_vector_scores(means, means, *unpack_pairs(keys))
        is_near = vector_scores >= MIN_VECTOR_SCORE
        positions = positions[is_new][is_near]
        self._keys = np.insert(self._keys, positions, keys[is_near])
        self._vector_scores = np.insert(self._vector_scores, positions, vector_scores[is_near])
        self._terms = np.insert(self._terms, positions, np.nan)
