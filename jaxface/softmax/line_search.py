"""Step lengths for the convex objective. Slopes decide them.

Slopes stay accurate after differences of values have drowned in rounding.
"""

from typing import NamedTuple

from jaxface._math import moments, portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import inner
from jaxface.softmax import objective
from jaxface.softmax.objective import Evaluation
from jaxface.softmax.space import Space

_MOST_TRIALS = 30
_SAMPLED_LOGITS, _FEWEST_ROWS, _MOST_ROWS = 2**16, 192, 1024
_LOG_LENGTH_RANGE = (-9.0, 2.0)
_BISECTIONS = 7


def from_prior(space: Space, prior: AnyArray, direction: AnyArray, may_sample: bool) -> AnyArray:
    """Returns nearly the best length of the first step, judged on an even sample of the rows.

    On separable classes, a whole Newton step overshoots onto a plateau that is slow to leave.
    """
    xp, problem, shares = namespace(prior), space.problem, space.problem.shares
    index: AnyArray = slice(None)
    count = min(max(_SAMPLED_LOGITS // len(prior), _FEWEST_ROWS), _MOST_ROWS)
    if may_sample and len(shares) > count:
        index, shares = moments.draw(shares, count), xp.full(count, 1 / count, prior.dtype)
    x, targets = problem.rows.take(index), problem.targets[..., index]
    logits = xp.where(problem.present, prior[:, -1], objective.ABSENT_LOGIT)[:, None]
    change = problem.rows.matmul(direction[:, :-1], x.T) + direction[:, -1:]
    stiffness = problem.penalty * space.size(direction)

    def halve(state: tuple[AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray]:
        middle, reach = state
        length = xp.exp(middle)
        residuals = objective.cross_entropy(logits + length * change, targets, shares)[1]
        slope = (residuals * change).sum() + length * stiffness
        return xp.where(slope > 0, middle - reach / 2, middle + reach / 2), reach / 2

    low, high = xp.asarray(_LOG_LENGTH_RANGE, prior.dtype)
    finest = (high - low) / 2**_BISECTIONS * 0.75
    whole = ((low + high) / 2, (high - low) / 2)
    return xp.exp(portable.while_loop(lambda state: state[1] > finest, halve, whole)[0])


class _Search(NamedTuple):
    length: AnyArray  # the last one tried
    there: Evaluation
    following: AnyArray  # the next one to try
    short: AnyArray  # the longest that was too short
    long: AnyArray  # the shortest that was too long
    trials: AnyArray
    accepted: AnyArray


def wolfe(
    space: Space, parameters: AnyArray, here: Evaluation, direction: AnyArray, wanted: AnyArray
) -> tuple[AnyArray, Evaluation]:
    """Returns a step length, or zero, and the evaluation there."""
    xp, first_slope = namespace(parameters), inner(here.gradient, direction)
    highest = here.value * (1 + 8 * xp.finfo(first_slope.dtype).eps)

    def trial(search: _Search) -> _Search:
        length = search.following
        there = space.evaluate(parameters + length * direction)
        slope = inner(there.gradient, direction) / -first_slope
        accepted = (slope >= -0.9) & (slope <= 0.8) & ((there.value <= highest) | (slope <= 0))
        short = xp.where(slope < -0.9, length, search.short)
        long = xp.where(slope < -0.9, search.long, length)
        secant = xp.fmin(xp.fmax(1 / (1 + abs(slope)), 0.1), 0.5)
        following = xp.where(xp.isinf(long), 4 * length, short + secant * (long - short))
        return _Search(length, there, following, short, long, search.trials + 1, accepted)

    one = xp.ones_like(first_slope)
    last = portable.while_loop(
        lambda search: wanted & ~search.accepted & (search.trials < _MOST_TRIALS),
        trial,
        _Search(one, here, one, 0 * one, xp.inf * one, xp.int32(0), xp.bool_(False)),
    )
    return portable.cond(last.accepted, lambda: (last.length, last.there), lambda: (0 * one, here))
