"""Two hints to LLVM that numba does not offer. Each saves much of the cost of a walk's generation."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import extending, types
from numba.core import cgutils

from evobatch.numerics.arrays import Float64Array
from evobatch.numerics.jit import jit_kernel
from evobatch.numerics.kernel_cache import CHECK_KERNELS

STACK_FLOAT_COUNT = 4
# numba supplies the first argument, which its own type hints do not know.
intrinsic = cast(Callable[[Callable[[Any], Any]], Callable[[], Any]], extending.intrinsic)


@intrinsic
def _allocate_on_stack(_context: Any) -> Any:
    """Return a pointer to STACK_FLOAT_COUNT floats that alias nothing, and so can stay in registers.

    numba supplies `_context`; kernels call this without arguments.
    """

    def emit(context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        """Emit the stack allocation with numba's `context` and IR `builder`, and return its pointer."""
        return cgutils.alloca_once(builder, context.get_data_type(types.float64), size=STACK_FLOAT_COUNT)

    return types.CPointer(types.float64)(), emit


@jit_kernel
def _allocate_on_heap() -> Float64Array:
    """Return an array of STACK_FLOAT_COUNT floats. Unlike a pointer, it has bounds that can be checked."""
    return np.empty(STACK_FLOAT_COUNT)


allocate_stack_floats = _allocate_on_heap if CHECK_KERNELS else _allocate_on_stack


@intrinsic
def mark_function_cold(_context: Any) -> Any:
    """Prevent inlining of the calling kernel, so that its callers save registers only when they call it.

    numba supplies `_context`; kernels call this without arguments, and get None.
    """

    def emit(context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        """Set the attributes on the function of the IR `builder`, and return the void value of `context`."""
        builder.function.attributes.add("noinline")
        builder.function.attributes.add("cold")
        return context.get_dummy_value()

    return types.none(), emit
