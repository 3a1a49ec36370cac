"""Saturating SIMD arithmetic on registers of uint8, int16 or int32 alignment scores, for numba.

The operations are LLVM's portable ones. The element type of an array selects the lane type at compile
time, as for `load_register` and `store_register` of `int8.py`.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from dctgpu.kernels.cpu.simd.codegen import INT8, INT16, emit_broadcast, emit_call, emit_shuffle
from dctgpu.kernels.cpu.simd.floats import Vector
from dctgpu.kernels.cpu.simd.int8 import REGISTER_BYTES


def _count_lanes(array_type: Any) -> int:
    return 8 * REGISTER_BYTES // array_type.dtype.bitwidth


def _emit_lanewise(builder: Any, operation: str, left: Any, right: Any) -> Any:
    name = f"llvm.{operation}.v{left.type.count}{left.type.element}"
    return emit_call(builder, name, left.type, left, right)


def _get_maximum_operation(register_type: Any) -> str:
    return "umax" if register_type.element == INT8 else "smax"


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return _emit_lanewise(builder, _get_maximum_operation(left.type), left, right)


def _emit_shift(builder: Any, register: Any, distance: int) -> Any:
    """Emit `register` moved up by `distance` lanes, with zeros in the lowest lanes."""
    lane_count = register.type.count
    lanes = range(lane_count - distance, 2 * lane_count - distance)
    return emit_shuffle(builder, register.type(None), register, lanes)


@intrinsic
def get_lane_count(_: Any, array: Any) -> Any:
    """Return the number of elements of `array` in a register, as a compile-time constant."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant(types.int64, _count_lanes(array))

    return types.int64(array), emit


@intrinsic
def broadcast_saturated(_: Any, array: Any, value: Any) -> Any:
    """Return a register of `array`'s type with `value` >= 0, or the type's maximum, in each lane."""
    lane_type = ir.IntType(array.dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limit = context.get_constant(types.int64, array.dtype.maxval)
        clamped = emit_call(builder, "llvm.smin.i64", limit.type, args[1], limit)
        return emit_broadcast(builder, builder.trunc(clamped, lane_type), _count_lanes(array))

    return Vector(lane_type, _count_lanes(array))(array, types.int64), emit


@intrinsic
def add_wrapping(_: Any, left: Any, right: Any) -> Any:
    """Return `left + right`, in two's complement."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.add(*args)

    return left(left, left), emit


@intrinsic
def add_saturated(_: Any, left: Any, right: Any) -> Any:
    """Return `left + right`. int32 does not saturate: x86 has no such instruction.

    In bytes, `right` is signed, while `left` and the result are unsigned.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if left.llvm_type.element == INT8:
            sign_bits = left.llvm_type([-128] * left.llvm_type.count)
            sums = _emit_lanewise(builder, "sadd.sat", builder.xor(args[0], sign_bits), args[1])
            return builder.xor(sums, sign_bits)
        if left.llvm_type.element == INT16:
            return _emit_lanewise(builder, "sadd.sat", *args)
        return builder.add(*args)

    return left(left, left), emit


@intrinsic
def subtract_saturated(_: Any, left: Any, right: Any) -> Any:
    """Return max(`left - right`, 0), for non-negative operands."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_lanewise(builder, "usub.sat", *args)

    return left(left, left), emit


@intrinsic
def select_maximum(_: Any, left: Any, right: Any) -> Any:
    """Return the maximum of each lane. Only bytes are unsigned."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_maximum(builder, *args)

    return left(left, left), emit


@intrinsic
def reduce_maximum(_: Any, register: Any) -> Any:
    """Return the maximum of all lanes, which must be non-negative."""
    vector_type = register.llvm_type

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operation = _get_maximum_operation(vector_type)
        name = f"llvm.vector.reduce.{operation}.v{vector_type.count}{vector_type.element}"
        maximum = emit_call(builder, name, vector_type.element, args[0])
        return builder.zext(maximum, context.get_value_type(types.int64))

    return types.int64(register), emit


@intrinsic
def has_nonzero_lane(_: Any, register: Any) -> Any:
    """Return whether any bit of `register` is set."""
    bits_type = ir.IntType(8 * REGISTER_BYTES)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.icmp_unsigned("!=", builder.bitcast(args[0], bits_type), bits_type(0))

    return types.boolean(register), emit


@intrinsic
def shift_lanes_up(_: Any, register: Any) -> Any:
    """Move each lane to the next higher one. Lane 0 becomes 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_shift(builder, args[0], 1)

    return register(register), emit


@intrinsic
def compute_prefix_maxima(_: Any, register: Any, lane_cost: Any) -> Any:
    """Return, in lane l, the maximum over k >= 0 of `register[l - k] - k * lane_cost`.

    Both are non-negative, and all lanes of `lane_cost` are equal. This is a Hillis-Steele scan.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        maxima, cost = args
        distance = 1
        while distance < maxima.type.count:
            shifted = _emit_shift(builder, maxima, distance)
            candidates = _emit_lanewise(builder, "usub.sat", shifted, cost)
            maxima = _emit_maximum(builder, maxima, candidates)
            cost = _emit_lanewise(builder, "uadd.sat", cost, cost)
            distance *= 2
        return maxima

    return register(register, register), emit
