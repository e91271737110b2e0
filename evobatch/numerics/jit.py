"""The decorators that compile every kernel with numba.

Import a kernel's callees at the top of its file, because the cache key follows only those imports.
"""

import pickle
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, wraps
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile, UserProvidedCacheLocator
from numba.core.runtime import rtsys
from numba.core.typing.templates import infer_global

from evobatch.numerics.compiler_pipeline import CalleeDispatcher, EntryPointCompiler
from evobatch.numerics.kernel_cache import CHECK_KERNELS, get_kernel_cache_directory
from evobatch.numerics.locks import acquire_file_lock

_COMMON_OPTIONS: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy"}


class KernelCacheLocator(UserProvidedCacheLocator):
    """Locates the cached machine code of `function`, whose source file is `path`.

    The location depends on the source and not on its path, so that a cluster compiles each kernel once.
    """

    def __init__(self, function: Callable[..., Any], path: str) -> None:
        super().__init__(function, path)
        self._directory = str(get_kernel_cache_directory(function.__module__))

    def get_cache_path(self) -> str:
        """Return the directory that holds the function's machine code."""
        return self._directory

    @classmethod
    def from_function(cls, function: Callable[..., Any], path: str) -> KernelCacheLocator:
        """Return the locator for `function`, whose source file is `path`."""
        return cls(function, path)


class _VerifiedCacheFile(IndexDataCacheFile):
    """numba's cache files, with a checksum. A damaged entry counts as missing, and is written again."""

    def save(self, key: Any, data: Any) -> None:
        """Store the compiled `data` under numba's cache `key`."""
        # zlib adds a checksum. The key guards against an index that was saved without its entry.
        super().save(key, zlib.compress(self._dump((key, data)), level=0))

    def load(self, key: Any) -> Any:
        """Return the compiled data stored under `key`, or None if it is missing or damaged."""
        with suppress(Exception):  # unpickling damaged bytes can raise anything
            stored_key, data = pickle.loads(zlib.decompress(super().load(key)))
            return data if stored_key == key else None
        return None

    def _load_index(self) -> Any:
        """Return the file name of each cache key, or an empty mapping if the index is damaged."""
        with suppress(Exception):
            return super()._load_index()
        return {}


class _SharedCache(FunctionCache):
    """The cache of the Python `function`, which many processes share, and which may be full or read-only."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _VerifiedCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached `CompileResult` for the signature `sig` and `target_context`, or None."""
        # numba would first import all that it can compile, for 0.2 s. Compiled code needs only its runtime.
        rtsys.initialize(target_context)
        with suppress(OSError):
            return self._load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        """Store the `CompileResult` `data` for the signature `sig`, if the cache can be written."""
        # Unlocked, two signatures could get one file name. A full or read-only cache costs only time.
        with suppress(OSError), acquire_file_lock(Path(self.cache_path, "save.lock"), blocking=True):
            super().save_overload(sig, data)


@dataclass(frozen=True)
class KernelDecorator:
    """A decorator that compiles a function with numba, and caches its machine code.

    Parameters
    ----------
    options
        Options of `numba.njit`, such as `fastmath`.
    uses_pipeline
        Whether to compile through `compiler_pipeline`, which is about five times as fast as numba's own.
    """

    options: Mapping[str, Any]
    uses_pipeline: bool = False

    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function:
        """Return the kernel for `function`, which Python and other kernels can call."""
        if CHECK_KERNELS:
            return _compile_cached(function, boundscheck=True, fastmath=self.options.get("fastmath", False))
        if self.uses_pipeline:
            # Without these defaults, a callee would inherit its caller's options.
            return _compile_in_pipeline(function, {"forceinline": False, "fastmath": False, **self.options})
        return _compile_cached(function, **self.options)

    def add_fastmath(self, flags: set[str]) -> KernelDecorator:
        """Return this decorator with LLVM's fast-math `flags`, such as `REORDER_SUMS`."""
        return replace(self, options={**self.options, "fastmath": flags})


def _compile_cached[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Return `numba.njit(**options)(function)`, with its machine code in evobatch's kernel cache."""
    config: Any = numba.config
    # numba reads this at decoration, and the kernels of a calling program must keep their own setting.
    previous_locators = config.CACHE_LOCATOR_CLASSES
    config.CACHE_LOCATOR_CLASSES = f"{__name__}.{KernelCacheLocator.__name__}"
    try:
        dispatcher: Any = numba.njit(**_COMMON_OPTIONS, **options)(function)
        if get_kernel_cache_directory(function.__module__):
            dispatcher._cache = _SharedCache(function)
        return cast(Function, dispatcher)
    finally:
        config.CACHE_LOCATOR_CLASSES = previous_locators


def _compile_in_pipeline[Function: Callable[..., Any]](
    function: Function, options: dict[str, Any]
) -> Function:
    """Return a kernel for `function` with the `njit` `options`, which both Python and kernels can call."""

    @cache
    def get_entry_point() -> Function:
        """Return the dispatcher for calls from Python, which is made on first use."""
        return _compile_cached(function, **options, pipeline_class=EntryPointCompiler)

    @wraps(function)
    def call_entry_point(*arguments: Any) -> Any:
        """Call the kernel with `arguments`, and return its result."""
        return get_entry_point()(*arguments)

    # numba's type refers to the dispatcher only weakly, so the wrapper keeps it alive.
    call_entry_point.callee = callee = CalleeDispatcher(function, _COMMON_OPTIONS | options)  # type: ignore[attr-defined]
    infer_global(call_entry_point, numba.types.Dispatcher(callee))
    return cast(Function, call_entry_point)


# Fast-math flags that change only rounding. The second lets LLVM vectorise a sum.
FUSE_MULTIPLY_ADD = {"contract"}
REORDER_SUMS = {"reassoc", "contract"}

jit_kernel = KernelDecorator({})
# LLVM inlines these into their callers, which costs far less compile time than numba's own inlining.
jit_kernel_inline = KernelDecorator({"forceinline": True})
# In the remaining kernels, loops are vectorised only under fast-math flags, and an array index may be
# negative only if it is a constant, as in `row[-1]`.
jit_alloc = KernelDecorator({"_nrt": True}, uses_pipeline=True)
# These cannot allocate or return arrays, and in exchange count no references to them.
jit_no_alloc = KernelDecorator({"_nrt": False}, uses_pipeline=True)
jit_inline = KernelDecorator({"_nrt": False, "forceinline": True}, uses_pipeline=True)
jit_vectorised = jit_no_alloc.add_fastmath(REORDER_SUMS)
