"""Range search, tiled like a matrix product, with one query in each SIMD lane.

A task compares a block of targets, which stays in cache, with all queries. Its micro-kernel holds the
sums of TILE_QUERY_REGISTERS registers of queries by TILE_TARGETS targets. Only the queries are
repacked; the targets are read in place.

The dot product instruction takes one operand unsigned, so the queries are shifted:

    -dot(q, t) = -dot(q + 128, t) + 128 * sum(t)
"""

from typing import NamedTuple

import numpy as np
from numba import prange
from torch import Tensor
from torch.nn.functional import pad

from dctgpu.kernels.cpu.runtime import (
    Array,
    atomic_fetch_add,
    jit_parallel,
    jit_serial,
    sync_thread_count,
    to_array,
)
from dctgpu.kernels.cpu.simd.int8 import (
    DOT_GROUP_BYTES,
    LANE_DTYPES,
    REGISTER_BYTES,
    accumulate_group,
    create_zero_sums,
    load_register,
    store_register,
)
from dctgpu.kernels.scan import Metric, Vectors

# `_compute_tile` is unrolled for these two values.
TILE_QUERY_REGISTERS = 2
TILE_TARGETS = 8
BLOCK_TARGETS = 256
UNSIGNED_SHIFT = 128
MIN_INT32 = -(2**31)


# A group is the bytes of a vector that one instruction sums into one lane. See `simd/int8.py`.
class _Queries(NamedTuple):
    groups: Array  # (tiles, groups, queries in a tile)
    thresholds: Array  # (tiles * queries in a tile,) minus the bias; MIN_INT32 for padding
    bias: Array  # (queries,)


class _Targets(NamedTuple):
    groups: Array  # (targets, groups) a view of `values`
    values: Array  # (targets, dim) int8
    bias: Array  # (targets,)


def scan(
    queries: Vectors, targets: Vectors, thresholds: Tensor, metric: Metric, out: Tensor
) -> int:
    hit_count = np.zeros(1, np.int64)
    target_groups = targets.values.view(LANE_DTYPES[metric])
    sync_thread_count()
    _scan_kernel(
        _pack_queries(queries, thresholds, metric),
        _Targets(to_array(target_groups), to_array(targets.values), to_array(targets.bias)),
        to_array(out),
        hit_count,
    )
    return int(hit_count[0])


def _pack_queries(queries: Vectors, thresholds: Tensor, metric: Metric) -> _Queries:
    lane_dtype = LANE_DTYPES[metric]
    tile_queries = TILE_QUERY_REGISTERS * REGISTER_BYTES // lane_dtype.itemsize
    padding = -len(queries) % tile_queries
    # Flipping the sign bit adds UNSIGNED_SHIFT to a byte that is then read as unsigned.
    values = queries.values if metric == "l1" else queries.values ^ -UNSIGNED_SHIFT
    groups = pad(values.view(lane_dtype), (0, 0, 0, padding))
    groups = groups.view(-1, tile_queries, groups.shape[1]).transpose(1, 2).contiguous()
    thresholds = pad(thresholds - queries.bias, (0, padding), value=MIN_INT32)
    return _Queries(to_array(groups), to_array(thresholds), to_array(queries.bias))


