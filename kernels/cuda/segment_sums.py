"""A program reads a block of channels of one segment once, for all of its sums."""

import triton
import triton.language as tl
from torch import Tensor

BLOCK_ROWS = 16
BLOCK_CHANNELS = 64


def segment_sums(values: Tensor, rows: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    width = values.shape[1]
    out = values.new_empty(len(offsets) - 1, len(weights), width)
    _segment_sums_kernel[(len(out) * triton.cdiv(width, BLOCK_CHANNELS),)](
        values.contiguous(),
        rows,
        offsets,
        weights,
        out,
        len(rows),
        TERM_COUNT=len(weights),
        WIDTH=width,
        BLOCK_ROWS=BLOCK_ROWS,
        BLOCK_CHANNELS=BLOCK_CHANNELS,
    )
    return out


@triton.jit(do_not_specialize=["entry_count"])
def _segment_sums_kernel(
    values_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    out_ptr: tl.tensor,
    entry_count: tl.tensor,
    TERM_COUNT: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """out[segment, term] = sum over the segment's entries of weights[term, entry] * values[row].

    `sums` is a tuple with an accumulator for each term, since Triton has no mutable list.
    """
    segment = (tl.program_id(0) // tl.cdiv(WIDTH, BLOCK_CHANNELS)).to(tl.int64)
    first_channel = tl.program_id(0) % tl.cdiv(WIDTH, BLOCK_CHANNELS) * BLOCK_CHANNELS
    channels = first_channel + tl.arange(0, BLOCK_CHANNELS)
    stop = tl.load(offsets_ptr + segment + 1)
    sums = (tl.zeros([BLOCK_ROWS, BLOCK_CHANNELS], tl.float32),) * TERM_COUNT
    for first_entry in range(tl.load(offsets_ptr + segment), stop, BLOCK_ROWS):
        entries = first_entry + tl.arange(0, BLOCK_ROWS)[:, None]
        rows = tl.load(rows_ptr + entries, mask=entries < stop, other=0)
        mask = (entries < stop) & (channels[None, :] < WIDTH)
        values = tl.load(values_ptr + rows * WIDTH + channels[None, :], mask=mask, other=0.0)
        updated_sums = sums[:0]  # an empty tuple
        for term in tl.static_range(TERM_COUNT):
            term_weights_ptr = weights_ptr + term * entry_count
            weights = tl.load(term_weights_ptr + entries, mask=entries < stop, other=0.0)
            updated_sums += (sums[term] + weights * values,)
        sums = updated_sums
    for term in tl.static_range(TERM_COUNT):
        term_ptr = out_ptr + (segment * TERM_COUNT + term) * WIDTH
        tl.store(term_ptr + channels, tl.sum(sums[term], 0), mask=channels < WIDTH)
