"""Triton backend of `forward_backward`, with the posteriors fused into the backward pass.

One program per pair evaluates the recurrence row by row (see `strips`), so loads are contiguous.
The sum over columns in `gap_sum` is a parallel prefix scan.

Values use block floating point: the cells of a lane share an exponent, and a value is
mantissa * 2 ** exponent. Sums within a lane then need no logarithm, and the rounding error does not
grow with the score. Names that start with `log_` are in log2 space.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from dctgpu.kernels.cuda.fast_math import log2
from dctgpu.kernels.cuda.ragged_matrices import (
    ROW_ALIGNMENT,
    RaggedMatrices,
    align_rows,
    load_descriptor,
)
from dctgpu.kernels.cuda.strips import (
    CELLS_PER_LANE,
    LAST_CELL,
    choose_strip_config,
    get_boundary_offsets,
    get_cell,
    reverse_cells,
    shift_cells,
    shift_lanes,
    store_last_lane,
)
from dctgpu.kernels.forward_backward import LOG_ZERO, AlignmentScores

_LOG_ZERO = tl.constexpr(LOG_ZERO)
_BOUNDARY_SIZE = tl.constexpr(2)  # values per row: the row's gap sum, and the next row's incoming


class RaggedScores(NamedTuple):
    """`AlignmentScores` with the match scores in a ragged buffer."""

    matrices: RaggedMatrices
    match: Tensor
    query_gaps: Tensor  # (pair_count, 2, max_query_length), contiguous
    target_gaps: Tensor  # (pair_count, 2, max_target_length), contiguous


def forward_backward(
    scores: AlignmentScores, backward: bool, return_matrix: bool = True
) -> tuple[Tensor, Tensor]:
    match = align_rows(scores.match)
    ragged_scores = RaggedScores(
        RaggedMatrices.from_padded(match, scores.lengths),
        match,
        scores.query_gaps.contiguous(),
        scores.target_gaps.contiguous(),
    )
    matrix = torch.full_like(match if return_matrix else match[:, :0], LOG_ZERO)
    log_partition = _run_pass(ragged_scores, backward, out=matrix if return_matrix else None)
    return matrix[..., : scores.match.shape[2]], log_partition


def compute_log_partition(scores: RaggedScores) -> Tensor:
    """Return log2 of each pair's partition function, (pair_count,)."""
    return _run_pass(scores, backward=False, out=None)


def write_posteriors(scores: RaggedScores, out: Tensor, floor: float = 0.0) -> Tensor:
    """Fill the buffer `out` with max(posteriors - floor, 0).

    Returns each pair's mean aligned posterior, sum(posteriors ** 2) / sum(posteriors).
    """
    log_alpha = out if out.dtype == torch.float32 else scores.matrices.allocate(torch.float32)
    log_partition = _run_pass(scores, backward=False, out=log_alpha)
    return _run_pass(
        scores,
        backward=True,
        out=out,
        log_alpha=log_alpha,
        log_partition=log_partition,
        floor=floor,
    )


def _run_pass(
    scores: RaggedScores,
    backward: bool,
    out: Tensor | None,
    log_alpha: Tensor | None = None,
    log_partition: Tensor | None = None,
    floor: float = 0.0,
) -> Tensor:
    """Launch `_forward_backward_kernel`, and return its result for each pair."""
    pair_count, _, max_query_length = scores.query_gaps.shape
    max_target_length = scores.target_gaps.shape[2]
    boundary = scores.query_gaps.new_empty(pair_count, 2, max_query_length, _BOUNDARY_SIZE.value)
    results = scores.query_gaps.new_empty(pair_count)
    _forward_backward_kernel[(pair_count,)](
        scores.matrices.descriptors,
        scores.match,
        scores.query_gaps,
        scores.target_gaps,
        max_query_length,
        max_target_length,
        boundary,
        results,
        out,
        log_alpha,
        log_partition,
        float(floor),
        BACKWARD=backward,
        **choose_strip_config(scores.matrices),
    )
    return results


