"""The product of two matrices inside a kernel, by a direct call of BLAS."""

from typing import Any

from numba import types

from evobatch.numerics.jit import jit_vectorised

# The routine behind Numba's `np.dot`. A direct call compiles in a fraction of the time, and can accumulate
# into its output.
_gemm: Any = types.ExternalFunction(
    "numba_xxgemm",
    types.intc(
        *[types.char] * 3, *[types.intp] * 3, types.voidptr, types.voidptr, types.intp,
        types.voidptr, types.intp, types.voidptr, types.voidptr, types.intp,
    ),
)  # fmt: skip
_BLAS_FLOAT32, _BLAS_FLOAT64, _BLAS_NO_TRANSPOSE, _BLAS_TRANSPOSE = map(ord, "sdnt")


@jit_vectorised
def multiply_matrices(
    left: Any, transpose_left: int, right: Any, transpose_right: int, beta: int, output: Any, constants: Any
) -> None:
    """Set `output` to `beta * output + left @ right`, where `beta` is 0 (overwrite) or 1 (accumulate).

    The three matrices are C-contiguous and have one floating-point dtype. `left` or `right` is transposed
    first if `transpose_left` or `transpose_right` is 1. The vector `constants` starts with 0 and 1 in that
    dtype.
    """
    # BLAS is column-major, so it reads every array as its transpose.
    _gemm(
        _BLAS_FLOAT32 if output.itemsize == 4 else _BLAS_FLOAT64,
        _BLAS_TRANSPOSE if transpose_right else _BLAS_NO_TRANSPOSE,
        _BLAS_TRANSPOSE if transpose_left else _BLAS_NO_TRANSPOSE,
        output.shape[1], output.shape[0], left.shape[0] if transpose_left else left.shape[1],
        constants[1:].ctypes, right.ctypes, right.shape[1], left.ctypes, left.shape[1],
        constants[beta:].ctypes, output.ctypes, output.shape[1],
    )  # fmt: skip
