"""Whether a fit stores its whole Gram matrix, or its problems compute their own parts."""

import numpy as np

from jaxface import kernels
from jaxface.svm._backend import host_smo
from jaxface.svm._backend.schedule import Schedule

_ROWS_ALWAYS_STORED = 2560
_MANY_PROBLEMS = 64
# A CPU's rough costs, in nanoseconds.
_CURVED_VALUE, _PRODUCT, _EACH_FEATURE, _STORED_VALUE, _COPIED_FLOAT = 1.3, 0.3, 0.02, 0.8, 0.5
_SMALL_PROBLEM, _LARGE_PROBLEM = 1e3, 5e6


def should_store(
    shape: tuple[int, int],
    dtype: np.dtype,
    kernel: kernels.Kernel,
    sizes: np.ndarray,
    solves: int,
    schedule: Schedule,
    *,
    on_host: bool,
) -> bool:
    """Decides for rows of this shape, whose problems of these `sizes` are solved so many times."""
    (rows, features), largest = shape, int(sizes.max())
    # A traced program builds the matrix at once, and on a CPU copies it.
    copies = 1 if on_host else max(kernel.floats_per_value(features), 1 + schedule.on_cpu)
    if copies * rows**2 * dtype.itemsize > schedule.memory_budget:
        return False
    if not schedule.on_cpu:  # Large problems get their kernel rows from products, not by gathers.
        return schedule.solves_whole(largest)
    is_linear = isinstance(kernel, kernels.Linear)
    has_small_factor = is_linear and features <= largest // 16
    is_much_used = on_host and largest >= rows and len(sizes) >= _MANY_PROBLEMS
    if rows**2 > host_smo.MOST_STORED or (
        has_small_factor and not is_much_used and not schedule.solves_whole(largest)
    ):
        return False
    if rows <= _ROWS_ALWAYS_STORED:
        return True
    if isinstance(kernel, kernels.Precomputed):  # Storing only sorts it.
        return len(sizes) * solves > 1
    value = _PRODUCT + _EACH_FEATURE * features + (0 if is_linear else _CURVED_VALUE)
    stored = rows**2 * (_STORED_VALUE + value / 2)
    # A large problem computes about its support vectors' rows, whose share grows with D.
    support = min(0.3 + features / 3000, 1)

    def computed(size: int) -> float:
        if schedule.solves_whole(size):
            return _SMALL_PROBLEM + size * (features * _COPIED_FLOAT + size * value)
        return _LARGE_PROBLEM + support * min(size, rows) ** 2 * (value + _STORED_VALUE)

    counts = np.bincount(sizes)
    return stored <= solves * sum(counts[n] * computed(int(n)) for n in np.flatnonzero(counts))
