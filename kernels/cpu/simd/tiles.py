"""Copies tiles between a float32 matrix and a skewed array, whose anti-diagonals are contiguous.

A tile has SKEW_TILE_SIZE rows and columns, and each row starts one column before the row above it:

    skewed.flat[start + step * LANES + lane] = matrix[first_row + lane, first_column + step - lane]

`bounds` is the tuple (first_row, first_column, row_count, column_count). Cells outside
matrix[:row_count, :column_count] are masked.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dctgpu.kernels.cpu.simd.codegen import (
    FLOAT32,
    INT32,
    emit_address,
    emit_broadcast,
    emit_call,
    emit_shuffle,
    unpack_array,
)
from dctgpu.kernels.cpu.simd.floats import LANES

SKEW_TILE_SIZE = min(LANES, 16)  # a row of a tile is one register

_ROW_VECTOR = ir.VectorType(FLOAT32, SKEW_TILE_SIZE)
_INDEX_VECTOR = ir.VectorType(INT32, SKEW_TILE_SIZE)
_BOUNDS_TYPE = types.UniTuple(types.int64, 4)
_ALIGNMENT = 4  # bytes


def _emit_transpose(builder: Any, rows: list[Any]) -> list[Any]:
    """Emit the transpose, as log2(size) rounds that each interleave rows k and k + size / 2."""
    half = SKEW_TILE_SIZE // 2
    low_lanes = [lane + offset for lane in range(half) for offset in (0, SKEW_TILE_SIZE)]
    high_lanes = [lane + half for lane in low_lanes]
    for _ in range(SKEW_TILE_SIZE.bit_length() - 1):
        interleaved = []
        for first, second in zip(rows[:half], rows[half:], strict=True):
            interleaved.append(emit_shuffle(builder, first, second, low_lanes))
            interleaved.append(emit_shuffle(builder, first, second, high_lanes))
        rows = interleaved
    return rows


def _emit_row_addresses(builder: Any, matrix: Any, bounds: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the address and the mask of each row of a tile."""
    first_row, first_column, row_count, column_count = cgutils.unpack_tuple(builder, bounds)
    int64 = first_row.type
    row_stride = builder.extract_value(matrix.shape, 1)
    first_columns = emit_broadcast(builder, builder.trunc(first_column, INT32), SKEW_TILE_SIZE)
    for lane in range(SKEW_TILE_SIZE):
        row = builder.add(first_row, int64(lane))
        width = builder.select(builder.icmp_signed("<", row, row_count), column_count, int64(0))
        widths = emit_broadcast(builder, builder.trunc(width, INT32), SKEW_TILE_SIZE)
        columns = builder.add(
            first_columns, _INDEX_VECTOR(list(range(-lane, SKEW_TILE_SIZE - lane)))
        )
        index = builder.add(builder.mul(row, row_stride), builder.sub(first_column, int64(lane)))
        mask = builder.icmp_unsigned("<", columns, widths)  # unsigned, to exclude negative columns
        yield emit_address(builder, matrix.data, index, _ROW_VECTOR), mask


def _emit_diagonal_addresses(builder: Any, skewed: Any, start: Any) -> Iterator[Any]:
    """Yield the address of each anti-diagonal of a tile."""
    for step in range(SKEW_TILE_SIZE):
        index = builder.add(start, start.type(step * LANES))
        yield emit_address(builder, skewed.data, index, _ROW_VECTOR)


@intrinsic
def read_tile(_: Any, matrix: Any, bounds: Any, skewed: Any, start: Any, fill_value: Any) -> Any:
    """Copy a tile from `matrix` to `skewed`. Masked cells are read as `fill_value`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        matrix_array = unpack_array(context, builder, signature, args, 0)
        skewed_array = unpack_array(context, builder, signature, args, 2)
        fill = emit_broadcast(builder, args[4], SKEW_TILE_SIZE)
        name = f"llvm.masked.load.v{SKEW_TILE_SIZE}f32.p0"
        rows = [
            emit_call(builder, name, _ROW_VECTOR, address, INT32(_ALIGNMENT), mask, fill)
            for address, mask in _emit_row_addresses(builder, matrix_array, args[1])
        ]
        addresses = _emit_diagonal_addresses(builder, skewed_array, args[3])
        for diagonal, address in zip(_emit_transpose(builder, rows), addresses, strict=True):
            builder.store(diagonal, address, align=_ALIGNMENT)

    return types.none(matrix, _BOUNDS_TYPE, skewed, types.int64, types.float32), emit


@intrinsic
def write_tile(_: Any, matrix: Any, bounds: Any, skewed: Any, start: Any) -> Any:
    """Copy a tile from `skewed` to `matrix`. Masked cells are not written."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        matrix_array = unpack_array(context, builder, signature, args, 0)
        skewed_array = unpack_array(context, builder, signature, args, 2)
        diagonals = [
            builder.load(address, align=_ALIGNMENT)
            for address in _emit_diagonal_addresses(builder, skewed_array, args[3])
        ]
        name = f"llvm.masked.store.v{SKEW_TILE_SIZE}f32.p0"
        addresses = _emit_row_addresses(builder, matrix_array, args[1])
        rows = _emit_transpose(builder, diagonals)
        for row, (address, mask) in zip(rows, addresses, strict=True):
            emit_call(builder, name, ir.VoidType(), row, address, INT32(_ALIGNMENT), mask)

    return types.none(matrix, _BOUNDS_TYPE, skewed, types.int64), emit
