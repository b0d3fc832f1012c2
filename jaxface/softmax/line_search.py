"""Step lengths for the convex objective. Slopes decide them.

Slopes stay accurate after differences of values have drowned in rounding.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface._math.linalg import bisect, matmul
from jaxface.softmax import objective
from jaxface.softmax.objective import Evaluation, Problem

_MOST_TRIALS = 25
_SAMPLE = 1024
_LOG_LENGTH_RANGE = (-9.0, 2.0)
_BISECTIONS = 7


def from_prior(problem: Problem, prior: Array, direction: Array, may_sample: bool) -> Array:
    """Returns nearly the best length of the first step, judged on an even sample of the rows.

    On separable classes, a whole Newton step overshoots onto a plateau that is slow to leave.
    """
    stride = max(problem.codes.size // _SAMPLE, 1) if may_sample else 1
    x, codes, shares = (
        lax.collapse(leaf, 0, 2)[::stride] for leaf in (problem.x, problem.codes, problem.shares)
    )
    logits = jnp.where(problem.present, prior[:, -1], objective.ABSENT_LOGIT)[:, None]
    change = matmul(x, direction[:, :-1].T).T + direction[:, -1:]
    stiffness = problem.penalty * jnp.sum(direction[:, :-1] ** 2) * jnp.sum(shares)

    def slope(log_length: Array) -> Array:
        length = jnp.exp(log_length)
        residuals = objective.cross_entropy(logits + length * change, codes)[1]
        return matmul(jnp.sum(residuals * change, axis=0), shares) + length * stiffness

    return jnp.exp(bisect(slope, jnp.array(_LOG_LENGTH_RANGE, x.dtype), _BISECTIONS))


def wolfe(
    problem: Problem, parameters: Array, here: Evaluation, direction: Array, wanted: Array
) -> tuple[Array, Evaluation]:
    """Returns a step length, or zero, and the evaluation there."""
    first_slope = jnp.sum(here.gradient * direction)
    slack = 8 * jnp.finfo(first_slope.dtype).eps * here.value

    def trial(state: tuple) -> tuple:
        _, _, length, short, long, trials, _ = state
        there = objective.evaluate(problem, parameters + length * direction)
        slope = jnp.sum(there.gradient * direction) / -first_slope
        no_higher = (there.value <= here.value + slack) | (slope <= 0)
        accepted = (slope >= -0.9) & (slope <= 0.8) & no_higher
        short = jnp.where(slope < -0.9, length, short)
        long = jnp.where(slope < -0.9, long, length)
        secant = jnp.clip(jnp.nan_to_num(1 / (1 + jnp.abs(slope))), 0.1, 0.5)
        following = jnp.where(jnp.isinf(long), 4 * length, short + secant * (long - short))
        return length, there, following, short, long, trials + 1, accepted

    one = jnp.ones_like(first_slope)
    length, there, *_, accepted = lax.while_loop(
        lambda state: wanted & ~state[-1] & (state[-2] < _MOST_TRIALS),
        trial,
        (one, here, one, 0 * one, jnp.inf * one, jnp.int32(0), jnp.bool_(False)),
    )
    return jax.tree.map(lambda a, b: jnp.where(accepted, a, b), (length, there), (0 * one, here))
