"""Exhaustive range search between two sets of int8 vectors."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from dctgpu.kernels.dispatch import kernel

Metric = Literal["l1", "dot"]
DIM_MULTIPLE = 32  # of the vector dimension


@dataclass(frozen=True)
class Vectors:
    """int8 vectors, each with a bias that is added to all of its distances."""

    # (count, dim) int8. dim is a multiple of DIM_MULTIPLE, at most 1024. Non-negative for "l1".
    values: Tensor
    bias: Tensor  # (count,) int32

    @property
    def device(self) -> torch.device:
        return self.values.device

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Tensor) -> "Vectors":
        return Vectors(self.values[rows], self.bias[rows])


def compute_distances(queries: Vectors, targets: Vectors, metric: Metric) -> Tensor:
    """Return the distance of every query q to every target t, (queries, targets) int32.

    "l1":  distance =  sum_k |q[k] - t[k]| + bias(q) + bias(t)
    "dot": distance = -sum_k q[k] * t[k]   + bias(q) + bias(t)
    """
    # float32 is exact here: no sum exceeds 2**24.
    query_values = queries.values.float()
    target_values = targets.values.float()
    if metric == "l1":
        distances = torch.cdist(query_values, target_values, p=1)
    else:
        distances = -(query_values @ target_values.T)
    return distances.int() + queries.bias[:, None] + targets.bias


@kernel
def scan(
    queries: Vectors, targets: Vectors, thresholds: Tensor, metric: Metric, out: Tensor
) -> int:
    """List the pairs with distance(query, target) < thresholds[query], in any order.

    The distance is that of `compute_distances`. The CPU and CUDA backends never store the matrix.

    Args:
        thresholds: (queries,) int32.
        out: (capacity, 3) int32; receives rows of (query index, target index, distance).

    Returns:
        The number of hits if they fit. Otherwise some number above the capacity, and the contents
        of `out` are undefined.
    """
    distances = compute_distances(queries, targets, metric)
    query_indices, target_indices = (distances < thresholds[:, None]).nonzero(as_tuple=True)
    hits = torch.stack([query_indices, target_indices, distances[query_indices, target_indices]], 1)
    out[: len(hits)] = hits[: len(out)]
    return len(hits)
