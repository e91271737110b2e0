"""Explicit SIMD operations for kernels whose loops are too short or irregular for LLVM to vectorise.

A vector holds SIMD_WIDTH float64 values, and exists only inside a kernel. A scalar operand is broadcast.
A block is a vector of BLOCK_WIDTH values in the dtype of its array, which LLVM keeps in several registers.
Loads and stores check bounds only under `CHECK_KERNELS`, so an array needs SIMD_WIDTH - 1 elements of
padding after the last one that matters. numba supplies each operation's `_context`; kernels do not pass it.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from evobatch.numerics.arrays import Float64Array
from evobatch.numerics.kernel_cache import CHECK_KERNELS

SIMD_WIDTH, BLOCK_WIDTH = 4, 32
CACHE_LINE_BYTES = 64

_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), SIMD_WIDTH)
# Terms of the Taylor series of 2^x that reach each precision for |x| <= 1/2, by the width in bits.
_SERIES_TERM_COUNTS = {32: 7, 64: 13}

# numba supplies the typing context, a first argument that its own type hints do not know.
_intrinsic = cast(Callable[[Callable[..., Any]], Callable[..., Any]], extending.intrinsic)


class _VectorType(types.Type):
    """numba's type for a SIMD vector of `width` values of the numba type `dtype`."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"simd_vector({dtype}, {width})")


_VECTOR = _VectorType(types.float64, SIMD_WIDTH)
extending.register_model(_VectorType)(
    lambda manager, vector_type: extending.models.PrimitiveModel(
        manager,
        vector_type,
        ir.VectorType(manager.lookup(vector_type.dtype).get_value_type(), vector_type.width),
    )
)


def allocate_aligned(shape: tuple[int, ...], dtype: Any) -> Any:
    """Return an uninitialised array of `shape` and `dtype` that starts on a cache line.

    A load across two cache lines costs double.
    """
    buffer = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % CACHE_LINE_BYTES)


