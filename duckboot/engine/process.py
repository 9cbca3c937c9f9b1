"""Readies the process for NumPy's work beside DuckDB."""

import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_working = 0
_controller = cache(ThreadpoolController)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """DuckDB has a thread on every core, and BLAS's own would wait on them, making a dot product 100 times slower.

    The setting is the whole process's, so the first thread in makes it and the last one out undoes it.
    """
    global _working
    with _lock:
        _working += 1
        if _working == 1:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            _working -= 1
            if not _working:
                _limit.close()


@cache
def reuse_freed_memory() -> None:
    """Spares the page faults that would take a third of a job's time.

    glibc hands freed memory back to the system, unless it has seen a larger block freed (M_MMAP_THRESHOLD in mallopt).
    This block is never touched, so it costs nothing there or elsewhere.
    """
    np.empty(30 << 20, np.uint8)


@cache
def workers() -> ThreadPoolExecutor:
    """Threads that calls share, since a new one is slow to start and to warm. It grows only when all are busy."""
    return ThreadPoolExecutor(sys.maxsize, "duckboot")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=workers.cache_clear)  # a child has none of its parent's threads
