"""The host's cores. XLA and Pillow release the interpreter lock, so threads can use them all."""

import concurrent.futures
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def cores() -> int:
    """Returns the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool(process: int) -> concurrent.futures.ThreadPoolExecutor:
    del process  # A forked child has none of its parent's threads, and needs its own pool.
    return concurrent.futures.ThreadPoolExecutor(cores(), thread_name_prefix="jaxface")


def map_in_threads(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """Maps over items on all cores. Calls must not nest, and Ctrl-C drops the items not begun."""
    if len(items) == 1:
        return [function(items[0])]
    return list(_pool(os.getpid()).map(function, items))
