"""Limit BLAS to one thread while lepcvx computes.

The matrix blocks are small. On them, the thread pools of NumPy and SciPy contend with each other and with any
other busy process, which makes a solve several times slower.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

_limit_lock = Lock()


@cache
def _get_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (A controller detects only the libraries loaded before it.)

    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Set the limit unless another caller holds it. It is process-wide, so only its setter restores it."""
    if not _limit_lock.acquire(blocking=False):
        yield
        return
    try:
        with _get_controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _limit_lock.release()
