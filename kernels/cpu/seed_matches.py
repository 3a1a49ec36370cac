"""Each task copies consecutive targets into one padded buffer, and makes several passes over it.

The passes compute the keys, list the positions whose key is in the bitmap, list their seeds, filter
those by their contexts, and extend the rest. The table exceeds the L2 cache, and flat lists let each
pass prefetch it and avoid data-dependent branches.
Unsigned indices spare numba's handling of negative ones.
"""

from typing import NamedTuple

import numpy as np
from numba import prange
from torch import Tensor

from dctgpu.kernels.cpu.runtime import (
    Array,
    atomic_fetch_add,
    jit_parallel,
    jit_serial,
    jit_without_refcounts,
    to_array,
)
from dctgpu.kernels.cpu.simd.int8 import load_register, store_register
from dctgpu.kernels.cpu.simd.saturating import broadcast_saturated, get_lane_count
from dctgpu.kernels.cpu.simd.seeds import prefetch_element, score_context
from dctgpu.kernels.cpu.work_queue import NO_TASK, WorkQueue, claim_task, create_work_queue
from dctgpu.kernels.seed_matches import REGION_COLUMN, SCORE_COLUMN, TARGET_COLUMN, Match
from dctgpu.kernels.seed_table import (
    CONTEXT_LENGTH,
    CONTEXT_START,
    LETTER_COUNT,
    PADDING_LENGTH,
    PADDING_LETTER,
    POSITIONS_PADDING,
    UNKNOWN_LETTER,
    SeedTable,
)

TASK_POSITIONS = 1 << 14  # a task has the targets that start in a range of this many positions
PREFETCH_DISTANCE = 8  # in listed positions
SEED_PREFETCH_DISTANCE = 16
PREFETCHED_LINES = 2  # of each key's entries
ENTRIES_PER_CACHE_LINE = 16
SEED_BATCH_SIZE = 1 << 11  # the seeds that are listed before they are filtered

_ANCHOR_DTYPE = np.dtype(
    [(name, np.int64) for name in ("target", "score", "region", "diagonal", "target_stop")]
)


class _Table(NamedTuple):
    """The fields of `SeedTable` and `SeedParameters`, in a form that numba accepts."""

    letters: Array
    context_codes: Array
    region_indices: Array
    region_queries: Array
    key_bitmap: Array
    key_offsets: Array
    positions: Array
    matrix: Array
    target_codes: Array
    pattern: Array
    min_context_score: int
    x_drop: int
    max_extension: int
    max_link_shift: int
    link_penalty: int


class _Targets(NamedTuple):
    residues: Array
    offsets: Array
    padded_offsets: Array  # where the padding before each target starts, if all were in one buffer
    task_offsets: Array  # the first target of each task, and the target count
    buffer_length: int  # of the largest task


class _Output(NamedTuple):
    min_scores: Array
    matches: Array
    match_count: Array  # int64, shape (1,); incremented atomically


class _Scratch(NamedTuple):
    """One worker's state. The first four arrays are indexed by position in the task's buffer."""

    letters: Array
    context_codes: Array
    keys: Array
    seed_positions: Array
    query_positions: Array  # by seed, for one batch
    target_positions: Array
    match_stops: Array  # by diagonal: the end of its last match, counted like `padded_offsets`
    anchors: Array  # by query: its best match so far with the last target that it matched
    last_targets: Array  # by region: the target of its last match
    last_rows: Array  # by region: the output row of that match


