"""The settings of NumPy and BLAS under which networks run. The caller gets its own back, however uses overlap."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from threadpoolctl import threadpool_limits

# BLAS has one setting for the process. A second thread would take the first one's limit for the caller's, and put
# that back last, so only one thread at a time may change it.
_may_limit_blas = threading.Lock()


class _Uses(threading.local):
    """One thread's. Generators end theirs in any order, so each change starts again from the caller's settings."""

    def __init__(self) -> None:
        self.blas_threads: list[int] = []
        self.applied = ExitStack()


_uses = _Uses()


def _apply() -> None:
    _uses.applied.close()
    if not _uses.blas_threads:
        return
    _uses.applied.enter_context(np.errstate(all="ignore"))  # overflow shows in the objective, which is checked
    if _may_limit_blas.acquire(blocking=False):
        _uses.applied.callback(_may_limit_blas.release)
        _uses.applied.enter_context(threadpool_limits(_uses.blas_threads[-1], "blas"))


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
