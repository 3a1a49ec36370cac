"""Range search with one program for each tile of the distance matrix.

L1 distances use `vabsdiff4`, which takes four bytes an instruction. Dot products use the int8 tensor
cores. A tile reserves rows of the output with one atomic addition, and assigns them to its hits by
a prefix sum (stream compaction).
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from dctgpu.kernels.cuda.fast_math import accumulate_l1_distance
from dctgpu.kernels.scan import DIM_MULTIPLE, Metric, Vectors

BLOCK_TARGETS = 128
BLOCK_QUERIES = 64
SMALL_BLOCK_QUERIES = 16  # used if all the queries fit in it


def scan(
    queries: Vectors, targets: Vectors, thresholds: Tensor, metric: Metric, out: Tensor
) -> int:
    hit_count = torch.zeros(1, dtype=torch.int64, device=out.device)
    block_queries = SMALL_BLOCK_QUERIES if len(queries) <= SMALL_BLOCK_QUERIES else BLOCK_QUERIES
    tile_count = triton.cdiv(len(queries), block_queries) * triton.cdiv(len(targets), BLOCK_TARGETS)
    is_l1 = metric == "l1"
    _scan_kernel[(tile_count,)](
        _pack_words(queries.values, block_queries) if is_l1 else queries.values,
        _pack_words(targets.values, BLOCK_TARGETS) if is_l1 else targets.values,
        queries.bias,
        targets.bias,
        thresholds,
        out,
        hit_count,
        len(queries),
        len(targets),
        len(out),
        DIM=queries.values.shape[1],
        IS_L1=is_l1,
        BLOCK_QUERIES=block_queries,
        BLOCK_TARGETS=BLOCK_TARGETS,
        BLOCK_DIM=DIM_MULTIPLE,
        num_warps=8,  # with four, a tile spills out of the registers
    )
    return int(hit_count)


def _pack_words(values: Tensor, block_size: int) -> Tensor:
    """Return (blocks, words, block_size) int32, so that one word of a block is a contiguous load."""
    words = pad(values.view(torch.int32), (0, 0, 0, -len(values) % block_size))
    return words.view(-1, block_size, words.shape[1]).mT.contiguous()


@triton.jit(do_not_specialize=["query_count", "target_count", "capacity"])
def _scan_kernel(
    queries_ptr: tl.tensor,
    targets_ptr: tl.tensor,
    query_bias_ptr: tl.tensor,
    target_bias_ptr: tl.tensor,
    thresholds_ptr: tl.tensor,
    out_ptr: tl.tensor,
    hit_count_ptr: tl.tensor,
    query_count: tl.tensor,
    target_count: tl.tensor,
    capacity: tl.tensor,
    DIM: tl.constexpr,
    IS_L1: tl.constexpr,
    BLOCK_QUERIES: tl.constexpr,
    BLOCK_TARGETS: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
) -> None:
    query_block_count = tl.cdiv(query_count, BLOCK_QUERIES)
    query_start = tl.program_id(0) % query_block_count * BLOCK_QUERIES
    target_start = tl.program_id(0) // query_block_count * BLOCK_TARGETS
    rows = tl.arange(0, BLOCK_QUERIES)[:, None]
    columns = tl.arange(0, BLOCK_TARGETS)[None, :]
    query_indices = query_start + rows
    target_indices = target_start + columns
    query_mask = query_indices < query_count
    target_mask = target_indices < target_count

    distances = tl.zeros([BLOCK_QUERIES, BLOCK_TARGETS], tl.int32)
    if IS_L1:
        WORD_COUNT: tl.constexpr = DIM // 4
        queries_ptr += query_start.to(tl.int64) * WORD_COUNT
        targets_ptr += target_start.to(tl.int64) * WORD_COUNT
        for word in tl.range(WORD_COUNT, loop_unroll_factor=4):
            query_words = tl.load(queries_ptr + word * BLOCK_QUERIES + rows)
            target_words = tl.load(targets_ptr + word * BLOCK_TARGETS + columns)
            query_words, target_words = tl.broadcast(query_words, target_words)
            distances = accumulate_l1_distance(query_words, target_words, distances)
    else:
        for dim_start in range(0, DIM, BLOCK_DIM):
            offsets = dim_start + tl.arange(0, BLOCK_DIM)
            query_ptrs = queries_ptr + query_indices.to(tl.int64) * DIM + offsets[None, :]
            queries = tl.load(query_ptrs, mask=query_mask, other=0)
            target_ptrs = targets_ptr + target_indices.to(tl.int64) * DIM + offsets[:, None]
            targets = tl.load(target_ptrs, mask=target_mask, other=0)
            distances = tl.dot(queries, targets, distances, out_dtype=tl.int32)
        distances = -distances
    distances += tl.load(query_bias_ptr + query_indices, mask=query_mask, other=0)
    distances += tl.load(target_bias_ptr + target_indices, mask=target_mask, other=0)

    thresholds = tl.load(thresholds_ptr + query_indices, mask=query_mask, other=0)
    is_hit = (distances < thresholds) & query_mask & target_mask
    row_hit_counts = tl.sum(is_hit.to(tl.int32), axis=1)
    tile_hit_count = tl.sum(row_hit_counts)
    if tile_hit_count > 0:
        base_offset = tl.atomic_add(hit_count_ptr, tile_hit_count.to(tl.int64), sem="relaxed")
        if base_offset + tile_hit_count <= capacity:
            row_offsets = tl.cumsum(row_hit_counts, axis=0) - row_hit_counts
            hit_offsets = row_offsets[:, None] + tl.cumsum(is_hit.to(tl.int32), axis=1) - 1
            hit_ptrs = out_ptr + base_offset * 3 + hit_offsets * 3
            tl.store(hit_ptrs, query_indices, mask=is_hit)
            tl.store(hit_ptrs + 1, target_indices, mask=is_hit)
            tl.store(hit_ptrs + 2, distances, mask=is_hit)
