"""Exhaustive search with one task for each pair of ranges, in (query, target) order."""

import torch
from numba import prange
from torch import Tensor

from dctgpu.kernels.cpu.runtime import Array, jit_parallel, sync_thread_count, to_array
from dctgpu.kernels.cpu.simd.int8 import LANE_DTYPES, compute_row_distance
from dctgpu.kernels.scan import Metric, Vectors

MAX_INT64 = 2**63 - 1


def best_pairs(queries: Vectors, targets: Vectors, ranges: Tensor, metric: Metric) -> Tensor:
    out = torch.empty(len(ranges), 3, dtype=torch.int64)
    sync_thread_count()
    _best_pairs_kernel(
        to_array(queries.values),
        to_array(queries.bias),
        to_array(targets.values),
        to_array(targets.bias),
        to_array(ranges),
        to_array(out),
        to_array(torch.empty(0, dtype=LANE_DTYPES[metric])),
    )
    return out


@jit_parallel
def _best_pairs_kernel(
    queries: Array,
    query_bias: Array,
    targets: Array,
    target_bias: Array,
    ranges: Array,
    out: Array,
    metric_tag: Array,
) -> None:
    for range_index in prange(len(ranges)):
        out[range_index, 2] = MAX_INT64
        for query in range(ranges[range_index, 0], ranges[range_index, 1]):
            for target in range(ranges[range_index, 2], ranges[range_index, 3]):
                unbiased = compute_row_distance(queries, query, targets, target, metric_tag)
                distance = unbiased + query_bias[query] + target_bias[target]
                if distance <= out[range_index, 2]:
                    out[range_index, 0] = query
                    out[range_index, 1] = target
                    out[range_index, 2] = distance