@triton.jit
def _logaddexp2(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.maximum(x, y) + log2(1 + tl.exp2(-tl.abs(x - y)))


@triton.jit
def _orient_cells(row: tl.tensor, BACKWARD: tl.constexpr) -> tl.tensor:
    """Convert between memory order and the order in which the pass visits a lane's cells."""
    if BACKWARD:
        row = reverse_cells(row)
    return row


@triton.jit
def _load_gap_factors(
    gaps_ptr: tl.tensor, columns: tl.tensor, column_count: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return 2 ** gaps[columns] as mantissas, and one exponent per lane."""
    gap_scores = tl.load(gaps_ptr + tl.minimum(tl.maximum(columns, 0), column_count - 1))
    exponent = tl.max(gap_scores, axis=1)
    return tl.exp2(gap_scores - exponent[:, None]), exponent


@triton.jit(do_not_specialize=["max_query_length", "max_target_length"])
def _forward_backward_kernel(
    descriptors_ptr: tl.tensor,
    match_ptr: tl.tensor,
    query_gaps_ptr: tl.tensor,
    target_gaps_ptr: tl.tensor,
    max_query_length: tl.tensor,
    max_target_length: tl.tensor,
    boundary_ptr: tl.tensor,
    results_ptr: tl.tensor,
    out_ptr: tl.tensor,
    log_alpha_ptr: tl.tensor,
    log_partition_ptr: tl.tensor,
    floor: tl.tensor,
    BACKWARD: tl.constexpr,
    LANE_COUNT: tl.constexpr,
) -> None:
    """One pass of the forward-backward algorithm. `path_sum` is alpha, or beta if BACKWARD.

        path_sum[i, j] = incoming[i, j] * 2 ** match[i, j]
        gap_sum[i, j] = gap_sum[i - 1, j] + sum over l <= j of path_sum[i, l] * open[i, l]
        incoming[i + 1, j + 1] = 1 + path_sum[i, j] + gap_sum[i, j] * close[i + 1, j + 1]

    Without `log_alpha_ptr`, the optional output is log2(path_sum), and the result is the log2
    partition function. With it, the output is max(posteriors - floor, 0), where posteriors =
    alpha * incoming / partition, and the result is the mean aligned posterior.
    """
    pair = tl.program_id(0).to(tl.int64)
    base_offset, row_stride, row_count, column_count = load_descriptor(descriptors_ptr, pair)
    padded_column_count = tl.cdiv(column_count, ROW_ALIGNMENT) * ROW_ALIGNMENT
    direction = -1 if BACKWARD else 1
    # Rows of the gap scores, viewed as (2 * pair_count, max_length). Going backward swaps them.
    open_row = 2 * pair + (1 if BACKWARD else 0)
    close_row = 2 * pair + (0 if BACKWARD else 1)

    lane_log_partition = tl.full([LANE_COUNT], _LOG_ZERO, tl.float32)
    posterior_sum = tl.zeros([LANE_COUNT], tl.float32)
    posterior_square_sum = tl.zeros([LANE_COUNT], tl.float32)
    if log_alpha_ptr is not None:
        log_partition = tl.load(log_partition_ptr + pair)

    for strip in range(tl.cdiv(padded_column_count, LANE_COUNT * CELLS_PER_LANE)):
        lane_starts = (strip * LANE_COUNT + tl.arange(0, LANE_COUNT))[:, None] * CELLS_PER_LANE
        mask = lane_starts < padded_column_count
        if BACKWARD:
            lane_starts = padded_column_count - CELLS_PER_LANE - lane_starts
        column_offsets = lane_starts + tl.arange(0, CELLS_PER_LANE)[None, :]
        columns = _orient_cells(column_offsets, BACKWARD)
        is_inside = mask & (columns < column_count)
        target_open, target_open_exponent = _load_gap_factors(
            target_gaps_ptr + open_row * max_target_length, columns, column_count
        )
        target_close, target_close_exponent = _load_gap_factors(
            target_gaps_ptr + close_row * max_target_length, columns + direction, column_count
        )
        read_offset, write_offset = get_boundary_offsets(
            pair, strip, max_query_length * _BOUNDARY_SIZE
        )

        # incoming = 2 ** (log_incoming + incoming_exponent)
        log_incoming = tl.zeros([LANE_COUNT, CELLS_PER_LANE], tl.float32)
        incoming_exponent = tl.zeros([LANE_COUNT], tl.float32)
        gap_sum = tl.zeros([LANE_COUNT, CELLS_PER_LANE], tl.float32)
        gap_exponent = tl.full([LANE_COUNT], _LOG_ZERO, tl.float32)
        row = row_count - 1 if BACKWARD else 0
        next_match = tl.load(
            match_ptr + base_offset + row * row_stride + column_offsets, mask=mask, other=0.0
        )
        for step in range(row_count):
            offsets = base_offset + row * row_stride + column_offsets
            match = _orient_cells(next_match.to(tl.float32), BACKWARD)
            # Loading the next row now overlaps its latency with this row's arithmetic.
            next_row = tl.where(step + 1 < row_count, row + direction, row)
            next_match = tl.load(
                match_ptr + base_offset + next_row * row_stride + column_offsets,
                mask=mask,
                other=0.0,
            )
            read_ptr = boundary_ptr + read_offset + row * _BOUNDARY_SIZE
            write_ptr = boundary_ptr + write_offset + row * _BOUNDARY_SIZE
            boundary_log_row_sum = tl.load(read_ptr, mask=strip > 0, other=_LOG_ZERO)
            boundary_log_incoming = tl.load(read_ptr + 1, mask=strip > 0, other=0.0)

            # 1. path_sum, and the outputs.
            log_path_sum = tl.where(is_inside, match + log_incoming, _LOG_ZERO)
            path_exponent = incoming_exponent + tl.max(log_path_sum, axis=1)
            path_sum = tl.exp2(log_path_sum - (path_exponent - incoming_exponent)[:, None])
            if log_alpha_ptr is not None:
                log_alpha = tl.load(log_alpha_ptr + offsets, mask=mask, other=0.0)
                log_posteriors = (
                    _orient_cells(log_alpha, BACKWARD)
                    + (incoming_exponent - log_partition)[:, None]
                    + log_incoming
                )
                posteriors = tl.where(is_inside, tl.exp2(tl.minimum(log_posteriors, 0.0)), 0.0)
                posterior_sum += tl.sum(posteriors, axis=1)
                posterior_square_sum += tl.sum(posteriors * posteriors, axis=1)
                output = tl.maximum(posteriors - floor, 0.0)
            else:
                log_lane_sum = path_exponent + log2(tl.sum(path_sum, axis=1))
                lane_log_partition = _logaddexp2(lane_log_partition, log_lane_sum)
                output = log_path_sum + incoming_exponent[:, None]
            if out_ptr is not None:
                output = _orient_cells(output, BACKWARD)
                tl.store(out_ptr + offsets, output.to(out_ptr.dtype.element_ty), mask=mask)

            # 2. The prefix sum of path_sum * open along the row: within lanes, then across them.
            cell_prefix = tl.cumsum(path_sum * target_open, axis=1)
            query_open = tl.load(query_gaps_ptr + open_row * max_query_length + row)
            prefix_exponent = path_exponent + target_open_exponent + query_open
            log_row_sum = prefix_exponent + log2(get_cell(cell_prefix, LAST_CELL))
            log_row_sum = tl.associative_scan(log_row_sum, 0, _logaddexp2)
            log_row_sum = _logaddexp2(log_row_sum, boundary_log_row_sum)
            store_last_lane(write_ptr, log_row_sum)
            log_previous_lanes = shift_lanes(log_row_sum, boundary_log_row_sum)

            # 3. gap_sum.
            new_gap_exponent = tl.maximum(gap_exponent, log_row_sum)
            gap_sum = gap_sum * tl.exp2(gap_exponent - new_gap_exponent)[:, None]
            gap_sum += cell_prefix * tl.exp2(prefix_exponent - new_gap_exponent)[:, None]
            gap_sum += tl.exp2(log_previous_lanes - new_gap_exponent)[:, None]
            gap_exponent = new_gap_exponent

            # 4. incoming[i + 1, j + 1], which is at least 1.
            query_close = tl.load(query_gaps_ptr + close_row * max_query_length + next_row)
            close_exponent = gap_exponent + target_close_exponent + query_close
            incoming_exponent = tl.maximum(tl.maximum(path_exponent, close_exponent), 0.0)
            incoming = path_sum * tl.exp2(path_exponent - incoming_exponent)[:, None]
            incoming += tl.exp2(-incoming_exponent)[:, None]
            incoming += (
                gap_sum * target_close * tl.exp2(close_exponent - incoming_exponent)[:, None]
            )
            log_incoming = tl.maximum(log2(incoming), -incoming_exponent[:, None])

            # 5. Shift it from column j to column j + 1. A lane's last cell changes its exponent.
            last_cell = get_cell(log_incoming, LAST_CELL)
            store_last_lane(write_ptr + 1, last_cell + incoming_exponent)
            first_cell = shift_lanes(last_cell, boundary_log_incoming)
            first_cell += shift_lanes(incoming_exponent, 0.0) - incoming_exponent
            log_incoming = shift_cells(log_incoming, first_cell)
            row = next_row
        tl.debug_barrier()  # makes this strip's boundary visible to all lanes

    if log_alpha_ptr is not None:
        tl.store(results_ptr + pair, tl.sum(posterior_square_sum) / tl.sum(posterior_sum))
    else:
        tl.store(results_ptr + pair, tl.reduce(lane_log_partition, 0, _logaddexp2))
