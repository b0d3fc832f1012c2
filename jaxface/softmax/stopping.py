"""When a descent is over.

It has converged when two measures are within `tol`. One is the optimiser's estimate of the decrease
that is left, which is sharp but trusts the preconditioner. The other is a duality gap, which is
loose but needs only the gradient.
"""

from typing import NamedTuple

from jaxface._math import portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import inner
from jaxface.softmax import objective
from jaxface.softmax.model import Info
from jaxface.softmax.objective import Evaluation, Problem
from jaxface.softmax.survey import Survey
from jaxface.status import Status

_BRISK_DESCENT, SLOW_DESCENT = 40, 400  # in steps
MOST_CAUTION = 10
_LEAST_CURVATURE = 1e-3  # for features of unit spread, as a share of the objective
_PATIENCE = 40  # Steps with no progress, after which only rounding is left.
_SEPARATED_LOSS = 0.1  # Below log 2, so every row is on its own side.
_BLURS = 10  # Steps falter this many times above the error in the logits.
_BLURRED_PATIENCE = 3
_RUNNING = Status.STEP_LIMIT.value


class Progress(NamedTuple):
    parameters: AnyArray
    here: Evaluation
    steps: AnyArray
    status: AnyArray
    estimate: AnyArray
    norm: AnyArray  # the larger of the estimate and the gap
    record: AnyArray  # [3] the objective, the estimate and the gap when each last improved
    idle_steps: AnyArray
    history: AnyArray  # [most steps + 1] of the objective


def begin(parameters: AnyArray, here: Evaluation, max_steps: int) -> Progress:
    xp = namespace(parameters)
    record, zero = xp.full(3, xp.inf, parameters.dtype), xp.int32(0)
    history = xp.full(max_steps + 1, here.value)
    running = xp.int8(_RUNNING)
    return Progress(parameters, here, zero, running, record[0], record[0], record, zero, history)


def resumed(progress: Progress, parameters: AnyArray, here: Evaluation) -> Progress:
    """Returns a descent that goes on from the same point, in other coordinates."""
    kept = ("steps", "estimate", "norm", "history")
    return begin(parameters, here, 0)._replace(**{name: getattr(progress, name) for name in kept})


def is_running(progress: Progress) -> AnyArray:
    return (progress.status == _RUNNING) & (progress.steps < len(progress.history) - 1)


def is_misled(progress: Progress) -> AnyArray:
    """Returns whether the gap is too far above the estimate for its own looseness to explain."""
    gap, estimate = progress.norm, progress.estimate
    return (gap > estimate) & (gap * _LEAST_CURVATURE**2 > estimate**2)


def caution(problem: Problem, progress: Progress, known_slow: bool) -> AnyArray:
    """Returns the factor on sqrt(expected decrease / objective) that gives the estimate.

    A slow descent shows flat directions, along which the decrease is underestimated. And where the
    penalty is most of the objective, logits are large, so the same decrease moves them further.
    """
    xp, steps = namespace(progress.steps), progress.steps.astype(progress.norm.dtype)
    separation = problem.penalty * progress.here.size / progress.here.value  # from 0 to 2
    least = MOST_CAUTION if known_slow else xp.fmax(separation, 1)
    return xp.minimum(xp.maximum((steps / _BRISK_DESCENT) ** 2, least), MOST_CAUTION)


def duality_gap(
    problem: Problem, survey: Survey, parameters: AnyArray, here: Evaluation
) -> AnyArray:
    """Returns |gradient|^2 / (2 penalty) over the objective, which bounds the share still to gain.

    That bound is useless where the penalty is tiny beside the features' scales, and the bias has
    none. So a slight penalty on moving from here is added, in units of each feature's spread.
    Outliers do not change those units.
    """
    # Everything is taken relative to the objective, since the squares of a tiny one underflow.
    xp, slopes = namespace(here.value), objective.constrain(problem, here.gradient) / here.value
    squares = (slopes * (slopes if here.mixture is None else here.mixture / here.value)).sum(axis=0)
    penalty = problem.penalty / here.value
    penalties = penalty + _LEAST_CURVATURE * survey.variances
    gap = xp.where(penalties > 0, squares[:-1] / penalties, 0).sum()
    # That would hide weights that cancel on every row. They show in the slope toward zero.
    bounds = [inner(slopes, parameters), penalty * here.size, squares[:-1].sum() / penalty]
    idle = xp.where(penalty > 0, xp.min(xp.asarray(bounds)), 0)
    return xp.maximum(gap + squares[-1] / _LEAST_CURVATURE, idle) / 2


def judged(
    problem: Problem, progress: Progress, length: AnyArray, tol: AnyArray, blur: AnyArray
) -> Progress:
    """Counts a step, and decides whether to stop. `blur` is the error in the logits."""
    here, norm, steps = progress.here, progress.norm, progress.steps + 1
    xp = namespace(norm)
    gap = xp.where(progress.estimate <= tol, norm, xp.inf)  # It is measured only then.
    latest = xp.asarray([here.value, progress.estimate, gap], norm.dtype)
    gains = xp.asarray([1 - 8 * xp.finfo(norm.dtype).eps, 0.9, 0.9], norm.dtype)
    improved = latest < progress.record * gains
    idle_steps = xp.where(improved.any(), 0, progress.idle_steps + xp.where(length > 0, 1, 10))
    status = xp.where(idle_steps >= _PATIENCE, Status.PRECISION_LIMIT.value, _RUNNING)
    status = xp.where(norm <= tol, Status.CONVERGED.value, status)
    # Near underflow, the floor that `cross_entropy` puts on the odds distorts the gradient.
    is_faint = here.value < xp.finfo(norm.dtype).tiny ** 0.45
    is_stuck = (2 * blur > tol) | (idle_steps >= _BLURRED_PATIENCE)
    is_blurred = is_stuck & (progress.estimate < _BLURS * blur)
    status = xp.where(is_faint | is_blurred, Status.PRECISION_LIMIT.value, status)
    status = xp.where(xp.isfinite(norm) & (problem.penalty >= 0), status, Status.INVALID.value)
    separated = portable.cond(
        problem.penalty == 0,
        lambda: _is_separated(problem, here),
        lambda: xp.bool_(False),
    )
    return progress._replace(
        steps=steps,
        status=xp.where(separated, Status.SEPARABLE.value, status).astype(xp.int8),
        record=xp.where(improved, latest, progress.record),
        idle_steps=idle_steps.astype(xp.int32),
        history=portable.put(progress.history, steps, here.value),
    )


def _is_separated(problem: Problem, here: Evaluation) -> AnyArray:
    is_sure = here.losses < _SEPARATED_LOSS
    if problem.targets.ndim == 2:  # A soft label has a finite optimum, however small its loss.
        is_sure &= problem.targets.max(axis=0) == 1
    return (is_sure | (problem.shares == 0)).all()


def info(last: Progress) -> Info:
    xp, value = namespace(last.steps), last.here.value
    history = xp.where(xp.arange(len(last.history)) <= last.steps, last.history, value)
    return Info(last.status, last.steps, value, last.norm, history)
