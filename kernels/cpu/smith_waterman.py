"""Striped Smith-Waterman (Farrar 2007), with a prefix scan for the lazy-F loop (Snytsar 2019).

A column of H belongs to one target position. With n registers in a column, query position i is in
lane i // n of register i % n. The pass over a column considers only the query gaps that start in the
same lane. A scan then gives the carry: the score of the best gap that enters each lane. It is stored
after the column's n registers, and applied when the column is read:

    H[i] = max(column[i], carry[i // n] - (i % n) * gap_extend)

Pairs run in int16, and those that saturate run again in int32, which numba compiles on first use.
The scores of a large batch are first computed in uint8, which most unrelated pairs do not saturate.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numba import prange
from torch import Tensor

from dctgpu.kernels.cpu.runtime import (
    Array,
    jit_inline,
    jit_parallel,
    jit_serial,
    jit_without_refcounts,
    to_array,
)
from dctgpu.kernels.cpu.simd.int8 import REGISTER_BYTES, load_register, store_register
from dctgpu.kernels.cpu.simd.saturating import (
    add_saturated,
    add_wrapping,
    broadcast_saturated,
    compute_prefix_maxima,
    get_lane_count,
    has_nonzero_lane,
    reduce_maximum,
    select_maximum,
    shift_lanes_up,
    subtract_saturated,
)
from dctgpu.kernels.cpu.work_queue import NO_TASK, WorkQueue, claim_task, create_work_queue
from dctgpu.kernels.smith_waterman import (
    QUERY_LENGTH,
    QUERY_START,
    TARGET_LENGTH,
    TARGET_START,
    UNALIGNED,
    EncodedSequences,
    SubstitutionTables,
)

COLUMN_BUDGET_BYTES = 64 * 2**20  # for each thread; larger matrices are recomputed in blocks
MIN_BYTE_PASS_CELLS = 1 << 30  # a smaller batch does not repay compiling the uint8 kernel
_TASKS_PER_THREAD = 32
_SATURATION_CHECK_INTERVAL = 64  # in columns
_UNKNOWN_ROW = -1  # of a traceback that has not started


class _Batch(NamedTuple):
    """The arguments and the results of one call, as arrays."""

    query_residues: Array
    query_codes: Array
    target_residues: Array
    target_codes: Array
    regions: Array
    residue_scores: Array
    profile_scores: Array
    gap_open: int
    gap_extend: int
    column_budget_bytes: int
    scores: Array
    target_index: Array  # empty if only the scores are computed
    output_starts: Array  # of each pair in `target_index`


class _QueryProfile(NamedTuple):
    """The striped scores of one query: S[:, j] is the sum of the rows r_j and A + c_j."""

    rows: Array  # flat (A + C, row_size); 0 beyond the query, which cannot raise the maximum of H
    is_built: Array  # (A + C,) bool: a row is built when a target first needs it
    offsets: Array  # of each query position in a row
    row_size: int  # the query length, rounded up to whole registers
    query_start: int


class _Cursor(NamedTuple):
    """The state of a traceback between two blocks of columns."""

    row: int  # the query position
    score: int  # H of the current cell; in a gap, the H that the cell needs in order to open it
    is_in_gap: bool  # along the target


def smith_waterman_scores(
    queries: EncodedSequences,
    targets: EncodedSequences,
    regions: Tensor,
    tables: SubstitutionTables,
) -> Tensor:
    return _run_batch(queries, targets, regions, tables, np.empty(0, np.int32))


def smith_waterman_align(
    queries: EncodedSequences,
    targets: EncodedSequences,
    regions: Tensor,
    tables: SubstitutionTables,
) -> tuple[Tensor, Tensor]:
    target_index = np.full(int(regions[:, QUERY_LENGTH].sum()), UNALIGNED, np.int32)
    scores = _run_batch(queries, targets, regions, tables, target_index)
    return scores, torch.from_numpy(target_index)


def _run_batch(
    queries: EncodedSequences,
    targets: EncodedSequences,
    regions: Tensor,
    tables: SubstitutionTables,
    target_index: Array,
) -> Tensor:
    """Return the scores, and write the alignments to `target_index` unless it is empty."""
    query_lengths = to_array(regions)[:, QUERY_LENGTH]
    cell_counts = query_lengths * to_array(regions)[:, TARGET_LENGTH]
    batch = _Batch(
        query_residues=to_array(queries.residues.contiguous()),
        query_codes=to_array(queries.codes.contiguous()),
        target_residues=to_array(targets.residues.contiguous()),
        target_codes=to_array(targets.codes.contiguous()),
        regions=to_array(regions.contiguous()),
        residue_scores=to_array(tables.residue_scores.contiguous()),
        profile_scores=to_array(tables.profile_scores.contiguous()),
        gap_open=tables.gap_open,
        gap_extend=tables.gap_extend,
        column_budget_bytes=COLUMN_BUDGET_BYTES,
        scores=np.empty(len(regions), np.int32),
        target_index=target_index,
        output_starts=np.cumsum(query_lengths) - query_lengths,
    )
    pairs = np.arange(len(regions))
    dtypes: list[type[np.integer]] = [np.int16, np.int32]
    if len(target_index) == 0 and cell_counts.sum() >= MIN_BYTE_PASS_CELLS and _fits_int8(tables):
        dtypes.insert(0, np.uint8)
    for dtype in dtypes:
        if len(pairs) == 0:
            break
        tasks = _split_tasks(cell_counts[pairs])
        _run_workers(batch, pairs, tasks, np.empty(0, dtype), create_work_queue(len(tasks)))
        pairs = np.flatnonzero(batch.scores == np.iinfo(dtype).max)
    return torch.from_numpy(batch.scores)


def _fits_int8(tables: SubstitutionTables) -> bool:
    """Return whether every cell's score does. A uint8 profile holds it in two's complement."""
    max_magnitude = tables.residue_scores.abs().max() + 2 * tables.profile_scores.abs().max()
    return int(max_magnitude) <= np.iinfo(np.int8).max


def _split_tasks(cell_counts: Array) -> Array:
    """Return (tasks, 2) ranges of consecutive pairs with similar cell counts, the largest first."""
    cell_offsets = np.concatenate(([0], np.cumsum(cell_counts)))
    thresholds = np.linspace(0, cell_offsets[-1], _TASKS_PER_THREAD * torch.get_num_threads() + 1)
    bounds = np.unique(np.searchsorted(cell_offsets, thresholds))
    order = np.argsort(-np.diff(cell_offsets[bounds]), kind="stable")
    return np.stack((bounds[order], bounds[order + 1]), axis=1)


@jit_parallel
def _run_workers(
    batch: _Batch, pairs: Array, tasks: Array, dtype_tag: Array, queue: WorkQueue
) -> None:
    """Process the `pairs` of `batch`, with scores of the element type of `dtype_tag`."""
    for _ in prange(queue.worker_count):
        _run_worker(batch, pairs, tasks, dtype_tag, queue)


@jit_serial
def _run_worker(
    batch: _Batch, pairs: Array, tasks: Array, dtype_tag: Array, queue: WorkQueue
) -> None:
    profile = _create_profile(batch, pairs[0], dtype_tag)
    while True:
        task_index = claim_task(queue)
        if task_index == NO_TASK:
            return
        for index in range(tasks[task_index, 0], tasks[task_index, 1]):
            pair = pairs[index]
            query_start = batch.regions[pair, QUERY_START]
            query_length = batch.regions[pair, QUERY_LENGTH]
            if query_start != profile.query_start or query_length != len(profile.offsets):
                profile = _create_profile(batch, pair, dtype_tag)
            _build_missing_rows(batch, pair, profile)
            if len(batch.target_index) == 0:
                batch.scores[pair] = _score_pair(batch, pair, profile)
            else:
                batch.scores[pair] = _align_pair(batch, pair, profile)


@jit_serial
def _allocate_aligned(size: int, dtype_tag: Array) -> Array:
    """Return an uninitialized array in which no register straddles two cache lines."""
    buffer = np.empty(size + get_lane_count(dtype_tag), dtype_tag.dtype)
    start = -np.int64(buffer.ctypes.data) % REGISTER_BYTES // buffer.itemsize
    return buffer[start : start + size]


@jit_without_refcounts
def _clear_registers(array: Array, start: int, size: int) -> None:
    for offset in range(start, start + size, get_lane_count(array)):
        store_register(array, offset, broadcast_saturated(array, 0))


@jit_serial
def _copy_registers(source: Array, destination: Array, size: int) -> None:
    for offset in range(0, size, get_lane_count(source)):
        store_register(destination, offset, load_register(source, offset))


@jit_serial
def _create_profile(batch: _Batch, pair: int, dtype_tag: Array) -> _QueryProfile:
    """Return a profile for the query of `pair`, with no row built."""
    query_length = batch.regions[pair, QUERY_LENGTH]
    lane_count = get_lane_count(dtype_tag)
    register_count = (query_length + lane_count - 1) // lane_count
    offsets = np.empty(query_length, np.uint32)
    for position in range(query_length):
        offsets[position] = position % register_count * lane_count + position // register_count
    row_count = len(batch.residue_scores) + len(batch.profile_scores)
    row_size = register_count * lane_count
    rows = _allocate_aligned(row_count * row_size, dtype_tag)
    is_built = np.zeros(row_count, np.bool_)
    return _QueryProfile(rows, is_built, offsets, row_size, batch.regions[pair, QUERY_START])


@jit_without_refcounts
def _build_missing_rows(batch: _Batch, pair: int, profile: _QueryProfile) -> None:
    """Build the rows of `profile` for the residues and the codes in the target of `pair`.

    Unsigned indices spare numba's handling of negative ones.
    """
    query_residues = batch.query_residues[profile.query_start :]
    query_codes = batch.query_codes[profile.query_start :]
    query_length = np.uint64(len(profile.offsets))
    target_start = batch.regions[pair, TARGET_START]
    target_stop = target_start + batch.regions[pair, TARGET_LENGTH]
    for index in range(np.uint64(target_start), np.uint64(target_stop)):
        residue = batch.target_residues[index]
        if not profile.is_built[residue]:
            row = profile.rows[_initialize_row(profile, np.int64(residue)) :]
            for position in range(query_length):
                row[profile.offsets[position]] = (
                    batch.residue_scores[query_residues[position], residue]
                    + batch.profile_scores[query_codes[position], residue]
                )
        code = batch.target_codes[index]
        code_row = len(batch.residue_scores) + code
        if not profile.is_built[np.uint64(code_row)]:
            row = profile.rows[_initialize_row(profile, code_row) :]
            for position in range(query_length):
                row[profile.offsets[position]] = batch.profile_scores[
                    code, query_residues[position]
                ]


@jit_without_refcounts
def _initialize_row(profile: _QueryProfile, row_index: int) -> int:
    """Mark a row of `profile` as built, fill it with zeros, and return where it starts."""
    profile.is_built[row_index] = True
    start = row_index * profile.row_size
    _clear_registers(profile.rows, start, profile.row_size)
    return start


@jit_inline
def _get_row_starts(batch: _Batch, profile: _QueryProfile, index: int) -> tuple[int, int]:
    """Return where the two rows for `batch.target_residues[index]` start in `profile.rows`."""
    code_row = len(batch.residue_scores) + batch.target_codes[index]
    return batch.target_residues[index] * profile.row_size, code_row * profile.row_size


@jit_without_refcounts
def _fill_columns(
    batch: _Batch,
    profile: _QueryProfile,
    target_start: int,
    column_count: int,
    matrix: Array,
    column_stride: int,
) -> tuple[int, int]:
    """Compute consecutive columns of H. Return their maximum, and the first column that has it.

    target_start: the index of the first column's residue in `batch.target_residues`.
    matrix: starts with the state, which is E of the first column (`row_size` values) and the
        preceding column of H. E is updated in place. The new columns follow the state.
    column_stride: the size of a column with its carry, or 0 to overwrite the preceding column.
        With 0, the returned column is undefined.
    """
    rows = profile.rows
    row_size = profile.row_size
    lane_count = get_lane_count(rows)
    register_count = row_size // lane_count
    zero = broadcast_saturated(rows, 0)
    first_cost = broadcast_saturated(rows, batch.gap_open + batch.gap_extend)
    extension_cost = broadcast_saturated(rows, batch.gap_extend)
    lane_cost = broadcast_saturated(rows, register_count * batch.gap_extend)
    last_register_cost = broadcast_saturated(rows, (register_count - 1) * batch.gap_extend)

    best_score = 0
    best_column = 0
    maxima = zero
    carry = load_register(matrix, 2 * row_size)
    for column in range(column_count):
        residue_row, code_row = _get_row_starts(batch, profile, target_start + column)
        previous = row_size + column * column_stride
        current = previous + column_stride
        last_register = load_register(matrix, previous + row_size - lane_count)
        last_carry = subtract_saturated(carry, last_register_cost)
        diagonal = shift_lanes_up(select_maximum(last_register, last_carry))
        query_gaps = zero
        offset = 0
        while offset < row_size:
            cell_scores = add_wrapping(
                load_register(rows, residue_row + offset), load_register(rows, code_row + offset)
            )
            target_gaps = load_register(matrix, offset)
            partial = select_maximum(add_saturated(diagonal, cell_scores), target_gaps)
            maxima = select_maximum(maxima, partial)
            diagonal = select_maximum(load_register(matrix, previous + offset), carry)
            carry = subtract_saturated(carry, extension_cost)
            store_register(matrix, current + offset, select_maximum(partial, query_gaps))
            # No gap opens after a query gap: two adjacent gaps score the same in the other order.
            opened = subtract_saturated(partial, first_cost)
            query_gaps = select_maximum(subtract_saturated(query_gaps, extension_cost), opened)
            target_gaps = select_maximum(subtract_saturated(target_gaps, extension_cost), opened)
            store_register(matrix, offset, target_gaps)
            offset += lane_count
        carry = shift_lanes_up(query_gaps)
        # Few gaps cross a whole lane, and a predicted branch takes the scan off the critical path.
        if has_nonzero_lane(subtract_saturated(query_gaps, lane_cost)):
            carry = compute_prefix_maxima(carry, lane_cost)
        store_register(matrix, current + row_size, carry)
        if column_stride == 0 and (column_count - 1 - column) % _SATURATION_CHECK_INTERVAL:
            continue
        maximum = reduce_maximum(maxima)
        if maximum > best_score:
            best_score = maximum
            best_column = column
        if best_score == np.iinfo(rows.dtype).max:
            break
    return best_score, best_column


@jit_inline
def _score_pair(batch: _Batch, pair: int, profile: _QueryProfile) -> int:
    state_size = 2 * profile.row_size + get_lane_count(profile.rows)
    state = _allocate_aligned(state_size, profile.rows)
    zero = np.int64(0)  # numba would compile each callee again for a literal
    _clear_registers(state, zero, state_size)
    target_start = batch.regions[pair, TARGET_START]
    target_length = batch.regions[pair, TARGET_LENGTH]
    return _fill_columns(batch, profile, target_start, target_length, state, zero)[0]


@jit_without_refcounts
def _get_cell(profile: _QueryProfile, matrix: Array, row: int, column: int, gap_extend: int) -> int:
    """Return H from the `matrix` of `_fill_columns`. `row` and `column` may be -1."""
    if row < 0:
        return 0
    lane_count = get_lane_count(matrix)
    start = profile.row_size + (column + 1) * (profile.row_size + lane_count)
    offset = np.int64(profile.offsets[row])
    carry = matrix[start + profile.row_size + offset % lane_count]
    return max(matrix[start + offset], carry - offset // lane_count * gap_extend)


@jit_inline
def _align_pair(batch: _Batch, pair: int, profile: _QueryProfile) -> int:
    """Return the score of `pair`, and write its alignment unless the score saturates.

    `matrix` holds one block of columns. The traceback recomputes the others from checkpoints.
    """
    target_start = batch.regions[pair, TARGET_START]
    target_length = batch.regions[pair, TARGET_LENGTH]
    row_size = profile.row_size
    column_size = row_size + get_lane_count(profile.rows)
    state_size = row_size + column_size
    budget_columns = batch.column_budget_bytes // (column_size * profile.rows.itemsize)
    # A checkpoint takes two columns, so narrower blocks would need more memory in total.
    min_block_width = int(math.sqrt(2 * target_length))
    block_width = min(max(budget_columns, min_block_width), target_length)
    block_count = (target_length + block_width - 1) // block_width
    matrix = _allocate_aligned(state_size + block_width * column_size, profile.rows)
    checkpoints = _allocate_aligned(block_count * state_size, profile.rows)

    best_score = 0
    end_column = 0
    _clear_registers(matrix, np.int64(0), state_size)
    for block in range(block_count):
        if block > 0:
            last_column = matrix[row_size + block_width * column_size :]
            _copy_registers(last_column, matrix[row_size:], column_size)
        _copy_registers(matrix, checkpoints[block * state_size :], state_size)
        block_start = block * block_width
        column_count = min(block_width, target_length - block_start)
        score, column = _fill_columns(
            batch, profile, target_start + block_start, column_count, matrix, column_size
        )
        if score == np.iinfo(matrix.dtype).max:
            return score
        if score > best_score:
            best_score = score
            end_column = block_start + column

    cursor = _Cursor(_UNKNOWN_ROW, best_score, False)
    for block in range(end_column // block_width, -1, -1):
        if cursor.score == 0:
            break
        block_start = block * block_width
        column_count = min(block_width, end_column + 1 - block_start)
        if block != block_count - 1:
            _copy_registers(checkpoints[block * state_size :], matrix, state_size)
            _fill_columns(
                batch, profile, target_start + block_start, column_count, matrix, column_size
            )
        cursor = _trace_block(batch, pair, profile, matrix, block_start, column_count, cursor)
    return best_score


@jit_without_refcounts
def _trace_block(
    batch: _Batch,
    pair: int,
    profile: _QueryProfile,
    matrix: Array,
    block_start: int,
    column_count: int,
    cursor: _Cursor,
) -> _Cursor:
    """Trace from the last column of a block to the column before it, or until H is 0.

    matrix: holds `column_count` columns, from position `block_start` of the target region.
    """
    row, score, is_in_gap = cursor
    gap_extend = batch.gap_extend
    column = column_count - 1
    if row == _UNKNOWN_ROW:
        row = 0
        while _get_cell(profile, matrix, row, column, gap_extend) != score:
            row += 1
    while column >= 0 and score > 0:
        if is_in_gap and _get_cell(profile, matrix, row, column, gap_extend) != score:
            score += gap_extend
            column -= 1
            continue
        is_in_gap = False

        index = batch.regions[pair, TARGET_START] + block_start + column
        residue_row, code_row = _get_row_starts(batch, profile, index)
        offset = profile.offsets[row]
        cell_score = profile.rows[residue_row + offset] + profile.rows[code_row + offset]
        diagonal = _get_cell(profile, matrix, row - 1, column - 1, gap_extend)
        if score == diagonal + cell_score:
            batch.target_index[batch.output_starts[pair] + row] = block_start + column
            score = diagonal
            row -= 1
            column -= 1
            continue

        for source_row in range(row - 1, -1, -1):
            source_score = score + batch.gap_open + (row - source_row) * gap_extend
            if _get_cell(profile, matrix, source_row, column, gap_extend) == source_score:
                score = source_score
                row = source_row
                break
        else:
            is_in_gap = True
            score += batch.gap_open + gap_extend
            column -= 1
    return _Cursor(row, score, is_in_gap)
