"""The host's cores. XLA and Pillow release the interpreter lock, so threads can use them all."""

import concurrent.futures
import concurrent.futures.process  # joblib needs it, and it cannot load once the main thread ends.
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

# Up to this order, LAPACK gains less from threads than their spinning costs.
LARGEST_SERIAL = 1024


class _Job(threading.local):
    """What a thread knows of the maps that it is working for."""

    abandoned: tuple[threading.Event, ...] = ()  # one for each map, from the outermost
    cores: int | None = None  # its share of the cores


_job = _Job()


@functools.cache
def cores() -> int:
    """Returns the number of cores that this process may use, within a container's quota."""
    import joblib

    return joblib.cpu_count()


@functools.cache
def _pool(process: int) -> concurrent.futures.ThreadPoolExecutor:
    del process  # A forked child has none of its parent's threads, and needs its own pool.
    return concurrent.futures.ThreadPoolExecutor(cores(), thread_name_prefix="jaxface")


@functools.cache
def _thread_pools(has_scipy: bool) -> Any:
    del has_scipy  # SciPy has a BLAS of its own, which can be found only once it is loaded.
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
                pools = _thread_pools("scipy.linalg" in sys.modules)
                self._stack.enter_context(pools.limit(limits=1, user_api="blas"))
            self._inside += 1

    def __exit__(self, *error: Any) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._stack.close()


_SERIAL_BLAS = _SerialBlas()


def serial_blas(wanted: bool = True) -> contextlib.AbstractContextManager[None]:
    """Limits each BLAS that is loaded. JAX's LAPACK is SciPy's, so import `scipy.linalg` first."""
    return _SERIAL_BLAS if wanted else contextlib.nullcontext()


def stop_if_abandoned() -> None:
    """Ends a long job early if its map has failed or been interrupted."""
    if any(event.is_set() for event in _job.abandoned):
        raise concurrent.futures.CancelledError


def workers() -> int:
    """Returns how many threads `map_in_threads` could use here. The jobs of a map share cores."""
    return _job.cores or cores()


def running(jobs: int, bytes_each: int, budget: int) -> int:
    """Returns how many of these jobs can run at once, on the cores and within the budget."""
    return max(min(jobs, workers(), budget // max(bytes_each, 1)), 1)


def map_in_threads[T](
    function: Callable[[Any], T], items: Sequence[Any], most: int | None = None
) -> list[T]:
    """Maps over items on all cores, or on `most` of them.

    An error or Ctrl-C drops the items that have not begun.
    """
    results: list[Any] = [None] * len(items)
    pending = iter(range(len(items)))

    def work() -> None:
        for i in pending:
            stop_if_abandoned()
            results[i] = function(items[i])

    if len(items) < 2 or (together := min(workers(), len(items), most or len(items))) < 2:
        work()
        return results
    abandoned, errors = threading.Event(), []
    inside = (*_job.abandoned, abandoned), workers() // together

    def work_together() -> None:
        outside = _job.abandoned, _job.cores
        _job.abandoned, _job.cores = inside
        try:
            work()
        except Exception as error:
            errors.append(error)
            abandoned.set()
        finally:
            _job.abandoned, _job.cores = outside

    try:
        helpers: list[concurrent.futures.Future[None]] = []
        # Once the main thread has ended, a pool takes no more work, and this thread does it all.
        with contextlib.suppress(RuntimeError):
            helpers.extend(_pool(os.getpid()).submit(work_together) for _ in range(together - 1))
        work_together()  # Waking a thread takes as long as a small job, so this one works too.
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    finally:
        abandoned.set()
    if errors:
        raise errors[0]
    return results
