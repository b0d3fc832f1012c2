"""The host's cores. XLA and Pillow release the interpreter lock, so threads can use them all."""

import concurrent.futures
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

# Up to this order, LAPACK gains less from threads than their spinning costs.
LARGEST_SERIAL = 1024


class _Job(threading.local):
    abandoned: threading.Event | None = None


_job = _Job()


def cores() -> int:
    """Returns the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool(process: int) -> concurrent.futures.ThreadPoolExecutor:
    del process  # A forked child has none of its parent's threads, and needs its own pool.
    return concurrent.futures.ThreadPoolExecutor(cores(), thread_name_prefix="jaxface")


@functools.cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  (JAX's LAPACK is SciPy's, and must be loaded to be found.)
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


class _SerialBlas:
    """A context in which BLAS uses one thread. Its others spin after each call, and slow ours.

    The limit is the whole process's, so it is set by the first to enter and lifted by the last.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._stack = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._stack.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._inside += 1

    def __exit__(self, *error: Any) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._stack.close()


_SERIAL_BLAS = _SerialBlas()


def serial_blas(wanted: bool = True) -> contextlib.AbstractContextManager[None]:
    return _SERIAL_BLAS if wanted else contextlib.nullcontext()


def stop_if_abandoned() -> None:
    """Ends a long job early if its map has failed or been interrupted."""
    if _job.abandoned is not None and _job.abandoned.is_set():
        raise concurrent.futures.CancelledError


def workers() -> int:
    """Returns how many threads `map_in_threads` would use here: one, inside another map."""
    return cores() if _job.abandoned is None else 1


def map_in_threads(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """Maps over items on all cores. An error or Ctrl-C drops the items that have not begun."""
    results: list[Any] = [None] * len(items)
    pending = iter(range(len(items)))

    def work() -> None:
        for i in pending:
            stop_if_abandoned()
            results[i] = function(items[i])

    if (others := min(workers(), len(items)) - 1) < 1:
        work()
        return results
    abandoned, errors = threading.Event(), []

    def work_together() -> None:
        _job.abandoned = abandoned
        try:
            work()
        except Exception as error:
            errors.append(error)
            abandoned.set()
        finally:
            _job.abandoned = None

    try:
        helpers = [_pool(os.getpid()).submit(work_together) for _ in range(others)]
        work_together()  # Waking a thread takes as long as a small job, so this one works too.
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    finally:
        abandoned.set()
    if errors:
        raise errors[0]
    return results
