"""One binary SVM dual: its constraints, its optimality conditions and its solution.

With signs y and beta = y * alpha, the problem over n rows is

    maximise y'beta - beta'K beta / 2   subject to   lower <= beta <= upper,  sum(beta) = 0,

and its gradient is y - K beta. A row whose bounds are both zero takes no part.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxface.status import Outcome, Status


class Box(NamedTuple):
    """The signs and bounds of one problem, each [n]."""

    signs: Array
    lower: Array
    upper: Array


def make_box(signs: Array, limit: Array) -> Box:
    """Returns the box in which 0 <= alpha <= limit."""
    return Box(signs, jnp.where(signs > 0, 0, -limit), jnp.where(signs > 0, limit, 0))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Info(Outcome):
    """How each problem's solve ended."""

    kkt_gap: Array  # the worst violation of optimality, to compare with `tol`
    steps: Array  # SMO steps
    dual_objective: Array  # sum(alpha) - alpha'H alpha / 2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DualSolution:
    """The solution of one problem. A row's margin is sum_i beta_i k(x_i, row) + bias."""

    beta: Array  # [n] signs * alpha
    bias: Array
    rounding: Array  # the likely floating-point error of a margin
    info: Info

    @property
    def alpha(self) -> Array:
        return jnp.where(self.beta < 0, -self.beta, self.beta)


def extremes(box: Box, beta: Array, gradient: Array, error: Array | int = 0) -> tuple[Array, Array]:
    """Returns the highest gradient where beta can rise, and the lowest where it can fall."""
    highest = jnp.max(jnp.where(beta < box.upper, gradient + error, -jnp.inf))
    lowest = jnp.min(jnp.where(beta > box.lower, gradient - error, jnp.inf))
    return highest, lowest


def kkt_gap(box: Box, beta: Array, gradient: Array, error: Array | int = 0) -> Array:
    """Returns the worst violation of optimality, which is zero at the solution."""
    highest, lowest = extremes(box, beta, gradient, error)
    return jnp.maximum(highest - lowest, 0)


def is_free(box: Box, beta: Array) -> Array:
    return (beta > box.lower) & (beta < box.upper)


def bias_of(box: Box, beta: Array, gradient: Array) -> Array:
    """Returns the free variables' mean gradient or, with none, the middle of the feasible range."""
    free = is_free(box, beta)
    mean = jnp.sum(jnp.where(free, gradient, 0)) / jnp.maximum(jnp.sum(free, dtype=beta.dtype), 1)
    ends = jnp.stack(extremes(box, beta, gradient))
    bounded = ~jnp.isinf(ends)  # An end is open when one side has no rows.
    middle = jnp.sum(jnp.where(bounded, ends, 0)) / jnp.where(jnp.all(bounded), 2, 1)
    return jnp.where(jnp.any(free), mean, middle)


def objective_of(box: Box, beta: Array, gradient: Array) -> Array:
    return jnp.sum(beta * (box.signs + gradient)) / 2


def make_feasible(box: Box, beta: Array) -> Array:
    """Clips to the box and restores the equality, by the free variables if they can do it."""
    beta = jnp.clip(beta, box.lower, box.upper)
    excess = jnp.sum(beta)
    room = jnp.minimum(beta - box.lower, box.upper - beta)
    share = jnp.where(jnp.sum(room) >= jnp.abs(excess), room, jnp.abs(beta) * (beta * excess > 0))
    is_rounding = jnp.abs(excess) <= 4 * jnp.finfo(beta.dtype).eps * jnp.max(jnp.abs(beta))
    return jnp.where(is_rounding, beta, jnp.clip(beta - excess * share / jnp.sum(share), *box[1:]))


def rounding_error(scale: Array, mass: Array) -> Array:
    """Returns the likely error [n] of a gradient summed from terms of `mass` = sum (m beta)^2."""
    return jnp.finfo(scale.dtype).eps * (2 + scale * jnp.sqrt(mass))


def conclude(
    box: Box, beta: Array, gradient: Array, error: Array, steps: Array, tol: Array
) -> DualSolution:
    """Judges an iterate. It has converged only if rounding cannot be hiding a larger gap."""
    gap = kkt_gap(box, beta, gradient)
    worst_gap = kkt_gap(box, beta, gradient, error)
    valid = jnp.all(
        jnp.isfinite(gradient + error + box.upper - box.lower) & (box.upper >= box.lower)
    )
    rounding = jnp.max(jnp.where(box.upper > box.lower, error, 0))
    is_blurred = (gap <= tol + 32 * rounding) | (8 * rounding > tol)
    status = jnp.select(
        [~valid, (gap <= tol) & (worst_gap <= 2 * tol), is_blurred],
        [Status.INVALID.value, Status.CONVERGED.value, Status.PRECISION_LIMIT.value],
        Status.STEP_LIMIT.value,
    )
    info = Info(status.astype(jnp.int8), gap, steps, objective_of(box, beta, gradient))
    return DualSolution(beta, bias_of(box, beta, gradient), rounding, info)
