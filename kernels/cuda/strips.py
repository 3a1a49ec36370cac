"""The thread layout of the dynamic programming kernels.

One program processes one pair's matrix in vertical strips, each row by row. A row of a strip is a
(LANE_COUNT, CELLS_PER_LANE) tensor: each lane (a thread) holds consecutive cells in its registers.
The last lane passes its values to the next strip through a boundary buffer in global memory. That
buffer has two halves, which consecutive strips alternately read and write.
"""

import triton
import triton.language as tl

from dctgpu.kernels.cuda.ragged_matrices import RaggedMatrices

CELLS_PER_LANE = tl.constexpr(4)  # fixed by `join_cells`
LAST_CELL = tl.constexpr(CELLS_PER_LANE.value - 1)

_WARP_SIZE = 32
_WIDE_STRIP_WARP_COUNT = 8
_MAX_SINGLE_WARP_COLUMNS = 512
_SATURATING_PAIR_COUNT = 1024  # this many programs of one warp occupy the device


def choose_strip_config(matrices: RaggedMatrices) -> dict[str, int]:
    """Return the launch options that set the strip width.

    One warp needs no barriers, but would leave the device idle on a few large matrices.
    """
    is_wide = matrices.max_column_count > _MAX_SINGLE_WARP_COLUMNS
    is_small_batch = len(matrices) < _SATURATING_PAIR_COUNT
    warp_count = _WIDE_STRIP_WARP_COUNT if is_wide and is_small_batch else 1
    return {"LANE_COUNT": _WARP_SIZE * warp_count, "num_warps": warp_count}


@triton.jit
def get_cell(row: tl.tensor, INDEX: tl.constexpr) -> tl.tensor:
    """Return row[:, INDEX].

    The masked integer sum compiles to no instruction, and `tl.split` fails in Triton 3.9.
    """
    is_selected = tl.arange(0, CELLS_PER_LANE)[None, :] == INDEX
    bits = tl.where(is_selected, row.to(tl.int32, bitcast=True), 0)
    return tl.sum(bits, axis=1).to(row.dtype, bitcast=True)


@triton.jit
def join_cells(cell0: tl.tensor, cell1: tl.tensor, cell2: tl.tensor, cell3: tl.tensor) -> tl.tensor:
    """Stack four (LANE_COUNT,) tensors into a row."""
    index = tl.arange(0, CELLS_PER_LANE)[None, :]
    low_half = tl.where(index == 0, cell0[:, None], cell1[:, None])
    high_half = tl.where(index == 2, cell2[:, None], cell3[:, None])
    return tl.where(index < 2, low_half, high_half)


@triton.jit
def reverse_cells(row: tl.tensor) -> tl.tensor:
    """Reverse the cells within each lane."""
    return join_cells(get_cell(row, 3), get_cell(row, 2), get_cell(row, 1), get_cell(row, 0))


@triton.jit
def shift_cells(row: tl.tensor, fill: tl.tensor) -> tl.tensor:
    """Shift the cells within each lane up by one index. Cell 0 gets `fill`, (LANE_COUNT,)."""
    return join_cells(fill, get_cell(row, 0), get_cell(row, 1), get_cell(row, 2))


@triton.jit
def shift_lanes(values: tl.tensor, fill: tl.tensor) -> tl.tensor:
    """Shift (LANE_COUNT,) values up by one lane. Lane 0 gets the scalar `fill`."""
    lanes = tl.arange(0, values.shape[0])
    return tl.where(lanes > 0, tl.gather(values, tl.maximum(lanes - 1, 0), axis=0), fill)


@triton.jit
def store_last_lane(ptr: tl.tensor, values: tl.tensor) -> None:
    """Store values[-1] at the scalar `ptr`."""
    lanes = tl.arange(0, values.shape[0])
    tl.store(ptr + tl.zeros_like(lanes), values, mask=lanes == values.shape[0] - 1)


@triton.jit
def get_boundary_offsets(
    pair: tl.tensor, strip: tl.tensor, half_size: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return where `strip` reads and where it writes in a (pair_count, 2, half_size) buffer."""
    read_offset = (2 * pair + strip % 2) * half_size
    write_offset = (2 * pair + 1 - strip % 2) * half_size
    return read_offset, write_offset
