"""The one dual behind every SVM: its constraints, its optimality conditions and its solution.

Over n variables, with a kernel matrix K, the problem is

    maximise linear'beta - beta'K beta / 2   with   lower <= beta <= upper,  sum(beta) = total,

and its gradient is linear - K beta. A variable whose bounds are both zero takes no part.
The functions here reduce over the last axis, so NumPy can give them many problems at once.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxface._math.arrays import AnyArray, namespace
from jaxface.status import Outcome, Status


class Problem(NamedTuple):
    linear: AnyArray  # [n]
    lower: AnyArray  # [n]
    upper: AnyArray  # [n]
    total: AnyArray  # a scalar

    def take(self, index: Any) -> Problem:
        """Returns some of the variables, or some problems of a batch."""
        return Problem(self.linear[index], self.lower[index], self.upper[index], self.total)


def classification(signs: AnyArray, limit: AnyArray) -> Problem:
    """Returns the dual of a classifier, in which beta = signs * alpha and 0 <= alpha <= limit."""
    upper = namespace(signs, limit).where(signs > 0, limit, 0)
    return Problem(signs, upper - limit, upper, np.zeros((), limit.dtype))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Info(Outcome):
    """How each problem's solve ended."""

    kkt_gap: AnyArray  # the worst violation of optimality, to compare with `tol`
    steps: AnyArray  # of SMO, before and after the finisher
    dual_objective: AnyArray


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DualSolution:
    """The solution of one problem. A row's margin is sum_i beta_i k(x_i, row) + bias."""

    beta: AnyArray  # [n]
    bias: AnyArray
    rounding: AnyArray  # the likely floating-point error of a margin
    info: Info

    @property
    def alpha(self) -> AnyArray:
        return namespace(self.beta).where(self.beta < 0, -self.beta, self.beta)


