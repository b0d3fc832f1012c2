"""How much each row bends the objective at some point, and which rows can stand for the rest.

Class k's block of the Hessian weights each row by p_k (1 - p_k). Measuring the rows from their mean
under those weights parts the bias from the weights, and leaves a scatter matrix plus the penalty.
"""

from typing import NamedTuple

from jaxface._math import moments
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import matmul
from jaxface.softmax import objective
from jaxface.softmax.objective import Evaluation, Problem
from jaxface.softmax.survey import Survey

_DAMPING = 15


class Point(NamedTuple):
    """Where the curvature is wanted."""

    problem: Problem
    survey: Survey
    parameters: AnyArray
    here: Evaluation
    distance: AnyArray = 0  # from the optimum, from 0 to 1

    @property
    def damped_penalty(self) -> AnyArray:
        """Far from the optimum, rows that are sure now may not stay so, and long steps overshoot.

        A higher penalty in the estimate shortens them, as in Levenberg's method.
        """
        xp, size = namespace(self.parameters), (self.parameters[:, :-1] ** 2).sum()
        damping = _DAMPING * self.distance * self.here.value / xp.where(size > 0, size, xp.inf)
        return self.problem.penalty + damping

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
    problem, classes = point.problem, len(point.parameters)
    blocks = 1 if classes == 2 else classes

    def curvatures(x: AnyArray, targets: AnyArray, shares: AnyArray) -> tuple[None, AnyArray]:
        logits = objective.logits_of(problem, point.parameters, x)
        residuals = objective.cross_entropy(logits, targets, 1)[1][:blocks]
        # With a hard label this is p or 1 - p, and is accurate where a subtraction would not be.
        chances = abs(residuals if targets.ndim == 1 else residuals + targets[:blocks])
        return None, shares * chances * abs(1 - chances)

    if classes == 2 and problem.targets.ndim == 1:  # The losses tell all, and save a pass.
        by_row = point.own_bends[None]
    else:
        by_row = problem.rows.sum(curvatures, problem.targets, problem.shares)[1]
    if not problem.reference_class:
        by_row *= classes / (classes - 1)  # The blocks leave out how classes pull on each other.
    return by_row


def drawn(point: Point, weights: AnyArray, draws: int | None) -> tuple[AnyArray, AnyArray]:
    """Returns the indices of rows to stand for all, and how many rows each stands for."""
    xp = namespace(weights)
    if draws is None:
        return slice(None), xp.ones_like(weights)
    # Half of the draws favour long rows, since one outlier can outweigh all the other rows.
    reaches = weights * point.survey.sizes
    chances = (weights / weights.sum() + reaches / reaches.sum()) / 2
    index = moments.draw(chances, draws)
    return index, xp.nan_to_num(1 / (draws * chances[index]), posinf=0)


def centre(point: Point, x: AnyArray, weights: AnyArray) -> AnyArray:
    """Returns what to measure weighted rows from."""
    mean = matmul(weights, x) / (weights.sum() + point.floor)
    return mean if point.problem.fit_intercept else 0 * mean
