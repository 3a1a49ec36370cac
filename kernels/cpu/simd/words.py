"""SIMD matrix products for numba, on 32-bit words that hold one float32 or two bfloat16.

An array's element type selects which. With bfloat16, `vdpbf16ps` multiplies both halves of each word
and adds both products, which doubles the throughput.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from dctgpu.kernels.cpu.simd.codegen import (
    FLOAT32,
    emit_address,
    emit_broadcast,
    emit_call,
    emit_shuffle,
    unpack_array,
)
from dctgpu.kernels.cpu.simd.floats import (
    BFLOAT16_HALF_ULP,
    BFLOAT16_SHIFT,
    FLOAT32_EXP2_TERMS,
    FLOAT32_VECTOR,
    INT32_VECTOR,
    LANES,
    emit_clamped_exp2,
    emit_fma,
    float_vector,
)

_AVX512_LANES = 16  # words in one register
_BFLOAT16_EXP2_TERMS = 4


def _emit_word_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit a pointer to the first word of the array `args[0]`."""
    data = unpack_array(context, builder, signature, args, 0).data
    return builder.bitcast(data, FLOAT32.as_pointer())


def _emit_bfloat16_fma(builder: Any, x: Any, y: Any, sums: Any) -> Any:
    """Emit sums + x.low * y.low + x.high * y.high. Needs AVX-512, where a vector is two registers."""
    operands = (sums, builder.bitcast(x, INT32_VECTOR), builder.bitcast(y, INT32_VECTOR))
    results = []
    for first_lane in (0, _AVX512_LANES):
        lanes = range(first_lane, first_lane + _AVX512_LANES)
        registers = [emit_shuffle(builder, operand, operand, lanes) for operand in operands]
        name = "llvm.x86.avx512bf16.dpbf16ps.512"
        results.append(emit_call(builder, name, registers[0].type, *registers))
    return emit_shuffle(builder, results[0], results[1], range(LANES))


def _emit_bfloat16_pairs(builder: Any, low: Any, high: Any) -> Any:
    """Emit words whose halves are the float32 vectors `low` and `high`, rounded to bfloat16."""
    half_ulp = INT32_VECTOR(BFLOAT16_HALF_ULP)
    low_bits = builder.add(builder.bitcast(low, INT32_VECTOR), half_ulp)
    high_bits = builder.add(builder.bitcast(high, INT32_VECTOR), half_ulp)
    low_half = builder.lshr(low_bits, INT32_VECTOR(BFLOAT16_SHIFT))
    high_half = builder.and_(high_bits, INT32_VECTOR(-1 << BFLOAT16_SHIFT))
    return builder.or_(low_half, high_half)


@intrinsic
def load_words(_: Any, array: Any, word_index: Any) -> Any:
    """Load LANES words from a contiguous `array`, without conversion."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = _emit_word_pointer(context, builder, signature, args)
        return builder.load(emit_address(builder, data, args[1], FLOAT32_VECTOR), align=4)

    return float_vector(array, types.int64), emit


@intrinsic
def multiply_add(_: Any, array: Any, word_index: Any, words: Any, sums: Any) -> Any:
    """Return `sums` plus the product of one word of `array` with each lane of `words`."""
    emit_products = emit_fma if array.dtype == types.float32 else _emit_bfloat16_fma

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = _emit_word_pointer(context, builder, signature, args)
        word = builder.load(emit_address(builder, data, args[1], FLOAT32))
        return emit_products(builder, emit_broadcast(builder, word, LANES), args[2], args[3])

    return float_vector(array, types.int64, float_vector, float_vector), emit


@intrinsic
def store_row_pair(_: Any, matrix: Any, pair_index: Any, even_row: Any, odd_row: Any) -> Any:
    """Store rows 2 * pair_index and 2 * pair_index + 1 of a `matrix` with LANES columns.

    float32 rows are consecutive. bfloat16 rows are interleaved, with one column in each word.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = args[2:]
        if matrix.dtype != types.float32:
            vectors = [_emit_bfloat16_pairs(builder, *vectors)]
        data = _emit_word_pointer(context, builder, signature, args)
        start = builder.mul(args[1], args[1].type(len(vectors) * LANES))
        for vector_index, vector in enumerate(vectors):
            word_index = builder.add(start, start.type(vector_index * LANES))
            builder.store(vector, emit_address(builder, data, word_index, vector.type), align=4)

    return types.none(matrix, types.int64, float_vector, float_vector), emit


@intrinsic
def exp2_for_dtype(_: Any, array: Any, vector: Any) -> Any:
    """Return 2 ** x for x <= 0, to the precision of the element type of `array`."""
    term_count = FLOAT32_EXP2_TERMS if array.dtype == types.float32 else _BFLOAT16_EXP2_TERMS

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_clamped_exp2(builder, args[1], term_count)

    return float_vector(array, float_vector), emit
