"""The intrinsics of `kernels/cpu/seed_matches.py`: context comparison and prefetching."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from dctgpu.kernels.cpu.simd.codegen import INT8, INT32, emit_address, emit_call, unpack_array
from dctgpu.kernels.seed_table import CONTEXT_LENGTH, CONTEXT_START, GROUP_CAPACITY

_CONTEXT_VECTOR = ir.VectorType(INT8, CONTEXT_LENGTH)
_LANE_MASK = ir.IntType(CONTEXT_LENGTH)
_PREFETCH_OPTIONS = (INT32(0), INT32(3), INT32(1))  # for reading; all cache levels; data cache


@intrinsic
def score_context(
    _: Any, query_codes: Any, query_position: Any, target_codes: Any, target_position: Any
) -> Any:
    """Return the number of equal context codes plus the number that are in the same group."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def load_context(argument_index: int) -> Any:
            data = unpack_array(context, builder, signature, args, argument_index).data
            position = args[argument_index + 1]
            start = builder.add(position, position.type(CONTEXT_START))
            return builder.load(emit_address(builder, data, start, _CONTEXT_VECTOR), align=1)

        # Two codes are in one group if they differ only in the bits below GROUP_CAPACITY.
        differences = builder.xor(load_context(0), load_context(2))

        def count_lanes_below(bound: int) -> Any:
            is_below = builder.icmp_unsigned("<", differences, _CONTEXT_VECTOR(bound))
            return builder.ctpop(builder.bitcast(is_below, _LANE_MASK))

        score = builder.add(count_lanes_below(1), count_lanes_below(GROUP_CAPACITY))
        return builder.zext(score, context.get_value_type(types.int64))

    return types.int64(query_codes, types.int64, target_codes, types.int64), emit


@intrinsic
def prefetch_element(_: Any, array: Any, index: Any) -> Any:
    """Start to load the cache line of `array[index]`. An `index` out of bounds is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = unpack_array(context, builder, signature, args, 0).data
        address = emit_address(builder, data, args[1], INT8)
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *_PREFETCH_OPTIONS)
        return context.get_dummy_value()

    return types.none(array, types.int64), emit
