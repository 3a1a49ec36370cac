"""SIMD L1 distances and dot products of int8 vectors, for numba.

One instruction sums a group of consecutive bytes into each lane of a register. Each lane holds a group
of a different query, and is compared with the same group of one target, so no sum crosses lanes.

Arrays of groups have the element type LANE_DTYPES[metric], which selects the metric at compile time.
"""

from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dctgpu.kernels.cpu.simd.codegen import (
    INT8,
    INT16,
    INT32,
    emit_address,
    emit_broadcast,
    emit_call,
    emit_shuffle,
    unpack_array,
)
from dctgpu.kernels.cpu.simd.floats import CPU_FEATURES, Vector
from dctgpu.kernels.scan import DIM_MULTIPLE

REGISTER_BYTES = 64 if "+avx512bw" in CPU_FEATURES else 32
LANE_DTYPES = {"l1": torch.int64, "dot": torch.int32}  # of `psadbw` and `vpdpbusd`
DOT_GROUP_BYTES = LANE_DTYPES["dot"].itemsize

_IS_AVX512 = REGISTER_BYTES == 64
_BYTE_VECTOR = ir.VectorType(INT8, REGISTER_BYTES)


def _is_dot(array_type: Any) -> bool:
    return array_type.dtype.bitwidth == 8 * DOT_GROUP_BYTES


