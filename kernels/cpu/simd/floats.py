"""A SIMD vector of LANES float32 for numba, with the operators + - * /.

LLVM's loop vectorizer does not keep a tile of accumulators in registers, so the kernels use explicit
vectors. The operations are LLVM's portable ones: they compile for AVX-512, AVX2 and NEON alike.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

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

_feature_text = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
CPU_FEATURES = _feature_text.split(",")  # of the CPU that numba compiles for, such as "+avx2"
# Eight accumulators of this width fill half of the registers.
LANES = 32 if "+avx512f" in CPU_FEATURES else 8

FLOAT32_VECTOR = ir.VectorType(FLOAT32, LANES)
INT32_VECTOR = ir.VectorType(INT32, LANES)

BFLOAT16_SHIFT = 16  # a bfloat16 is the high half of a float32
BFLOAT16_HALF_ULP = 0x8000  # added to a float32's bits, it makes truncation round to nearest
FLOAT32_EXP2_TERMS = 7  # of the Taylor series, for a relative error of 2e-7

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_SQRT_HALF_BITS = 0x3F3504F3  # float32(sqrt(1/2))
_ROUNDING_OFFSET = 1.5 * 2**_MANTISSA_BITS  # adding it leaves the nearest integer in the low bits
_MIN_EXPONENT = -64.0  # of `emit_clamped_exp2`, so that products of its results are not denormal


class Vector(types.Type):
    """The numba type of an LLVM vector."""

    def __init__(self, element_type: ir.Type, lane_count: int) -> None:
        self.llvm_type = ir.VectorType(element_type, lane_count)
        super().__init__(name=f"Vector({lane_count} x {element_type})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm_type)


float_vector = Vector(FLOAT32, LANES)


# Memory access. An array holds float32, or bfloat16 as uint16.


def _match_shape(element_type: ir.Type, value: Any) -> ir.Type:
    """Return `element_type` if `value` is a scalar, and otherwise a vector type of it."""
    is_vector = isinstance(value.type, ir.VectorType)
    return ir.VectorType(element_type, value.type.count) if is_vector else element_type


def _emit_from_bfloat16(builder: Any, value: Any) -> Any:
    bits = builder.zext(value, _match_shape(INT32, value))
    bits = builder.shl(bits, bits.type(BFLOAT16_SHIFT))
    return builder.bitcast(bits, _match_shape(FLOAT32, value))


def _emit_to_bfloat16(builder: Any, value: Any) -> Any:
    bits = builder.bitcast(value, _match_shape(INT32, value))
    bits = builder.add(bits, bits.type(BFLOAT16_HALF_ULP))
    return builder.trunc(builder.lshr(bits, bits.type(BFLOAT16_SHIFT)), _match_shape(INT16, value))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load LANES values from a flat `index` of a contiguous `array`, as float32."""
    is_float32 = array.dtype == types.float32
    stored_type = ir.VectorType(FLOAT32 if is_float32 else INT16, LANES)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = unpack_array(context, builder, signature, args, 0).data
        value = builder.load(emit_address(builder, data, args[1], stored_type), align=2)
        return value if is_float32 else _emit_from_bfloat16(builder, value)

    return float_vector(array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """The inverse of `load`. bfloat16 is rounded to nearest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[2] if array.dtype == types.float32 else _emit_to_bfloat16(builder, args[2])
        data = unpack_array(context, builder, signature, args, 0).data
        builder.store(value, emit_address(builder, data, args[1], value.type), align=2)

    return types.none(array, types.int64, float_vector), emit


@intrinsic
def widen(_: Any, scalar: Any) -> Any:
    """Convert one array element to float32, as `load` does."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[0] if scalar == types.float32 else _emit_from_bfloat16(builder, args[0])

    return types.float32(scalar), emit


@intrinsic
def narrow(_: Any, scalar: Any, array: Any) -> Any:
    """Convert one float32 to the element type of `array`, as `store` does."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[0] if array.dtype == types.float32 else _emit_to_bfloat16(builder, args[0])

    return array.dtype(types.float32, array), emit


# Elementwise arithmetic.


def emit_fma(builder: Any, x: Any, y: Any, addend: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.v{LANES}f32", FLOAT32_VECTOR, x, y, addend)


def _emit_maximum(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_broadcast(builder, args[0], LANES)

    return float_vector(types.float32), emit


@intrinsic
def fma(_: Any, x: Any, y: Any, addend: Any) -> Any:
    """Return x * y + addend, fused if the CPU can."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_fma(builder, *args)

    return float_vector(float_vector, float_vector, float_vector), emit


@intrinsic
def maximum(_: Any, x: Any, y: Any) -> Any:
    """Return the elementwise maximum, or `y` where either is NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_maximum(builder, *args)

    return float_vector(float_vector, float_vector), emit


def _overload_operator(python_operator: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply_instruction(_: Any, x: Any, y: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args)

        return float_vector(x, y), emit

    # numba requires these two signatures to be equal, including the annotations.
    def apply_operator(x: Any, y: Any) -> Any:
        return apply_instruction(x, y)

    @overload(python_operator)
    def select_implementation(x: Any, y: Any) -> Any:
        return apply_operator if x == y == float_vector else None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.iadd, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")


# Operations across lanes.


@intrinsic
def running_maximum(_: Any, vector: Any) -> Any:
    """Return the inclusive prefix maximum of the lanes, by Sklansky's scan."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        maxima = args[0]
        for level in range(LANES.bit_length() - 1):
            # The upper half of each block takes the last lane of its lower half.
            half = 2**level
            sources = [lane - lane % half - 1 if lane & half else lane for lane in range(LANES)]
            maxima = _emit_maximum(builder, maxima, emit_shuffle(builder, maxima, maxima, sources))
        return maxima

    return float_vector(float_vector), emit


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes, in an order of LLVM's choice."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        total = emit_call(builder, name, FLOAT32, FLOAT32(0.0), args[0])
        total.fastmath.add("reassoc")
        return total

    return types.float32(float_vector), emit


@intrinsic
def shift_lanes(_: Any, scalar: Any, vector: Any) -> Any:
    """Return `scalar`, followed by all lanes of `vector` but the last."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalars = emit_broadcast(builder, args[0], LANES)
        return emit_shuffle(builder, scalars, args[1], range(LANES - 1, 2 * LANES - 1))

    return float_vector(types.float32, float_vector), emit


@intrinsic
def reverse_lanes(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_shuffle(builder, args[0], args[0], reversed(range(LANES)))

    return float_vector(float_vector), emit


@intrinsic
def extract_last_lane(_: Any, vector: Any) -> Any:
    """Return the last lane, as a scalar."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(args[0], INT32(LANES - 1))

    return types.float32(float_vector), emit


# Exponentials and logarithms.


def _emit_polynomial(builder: Any, coefficients: list[float], x: Any) -> Any:
    """Emit sum_k coefficients[k] * x ** k, by Horner's method."""
    value = FLOAT32_VECTOR(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = emit_fma(builder, value, x, FLOAT32_VECTOR(coefficient))
    return value


def _emit_round(builder: Any, x: Any) -> Any:
    """Emit round(x) + _ROUNDING_OFFSET."""
    return builder.fadd(x, FLOAT32_VECTOR(_ROUNDING_OFFSET))


def _emit_fraction_exp2(builder: Any, x: Any, rounded: Any, term_count: int) -> Any:
    """Emit 2 ** (x - round(x)) by its Taylor series. `rounded` is from `_emit_round`."""
    fraction = builder.fsub(x, builder.fsub(rounded, FLOAT32_VECTOR(_ROUNDING_OFFSET)))
    coefficients = [math.log(2) ** k / math.factorial(k) for k in range(term_count)]
    return _emit_polynomial(builder, coefficients, fraction)


def _emit_integer_exp2(builder: Any, rounded: Any) -> Any:
    """Emit 2 ** round(x), which is 0 at -_EXPONENT_BIAS. `rounded` is from `_emit_round`."""
    biased = builder.add(builder.bitcast(rounded, INT32_VECTOR), INT32_VECTOR(_EXPONENT_BIAS))
    return builder.bitcast(builder.shl(biased, INT32_VECTOR(_MANTISSA_BITS)), FLOAT32_VECTOR)


def emit_clamped_exp2(builder: Any, x: Any, term_count: int) -> Any:
    """Emit 2 ** max(x, _MIN_EXPONENT) for x <= 0, with `term_count` terms of the Taylor series."""
    x = _emit_maximum(builder, FLOAT32_VECTOR(_MIN_EXPONENT), x)
    rounded = _emit_round(builder, x)
    mantissa = _emit_fraction_exp2(builder, x, rounded, term_count)
    exponent = builder.shl(builder.bitcast(rounded, INT32_VECTOR), INT32_VECTOR(_MANTISSA_BITS))
    bits = builder.add(builder.bitcast(mantissa, INT32_VECTOR), exponent)
    return builder.bitcast(bits, FLOAT32_VECTOR)


@intrinsic
def exp2(_: Any, vector: Any) -> Any:
    """Return 2 ** x for x < 127. The result is exactly 0 for x <= -127."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = _emit_maximum(builder, FLOAT32_VECTOR(float(-_EXPONENT_BIAS)), args[0])
        rounded = _emit_round(builder, x)
        mantissa = _emit_fraction_exp2(builder, x, rounded, FLOAT32_EXP2_TERMS)
        return builder.fmul(mantissa, _emit_integer_exp2(builder, rounded))

    return float_vector(float_vector), emit


@intrinsic
def exp2_integer(_: Any, vector: Any) -> Any:
    """Return `exp2` of a vector whose values are integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = _emit_maximum(builder, FLOAT32_VECTOR(float(-_EXPONENT_BIAS)), args[0])
        return _emit_integer_exp2(builder, _emit_round(builder, x))

    return float_vector(float_vector), emit


@intrinsic
def normalize_mantissa(_: Any, scaled: Any) -> Any:
    """Rescale a tuple (mantissa, exponent), so that sqrt(1/2) <= mantissa < sqrt(2).

    The value, mantissa * 2 ** exponent, stays the same.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.extract_value(args[0], 0), INT32_VECTOR)
        exponent = builder.extract_value(args[0], 1)
        shift = INT32_VECTOR(_MANTISSA_BITS)
        excess = builder.ashr(builder.sub(bits, INT32_VECTOR(_SQRT_HALF_BITS)), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(excess, shift)), FLOAT32_VECTOR)
        exponent = builder.fadd(exponent, builder.sitofp(excess, FLOAT32_VECTOR))
        return context.make_tuple(builder, scaled, [mantissa, exponent])

    return scaled(scaled), emit


@intrinsic
def log2(_: Any, scaled: Any) -> Any:
    """Return log2 of a result of `normalize_mantissa`, within 2e-7 beyond rounding.

    With t = (mantissa - 1) / (mantissa + 1), ln(mantissa) = 2 * (t + t**3 / 3 + t**5 / 5 + ...).
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mantissa = builder.extract_value(args[0], 0)
        exponent = builder.extract_value(args[0], 1)
        one = FLOAT32_VECTOR(1.0)
        t = builder.fdiv(builder.fsub(mantissa, one), builder.fadd(mantissa, one))
        coefficients = [2 / k / math.log(2) for k in (1, 3, 5, 7)]
        series = _emit_polynomial(builder, coefficients, builder.fmul(t, t))
        return emit_fma(builder, series, t, exponent)

    return float_vector(scaled), emit
