"""Triton backend of `traceback`.

One program per pair evaluates the recurrence row by row (see `strips`), with the horizontal term as
a parallel prefix maximum. It stores the best move of each cell, and then follows the moves back.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dctgpu.kernels.cuda.ragged_matrices import RaggedMatrices, align_rows, load_descriptor
from dctgpu.kernels.cuda.strips import (
    CELLS_PER_LANE,
    LAST_CELL,
    choose_strip_config,
    get_boundary_offsets,
    get_cell,
    shift_cells,
    shift_lanes,
    store_last_lane,
)
from dctgpu.kernels.traceback import UNALIGNED

_MOVE_UP = tl.constexpr(1)
_MOVE_LEFT = tl.constexpr(2)
_MOVE_DIAGONAL = tl.constexpr(3)  # the cell is on the path


def traceback(gain: Tensor, lengths: Tensor) -> Tensor:
    gain = align_rows(gain)
    matrices = RaggedMatrices.from_padded(gain, lengths)
    return trace_best_paths(matrices, gain, thresholds=gain.new_zeros(len(gain)))


def trace_best_paths(matrices: RaggedMatrices, values: Tensor, thresholds: Tensor) -> Tensor:
    """Return the `traceback` of gain = values - threshold.

    Args:
        matrices: The layout of `values`.
        values: A float32 buffer.
        thresholds: (pair_count,) float32.
    """
    pair_count = len(matrices)
    max_row_count = matrices.max_row_count
    target_index = thresholds.new_full((pair_count, max_row_count), UNALIGNED, dtype=torch.int32)
    moves = matrices.allocate(torch.int8)
    boundary = thresholds.new_empty(pair_count, 2, max_row_count)
    _traceback_kernel[(pair_count,)](
        matrices.descriptors,
        values,
        thresholds,
        moves,
        boundary,
        target_index,
        max_row_count,
        **choose_strip_config(matrices),
    )
    return target_index


@triton.jit
def _combine_maximum(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.maximum(x, y)


@triton.jit(do_not_specialize=["max_row_count"])
def _traceback_kernel(
    descriptors_ptr: tl.tensor,
    values_ptr: tl.tensor,
    thresholds_ptr: tl.tensor,
    moves_ptr: tl.tensor,
    boundary_ptr: tl.tensor,
    target_index_ptr: tl.tensor,
    max_row_count: tl.tensor,
    LANE_COUNT: tl.constexpr,
) -> None:
    """best[i, j] = max(best[i - 1, j], best[i, j - 1], best[i - 1, j - 1] + gain[i, j])"""
    pair = tl.program_id(0).to(tl.int64)
    base_offset, row_stride, row_count, column_count = load_descriptor(descriptors_ptr, pair)
    threshold = tl.load(thresholds_ptr + pair)

    for strip in range(tl.cdiv(column_count, LANE_COUNT * CELLS_PER_LANE)):
        lane_starts = (strip * LANE_COUNT + tl.arange(0, LANE_COUNT))[:, None] * CELLS_PER_LANE
        offsets = base_offset + lane_starts + tl.arange(0, CELLS_PER_LANE)[None, :]
        mask = lane_starts < column_count
        read_offset, write_offset = get_boundary_offsets(pair, strip, max_row_count)
        best_above = tl.zeros([LANE_COUNT, CELLS_PER_LANE], tl.float32)
        best_diagonal = tl.zeros([LANE_COUNT, CELLS_PER_LANE], tl.float32)
        values = tl.load(values_ptr + offsets, mask=mask, other=0.0)
        for i in range(row_count):
            best = tl.maximum(best_diagonal + (values - threshold), best_above)
            best = tl.associative_scan(best, 1, _combine_maximum)
            # Loading the next row now overlaps its latency with the scan across lanes.
            next_row = tl.minimum(i + 1, row_count - 1)
            values = tl.load(values_ptr + offsets + next_row * row_stride, mask=mask, other=0.0)

            boundary_best = tl.load(boundary_ptr + read_offset + i, mask=strip > 0, other=0.0)
            lane_best = tl.associative_scan(get_cell(best, LAST_CELL), 0, _combine_maximum)
            lane_best = tl.maximum(lane_best, boundary_best)
            store_last_lane(boundary_ptr + write_offset + i, lane_best)
            previous_lane_best = shift_lanes(lane_best, boundary_best)
            best = tl.maximum(best, previous_lane_best[:, None])

            best_left = shift_cells(best, previous_lane_best)
            moves = tl.where(best == best_left, _MOVE_LEFT, _MOVE_DIAGONAL)
            moves = tl.where(best == best_above, _MOVE_UP, moves)
            tl.store(moves_ptr + offsets + i * row_stride, moves.to(tl.int8), mask=mask)
            best_above = best
            best_diagonal = best_left
        tl.debug_barrier()  # makes this strip's stores visible to all lanes

    row = row_count - 1
    column = column_count - 1
    while (row >= 0) & (column >= 0):
        move = tl.load(moves_ptr + base_offset + row * row_stride + column).to(tl.int32)
        tl.store(target_index_ptr + pair * max_row_count + row, column, mask=move == _MOVE_DIAGONAL)
        row = tl.where(move == _MOVE_LEFT, row, row - 1)
        column = tl.where(move == _MOVE_UP, column, column - 1)
