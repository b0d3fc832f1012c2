"""A checked fit, and how its rows are posed as a problem on the host."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxface._host import inputs
from jaxface._host.rows import HostRows
from jaxface._math import arrays, moments
from jaxface._math.arrays import AnyArray
from jaxface.softmax import full_batch
from jaxface.softmax.full_batch import Form
from jaxface.softmax.model import Info
from jaxface.softmax.objective import Problem

Fitted = tuple[AnyArray, AnyArray, Info]  # the weights, the bias and the info


class Job(NamedTuple):
    """A checked fit, but for its C."""

    x: AnyArray  # [N, D] of any number type
    targets: AnyArray  # [N] or [K, N]
    weights: AnyArray  # [N]
    form: Form
    dtype: np.dtype  # of the answer
    tol: AnyArray
    max_steps: int
    budget: int
    report: Callable[[int, float], None] | None  # told the steps just taken, and the objective

    @property
    def floats(self) -> int:
        """The numbers that fit in the budget."""
        return self.budget // self.dtype.itemsize

    def without_idle_rows(self) -> Job:
        """Leaves out the rows that have no weight, if they are many."""
        x, targets, weights = self[:3]
        if np.mean(weights == 0) <= 0.1 or 4 * x.size * self.dtype.itemsize > self.budget:
            return self
        inputs.require_finite(x[weights == 0])
        kept = weights > 0
        return self._replace(x=x[kept], targets=targets[..., kept], weights=weights[kept])

    def posed(self, dtype: np.dtype, centre: np.ndarray, aligned: bool) -> tuple[HostRows, Problem]:
        """Returns the rows less the centre, and their problem for C = 1."""
        x, targets, weights, form = self[:4]
        shift = centre.astype(np.result_type(centre, dtype)) if centre.any() else None
        rows = HostRows(x, dtype, shift, form.classes, self.budget).held(aligned)
        targets = targets if targets.ndim == 1 else np.ascontiguousarray(targets, dtype)
        return rows, full_batch.pose(rows, targets, weights.astype(dtype), dtype.type(1), form)


def centre_of(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns what to subtract from host rows before they are rounded."""
    sample = x[moments.draw(weights, moments.sample_size(*x.shape))]
    with np.errstate(all="ignore"):
        return moments.centre_and_spread(arrays.cast(sample, inputs.exact_float(x.dtype)))[0]
