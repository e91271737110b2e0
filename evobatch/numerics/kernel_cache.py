"""The on-disk cache of compiled kernels, keyed so that it never serves stale code."""

import ast
import hashlib
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from itertools import product
from pathlib import Path

from platformdirs import user_cache_path

from evobatch.numerics.locks import acquire_file_lock

PACKAGE_PARENT = Path(__file__).parents[2]
# Compile every kernel with plain `numba.njit` and bounds checks, in the SIMD helpers too.
CHECK_KERNELS = os.environ.get("EVOBATCH_CHECK_KERNELS") == "1"


def get_cache_root() -> Path:
    """Return the root directory of the cache: `EVOBATCH_CACHE`, or else the user's cache directory."""
    return Path(os.environ.get("EVOBATCH_CACHE") or user_cache_path("evobatch"))


@cache
def get_kernel_cache_directory(module: str) -> Path | None:
    """Create and return the cache directory for the kernels of `module`, or None if that fails.

    `module` is a dotted name. numba notices edits only to a kernel's own file, yet it compiles in callees and
    constants from other files. So the directory is named by a hash of every source that `module` imports.
    """
    digest = hashlib.sha256(f"{_describe_toolchain()} {CHECK_KERNELS}".encode())
    for name in sorted(_find_reachable_modules(module)):
        digest.update(name.encode() + _read_source(name))
    directory = get_cache_root() / "kernels" / digest.hexdigest()[:24]
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        return directory
    return None


def warm_kernel_cache(warm_ups: Sequence[Callable[[], None]]) -> None:
    """Call each of `warm_ups`, functions that compile kernels, unless it has run for this kind of CPU.

    Concurrent processes divide the functions among them, and then wait for each other.
    """
    for blocking, warm_up in product((False, True), warm_ups):
        # Where the cache cannot be written, each process compiles what it needs as it goes.
        with suppress(OSError):
            if marker := _find_missing_marker(warm_up):
                with acquire_file_lock(marker.with_suffix(".lock"), blocking=blocking):
                    if not marker.exists():
                        warm_up()
                        marker.touch()


def select_pending_warm_ups(warm_ups: Sequence[Callable[[], None]]) -> list[Callable[[], None]]:
    """Return those of the kernel-compiling functions `warm_ups` that have not run for this kind of CPU.

    A function whose cache directory cannot be written is omitted, since its kernels could not be stored.
    """
    return list(filter(_find_missing_marker, warm_ups))


def _find_missing_marker(warm_up: Callable[[], None]) -> Path | None:
    """Return the file that will mark `warm_up` as done, or None if it exists or cannot be written.

    `warm_up` is a function that compiles kernels. The marker is specific to this kind of CPU.
    """
    directory = get_kernel_cache_directory(warm_up.__module__)
    if directory is None or not os.access(directory, os.W_OK):
        return None
    marker = directory / f"{warm_up.__name__}.{_hash_processor()}.done"
    return None if marker.exists() else marker


def _hash_processor() -> str:
    """Return a digest of the CPU type. numba keys its code by it too, so a cluster can share one cache."""
    from numba.core.registry import cpu_target  # deferred, because Ray's broker needs no numba

    return hashlib.sha256(repr(cpu_target.target_context.codegen().magic_tuple()).encode()).hexdigest()[:12]


@cache
def _describe_toolchain() -> str:
    """Return the versions of Python and of the libraries that decide the machine code, as one string."""
    return " ".join([sys.version, *(version(name) for name in ("numba", "llvmlite", "numpy", "scipy"))])


def _find_reachable_modules(module: str) -> set[str]:
    """Return the dotted names of `module` and of all evobatch modules that it imports, even indirectly."""
    reached, pending = {module}, [module]
    while pending:
        new_modules = _find_imported_modules(pending.pop()) - reached
        reached |= new_modules
        pending.extend(new_modules)
    return reached


@cache
def _find_imported_modules(module: str) -> frozenset[str]:
    """Return the dotted names of the evobatch modules that `module` imports at its top level."""
    names: set[str] = set()
    for node in ast.parse(_read_source(module)).body:
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.update([node.module], (f"{node.module}.{alias.name}" for alias in node.names))
    return frozenset(name for name in names if name.split(".")[0] == "evobatch" and _read_source(name))


@cache
def _read_source(module: str) -> bytes:
    """Return the source of the module with the dotted name `module`, or no bytes if there is none."""
    stem = PACKAGE_PARENT.joinpath(*module.split("."))
    for path in (stem.with_suffix(".py"), stem / "__init__.py"):
        if path.is_file():
            return path.read_bytes()
    return b""
