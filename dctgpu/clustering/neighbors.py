"""Nearest neighbors by vector score that depend on neither the input's order nor the device.

A database's FAISS index follows the order of its proteins, and FAISS breaks ties differently on a
GPU. So this inverted file is built in memory from vectors in content order, in integer arithmetic.
"""

import math

import torch
from torch import Tensor

from dctgpu.core.config import COSINE_SCALE
from dctgpu.kernels.scan import Vectors, compute_distances, scan
from dctgpu.retrieval.centroids import find_nearest_centroids, fit_centroids
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.top_k import SCAN_CAPACITY, GroupedVectors, TopKScan, select_top_k

NEIGHBOR_COUNT = 8
MIN_VECTOR_SCORE = 0.2  # of a neighbor
MAX_DISTANCE = -round(MIN_VECTOR_SCORE * COSINE_SCALE)

# With at most this many targets, or queries, an exact scan costs about as much as the lists.
MAX_EXACT_TARGETS = 1 << 14
MAX_EXACT_QUERIES = 1 << 11
LIST_SIZE = 1024  # the mean vector count of a list, until the centroids cost as much as the lists
PROBE_COUNT = 8
SAMPLES_PER_LIST = 32  # for k-means
QUERY_BATCH_SIZE = 1 << 15


class NeighborIndex:
    """Finds the nearest of `vectors` to some of them. `query_count` is the total to expect."""

    def __init__(self, vectors: Vectors, query_count: int, device: torch.device) -> None:
        self._vectors = Vectors(vectors.values.to(device), vectors.bias.to(device))
        self._centroids: Tensor | None = None
        if len(vectors) > MAX_EXACT_TARGETS and query_count > MAX_EXACT_QUERIES:
            values = self._vectors.values
            list_count = min(len(values) // LIST_SIZE, math.isqrt(PROBE_COUNT * len(values)))
            sample = values[: list_count * SAMPLES_PER_LIST]
            self._centroids = fit_centroids(sample, list_count, exact=True)
            assignments = find_nearest_centroids(values, self._centroids, 1)[:, 0]
            self._lists = _group_rows(assignments, list_count)

    def find_neighbors(self, rows: Tensor) -> Hits:
        """Return the neighbors of the vectors `rows`, nearest first. `query` holds those rows."""
        batches = []
        for batch_rows in rows.to(self._vectors.device).split(QUERY_BATCH_SIZE):
            queries = self._vectors[batch_rows]
            hits = self._scan_all(queries) if self._centroids is None else self._scan_lists(queries)
            query = batch_rows[hits.query]
            batches.append(Hits(query, hits.target, hits.distance).filter(query != hits.target))
        return Hits.concatenate(batches)

    def _scan_all(self, queries: Vectors) -> Hits:
        grouped = GroupedVectors.from_vectors(queries)
        top_k_scan = TopKScan(grouped, "dot", NEIGHBOR_COUNT + 1, queries.device, MAX_DISTANCE)
        top_k_scan.scan_block(GroupedVectors.from_vectors(self._vectors), 0)
        return top_k_scan.collect_hits()

    def _scan_lists(self, queries: Vectors) -> Hits:
        assert self._centroids is not None
        list_count = len(self._lists)
        probe_count = min(PROBE_COUNT, list_count)
        probes = find_nearest_centroids(queries.values, self._centroids, probe_count)
        bounds = self._compute_bounds(queries, probes[:, 0])
        capacity = max(SCAN_CAPACITY, *map(len, self._lists))
        pairs = torch.empty(capacity, 3, dtype=torch.int32, device=queries.device)
        no_rows = probes.new_empty(0)
        batches = [Hits(no_rows, no_rows, no_rows)]
        pending_count = 0
        for target_rows, probe_rows in zip(
            self._lists, _group_rows(probes.flatten(), list_count), strict=True
        ):
            if len(probe_rows) == 0 or len(target_rows) == 0:
                continue
            targets = self._vectors[target_rows]
            for query_rows in (probe_rows // probe_count).split(capacity // len(targets)):
                pair_count = scan(queries[query_rows], targets, bounds[query_rows], "dot", pairs)
                query, target, distance = pairs[:pair_count].long().T
                batches.append(Hits(query_rows[query], target_rows[target], distance))
                pending_count += pair_count
                if pending_count > SCAN_CAPACITY:
                    batches = [select_top_k(batches, len(queries), NEIGHBOR_COUNT + 1)]
                    pending_count = 0
        return select_top_k(batches, len(queries), NEIGHBOR_COUNT + 1)

    def _compute_bounds(self, queries: Vectors, nearest_lists: Tensor) -> Tensor:
        """Return a distance that each query's neighbors are below, from its nearest list."""
        bounds = torch.full_like(queries.bias, MAX_DISTANCE)
        query_groups = _group_rows(nearest_lists, len(self._lists))
        for target_rows, query_rows in zip(self._lists, query_groups, strict=True):
            if len(query_rows) and len(target_rows) > NEIGHBOR_COUNT:
                targets = self._vectors[target_rows[:LIST_SIZE]]
                distances = compute_distances(queries[query_rows], targets, "dot")
                nearest = distances.topk(NEIGHBOR_COUNT + 1, largest=False).values
                bounds[query_rows] = (nearest[:, -1] + 1).clamp_(max=MAX_DISTANCE)
        return bounds


def _group_rows(groups: Tensor, group_count: int) -> tuple[Tensor, ...]:
    """Return for each group the ascending indices at which `groups` names it."""
    return groups.argsort(stable=True).split(groups.bincount(minlength=group_count).tolist())
