"""Whether a fit stores its whole Gram matrix, or each problem computes what it needs."""

from typing import NamedTuple

import numpy as np

from jaxface import kernels
from jaxface._core import linalg
from jaxface.svm.problems import Plan
from jaxface.svm.schedule import Schedule

_ROWS_ALWAYS_STORED = 2048
# A CPU's rough costs, in nanoseconds.
_KERNEL_VALUE, _EACH_FEATURE, _FRESH_FLOAT, _COPIED_FLOAT = 0.25, 0.005, 1.5, 0.3
_SMALL_PROBLEM, _LARGE_PROBLEM = 3e3, 5e5


class Job(NamedTuple):
    """What the choice depends on."""

    plan: Plan
    rows: int
    features: int
    kernel: kernels.Kernel
    schedule: Schedule

    def fits(self, dtype: np.dtype, matrices: int = 1) -> bool:
        floats = matrices * self.rows**2 * kernels.floats_per_value(self.kernel, self.features)
        return floats * dtype.itemsize <= self.schedule.memory_budget

    def prefers_rows(self, *, finishing: bool = False) -> bool:
        """Returns whether a linear kernel's rows are the better factor. The finisher needs them."""
        largest = self.plan.buckets[0].size
        if not isinstance(self.kernel, kernels.Linear):
            return False
        if finishing:
            return 4 * self.features <= largest
        return 16 * self.features <= largest and not self.schedule.fits_whole(largest)

    def gains_by_storing(self, solves: int) -> bool:
        if not self.schedule.on_cpu or self.rows <= _ROWS_ALWAYS_STORED:
            return True
        value = _KERNEL_VALUE + _EACH_FEATURE * self.features
        stored = self.rows**2 * (_FRESH_FLOAT + value / (1 + (self.features >= linalg.LONG_ROW)))
        # A large problem computes about its support vectors' rows, whose share grows with D.
        support = min(0.3 + self.features / 3000, 1)

        def computed(size: int) -> float:
            if self.schedule.fits_whole(size):
                return _SMALL_PROBLEM + size * (self.features * _COPIED_FLOAT + size * value)
            return _LARGE_PROBLEM + support * size**2 * value

        return stored <= solves * sum(len(b.pairs) * computed(b.size) for b in self.plan.buckets)
