"""Smith-Waterman with one warp for each pair, as a wavefront over strips of query positions.

Lane l of a strip computes the cell of target position `step - l`, so its neighbors come from the two
preceding steps. The last lane passes H and F to the next strip through memory. For an alignment, each
cell stores one byte of traceback flags. A gap opens rather than extends on a tie, which gives the
shortest gap, as in the reference implementation.
"""

from collections.abc import Iterator
from dataclasses import replace

import torch
import triton
import triton.language as tl
from torch import Tensor

from dctgpu.kernels.cuda.strips import shift_lanes
from dctgpu.kernels.smith_waterman import (
    QUERY_LENGTH,
    QUERY_START,
    TARGET_LENGTH,
    TARGET_START,
    UNALIGNED,
    EncodedSequences,
    SubstitutionTables,
)

WORKSPACE_BYTES = 256 * 2**20  # of one launch; a pair whose flags exceed it runs on the CPU
_STRIP_HEIGHT = 32  # one warp
_PAIRS_PER_TRACEBACK_PROGRAM = 32
_BOUNDARY_BYTES = 8  # for each target position: H and F, as int32

_QUERY_START = tl.constexpr(QUERY_START)
_QUERY_LENGTH = tl.constexpr(QUERY_LENGTH)
_TARGET_START = tl.constexpr(TARGET_START)
_TARGET_LENGTH = tl.constexpr(TARGET_LENGTH)
_REGION_SIZE = tl.constexpr(4)
_MAX_INT32 = tl.constexpr(2**31 - 1)

# The low two bits of a cell's flags are the term that gives H.
_FROM_ZERO = tl.constexpr(0)
_FROM_DIAGONAL = tl.constexpr(1)
_FROM_QUERY_GAP = tl.constexpr(2)
_FROM_TARGET_GAP = tl.constexpr(3)
_SOURCE_MASK = tl.constexpr(3)
_EXTENDS_QUERY_GAP = tl.constexpr(4)
_EXTENDS_TARGET_GAP = tl.constexpr(8)


def smith_waterman_scores(
    queries: EncodedSequences,
    targets: EncodedSequences,
    regions: Tensor,
    tables: SubstitutionTables,
) -> Tensor:
    return _run_batches(queries, targets, regions, tables, regions.cpu(), None)


def smith_waterman_align(
    queries: EncodedSequences,
    targets: EncodedSequences,
    regions: Tensor,
    tables: SubstitutionTables,
) -> tuple[Tensor, Tensor]:
    host_regions = regions.cpu()
    residue_count = int(host_regions[:, QUERY_LENGTH].sum())
    target_index = torch.full((residue_count,), UNALIGNED, dtype=torch.int32, device=queries.device)
    scores = _run_batches(queries, targets, regions, tables, host_regions, target_index)
    return scores, target_index


