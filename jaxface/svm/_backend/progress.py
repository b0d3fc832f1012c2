"""How much of a fit is done, for its progress bar."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Report = Callable[[float], Any]  # It is told the share of a solve that has just been done.


@contextlib.contextmanager
def by_gaps(report: Report | None, share: float, tol: Any) -> Iterator[Callable[[Any], None]]:
    """Reports a share of the work. It guesses from KKT gaps, which fall geometrically from 2."""
    done = 0.0

    def watch(gaps: Any) -> None:
        nonlocal done
        if report is not None:
            least = min(float(tol), 1.0)
            now = np.mean(np.log(2 / np.clip(gaps, least, 2))) / np.log(2 / least)
            if now > done:
                report((now - done) * share)
                done = now

    yield watch
    watch(0.0)
