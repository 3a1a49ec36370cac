"""The register tile of an int16 matrix product, for numba.

`pmaddwd` multiplies 16 pairs of int16, and adds neighboring products into 8 int32. Even with the
addition that follows it, that is more products for each cycle than a float32 FMA gives.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dctgpu.kernels.cpu.simd.codegen import (
    FLOAT32,
    INT16,
    INT32,
    emit_address,
    emit_broadcast,
    emit_call,
    emit_shuffle,
    unpack_array,
)
from dctgpu.kernels.cpu.simd.floats import CPU_FEATURES
from dctgpu.kernels.int16_linear import PANEL_WIDTH

TILE_ROWS = 6  # 12 accumulators, 2 weights, a broadcast and a product are AVX2's 16 registers

_REGISTER_WORDS = 8
_SUMS = ir.VectorType(INT32, _REGISTER_WORDS)
_FLOATS = ir.VectorType(FLOAT32, _REGISTER_WORDS)
_PAIRS = ir.VectorType(INT16, 2 * _REGISTER_WORDS)
_COLUMNS = range(0, PANEL_WIDTH, _REGISTER_WORDS)


def _emit_pair_products(builder: Any, left: Any, right: Any) -> Any:
    """Emit the dot product of the two int16 in each 32-bit lane of `left` and of `right`."""
    operands = [builder.bitcast(operand, _PAIRS) for operand in (left, right)]
    if "+avx2" in CPU_FEATURES:
        return emit_call(builder, "llvm.x86.avx2.pmadd.wd", _SUMS, *operands)
    wide_type = ir.VectorType(INT32, _PAIRS.count)
    products = builder.mul(*[builder.sext(operand, wide_type) for operand in operands])
    even = emit_shuffle(builder, products, products, range(0, _PAIRS.count, 2))
    odd = emit_shuffle(builder, products, products, range(1, _PAIRS.count, 2))
    return builder.add(even, odd)


@intrinsic
def multiply_tile(
    _: Any, rows: Any, first_row: Any, panels: Any, panel: Any, out: Any, out_index: Any
) -> Any:
    """Store the products of TILE_ROWS of `rows` with `panels[panel]` in `out`, as float32.

    rows: (rows, words) int32; a word is two int16. panels: (panels, words, PANEL_WIDTH) int32.
    out: a contiguous matrix, in which the tile starts at the flat `out_index`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row_array = unpack_array(context, builder, signature, args, 0)
        panel_data = unpack_array(context, builder, signature, args, 2).data
        out_array = unpack_array(context, builder, signature, args, 4)
        word_count = builder.extract_value(row_array.shape, 1)
        int64 = word_count.type
        row_starts = [
            builder.gep(row_array.data, [builder.mul(builder.add(args[1], int64(row)), word_count)])
            for row in range(TILE_ROWS)
        ]
        panel_start = builder.mul(args[3], word_count)
        sums = [
            [cgutils.alloca_once_value(builder, _SUMS(0)) for _ in _COLUMNS] for _ in row_starts
        ]
        with cgutils.for_range(builder, word_count) as loop:
            offset = builder.mul(builder.add(panel_start, loop.index), int64(PANEL_WIDTH))
            indices = [builder.add(offset, int64(column)) for column in _COLUMNS]
            weights = [
                builder.load(emit_address(builder, panel_data, index, _SUMS), align=4)
                for index in indices
            ]
            for row_start, row_sums in zip(row_starts, sums, strict=True):
                word = builder.load(builder.gep(row_start, [loop.index]))
                words = emit_broadcast(builder, word, _REGISTER_WORDS)
                for weight, sum_ptr in zip(weights, row_sums, strict=True):
                    products = _emit_pair_products(builder, words, weight)
                    builder.store(builder.add(builder.load(sum_ptr), products), sum_ptr)

        out_stride = builder.extract_value(out_array.shape, 1)
        for row, row_sums in enumerate(sums):
            row_index = builder.add(args[5], builder.mul(int64(row), out_stride))
            for column, sum_ptr in zip(_COLUMNS, row_sums, strict=True):
                index = builder.add(row_index, int64(column))
                address = emit_address(builder, out_array.data, index, _FLOATS)
                builder.store(builder.sitofp(builder.load(sum_ptr), _FLOATS), address, align=4)

    return types.none(rows, types.int64, panels, types.int64, out, types.int64), emit
