"""K-means of int8 vectors, and the assignment of vectors to its centroids."""

from collections.abc import Callable

import torch
from torch import Tensor

from dctgpu.retrieval.top_k import GroupedVectors, create_unbiased_vectors, find_top_k

ITERATION_COUNT = 5
GROUP_SIZE = 64  # the mean centroid count of a group
PROBED_GROUPS = 8
BATCH_SIZE = 1 << 14  # in vectors


def find_nearest_centroids(vectors: Tensor, centroids: Tensor, count: int) -> Tensor:
    """Return the indices of each vector's `count` nearest centroids, (vector_count, count)."""
    targets = GroupedVectors.from_points(centroids)
    results = []
    for batch in vectors.split(BATCH_SIZE):
        queries = GroupedVectors.from_vectors(create_unbiased_vectors(batch))
        hits = find_top_k(queries, [targets], "dot", count, centroids.device)
        results.append(hits.target.view(-1, count))
    return torch.cat(results)


def create_assigner(centroids: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function that gives each int8 row of its argument the index of a near centroid.

    The centroid count grows with the vector count, so an exact search takes quadratic time. Only a
    GPU does that faster than it would launch the tree's many small kernels.
    """
    if centroids.device.type == "cpu":
        return _CentroidTree(centroids).assign
    return create_exact_assigner(centroids)


def create_exact_assigner(centroids: Tensor) -> Callable[[Tensor], Tensor]:
    """Like `create_assigner`, but the centroid is the nearest one, and the same on every device."""
    return lambda vectors: find_nearest_centroids(vectors, centroids, 1)[:, 0]


class _CentroidTree:
    """Finds a near centroid for each vector: the nearest in its PROBED_GROUPS nearest groups.

    The groups are k-means clusters of the int8 `centroids`. With few centroids the result is exact.
    """

    def __init__(self, centroids: Tensor) -> None:
        group_count = len(centroids) // GROUP_SIZE
        if group_count <= PROBED_GROUPS:
            group_count = 1
        group_centers = centroids[:1] if group_count == 1 else fit_centroids(centroids, group_count)
        nearest_groups = _Points(group_centers).compute_distances(centroids).argmin(1)
        groups, sizes = nearest_groups.unique(return_counts=True)
        self._group_centers = _Points(group_centers[groups])
        self._members = nearest_groups.argsort(stable=True).split(sizes.tolist())
        self._member_points = [_Points(centroids[members]) for members in self._members]

    def assign(self, vectors: Tensor) -> Tensor:
        return torch.cat([self._assign_batch(batch) for batch in vectors.split(BATCH_SIZE)])

    def _assign_batch(self, vectors: Tensor) -> Tensor:
        probe_count = min(PROBED_GROUPS, len(self._members))
        group_distances = self._group_centers.compute_distances(vectors)
        groups = group_distances.topk(probe_count, largest=False).indices.flatten()
        probe_counts = groups.bincount(minlength=len(self._members)).tolist()
        distances = torch.empty_like(groups, dtype=torch.float32)
        nearest = torch.empty_like(groups)
        for probes, members, points in zip(
            groups.argsort().split(probe_counts), self._members, self._member_points, strict=True
        ):
            minima = points.compute_distances(vectors.index_select(0, probes // probe_count)).min(1)
            distances[probes] = minima.values
            nearest[probes] = members[minima.indices]
        best_probes = distances.view(-1, probe_count).argmin(1, keepdim=True)
        return nearest.view(-1, probe_count).gather(1, best_probes)[:, 0]


class _Points:
    """int8 values. Their float32 products are exact, since no sum exceeds 2**24."""

    def __init__(self, values: Tensor) -> None:
        self._values = values.float()
        self._half_squared_norms = self._values.square().sum(1) // 2

    def compute_distances(self, vectors: Tensor) -> Tensor:
        """Return half the squared L2 distances, (vectors, points), less a constant for each row."""
        return torch.addmm(self._half_squared_norms, vectors.float(), self._values.T, alpha=-1)


def fit_centroids(sample: Tensor, count: int, exact: bool = False) -> Tensor:
    """Return `count` int8 centroids by Lloyd's k-means, starting from the first rows of `sample`.

    An empty cluster keeps its centroid. With `exact`, every device gives the same centroids.
    """
    centroids = sample[:count]
    for _ in range(ITERATION_COUNT):
        assign = create_exact_assigner(centroids) if exact else create_assigner(centroids)
        assignments = assign(sample)
        sums = torch.zeros_like(centroids, dtype=torch.int32)
        for batch_assignments, batch in zip(
            assignments.split(BATCH_SIZE), sample.split(BATCH_SIZE), strict=True
        ):
            sums.index_add_(0, batch_assignments, batch.int())
        sizes = assignments.bincount(minlength=count)[:, None]
        means = (sums / sizes.clamp(min=1)).round().to(torch.int8)
        centroids = torch.where(sizes > 0, means, centroids)
    return centroids
