"""The limit on the threads of BLAS."""

from contextlib import AbstractContextManager
from functools import cache

import scipy.linalg.cython_blas  # noqa: F401  (the kernels' BLAS must be loaded before it can be limited)
from threadpoolctl import ThreadpoolController


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    """Return this process's cached controller of the BLAS thread pools."""
    return ThreadpoolController()


def limit_blas_threads() -> AbstractContextManager[object]:
    """Limit BLAS to one thread, and return a context manager that restores the previous limit on exit.

    Matrices this small gain nothing from threads, and are much slower with them when the cores are busy.
    """
    limit: AbstractContextManager[object] = _get_threadpool_controller().limit(limits=1, user_api="blas")
    return limit
