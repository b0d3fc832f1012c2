"""What a fit keeps: its whole Gram matrix, or the rows from which problems compute their parts."""

import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxface import kernels
from jaxface._math.linalg import LONG_ROW, inner_products, matmul
from jaxface._math.moments import weighted_mean
from jaxface.svm import gram as grams
from jaxface.svm.problems import Plan
from jaxface.svm.schedule import Schedule

Keep = Literal["rows", "gram", "products"]  # Each includes those before it.

_ROWS_ALWAYS_STORED = 2048
# A CPU's rough costs, in nanoseconds.
_KERNEL_VALUE, _EACH_FEATURE, _FRESH_FLOAT, _COPIED_FLOAT = 0.25, 0.005, 1.5, 0.3
_SMALL_PROBLEM, _LARGE_PROBLEM = 3e3, 5e5


class Job(NamedTuple):
    """What the choice of what to keep depends on."""

    plan: Plan
    rows: int
    features: int
    kernel: kernels.Kernel
    schedule: Schedule

    def keep(self, dtype: np.dtype, solves: int = 1, more_kernels: bool = False) -> Keep:
        largest = self.plan.buckets[0].size
        # A linear kernel's rows are a smaller factor of its matrix.
        low_rank = self._has_rank_within(largest // 16) and not self.schedule.fits_whole(largest)
        if low_rank or not (self._fits(dtype, 1) and self._gains_by_storing(solves)):
            return "rows"
        return "products" if more_kernels and self._fits(dtype, 2) else "gram"

    def keep_for_finisher(self, dtype: np.dtype) -> Keep:
        """The interior-point method gains from a factor far sooner than SMO does."""
        return "rows" if self._has_rank_within(self.plan.buckets[0].size // 4) else self.keep(dtype)

    def _has_rank_within(self, rank: int) -> bool:
        return isinstance(self.kernel, kernels.Linear) and self.features <= rank

    def _fits(self, dtype: np.dtype, matrices: int) -> bool:
        floats = matrices * self.rows**2 * kernels.floats_per_value(self.kernel, self.features)
        return floats * dtype.itemsize <= self.schedule.memory_budget

    def _gains_by_storing(self, solves: int) -> bool:
        if not self.schedule.on_cpu or self.rows <= _ROWS_ALWAYS_STORED:
            return True
        value = _KERNEL_VALUE + _EACH_FEATURE * self.features
        stored = self.rows**2 * (_FRESH_FLOAT + value / (1 + (self.features >= LONG_ROW)))
        # A large problem computes about its support vectors' rows, whose share grows with D.
        support = min(0.3 + self.features / 3000, 1)

        def computed(size: int) -> float:
            if self.schedule.fits_whole(size):
                return _SMALL_PROBLEM + size * (self.features * _COPIED_FLOAT + size * value)
            return _LARGE_PROBLEM + support * size**2 * value

        return stored <= solves * sum(len(b.pairs) * computed(b.size) for b in self.plan.buckets)


class Prepared(NamedTuple):
    rows: Array  # [N, D] sorted and centred; [N, 0] for a precomputed kernel
    offset: Array  # [D]
    kernel: kernels.Kernel
    gram: grams.Gram
    products: Array | None  # [N, N] of the rows, kept for other kernels


@functools.partial(jax.jit, static_argnames="keep")
def prepare(
    x: Array,
    weights: Array,
    kernel: kernels.Kernel,
    products: Array | None,
    keep: Keep,
) -> Prepared:
    """Centres sorted rows, fills in the default gamma, and builds the Gram matrix."""
    if isinstance(kernel, kernels.Precomputed):
        return Prepared(x[:, :0], jnp.zeros_like(x[0]), kernel, grams.from_matrix(x), None)
    weights = weights.astype(x.dtype)
    mean = weighted_mean(x, weights)
    spread = matmul(weights / jnp.sum(weights), kernels.squared_norms(x - mean))
    kernel = kernels.with_default_gamma(kernel, spread / len(mean) + jnp.var(mean), len(mean))
    offset = mean if kernel.allows_centring else jnp.zeros_like(mean)
    rows, made = x - offset, None
    if keep != "rows" and products is None and kernels.uses_products(kernel):
        products = inner_products(rows)
        made = products if keep == "products" else None
    gram = grams.from_rows(kernel, rows, keep != "rows", products)
    return Prepared(rows, offset, kernel, gram, made)