def match_seeds(
    table: SeedTable, residues: Tensor, offsets: Tensor, min_scores: Tensor, out: Tensor
) -> int:
    if len(offsets) == 1:
        return 0
    arrays = _Table(
        letters=to_array(table.letters),
        context_codes=to_array(table.context_codes),
        region_indices=to_array(table.region_indices),
        region_queries=to_array(table.region_queries),
        key_bitmap=to_array(table.key_bitmap),
        key_offsets=to_array(table.key_offsets).view(np.uint32),
        positions=to_array(table.positions).view(np.uint32),
        matrix=to_array(table.matrix),
        target_codes=to_array(table.target_codes),
        pattern=np.array(table.parameters.pattern, np.int64),
        min_context_score=table.parameters.min_context_score,
        x_drop=table.parameters.x_drop,
        max_extension=table.parameters.max_extension,
        max_link_shift=table.parameters.max_link_shift,
        link_penalty=table.parameters.link_penalty,
    )
    targets = _divide_targets(to_array(residues), to_array(offsets))
    output = _Output(to_array(min_scores), to_array(out), np.zeros(1, np.int64))
    _run_workers(arrays, targets, output, create_work_queue(len(targets.task_offsets) - 1))
    return int(output.match_count[0])


def _divide_targets(residues: Array, offsets: Array) -> _Targets:
    padded_offsets = offsets + PADDING_LENGTH * np.arange(len(offsets))
    first_targets = np.flatnonzero(np.diff(padded_offsets[:-1] // TASK_POSITIONS, prepend=-1))
    task_offsets = np.append(first_targets, len(offsets) - 1)
    buffer_length = int(np.diff(padded_offsets[task_offsets]).max()) + PADDING_LENGTH
    return _Targets(residues, offsets, padded_offsets, task_offsets, buffer_length)


@jit_parallel
def _run_workers(table: _Table, targets: _Targets, output: _Output, queue: WorkQueue) -> None:
    for _ in prange(queue.worker_count):
        _run_worker(table, targets, output, queue)


@jit_serial
def _run_worker(table: _Table, targets: _Targets, output: _Output, queue: WorkQueue) -> None:
    # The last key of a batch may have an entry for each query position.
    seed_capacity = SEED_BATCH_SIZE + len(table.letters) + POSITIONS_PADDING
    # A worker's tasks ascend, so what earlier tasks left in the scratch arrays has no effect.
    scratch = _Scratch(
        np.empty(targets.buffer_length, np.uint8),
        np.empty(targets.buffer_length, np.uint8),
        np.empty(targets.buffer_length, np.uint32),
        np.empty(targets.buffer_length, np.uint32),
        np.empty(seed_capacity, np.uint32),
        np.empty(seed_capacity, np.uint32),
        np.zeros(len(table.letters) + targets.buffer_length, np.int64),
        np.zeros(table.region_queries[-1] + 1, _ANCHOR_DTYPE),
        np.full(len(output.min_scores), -1, np.int64),
        np.zeros(len(output.min_scores), np.int64),
    )
    while True:
        task_index = claim_task(queue)
        if task_index == NO_TASK:
            return
        first_target = targets.task_offsets[task_index]
        target_stop = targets.task_offsets[task_index + 1]
        position_count = _copy_targets(table, targets, first_target, target_stop, scratch)
        seed_position_count = _find_seed_positions(table, position_count, scratch)
        index = np.int64(0)
        target = first_target
        while index < seed_position_count:
            index, seed_count = _list_seeds(table, index, seed_position_count, scratch)
            seed_count = _filter_seeds(table, targets.buffer_length, seed_count, scratch)
            target = _extend_seeds(
                table, targets, first_target, target, seed_count, scratch, output
            )


@jit_without_refcounts
def _copy_targets(
    table: _Table, targets: _Targets, first_target: int, target_stop: int, scratch: _Scratch
) -> int:
    """Fill the scratch letters and context codes. Return the position after the last residue."""
    buffer_start = targets.padded_offsets[first_target]
    position_count = targets.padded_offsets[target_stop] - buffer_start
    scratch.letters[: position_count + PADDING_LENGTH] = PADDING_LETTER
    for target in range(first_target, target_stop):
        source = np.uint64(targets.offsets[target])
        destination = np.uint64(targets.padded_offsets[target] - buffer_start + PADDING_LENGTH)
        for index in range(np.uint64(targets.offsets[target + 1]) - source):
            letter = min(targets.residues[source + index], np.uint8(UNKNOWN_LETTER))
            scratch.letters[destination + index] = letter
    for position in range(np.uint64(position_count + PADDING_LENGTH)):
        scratch.context_codes[position] = table.target_codes[scratch.letters[position]]
    return position_count


@jit_without_refcounts
def _find_seed_positions(table: _Table, position_count: int, scratch: _Scratch) -> int:
    """Fill the scratch keys, list the positions whose key is in the table, and count them."""
    keys = scratch.keys
    keys[:position_count] = 0
    for offset in table.pattern:
        letters = scratch.letters[offset:]
        for position in range(np.uint64(position_count)):
            keys[position] = keys[position] * np.uint32(LETTER_COUNT) + letters[position]
    seed_position_count = 0
    for position in range(np.uint64(position_count)):
        key = keys[position]
        scratch.seed_positions[np.uint64(seed_position_count)] = position
        seed_position_count += (table.key_bitmap[key // 8] >> (key % 8)) & 1
    return seed_position_count


@jit_without_refcounts
def _list_seeds(
    table: _Table, first_index: int, seed_position_count: int, scratch: _Scratch
) -> tuple[int, int]:
    """List a batch of seeds, from `seed_positions[first_index]`.

    Return the next index into `seed_positions`, and the seed count.
    """
    index = first_index
    last_index = seed_position_count - 1
    seed_count = 0
    while index < seed_position_count and seed_count < SEED_BATCH_SIZE:
        # A key's offset is prefetched first, and its entries once that offset has arrived.
        far_position = scratch.seed_positions[min(index + 2 * PREFETCH_DISTANCE, last_index)]
        prefetch_element(table.key_offsets, scratch.keys[far_position])
        near_position = scratch.seed_positions[min(index + PREFETCH_DISTANCE, last_index)]
        first_entry = table.key_offsets[scratch.keys[near_position]]
        for line in range(PREFETCHED_LINES):
            prefetch_element(table.positions, first_entry + line * ENTRIES_PER_CACHE_LINE)

        target_position = scratch.seed_positions[index]
        key = scratch.keys[target_position]
        start = np.int64(table.key_offsets[key])
        entry_count = table.key_offsets[key + np.uint32(1)] - start
        # Copying too many entries is cheaper than a mispredicted loop exit.
        target_positions = broadcast_saturated(scratch.target_positions, target_position)
        for first_entry in range(0, entry_count, POSITIONS_PADDING):
            for lane in range(0, POSITIONS_PADDING, get_lane_count(table.positions)):
                offset = first_entry + lane
                query_positions = load_register(table.positions, start + offset)
                store_register(scratch.query_positions, seed_count + offset, query_positions)
                store_register(scratch.target_positions, seed_count + offset, target_positions)
        seed_count += entry_count
        index += 1
    return index, seed_count


@jit_without_refcounts
def _filter_seeds(table: _Table, buffer_length: int, seed_count: int, scratch: _Scratch) -> int:
    """Keep the listed seeds whose contexts pass, and count them."""
    kept_count = np.uint64(0)
    for index in range(np.uint64(seed_count)):
        later_position = scratch.query_positions[index + np.uint64(SEED_PREFETCH_DISTANCE)]
        prefetch_element(table.context_codes, later_position + CONTEXT_START)
        prefetch_element(table.context_codes, later_position + CONTEXT_START + CONTEXT_LENGTH - 1)
        query_position = scratch.query_positions[index]
        target_position = scratch.target_positions[index]
        score = score_context(
            table.context_codes, query_position, scratch.context_codes, target_position
        )
        if score >= table.min_context_score:
            scratch.query_positions[kept_count] = query_position
            scratch.target_positions[kept_count] = target_position
            kept_count += np.uint64(1)
            prefetch_element(table.letters, query_position + CONTEXT_START)
            prefetch_element(table.letters, query_position + PADDING_LENGTH)
            prefetch_element(table.region_indices, query_position)
            diagonal = np.int64(query_position) - np.int64(target_position) + buffer_length
            prefetch_element(scratch.match_stops, diagonal)
    return int(np.int64(kept_count))


@jit_without_refcounts
def _extend_seeds(
    table: _Table,
    targets: _Targets,
    first_target: int,
    target: int,
    seed_count: int,
    scratch: _Scratch,
    output: _Output,
) -> int:
    """Extend the listed seeds, which are in `target` or later ones, and write their matches.

    `first_target` is the task's. Return the last match's target.
    """
    buffer_start = targets.padded_offsets[first_target]
    for index in range(seed_count):
        query_position = np.int64(scratch.query_positions[index])
        target_position = np.int64(scratch.target_positions[index])
        padded_position = buffer_start + target_position
        diagonal = int(query_position - target_position + targets.buffer_length)
        if padded_position < scratch.match_stops[diagonal]:
            continue
        right_score, right_length = _extend(
            table, scratch.letters, query_position, target_position, 1
        )
        left_score, left_length = _extend(
            table, scratch.letters, query_position - 1, target_position - 1, -1
        )
        scratch.match_stops[diagonal] = padded_position + right_length
        while targets.padded_offsets[target + 1] <= padded_position:
            target += 1
        midpoint_offset = (right_length - left_length) // 2
        match = Match(
            left_score + right_score,
            table.region_indices[query_position + midpoint_offset],
            diagonal,
            padded_position + midpoint_offset,
            padded_position + right_length,
        )
        _record_score(match.region, target, match.score, scratch, output)
        _link_to_anchor(table, match, target, scratch, output)
    return target


@jit_without_refcounts
def _extend(
    table: _Table, target_letters: Array, query_start: int, target_start: int, direction: int
) -> tuple[int, int]:
    """Return the score and length of the best extension. Padding always triggers the X-drop."""
    score = 0
    best_score = 0
    best_length = 0
    for step in range(table.max_extension):
        query_letter = table.letters[np.uint64(query_start + direction * step)]
        target_letter = target_letters[np.uint64(target_start + direction * step)]
        score += table.matrix[query_letter, target_letter]
        best_length = step + 1 if score > best_score else best_length
        best_score = max(best_score, score)
        if best_score - score >= table.x_drop:
            break
    return best_score, best_length


@jit_without_refcounts
def _link_to_anchor(
    table: _Table, match: Match, target: int, scratch: _Scratch, output: _Output
) -> None:
    """Record the linked score of `match` and its query's anchor, if any, and update the anchor."""
    anchor = scratch.anchors[table.region_queries[match.region]]
    has_anchor = anchor.target == target  # an initial anchor has the score 0, and adds nothing
    shift = match.diagonal - anchor.diagonal
    follows_anchor = match.target_midpoint + min(shift, 0) >= anchor.target_stop
    if has_anchor and follows_anchor and abs(shift) <= table.max_link_shift:
        region = match.region if match.score > anchor.score else anchor.region
        score = match.score + anchor.score - table.link_penalty
        _record_score(region, target, score, scratch, output)
    if not has_anchor or match.score > anchor.score:
        anchor.target = target
        anchor.score = match.score
        anchor.region = match.region
        anchor.diagonal = match.diagonal
        anchor.target_stop = match.target_stop


@jit_without_refcounts
def _record_score(region: int, target: int, score: int, scratch: _Scratch, output: _Output) -> None:
    """Write `score` to the one output row of `region` and `target`, unless that has a higher one."""
    if score < output.min_scores[region]:
        return
    is_new = scratch.last_targets[region] != target
    if is_new:
        scratch.last_targets[region] = target
        scratch.last_rows[region] = atomic_fetch_add(output.match_count)
    row = scratch.last_rows[region]
    if row < len(output.matches) and (is_new or score > output.matches[row, SCORE_COLUMN]):
        output.matches[row, REGION_COLUMN] = region
        output.matches[row, TARGET_COLUMN] = target
        output.matches[row, SCORE_COLUMN] = score
