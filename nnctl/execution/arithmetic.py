"""The settings of NumPy and BLAS under which networks run. The caller gets its own back, however uses overlap."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

import numpy as np
from threadpoolctl import ThreadpoolController

# BLAS has one setting for the process. A second thread would take the first one's limit for the caller's, and put
# that back last, so only one thread at a time may change it.
_may_limit_blas = threading.Lock()


class _Uses(threading.local):
    """One thread's. Generators end theirs in any order, so each change starts again from the caller's settings."""

    def __init__(self) -> None:
        self.blas_threads: list[int] = []
        self.applied = ExitStack()


_uses = _Uses()


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Finding the loaded libraries takes longer than predicting for a row, and only an import can load another."""
    return ThreadpoolController()


def _apply() -> None:
    _uses.applied.close()
    if not _uses.blas_threads:
        return
    _uses.applied.enter_context(np.errstate(all="ignore"))  # overflow shows in the objective, which is checked
    if _may_limit_blas.acquire(blocking=False):
        _uses.applied.callback(_may_limit_blas.release)
        pools = _thread_pools(len(sys.modules))
        _uses.applied.enter_context(pools.limit(limits=_uses.blas_threads[-1], user_api="blas"))


@contextmanager
def arithmetic_settings(blas_threads: int) -> Iterator[None]:
    own = _uses.blas_threads
    own.append(blas_threads)
    try:
        _apply()
        yield
    finally:
        own.remove(blas_threads)
        _apply()
