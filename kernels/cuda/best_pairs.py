"""Exhaustive search with one warp for each pair of ranges, in (query, target) order."""

import triton
import triton.language as tl
from torch import Tensor

from dctgpu.kernels.scan import Metric, Vectors

MAX_INT32 = tl.constexpr(2**31 - 1)


def best_pairs(queries: Vectors, targets: Vectors, ranges: Tensor, metric: Metric) -> Tensor:
    out = ranges.new_empty(len(ranges), 3)
    dim = queries.values.shape[1]
    _best_pairs_kernel[(len(ranges),)](
        queries.values,
        queries.bias,
        targets.values,
        targets.bias,
        ranges,
        out,
        IS_L1=metric == "l1",
        DIM=dim,
        BLOCK_DIM=triton.next_power_of_2(dim),
        num_warps=1,
    )
    return out


@triton.jit
def _best_pairs_kernel(
    queries_ptr: tl.tensor,
    query_bias_ptr: tl.tensor,
    targets_ptr: tl.tensor,
    target_bias_ptr: tl.tensor,
    ranges_ptr: tl.tensor,
    out_ptr: tl.tensor,
    IS_L1: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
) -> None:
    range_index = tl.program_id(0).to(tl.int64)
    ranges_ptr += 4 * range_index
    out_ptr += 3 * range_index
    query_start = tl.load(ranges_ptr)
    query_stop = tl.load(ranges_ptr + 1)
    target_start = tl.load(ranges_ptr + 2)
    target_stop = tl.load(ranges_ptr + 3)
    offsets = tl.arange(0, BLOCK_DIM)
    mask = offsets < DIM

    best_distance = tl.full([], MAX_INT32, tl.int32)
    best_query = query_start
    best_target = target_start
    for query_offset in range(query_stop - query_start):
        query_index = query_start + query_offset
        query = tl.load(queries_ptr + query_index * DIM + offsets, mask=mask, other=0).to(tl.int32)
        query_bias = tl.load(query_bias_ptr + query_index)
        for target_offset in range(target_stop - target_start):
            target_index = target_start + target_offset
            target = tl.load(targets_ptr + target_index * DIM + offsets, mask=mask, other=0)
            terms = tl.abs(query - target) if IS_L1 else -query * target
            distance = tl.sum(terms) + query_bias + tl.load(target_bias_ptr + target_index)
            is_best = distance <= best_distance
            best_distance = tl.minimum(distance, best_distance)
            best_query = tl.where(is_best, query_index, best_query)
            best_target = tl.where(is_best, target_index, best_target)
    tl.store(out_ptr, best_query)
    tl.store(out_ptr + 1, best_target)
    tl.store(out_ptr + 2, best_distance)
