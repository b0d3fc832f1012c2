"""How much each row bends the objective at some point, and which rows can stand for the rest.

Class k's block of the Hessian weights each row by p_k (1 - p_k). Measuring the rows from their mean
under those weights parts the bias from the weights, and leaves a scatter matrix plus the penalty.
"""

from typing import NamedTuple

from jaxface._math import arrays, moments
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import dots, matmul
from jaxface.softmax import objective
from jaxface.softmax.objective import Evaluation, Problem
from jaxface.softmax.survey import Survey

_GOLDEN = 0.618034  # Its multiples are spread evenly, and stand in for random numbers.


class Point(NamedTuple):
    """Where the curvature is wanted."""

    problem: Problem
    survey: Survey
    parameters: AnyArray
    here: Evaluation
    damping: AnyArray = 0

    @property
    def damped_penalty(self) -> AnyArray:
        return self.problem.penalty + self.damping

    @property
    def floor(self) -> AnyArray:
        """The least curvature that is told from none."""
        return namespace(self.parameters).finfo(self.parameters.dtype).eps * self.here.value

    @property
    def doubts(self) -> AnyArray:
        """[N] each row's share times 1 - p^2, which is near the trace of its curvature."""
        tanh = namespace(self.parameters).tanh(self.here.losses)  # NumPy's expm1 is slow.
        return self.problem.shares * 2 * tanh / (1 + tanh)

    @property
    def own_bends(self) -> AnyArray:
        """[N] each row's share times p (1 - p), which is its weight in its own class's block."""
        chances = namespace(self.parameters).exp(-self.here.losses)
        return self.doubts * chances / (1 + chances)


def by_class(point: Point) -> AnyArray:
    """Returns the rows' weights [K, N] in each class's block. Two classes share one, [1, N]."""
    problem = point.problem
    if len(point.parameters) == 2 and problem.targets.ndim == 1:  # The losses save a pass.
        return _with_pulls(problem, point.own_bends[None])

    def residuals(x: AnyArray, targets: AnyArray, shares: AnyArray) -> tuple[None, AnyArray]:
        logits = objective.logits_of(problem, point.parameters, x)
        return None, objective.cross_entropy(logits, targets, shares)[1]

    return of_residuals(point, problem.rows.sum(residuals, problem.targets, problem.shares)[1])


def of_residuals(point: Point, residuals: AnyArray) -> AnyArray:
    """Returns the same, given shares * (P - Y)."""
    problem, blocks = point.problem, 1 if len(residuals) == 2 else len(residuals)
    xp, shares, targets = namespace(residuals), problem.shares, problem.targets
    # With a hard label this is p or 1 - p, and is accurate where a subtraction would not be.
    chances = residuals[:blocks] / xp.where(shares > 0, shares, 1)
    chances = abs(chances if targets.ndim == 1 else chances + targets[:blocks])
    return _with_pulls(problem, shares * chances * abs(1 - chances))


def _with_pulls(problem: Problem, by_row: AnyArray) -> AnyArray:
    """The blocks leave out how classes pull on each other."""
    classes = len(problem.present)
    return by_row if problem.reference_class else by_row * (classes / (classes - 1))


def drawn(survey: Survey, weights: AnyArray, draws: int | None) -> tuple[AnyArray, AnyArray]:
    """Returns the indices of rows to stand for all, and how many rows each stands for."""
    xp = namespace(weights)
    if draws is None:
        return slice(None), xp.ones_like(weights)
    # Half of the draws favour long rows, since one outlier can outweigh all the other rows.
    reaches = weights * survey.sizes
    chances = (weights / weights.sum() + reaches / reaches.sum()) / 2
    index = moments.draw(chances, draws)
    return index, xp.nan_to_num(1 / (draws * chances[index]), posinf=0)


class Chosen(NamedTuple):
    index: AnyArray  # [K, M]
    roots: AnyArray  # [K, M] of the weights with which those rows stand for all
    bar: AnyArray  # [K, 1] the most curvature that a row left out can have
    trace: AnyArray  # [K, 1] the curvature of all the chosen rows


def choose(by_row: AnyArray, sizes: AnyArray, count: int) -> Chosen:
    """Samples by priority (Duffield, Lund and Thorup 2007), which keeps every weighty row."""
    xp, length = namespace(by_row), by_row.shape[1]
    claims = by_row * sizes / (1 - xp.arange(length, dtype=by_row.dtype) * _GOLDEN % 1)
    index = arrays.top_k(claims, count)
    by_row, sizes, claims = (xp.take_along_axis(a, index, axis=1) for a in (by_row, sizes, claims))
    bar = claims.min(axis=1, keepdims=True) * (count < length)
    weights = xp.maximum(by_row, bar / xp.where(sizes > 0, sizes, 1))
    return Chosen(index, xp.sqrt(weights), bar, dots(weights, sizes))


def centre(point: Point, x: AnyArray, weights: AnyArray) -> AnyArray:
    """Returns what to measure weighted rows from."""
    mean = matmul(weights[..., None, :], x)[..., 0, :] / (weights.sum(-1)[..., None] + point.floor)
    return mean if point.problem.fit_intercept else 0 * mean
