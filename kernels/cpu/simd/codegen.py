"""What all the intrinsics need to emit LLVM IR.

A numba `@intrinsic` runs at compile time. It receives the types of its arguments, and returns a
signature and a function `emit(context, builder, signature, args)`, where `args` are the IR values.
"""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

FLOAT32 = ir.FloatType()
INT8 = ir.IntType(8)
INT16 = ir.IntType(16)
INT32 = ir.IntType(32)


def emit_call(builder: Any, name: str, result_type: ir.Type, *args: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`."""
    signature = ir.FunctionType(result_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def unpack_array(context: Any, builder: Any, signature: Any, args: Any, position: int) -> Any:
    """Return the array argument `args[position]` as a structure with `data` and `shape`."""
    return context.make_array(signature.args[position])(context, builder, args[position])


def emit_address(builder: Any, data: Any, index: Any, pointee_type: ir.Type) -> Any:
    """Emit the address of `data[index]`, as a pointer to `pointee_type`."""
    return builder.bitcast(builder.gep(data, [index]), pointee_type.as_pointer())


def emit_broadcast(builder: Any, scalar: Any, lane_count: int) -> Any:
    """Emit a vector with `scalar` in every lane."""
    undefined = ir.VectorType(scalar.type, lane_count)(ir.Undefined)
    vector = builder.insert_element(undefined, scalar, INT32(0))
    return builder.shuffle_vector(vector, undefined, ir.VectorType(INT32, lane_count)(0))


def emit_shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """Emit a vector of the given `lanes` of the concatenation of `first` and `second`."""
    indices = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(indices))(indices))