def allocate_aligned_zeros(*shape: int) -> Float64Array:
    """Return float64 zeros of `shape` that start on a cache line."""
    buffer = np.zeros(math.prod(shape) + CACHE_LINE_BYTES // 8)
    return np.ndarray(shape, np.float64, buffer, -buffer.ctypes.data % CACHE_LINE_BYTES)


def _broadcast(builder: Any, value: Any, vector_type: Any) -> Any:
    """Emit with `builder` a vector of the LLVM `vector_type` that repeats the LLVM scalar `value`.

    A `value` that is a vector is returned as it is.
    """
    if value.type == vector_type:
        return value
    first = builder.insert_element(vector_type(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, vector_type.count)(None))


def _emit_multiply_add(builder: Any, *operands: Any) -> Any:
    """Emit with `builder` a·b + c of the three LLVM `operands`, as vectors if any of them is one."""
    if vector_types := [operand.type for operand in operands if isinstance(operand.type, ir.VectorType)]:
        operands = tuple(_broadcast(builder, operand, vector_types[0]) for operand in operands)
        suffix = f"v{vector_types[0].count}{vector_types[0].element.intrinsic_name}"
    else:
        suffix = operands[0].type.intrinsic_name
    signature = ir.FunctionType(operands[0].type, [operands[0].type] * 3)
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.fmuladd.{suffix}")
    return builder.call(function, operands)


def _emit_address(
    context: Any, builder: Any, vector_type: Any, array_type: Any, array: Any, start: Any
) -> Any:
    """Emit a pointer to the vector that begins at the index `start` of `array`, and return it.

    Both are LLVM values. `vector_type` and `array_type` are the numba types of the vector and the array, and
    `context` and `builder` are numba's target context and IR builder.
    """
    indices = cgutils.unpack_tuple(builder, start) if array_type.ndim > 1 else [start]
    array = context.make_array(array_type)(context, builder, array)
    pointer = cgutils.get_item_pointer(
        context, builder, array_type, array, indices, boundscheck=CHECK_KERNELS
    )
    if CHECK_KERNELS:
        last_index = builder.add(indices[-1], indices[-1].type(vector_type.width - 1))
        cgutils.do_boundscheck(context, builder, last_index, cgutils.unpack_tuple(builder, array.shape)[-1])
    return builder.bitcast(pointer, context.get_value_type(vector_type).as_pointer())


def _get_index_type(array_type: Any) -> Any:
    """Return the numba type of an index into an array of `array_type`: an integer, or a tuple of them."""
    return types.UniTuple(types.intp, array_type.ndim) if array_type.ndim > 1 else types.intp


@_intrinsic
def multiply_add(_context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a`·`b` + `c` for scalars or SIMD vectors, fused where the processor can.

    The result is a vector if any operand is one. numba supplies `_context`; kernels do not pass it.
    """
    result_type = next((operand for operand in (a, b, c) if isinstance(operand, _VectorType)), types.float64)
    scalar_type = getattr(result_type, "dtype", result_type)
    operand_types = [result_type if operand == result_type else scalar_type for operand in (a, b, c)]

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        """Emit the multiply-add of the LLVM values `arguments`, with the IR `builder`."""
        return _emit_multiply_add(builder, *arguments)

    return result_type(*operand_types), emit


@_intrinsic
def make_zero_vector(_context: Any) -> Any:
    """Return a SIMD vector of SIMD_WIDTH float64 zeros. numba supplies `_context`; kernels do not pass it."""
    return _VECTOR(), lambda *_: _LLVM_VECTOR(None)


def _define_load(vector_type: _VectorType, array_type: Any) -> Any:
    """Return numba's signature and code generator for loading a `vector_type` from an `array_type`."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        """Emit the load from the array and index in `arguments`, with the IR `builder`."""
        address = _emit_address(context, builder, vector_type, array_type, *arguments)
        return builder.load(address, align=vector_type.dtype.bitwidth // 8)

    return vector_type(array_type, _get_index_type(array_type)), emit


@_intrinsic
def load_vector(_context: Any, array: Any, start: Any) -> Any:
    """Return SIMD_WIDTH consecutive elements of the float64 `array` as a vector.

    `start` is the first element's index, a tuple if the array has several axes. numba supplies `_context`.
    """
    return _define_load(_VECTOR, array)


@_intrinsic
def load_block(_context: Any, array: Any, start: Any) -> Any:
    """Return BLOCK_WIDTH consecutive elements of the float32 or float64 `array` as a vector.

    `start` is the first element's index, a tuple if the array has several axes. numba supplies `_context`.
    """
    return _define_load(_VectorType(array.dtype, BLOCK_WIDTH), array)


@_intrinsic
def store_vector(_context: Any, array: Any, start: Any, vector: Any) -> Any:
    """Write the SIMD `vector` into consecutive elements of `array`, which has its dtype, and return nothing.

    `start` is the first element's index, a tuple if the array has several axes. numba supplies `_context`.
    """

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        """Emit the store of the array, index and vector in `arguments`, with the IR `builder`."""
        address = _emit_address(context, builder, vector, array, *arguments[:2])
        builder.store(arguments[2], address, align=vector.dtype.bitwidth // 8)
        return context.get_dummy_value()

    return types.none(array, _get_index_type(array), vector), emit


@_intrinsic
def sum_vector(_context: Any, vector: Any) -> Any:
    """Return the sum of the elements of the SIMD `vector`, as a float64. numba supplies `_context`."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        """Emit the sum of the one vector in `arguments`, with the IR `builder`."""
        total = arguments[0]
        while (half_width := total.type.count // 2) > 0:
            mask_type = ir.VectorType(cgutils.int32_t, half_width)
            masks = (mask_type(list(range(start, start + half_width))) for start in (0, half_width))
            total = builder.fadd(*[builder.shuffle_vector(total, total, mask) for mask in masks])
        return builder.extract_element(total, cgutils.int32_t(0))

    return vector.dtype(vector), emit


@_intrinsic
def compute_exp2(_context: Any, exponent: Any) -> Any:
    """Return 2^`exponent`, to a few roundings, for a vector or a float32 scalar.

    The result has the type of `exponent`, and numba supplies `_context`. A subnormal result becomes 0, and an
    overflow becomes the largest power of two. Unlike numba's `exp`, this is not a call, so LLVM can vectorise
    a loop around it.
    """
    if exponent not in (_VECTOR, types.float32):
        return None
    limits = np.finfo(np.float64 if exponent == _VECTOR else np.float32)
    bias, integer_type = limits.maxexp - 1, ir.IntType(limits.bits)
    if exponent == _VECTOR:
        integer_type = ir.VectorType(integer_type, SIMD_WIDTH)

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        """Emit 2^x for the one LLVM value x in `arguments`, with the IR `builder`."""
        power, float_type = arguments[0], arguments[0].type
        underflows = builder.fcmp_unordered("<", power, float_type(float(limits.minexp)))
        max_power = float_type(float(bias))
        power = builder.select(builder.fcmp_ordered("<", power, max_power), power, max_power)
        # Adding this leaves the nearest integer, as a biased exponent, in the low bits.
        rounding_offset = float_type(1.5 * 2.0**limits.nmant + bias)
        rounded = builder.fadd(power, rounding_offset)
        fraction = builder.fsub(power, builder.fsub(rounded, rounding_offset))
        orders = range(_SERIES_TERM_COUNTS[limits.bits])
        terms = [float_type(math.log(2.0) ** order / math.factorial(order)) for order in orders]
        # Estrin's scheme has shorter chains of dependent operations than Horner's.
        while len(terms) > 1:
            pairs = [terms[start : start + 2] for start in range(0, len(terms), 2)]
            terms = [
                _emit_multiply_add(builder, fraction, pair[1], pair[0]) if pair[1:] else pair[0]
                for pair in pairs
            ]
            fraction = builder.fmul(fraction, fraction)
        scale_bits = builder.shl(builder.bitcast(rounded, integer_type), integer_type(int(limits.nmant)))
        result = builder.fmul(terms[0], builder.bitcast(scale_bits, float_type))
        return builder.select(underflows, float_type(0.0), result)

    return exponent(exponent), emit


def _register_operator(operation: Any, instruction: str) -> None:
    """Make `operation` emit the LLVM `instruction` for a vector and a vector or scalar of its dtype."""

    @extending.type_callable(operation)
    def infer_result_type(_context: Any) -> Any:
        """Return a function from the two operand types to the result type, or None if they do not fit."""
        return lambda left, right: (
            left if isinstance(left, _VectorType) and right in (left, left.dtype) else None
        )

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        """Emit `instruction` on the two LLVM values `arguments`, with the IR `builder`."""
        return getattr(builder, instruction)(
            arguments[0], _broadcast(builder, arguments[1], arguments[0].type)
        )

    for right_type in (_VectorType, types.Float):
        extending.lower_builtin(operation, _VectorType, right_type)(emit)


_register_operator(operator.add, "fadd")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")
