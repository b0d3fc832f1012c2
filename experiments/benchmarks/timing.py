"""Times contestants that share a process."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def stop(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def median_seconds(fit: Callable[[], Any], limit: float = 3600) -> tuple[float, Any]:
    """Returns the median time of as many runs as fit in half a second, and the last result."""
    time.sleep(0.2)  # The threads of the last contestant's BLAS may still be spinning.
    seconds: list[float] = []
    while sum(seconds) < 0.5:
        start = time.perf_counter()
        with _time_limit(limit):
            result = fit()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), result