@jit_parallel
def _scan_kernel(queries: _Queries, targets: _Targets, out: Array, hit_count: Array) -> None:
    for block_index in prange((len(targets.groups) + BLOCK_TARGETS - 1) // BLOCK_TARGETS):
        _scan_block(queries, targets, np.int64(block_index) * BLOCK_TARGETS, out, hit_count)


@jit_serial
def _scan_block(
    queries: _Queries, targets: _Targets, block_start: int, out: Array, hit_count: Array
) -> None:
    """Append the hits of up to BLOCK_TARGETS targets to `out`, and add to `hit_count[0]`."""
    # Attribute access inside the loops would cost an atomic reference count update per tile.
    query_groups, query_thresholds, query_bias = queries
    block_size = min(BLOCK_TARGETS, len(targets.groups) - block_start)
    tile_queries = query_groups.shape[2]
    is_dot = query_groups.itemsize == DOT_GROUP_BYTES
    sign = -1 if is_dot else 1
    block_bias = targets.bias[block_start : block_start + block_size].copy()
    if is_dot:
        for target in range(block_size):
            block_bias[target] += UNSIGNED_SHIFT * targets.values[block_start + target].sum()
    block = targets.groups[block_start : block_start + block_size]
    if block_size % TILE_TARGETS:
        block = np.concatenate((block, np.zeros((TILE_TARGETS, block.shape[1]), block.dtype)))

    sums = np.empty((TILE_TARGETS, tile_queries), query_groups.dtype)
    for query_tile in range(len(query_groups)):
        if hit_count[0] > len(out):
            return
        query_start = query_tile * tile_queries
        thresholds = query_thresholds[query_start : query_start + tile_queries]
        for tile_start in range(0, block_size, TILE_TARGETS):
            _compute_tile(query_groups, query_tile, block, tile_start, sums)
            for row in range(min(TILE_TARGETS, block_size - tile_start)):
                target_bias = block_bias[tile_start + row]
                # Most rows have no hit, and this branch-free test is vectorized.
                has_hit = False
                for lane in range(tile_queries):
                    has_hit |= np.int32(sign * sums[row, lane] + target_bias) < thresholds[lane]
                if not has_hit:
                    continue
                for lane in range(tile_queries):
                    partial_distance = sign * sums[row, lane] + target_bias
                    if partial_distance >= thresholds[lane]:
                        continue
                    hit_index = atomic_fetch_add(hit_count)
                    if hit_index < len(out):
                        out[hit_index, 0] = query_start + lane
                        out[hit_index, 1] = block_start + tile_start + row
                        out[hit_index, 2] = partial_distance + query_bias[query_start + lane]


@jit_serial
def _compute_tile(
    queries: Array, query_tile: int, targets: Array, target_start: int, sums: Array
) -> None:
    """Set `sums[row, lane]` for target `target_start + row` and that lane of `queries[query_tile]`.

    Each register of sums has a variable of its own, for the low or the high half of a row's lanes.
    With tuples, LLVM spills more registers on AVX2.
    """
    _, group_count, tile_queries = queries.shape
    low0 = create_zero_sums(queries)
    low1 = create_zero_sums(queries)
    low2 = create_zero_sums(queries)
    low3 = create_zero_sums(queries)
    low4 = create_zero_sums(queries)
    low5 = create_zero_sums(queries)
    low6 = create_zero_sums(queries)
    low7 = create_zero_sums(queries)
    high0 = create_zero_sums(queries)
    high1 = create_zero_sums(queries)
    high2 = create_zero_sums(queries)
    high3 = create_zero_sums(queries)
    high4 = create_zero_sums(queries)
    high5 = create_zero_sums(queries)
    high6 = create_zero_sums(queries)
    high7 = create_zero_sums(queries)
    for group in range(group_count):
        query_index = (query_tile * group_count + group) * tile_queries
        low_queries = load_register(queries, query_index)
        high_queries = load_register(queries, query_index + tile_queries // 2)
        index = target_start * group_count + group
        low0 = accumulate_group(targets, index, low_queries, low0)
        high0 = accumulate_group(targets, index, high_queries, high0)
        low1 = accumulate_group(targets, index + group_count, low_queries, low1)
        high1 = accumulate_group(targets, index + group_count, high_queries, high1)
        low2 = accumulate_group(targets, index + 2 * group_count, low_queries, low2)
        high2 = accumulate_group(targets, index + 2 * group_count, high_queries, high2)
        low3 = accumulate_group(targets, index + 3 * group_count, low_queries, low3)
        high3 = accumulate_group(targets, index + 3 * group_count, high_queries, high3)
        low4 = accumulate_group(targets, index + 4 * group_count, low_queries, low4)
        high4 = accumulate_group(targets, index + 4 * group_count, high_queries, high4)
        low5 = accumulate_group(targets, index + 5 * group_count, low_queries, low5)
        high5 = accumulate_group(targets, index + 5 * group_count, high_queries, high5)
        low6 = accumulate_group(targets, index + 6 * group_count, low_queries, low6)
        high6 = accumulate_group(targets, index + 6 * group_count, high_queries, high6)
        low7 = accumulate_group(targets, index + 7 * group_count, low_queries, low7)
        high7 = accumulate_group(targets, index + 7 * group_count, high_queries, high7)
    rows_0_to_3 = (low0, high0, low1, high1, low2, high2, low3, high3)
    rows_4_to_7 = (low4, high4, low5, high5, low6, high6, low7, high7)
    for register_index, register in enumerate(rows_0_to_3 + rows_4_to_7):
        store_register(sums, register_index * (tile_queries // 2), register)
