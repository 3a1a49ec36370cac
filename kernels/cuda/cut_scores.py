"""RecCut's scores. Each program takes a block of first cuts i, and sweeps tiles of second cuts j.

T(0, b) and T(a, n) are differences of 1-D prefix sums. Only `inner` needs both indices:

    T(i, j + 1) = sum over edges of [low >= i] * weight * [high <= j]

That is a matrix product, so the tensor cores rebuild each tile from the edge list.
"""

import triton
import triton.language as tl

from dctgpu.kernels.cut_scores import CutParameters, CutScores, Subgraphs, allocate_cut_scores

BLOCK_SIZE = 64  # first cuts, second cuts and edges in a tile


def cut_scores(subgraphs: Subgraphs, parameters: CutParameters) -> CutScores:
    scores = allocate_cut_scores(subgraphs, parameters.max_score)
    grid = (triton.cdiv(subgraphs.node_count, BLOCK_SIZE),)
    _single_cut_kernel[grid](
        subgraphs.start,
        subgraphs.stop,
        subgraphs.low_cumsum,
        subgraphs.high_cumsum,
        scores.single,
        subgraphs.node_count,
        parameters.single_margin,
        parameters.max_score,
        BLOCK_SIZE=BLOCK_SIZE,
    )
    _double_cut_kernel[grid](
        subgraphs.start,
        subgraphs.stop,
        subgraphs.low_cumsum,
        subgraphs.high_cumsum,
        subgraphs.low,
        subgraphs.high,
        subgraphs.weight,
        subgraphs.edge_offsets,
        scores.double,
        scores.second_cut,
        subgraphs.node_count,
        parameters.double_margin,
        parameters.double_span,
        parameters.max_score,
        BLOCK_SIZE=BLOCK_SIZE,
        num_warps=8,
    )
    return scores


@triton.jit
def _compute_score(
    cross: tl.tensor, total: tl.tensor, first_divisor: tl.tensor, second_divisor: tl.tensor
) -> tl.tensor:
    """Return cross * total / first_divisor / second_divisor, with IEEE division."""
    product = cross.to(tl.float32) * total.to(tl.float32)
    quotient = tl.div_rn(product, tl.maximum(first_divisor, 1).to(tl.float32))
    return tl.div_rn(quotient, tl.maximum(second_divisor, 1).to(tl.float32))


@triton.jit(do_not_specialize=["node_count", "margin"])
def _single_cut_kernel(
    start_ptr: tl.tensor,
    stop_ptr: tl.tensor,
    low_cumsum_ptr: tl.tensor,
    high_cumsum_ptr: tl.tensor,
    scores_ptr: tl.tensor,
    node_count: tl.tensor,
    margin: tl.tensor,
    max_score: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    # Lanes past the end repeat the last node, so that the loads need no mask.
    cut = tl.minimum(tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE), node_count - 1)
    start = tl.load(start_ptr + cut)
    stop = tl.load(stop_ptr + cut)
    total = tl.load(low_cumsum_ptr + stop) - tl.load(low_cumsum_ptr + start)
    left = tl.load(high_cumsum_ptr + cut) - tl.load(high_cumsum_ptr + start)
    right = tl.load(low_cumsum_ptr + stop) - tl.load(low_cumsum_ptr + cut)
    degree = tl.load(low_cumsum_ptr + start + 1) - tl.load(low_cumsum_ptr + start)
    scores = _compute_score(total - left - right, total, left, right + degree)
    is_in_range = (cut >= start + margin) & (cut <= stop - margin)
    is_candidate = is_in_range & (left > 0) & (right + degree > 0)
    tl.store(scores_ptr + cut, tl.minimum(scores, max_score), mask=is_candidate)


@triton.jit(do_not_specialize=["node_count", "margin", "span"])
def _double_cut_kernel(
    start_ptr: tl.tensor,
    stop_ptr: tl.tensor,
    low_cumsum_ptr: tl.tensor,
    high_cumsum_ptr: tl.tensor,
    low_ptr: tl.tensor,
    high_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    edge_offsets_ptr: tl.tensor,
    scores_ptr: tl.tensor,
    second_cut_ptr: tl.tensor,
    node_count: tl.tensor,
    margin: tl.tensor,
    span: tl.tensor,
    max_score: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    block_start = tl.program_id(0) * BLOCK_SIZE
    # Lanes past the end repeat the last node, so that the loads need no mask.
    i = tl.minimum(block_start + tl.arange(0, BLOCK_SIZE), node_count - 1)
    start = tl.load(start_ptr + i)
    stop = tl.load(stop_ptr + i)
    j_stop = tl.where((i >= start + margin) & (stop > start), stop - margin, 0)
    total = (tl.load(low_cumsum_ptr + stop) - tl.load(low_cumsum_ptr + start))[:, None]
    first_term = tl.load(high_cumsum_ptr + i) + tl.load(low_cumsum_ptr + i + 1)

    min_score = tl.full([BLOCK_SIZE], max_score, tl.float32)
    second_cut = tl.zeros([BLOCK_SIZE], tl.int32)
    previous_inner = tl.zeros([BLOCK_SIZE], tl.int32)  # T(i, tile_start)
    for tile_start in range(block_start, tl.max(j_stop), BLOCK_SIZE):
        j = tile_start + tl.arange(0, BLOCK_SIZE)
        edge_stop = tl.load(edge_offsets_ptr + tl.minimum(tile_start + BLOCK_SIZE, node_count))
        edge_start = tl.load(edge_offsets_ptr + tile_start)
        # float16 holds the weights exactly, and float32 their sums over one tile.
        acc = tl.zeros([BLOCK_SIZE, BLOCK_SIZE], tl.float32)
        for edge_block_start in range(edge_start, edge_stop, BLOCK_SIZE):
            edges = edge_block_start + tl.arange(0, BLOCK_SIZE)
            edge_mask = edges < edge_stop
            low = tl.load(low_ptr + edges, mask=edge_mask, other=0)
            high = tl.load(high_ptr + edges, mask=edge_mask, other=0)
            weight = tl.load(weight_ptr + edges, mask=edge_mask, other=0)
            low_factor = tl.where(low[None, :] >= i[:, None], weight[None, :], 0).to(tl.float16)
            high_factor = tl.where(high[:, None] <= j[None, :], 1, 0).to(tl.float16)
            acc = tl.dot(low_factor, high_factor, acc)
        inner = previous_inner[:, None] + acc.to(tl.int32)
        previous_inner = tl.max(inner, axis=1)  # the last column, since `inner` increases with j

        j_mask = j + 2 <= node_count
        second_term = tl.load(high_cumsum_ptr + j + 1, mask=j_mask, other=0)
        second_term += tl.load(low_cumsum_ptr + j + 2, mask=j_mask, other=0)
        cross = second_term[None, :] - first_term[:, None] - 2 * inner
        outer = total - cross - inner
        is_in_range = (j[None, :] >= i[:, None] + span) & (j[None, :] < j_stop[:, None])
        is_candidate = is_in_range & (inner > 0) & (outer > 0)
        scores = tl.where(is_candidate, _compute_score(cross, total, outer, inner), max_score)

        tile_min = tl.min(scores, axis=1)
        tile_argmin = tl.min(tl.where(scores == tile_min[:, None], j[None, :], node_count), axis=1)
        second_cut = tl.where(tile_min < min_score, tile_argmin, second_cut)
        min_score = tl.minimum(min_score, tile_min)
    tl.store(scores_ptr + i, min_score)
    tl.store(second_cut_ptr + i, second_cut)