def _run_batches(
    queries: EncodedSequences,
    targets: EncodedSequences,
    regions: Tensor,
    tables: SubstitutionTables,
    host_regions: Tensor,
    target_index: Tensor | None,
) -> Tensor:
    """Return the scores, and write the alignments to `target_index` unless it is None."""
    device = queries.device
    scores = torch.empty(len(regions), dtype=torch.int32, device=device)
    flag_counts = _count_flags(host_regions)
    # This applies to the scores too, because one warp is much slower than one CPU core.
    is_large = flag_counts > WORKSPACE_BYTES
    # The largest pairs start first, so that they do not delay the end of a launch.
    host_pairs = flag_counts.argsort(descending=True, stable=True)[int(is_large.sum()) :]
    pairs = host_pairs.to(device)
    output_starts = _compute_starts(regions[:, QUERY_LENGTH])

    target_lengths = host_regions[host_pairs, TARGET_LENGTH]
    has_traceback = target_index is not None
    flag_bytes = flag_counts[host_pairs] if has_traceback else torch.zeros_like(host_pairs)
    for batch in _split_batches(flag_bytes + _BOUNDARY_BYTES * target_lengths):
        batch_pairs = pairs[batch]
        batch_regions = regions[batch_pairs].contiguous()
        pair_count = len(batch_pairs)
        batch_scores = scores.new_empty(pair_count)
        end_cells = scores.new_empty(pair_count, 2)
        flags = scores.new_empty(int(flag_bytes[batch].sum()), dtype=torch.uint8)
        flag_starts = _compute_starts(_count_flags(batch_regions))
        _smith_waterman_fill_kernel[(pair_count,)](
            queries.residues.contiguous(),
            queries.codes.contiguous(),
            targets.residues.contiguous(),
            targets.codes.contiguous(),
            batch_regions,
            tables.residue_scores.contiguous(),
            tables.profile_scores.contiguous(),
            scores.new_empty(int(target_lengths[batch].sum()), 2),
            _compute_starts(batch_regions[:, TARGET_LENGTH]),
            flags,
            flag_starts,
            batch_scores,
            end_cells,
            len(tables.residue_scores),
            tables.gap_open,
            tables.gap_extend,
            HAS_TRACEBACK=has_traceback,
            STRIP_HEIGHT=_STRIP_HEIGHT,
            num_warps=1,
        )
        scores[batch_pairs] = batch_scores
        if has_traceback:
            _smith_waterman_trace_kernel[(triton.cdiv(pair_count, _PAIRS_PER_TRACEBACK_PROGRAM),)](
                batch_regions,
                flags,
                flag_starts,
                end_cells,
                target_index,
                output_starts[batch_pairs],
                pair_count,
                STRIP_HEIGHT=_STRIP_HEIGHT,
                BLOCK_PAIRS=_PAIRS_PER_TRACEBACK_PROGRAM,
                num_warps=1,
            )
        del flags  # so that the next batch can reuse the memory

    if is_large.any():
        _run_on_cpu(queries, targets, host_regions, tables, is_large, scores, target_index)
    return scores


def _count_flags(regions: Tensor) -> Tensor:
    """Return the size of each pair's flags, which have the shape (strips, steps, lanes)."""
    strip_counts = (regions[:, QUERY_LENGTH] + _STRIP_HEIGHT - 1) // _STRIP_HEIGHT
    return strip_counts * (regions[:, TARGET_LENGTH] + _STRIP_HEIGHT - 1) * _STRIP_HEIGHT


def _compute_starts(sizes: Tensor) -> Tensor:
    return sizes.cumsum(0) - sizes


def _split_batches(byte_counts: Tensor) -> Iterator[slice]:
    """Yield slices of `byte_counts` that sum to at most WORKSPACE_BYTES, or have one element."""
    ends = byte_counts.cumsum(0)
    start = 0
    while start < len(ends):
        limit = ends[start] - byte_counts[start] + WORKSPACE_BYTES
        stop = max(int(torch.searchsorted(ends, limit, right=True)), start + 1)
        yield slice(start, stop)
        start = stop


def _run_on_cpu(
    queries: EncodedSequences,
    targets: EncodedSequences,
    host_regions: Tensor,
    tables: SubstitutionTables,
    is_selected: Tensor,
    scores: Tensor,
    target_index: Tensor | None,
) -> None:
    """Write the results of the selected pairs to `scores` and `target_index`."""
    from dctgpu.kernels.cpu import smith_waterman as cpu_backend  # importing numba is slow

    arguments = (
        EncodedSequences(queries.residues.cpu(), queries.codes.cpu()),
        EncodedSequences(targets.residues.cpu(), targets.codes.cpu()),
        host_regions[is_selected],
        replace(
            tables,
            residue_scores=tables.residue_scores.cpu(),
            profile_scores=tables.profile_scores.cpu(),
        ),
    )
    if target_index is None:
        selected_scores = cpu_backend.smith_waterman_scores(*arguments)
    else:
        selected_scores, selected_index = cpu_backend.smith_waterman_align(*arguments)
        residue_mask = is_selected.repeat_interleave(host_regions[:, QUERY_LENGTH])
        target_index[residue_mask] = selected_index.to(scores.device)
    scores[is_selected] = selected_scores.to(scores.device)