def extremes(problem: Problem, beta: AnyArray, gradient: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Returns the highest gradient where beta can rise, and the lowest where it can fall."""
    xp = namespace(beta, gradient)
    highest = xp.where(beta < problem.upper, gradient, -np.inf).max(axis=-1)
    lowest = xp.where(beta > problem.lower, gradient, np.inf).min(axis=-1)
    return highest, lowest


def kkt_gap(problem: Problem, beta: AnyArray, gradient: AnyArray) -> AnyArray:
    """Returns the worst violation of optimality, which is zero at the solution."""
    highest, lowest = extremes(problem, beta, gradient)
    return namespace(highest).maximum(highest - lowest, 0)


def is_free(problem: Problem, beta: AnyArray) -> AnyArray:
    return (beta > problem.lower) & (beta < problem.upper)


def bias_of(free: AnyArray, gradient: AnyArray, highest: AnyArray, lowest: AnyArray) -> AnyArray:
    """Returns the free variables' mean gradient or, with none, the middle of the `extremes`."""
    xp = namespace(gradient)
    count = free.sum(axis=-1, dtype=gradient.dtype)
    mean = (free * gradient).sum(axis=-1) / xp.maximum(count, 1)
    # An end is open when one side has no variables.
    has_high, has_low = highest > -np.inf, lowest < np.inf
    ends = xp.where(has_high, highest, 0) + xp.where(has_low, lowest, 0)
    return xp.where(count > 0, mean, xp.where(has_high & has_low, ends / 2, ends))


def objective_of(problem: Problem, beta: AnyArray, gradient: AnyArray) -> AnyArray:
    return (beta * (problem.linear + gradient)).sum(axis=-1) / 2


def make_feasible(problem: Problem, beta: AnyArray) -> AnyArray:
    """Clips to the bounds and restores the total, moving as few kinds of variable as it can."""
    xp, lower, upper = namespace(problem, beta), problem.lower, problem.upper
    beta = xp.minimum(xp.maximum(beta, lower), upper)
    excess = beta.sum(axis=-1, keepdims=True) - problem.total
    room = xp.where(excess > 0, beta - lower, upper - beta)
    toward_zero, free = room * (beta * excess > 0), xp.minimum(beta - lower, upper - beta)
    for fewer in (toward_zero, free):
        room = xp.where(fewer.sum(axis=-1, keepdims=True) >= abs(excess), fewer, room)
    moved = beta - excess * (room / room.sum(axis=-1, keepdims=True))
    rounding = 4 * np.finfo(beta.dtype).eps * abs(beta).max(axis=-1, keepdims=True)
    return xp.where(abs(excess) <= rounding, beta, xp.minimum(xp.maximum(moved, lower), upper))


def onto_bounds(problem: Problem, beta: AnyArray, scale: AnyArray) -> AnyArray:
    """Removes the rounding error that can be left between a variable and its bound.

    Such a variable would count as free, and pull the bias to one end of its interval.
    """
    xp, below, above = namespace(beta), beta - problem.lower, problem.upper - beta
    # A far row's tiny beta is no rounding error, so the gradient's terms set the limit.
    farthest = xp.where(problem.upper > problem.lower, scale, 0).max(axis=-1, keepdims=True)
    errors = np.finfo(beta.dtype).eps * abs(scale * beta) / farthest
    of_one_step, most = 8 * errors.max(axis=-1, keepdims=True), (below + above) / 1000
    of_all_steps = of_one_step + errors.sum(axis=-1, keepdims=True)
    # The wider limit is risked only where it would leave no variable free.
    is_any_free = (xp.minimum(below, above) > xp.minimum(of_all_steps, most)).any(-1, keepdims=True)
    rounding = xp.minimum(xp.where(is_any_free, of_one_step, of_all_steps), most)
    beta = xp.where(above < rounding, problem.upper, beta)
    return xp.where(below < rounding, problem.lower, beta)


def mass_of(scale: AnyArray, beta: AnyArray) -> AnyArray:
    """Returns the sum of the squared terms of a gradient, given the kernel's `rounding_scale`."""
    return ((scale * beta) ** 2).sum(axis=-1)


def rounding_error(scale: AnyArray, mass: AnyArray) -> AnyArray:
    """Returns the likely error [n] of K beta, which is a root mean square and not a bound."""
    return np.finfo(scale.dtype).eps * scale * namespace(mass).sqrt(mass)[..., None]


def conclude(
    problem: Problem,
    beta: AnyArray,
    gradient: AnyArray,
    error: AnyArray,
    steps: AnyArray,
    tol: AnyArray,
) -> DualSolution:
    """Judges an iterate. It has converged only if rounding cannot be hiding a larger gap."""
    xp, width = namespace(beta, gradient), problem.upper - problem.lower
    gradient = xp.where(width > 0, gradient, 0)
    error = (error + np.finfo(beta.dtype).eps * (abs(problem.linear) + abs(gradient))) * (width > 0)
    highest, lowest = extremes(problem, beta, gradient)
    gap, rounding = xp.maximum(highest - lowest, 0), error.max(axis=-1)
    if xp is np and (rounding <= tol / 2).all():  # This usual case saves several passes.
        is_sure = gap <= tol
    else:
        worst_highest = extremes(problem, beta, gradient + error)[0]
        worst_gap = worst_highest - extremes(problem, beta, gradient - error)[1]
        # A margin far from the boundary does not bear on the gap, but must be about right too.
        is_sure = (error <= 5 * tol + 1e-3 * abs(problem.linear - gradient)).all(axis=-1)
        is_sure &= (gap <= tol) & (worst_gap <= 2 * tol)
    objective = objective_of(problem, beta, gradient)
    valid = xp.isfinite(objective + rounding) & ((width >= 0) & (width < np.inf)).all(axis=-1)
    is_blurred = (gap <= tol + 32 * rounding) | (8 * rounding > tol)
    status = xp.where(is_blurred, Status.PRECISION_LIMIT.value, Status.STEP_LIMIT.value)
    status = xp.where(is_sure, Status.CONVERGED.value, status)
    info = Info(
        xp.where(valid, status, Status.INVALID.value).astype(np.int8), gap, steps, objective
    )
    bias = bias_of(is_free(problem, beta), gradient, highest, lowest)
    return DualSolution(beta, bias, rounding, info)
