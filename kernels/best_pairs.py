"""The closest pair of vectors between a range of queries and a range of targets."""

import torch
from torch import Tensor

from dctgpu.kernels.dispatch import kernel
from dctgpu.kernels.scan import Metric, Vectors, compute_distances


@kernel
def best_pairs(queries: Vectors, targets: Vectors, ranges: Tensor, metric: Metric) -> Tensor:
    """For each row of `ranges`, find the argmin of `compute_distances` by exhaustive search.

    Of pairs with equal distances, the last in (query, target) order is returned.

    Args:
        ranges: (count, 4) int64 rows of (query start, query stop, target start, target stop).
            No range is empty.

    Returns:
        (count, 3) int64 rows of (query index, target index, distance).
    """
    results = []
    for query_start, query_stop, target_start, target_stop in ranges.tolist():
        distances = compute_distances(
            queries[query_start:query_stop], targets[target_start:target_stop], metric
        )
        min_distance = int(distances.min())
        row, column = (distances == min_distance).nonzero()[-1].tolist()
        results.append([query_start + row, target_start + column, min_distance])
    return torch.tensor(results, dtype=torch.int64, device=queries.device).view(-1, 3)