def _get_register_type(array_type: Any) -> Vector:
    """Return the type of a register whose lanes are elements of the array."""
    lane_bits = array_type.dtype.bitwidth
    return Vector(ir.IntType(lane_bits), 8 * REGISTER_BYTES // lane_bits)


def _emit_group_sums(builder: Any, terms: Any, sums_type: ir.VectorType) -> Any:
    """Emit the sum of each group of `terms`, which has one term for each byte of a register."""
    group_size = REGISTER_BYTES // sums_type.count
    sums = sums_type(0)
    for offset in range(group_size):
        selected = emit_shuffle(builder, terms, terms, range(offset, REGISTER_BYTES, group_size))
        sums = builder.add(sums, builder.sext(selected, sums_type))
    return sums


def _emit_l1(builder: Any, sums: Any, queries: Any, target: Any) -> Any:
    if "+avx2" in CPU_FEATURES:
        name = "llvm.x86.avx512.psad.bw.512" if _IS_AVX512 else "llvm.x86.avx2.psad.bw"
        return builder.add(sums, emit_call(builder, name, sums.type, queries, target))
    is_greater = builder.icmp_unsigned(">", queries, target)
    larger = builder.select(is_greater, queries, target)
    smaller = builder.select(is_greater, target, queries)
    return builder.add(sums, _emit_group_sums(builder, builder.sub(larger, smaller), sums.type))


def _emit_dot(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    vnni_feature = "+avx512vnni" if _IS_AVX512 else "+avxvnni"
    if vnni_feature in CPU_FEATURES:
        name = f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}"
        operands = [builder.bitcast(operand, sums.type) for operand in (unsigned, signed)]
        return emit_call(builder, name, sums.type, sums, *operands)
    if "+avx2" in CPU_FEATURES:
        return _emit_dot_with_pmaddwd(builder, sums, unsigned, signed)
    products_type = ir.VectorType(INT16, REGISTER_BYTES)
    products = builder.mul(
        builder.zext(unsigned, products_type), builder.sext(signed, products_type)
    )
    return builder.add(sums, _emit_group_sums(builder, products, sums.type))


def _emit_dot_with_pmaddwd(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Extend the even bytes to 16 bits and multiply, then the odd ones. `pmaddubsw` would saturate."""
    name = "llvm.x86.avx512.pmaddw.d.512" if _IS_AVX512 else "llvm.x86.avx2.pmadd.wd"
    int16_vector = ir.VectorType(INT16, REGISTER_BYTES // 2)
    byte_shift = int16_vector([8] * int16_vector.count)
    # Both lists have their bytes in the high half of each 16-bit lane.
    odd_bytes = [builder.bitcast(operand, int16_vector) for operand in (unsigned, signed)]
    even_bytes = [builder.shl(operand, byte_shift) for operand in odd_bytes]
    for unsigned_bytes, signed_bytes in (even_bytes, odd_bytes):
        zero_extended = builder.lshr(unsigned_bytes, byte_shift)
        sign_extended = builder.ashr(signed_bytes, byte_shift)
        sums = builder.add(sums, emit_call(builder, name, sums.type, zero_extended, sign_extended))
    return sums


@intrinsic
def create_zero_sums(_: Any, groups: Any) -> Any:
    """Return a register of zeros, with the lane type of the array `groups`."""
    register = _get_register_type(groups)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return register.llvm_type(0)

    return register(groups), emit


@intrinsic
def load_register(_: Any, array: Any, index: Any) -> Any:
    """Load one register from a flat `index` of a contiguous `array`."""
    register = _get_register_type(array)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = unpack_array(context, builder, signature, args, 0).data
        return builder.load(emit_address(builder, data, args[1], register.llvm_type), align=1)

    return register(array, types.int64), emit


@intrinsic
def store_register(_: Any, array: Any, index: Any, register: Any) -> Any:
    """The inverse of `load_register`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = unpack_array(context, builder, signature, args, 0).data
        builder.store(args[2], emit_address(builder, data, args[1], register.llvm_type), align=1)

    return types.none(array, types.int64, register), emit


@intrinsic
def accumulate_group(_: Any, targets: Any, index: Any, queries: Any, sums: Any) -> Any:
    """Return `sums` plus the terms of each lane of `queries` with the group `targets.flat[index]`.

    A term is |q - t| for L1. For a dot product it is q * t, with q read as unsigned.
    """
    sums_type = sums.llvm_type
    emit_terms = _emit_dot if _is_dot(targets) else _emit_l1

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = unpack_array(context, builder, signature, args, 0).data
        group = builder.load(emit_address(builder, data, args[1], sums_type.element), align=1)
        target = builder.bitcast(emit_broadcast(builder, group, sums_type.count), _BYTE_VECTOR)
        return emit_terms(builder, args[3], builder.bitcast(args[2], _BYTE_VECTOR), target)

    return sums(targets, types.int64, queries, sums), emit


@intrinsic
def compute_row_distance(
    _: Any, queries: Any, query_index: Any, targets: Any, target_index: Any, metric_tag: Any
) -> Any:
    """Return the L1 distance, or the negative dot product, of two rows of contiguous int8 matrices.

    `metric_tag` is any array with the element type LANE_DTYPES[metric].
    """
    bytes_type = ir.VectorType(INT8, DIM_MULTIPLE)
    sums_type = ir.VectorType(INT32, DIM_MULTIPLE)
    is_dot = _is_dot(metric_tag)

    def emit_terms(builder: Any, query: Any, target: Any) -> Any:
        if is_dot:
            return builder.mul(builder.sext(query, sums_type), builder.sext(target, sums_type))
        difference = builder.sub(builder.zext(query, sums_type), builder.zext(target, sums_type))
        name = f"llvm.abs.v{DIM_MULTIPLE}i32"
        return emit_call(builder, name, sums_type, difference, cgutils.false_bit)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        query_array = unpack_array(context, builder, signature, args, 0)
        target_array = unpack_array(context, builder, signature, args, 2)
        dim = builder.extract_value(query_array.shape, 1)

        def emit_load(array: Any, row: Any, column: Any) -> Any:
            index = builder.add(builder.mul(row, dim), column)
            return builder.load(emit_address(builder, array.data, index, bytes_type), align=1)

        sums_ptr = cgutils.alloca_once(builder, sums_type)
        builder.store(sums_type(0), sums_ptr)
        step = dim.type(DIM_MULTIPLE)
        with cgutils.for_range_slice(builder, dim.type(0), dim, step) as (column, _):
            query = emit_load(query_array, args[1], column)
            target = emit_load(target_array, args[3], column)
            terms = emit_terms(builder, query, target)
            builder.store(builder.add(builder.load(sums_ptr), terms), sums_ptr)
        name = f"llvm.vector.reduce.add.v{DIM_MULTIPLE}i32"
        total = emit_call(builder, name, INT32, builder.load(sums_ptr))
        return builder.neg(total) if is_dot else total

    return types.int32(queries, types.int64, targets, types.int64, metric_tag), emit