@triton.jit
def _get_flag_offsets(
    rows: tl.tensor, columns: tl.tensor, target_length: tl.tensor, STRIP_HEIGHT: tl.constexpr
) -> tl.tensor:
    """Return the offsets of cells in their pair's flags. The cells of a step are consecutive."""
    lanes = rows % STRIP_HEIGHT
    first_steps = (rows // STRIP_HEIGHT).to(tl.int64) * (target_length + STRIP_HEIGHT - 1)
    return (first_steps + columns + lanes) * STRIP_HEIGHT + lanes


@triton.jit(do_not_specialize=["alphabet_size", "gap_open", "gap_extend"])
def _smith_waterman_fill_kernel(
    query_residues_ptr: tl.tensor,
    query_codes_ptr: tl.tensor,
    target_residues_ptr: tl.tensor,
    target_codes_ptr: tl.tensor,
    regions_ptr: tl.tensor,
    residue_scores_ptr: tl.tensor,
    profile_scores_ptr: tl.tensor,
    boundary_ptr: tl.tensor,
    boundary_starts_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    flag_starts_ptr: tl.tensor,
    scores_ptr: tl.tensor,
    end_cells_ptr: tl.tensor,
    alphabet_size: tl.tensor,
    gap_open: tl.tensor,
    gap_extend: tl.tensor,
    HAS_TRACEBACK: tl.constexpr,
    STRIP_HEIGHT: tl.constexpr,
) -> None:
    pair = tl.program_id(0).to(tl.int64)
    region_ptr = regions_ptr + pair * _REGION_SIZE
    query_start = tl.load(region_ptr + _QUERY_START)
    query_length = tl.load(region_ptr + _QUERY_LENGTH).to(tl.int32)
    target_start = tl.load(region_ptr + _TARGET_START)
    target_length = tl.load(region_ptr + _TARGET_LENGTH).to(tl.int32)
    target_residues_ptr += target_start
    target_codes_ptr += target_start
    boundary_ptr += 2 * tl.load(boundary_starts_ptr + pair)
    flags_ptr += tl.load(flag_starts_ptr + pair)

    lanes = tl.arange(0, STRIP_HEIGHT)
    is_last_lane = lanes == STRIP_HEIGHT - 1
    zeros = tl.zeros([STRIP_HEIGHT], tl.int32)
    best_scores = zeros
    best_rows = zeros
    best_columns = zeros
    for strip_start in range(0, query_length, STRIP_HEIGHT):
        rows = strip_start + lanes
        row_mask = rows < query_length
        query_residues = tl.load(query_residues_ptr + query_start + rows, mask=row_mask, other=0)
        query_codes = tl.load(query_codes_ptr + query_start + rows, mask=row_mask, other=0)
        residue_row_ptrs = residue_scores_ptr + query_residues.to(tl.int32) * alphabet_size
        profile_row_ptrs = profile_scores_ptr + query_codes.to(tl.int32) * alphabet_size
        profile_column_ptrs = profile_scores_ptr + query_residues.to(tl.int32)
        first_flag_ptrs = flags_ptr + _get_flag_offsets(rows, -lanes, target_length, STRIP_HEIGHT)

        cells = zeros
        diagonal = zeros
        query_gaps = zeros
        target_gaps = zeros
        row_count = tl.minimum(query_length - strip_start, STRIP_HEIGHT)
        for step in range(target_length + row_count - 1):
            columns = step - lanes
            mask = row_mask & (columns >= 0) & (columns < target_length)
            residues = tl.load(target_residues_ptr + columns, mask=mask, other=0).to(tl.int32)
            codes = tl.load(target_codes_ptr + columns, mask=mask, other=0).to(tl.int32)
            cell_scores = (
                tl.load(residue_row_ptrs + residues)
                + tl.load(profile_row_ptrs + residues)
                + tl.load(profile_column_ptrs + codes * alphabet_size)
            )

            has_boundary = (strip_start > 0) & (step < target_length)
            boundary_cell = tl.load(boundary_ptr + 2 * step, mask=has_boundary, other=0)
            boundary_gap = tl.load(boundary_ptr + 2 * step + 1, mask=has_boundary, other=0)
            above = shift_lanes(cells, boundary_cell)
            query_opened = above - gap_open
            query_extended = shift_lanes(query_gaps, boundary_gap)
            query_gaps = tl.maximum(query_opened, query_extended) - gap_extend
            target_opened = cells - gap_open
            extends_target_gap = target_gaps > target_opened
            target_gaps = tl.maximum(target_opened, target_gaps) - gap_extend
            matched = diagonal + cell_scores
            cells = tl.maximum(tl.maximum(matched, 0), tl.maximum(query_gaps, target_gaps))
            cells = tl.where(mask, cells, 0)
            diagonal = above
            boundary_ptrs = boundary_ptr + 2 * columns
            tl.store(boundary_ptrs, cells, mask=mask & is_last_lane)
            tl.store(boundary_ptrs + 1, query_gaps, mask=mask & is_last_lane)

            if HAS_TRACEBACK:
                flags = tl.where(cells == query_gaps, _FROM_QUERY_GAP, _FROM_TARGET_GAP)
                flags = tl.where(cells == matched, _FROM_DIAGONAL, flags)
                flags = tl.where(cells == 0, _FROM_ZERO, flags)
                flags |= tl.where(query_extended > query_opened, _EXTENDS_QUERY_GAP, 0)
                flags |= tl.where(extends_target_gap, _EXTENDS_TARGET_GAP, 0)
                tl.store(first_flag_ptrs + step * STRIP_HEIGHT, flags.to(tl.uint8), mask=mask)
                is_earlier_tie = mask & (cells == best_scores) & (columns < best_columns)
                is_best = (cells > best_scores) | is_earlier_tie
                best_rows = tl.where(is_best, rows, best_rows)
                best_columns = tl.where(is_best, columns, best_columns)
            best_scores = tl.maximum(best_scores, cells)
        tl.debug_barrier()  # the next strip reads the boundary in other threads

    score = tl.max(best_scores)
    tl.store(scores_ptr + pair, score)
    if HAS_TRACEBACK:
        end_column = tl.min(tl.where(best_scores == score, best_columns, _MAX_INT32))
        is_end = (best_scores == score) & (best_columns == end_column)
        tl.store(end_cells_ptr + 2 * pair, tl.min(tl.where(is_end, best_rows, _MAX_INT32)))
        tl.store(end_cells_ptr + 2 * pair + 1, end_column)


@triton.jit(do_not_specialize=["pair_count"])
def _smith_waterman_trace_kernel(
    regions_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    flag_starts_ptr: tl.tensor,
    end_cells_ptr: tl.tensor,
    target_index_ptr: tl.tensor,
    output_starts_ptr: tl.tensor,
    pair_count: tl.tensor,
    STRIP_HEIGHT: tl.constexpr,
    BLOCK_PAIRS: tl.constexpr,
) -> None:
    """Follow the flags from the end cells, with one pair in each lane."""
    pairs = tl.program_id(0).to(tl.int64) * BLOCK_PAIRS + tl.arange(0, BLOCK_PAIRS)
    is_active = pairs < pair_count
    length_ptrs = regions_ptr + pairs * _REGION_SIZE + _TARGET_LENGTH
    target_lengths = tl.load(length_ptrs, mask=is_active, other=0)
    flag_ptrs = flags_ptr + tl.load(flag_starts_ptr + pairs, mask=is_active, other=0)
    output_ptrs = target_index_ptr + tl.load(output_starts_ptr + pairs, mask=is_active, other=0)
    rows = tl.load(end_cells_ptr + 2 * pairs, mask=is_active, other=0)
    columns = tl.load(end_cells_ptr + 2 * pairs + 1, mask=is_active, other=0)

    sources = tl.zeros([BLOCK_PAIRS], tl.int32)
    is_in_gap = tl.zeros([BLOCK_PAIRS], tl.int1)
    while tl.max(is_active.to(tl.int32)) > 0:
        offsets = _get_flag_offsets(rows, columns, target_lengths, STRIP_HEIGHT)
        flags = tl.load(flag_ptrs + offsets, mask=is_active, other=0).to(tl.int32)
        sources = tl.where(is_in_gap, sources, flags & _SOURCE_MASK)
        tl.store(output_ptrs + rows, columns, mask=is_active & (sources == _FROM_DIAGONAL))
        is_query_gap = sources == _FROM_QUERY_GAP
        is_target_gap = sources == _FROM_TARGET_GAP
        is_in_gap = is_query_gap & ((flags & _EXTENDS_QUERY_GAP) != 0)
        is_in_gap |= is_target_gap & ((flags & _EXTENDS_TARGET_GAP) != 0)
        rows = tl.where(is_target_gap, rows, rows - 1)
        columns = tl.where(is_query_gap, columns, columns - 1)
        is_active &= (sources != _FROM_ZERO) & (rows >= 0) & (columns >= 0)
