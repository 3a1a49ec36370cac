"""A register-tiled matrix product and its aligned buffers, for use inside numba kernels."""

import numpy as np

from dctgpu.kernels.cpu.runtime import Array, jit_serial
from dctgpu.kernels.cpu.simd.floats import LANES, splat, store
from dctgpu.kernels.cpu.simd.words import load_words, multiply_add

TILE_ROWS = (
    8  # rows of a product that stay in registers; `multiply_tiles` is unrolled for this value
)

_CACHE_LINE_BYTES = 64
_FLOAT32_BYTES = 4


@jit_serial
def allocate_scratch(count: int) -> Array:
    """Return `count` float32 zeros that start on a cache line."""
    buffer = np.zeros(count + _CACHE_LINE_BYTES // _FLOAT32_BYTES, np.float32)
    start = -np.int64(buffer.ctypes.data) % _CACHE_LINE_BYTES // _FLOAT32_BYTES
    return buffer[start : start + count]


@jit_serial
def multiply_tiles(
    left: Array,
    row_count: int,
    depth: int,
    row_stride: int,
    depth_stride: int,
    right: Array,
    out: Array,
    out_stride: int,
) -> None:
    """Compute out[row, lane] = sum_k left[row, k] * right[k, lane], for LANES lanes.

    Indices and strides count 32-bit words, which hold one float32 or two bfloat16.

    Args:
        left: has word [row, k] at row * row_stride + k * depth_stride.
        row_count: is rounded up to a multiple of TILE_ROWS; `left` and `out` need that many rows.
        depth: the number of values of k.
        right: (depth, LANES) words, contiguous.
        out: has element [row, lane] at row * out_stride + lane.
    """
    for first_row in range(0, row_count, TILE_ROWS):
        # Each row has a variable of its own, so that LLVM keeps it in registers.
        sums0 = splat(0)
        sums1 = splat(0)
        sums2 = splat(0)
        sums3 = splat(0)
        sums4 = splat(0)
        sums5 = splat(0)
        sums6 = splat(0)
        sums7 = splat(0)
        for k in range(depth):
            right_row = load_words(right, k * LANES)
            index = first_row * row_stride + k * depth_stride
            sums0 = multiply_add(left, index, right_row, sums0)
            sums1 = multiply_add(left, index + row_stride, right_row, sums1)
            sums2 = multiply_add(left, index + 2 * row_stride, right_row, sums2)
            sums3 = multiply_add(left, index + 3 * row_stride, right_row, sums3)
            sums4 = multiply_add(left, index + 4 * row_stride, right_row, sums4)
            sums5 = multiply_add(left, index + 5 * row_stride, right_row, sums5)
            sums6 = multiply_add(left, index + 6 * row_stride, right_row, sums6)
            sums7 = multiply_add(left, index + 7 * row_stride, right_row, sums7)
        for row, sums in enumerate((sums0, sums1, sums2, sums3, sums4, sums5, sums6, sums7)):
            store(out, (first_row + row) * out_stride, sums)
