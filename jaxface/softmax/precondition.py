"""Coordinates in which the problem is nearly round, from estimates of the Hessian.

Class k's block weights each row by p_k (1 - p_k). Measuring the rows from their mean under those
weights parts the bias from the weights, and leaves a scatter matrix plus the penalty. `ladder`
lists the estimates, from one low-rank matrix for all classes to the whole Hessian.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from jaxface._math import factor, moments, portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import matmul
from jaxface.softmax import objective
from jaxface.softmax.ladder import Kind, Rung
from jaxface.softmax.objective import Evaluation, Problem
from jaxface.softmax.survey import Survey

Linear = Callable[[AnyArray], AnyArray]

# A class's curvature changes within a few steps, so its scale is drawn toward the typical one.
_OWN_SCALE = 0.75
_DAMPING = 15


class Root(NamedTuple):
    """A matrix R whose R'R is near the inverse of some curvature."""

    times: Linear
    transposed: Linear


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


def at(point: Point, rung: Rung) -> Root:
    """Returns the root that takes a gradient to round coordinates, and a step back from them."""
    build = {Kind.EACH_CLASS: _for_each_class, Kind.WHOLE: _whole}.get(rung.kind, _shared)
    root, centres = build(point, rung)
    constrain = functools.partial(objective.constrain, point.problem)

    def from_gradient(gradient: AnyArray) -> AnyArray:
        gradient = constrain(gradient)
        bias = gradient[:, -1:]
        return root.times(objective.joined(gradient[:, :-1] - bias * centres, bias))

    def to_parameters(step: AnyArray) -> AnyArray:
        step = root.transposed(step)
        weights = step[:, :-1]
        return constrain(objective.joined(weights, step[:, -1:] - _dots(weights, centres)))

    return Root(from_gradient, to_parameters)


def _dots(a: AnyArray, b: AnyArray) -> AnyArray:
    return (a * b).sum(axis=1, keepdims=True)


def _with_bias(weights: Root, totals: AnyArray) -> Root:
    """Extends the root of the weights to the bias, whose curvatures [K, 1] are `totals`."""

    def extended(function: Linear) -> Linear:
        return lambda v: objective.joined(function(v[:, :-1]), v[:, -1:] * totals**-0.5)

    return Root(*map(extended, weights))


def _drawn(point: Point, weights: AnyArray, draws: int | None) -> tuple[AnyArray, AnyArray]:
    """Returns the indices of rows to stand for all, and how many rows each stands for."""
    xp = namespace(weights)
    if draws is None:
        return slice(None), xp.ones_like(weights)
    # Half of the draws favour long rows, since one outlier can outweigh all the other rows.
    reaches = weights * point.survey.sizes
    chances = (weights / weights.sum() + reaches / reaches.sum()) / 2
    index = moments.draw(chances, draws)
    return index, xp.nan_to_num(1 / (draws * chances[index]), posinf=0)


def _centre(point: Point, x: AnyArray, weights: AnyArray) -> AnyArray:
    mean = matmul(weights, x) / (weights.sum() + point.floor)
    return mean if point.problem.fit_intercept else 0 * mean


def _least_diagonal(point: Point, totals: AnyArray, draws: int | None) -> AnyArray:
    """A rare feature that the draws missed still has curvature."""
    return (1e-4 if draws is None else 0.1) * totals * point.survey.variances


def _block(point: Point, draws: int | None, weights: AnyArray) -> tuple[AnyArray, ...]:
    """Returns a block's inverse root, its centre, and the share of its diagonal that is data's."""
    xp, rows = namespace(weights), point.problem.rows
    index, counts = portable.merged(*_drawn(point, weights, draws))
    x, drawn = rows.take(index), weights[index] * counts
    centre = _centre(point, x, drawn)
    block = moments.scatter(rows.like(x - centre), drawn)[1]
    least = _least_diagonal(point, weights.sum() + point.floor, draws)
    diagonal = xp.maximum(block.diagonal(), least)
    is_exact = len(point.parameters) == 2  # Newton's own steps need no damping.
    penalised = diagonal + (point.problem.penalty if is_exact else point.damped_penalty)
    from_data = (diagonal / xp.where(penalised > 0, penalised, 1)).mean()
    return factor.inverse_root(block, penalised, rows.matmul), centre, from_data


def _for_each_class(point: Point, rung: Rung) -> tuple[Root, AnyArray]:
    problem, classes = point.problem, len(point.parameters)
    blocks = 1 if classes == 2 else classes  # Two classes have the same block.

    def curvatures(x: AnyArray, targets: AnyArray, shares: AnyArray) -> tuple[None, AnyArray]:
        logits = objective.logits_of(problem, point.parameters, x)
        residuals = objective.cross_entropy(logits, targets, 1)[1][:blocks]
        # With a hard label this is p or 1 - p, and is accurate where a subtraction would not be.
        chances = abs(residuals if targets.ndim == 1 else residuals + targets[:blocks])
        return None, shares * chances * abs(1 - chances)

    by_row = problem.rows.sum(curvatures, problem.targets, problem.shares)[1]
    if not problem.reference_class:
        by_row *= classes / (classes - 1)  # The blocks leave out how classes pull on each other.
    roots, centres, _ = problem.rows.each(functools.partial(_block, point, rung.draws), by_row)

    def times(matrices: AnyArray, weights: AnyArray) -> AnyArray:
        grouped = weights.reshape(blocks, -1, weights.shape[1])
        return problem.rows.matmul(grouped, matrices).reshape(weights.shape)

    root = Root(functools.partial(times, roots.mT), functools.partial(times, roots))
    return _with_bias(root, by_row.sum(axis=1, keepdims=True) + point.floor), centres


def _low_rank(point: Point, draws: int, weights: AnyArray) -> tuple[Root, AnyArray]:
    """Returns the root of a few rows' scatter matrix, and the share of the rest that is data's."""
    xp, multiply = namespace(weights), point.problem.rows.matmul
    index, counts = _drawn(point, weights, draws)
    x, drawn = point.problem.rows.take(index), weights[index] * counts
    x = (x - _centre(point, x, drawn)) * xp.sqrt(drawn)[:, None]
    values, mixing = factor.eigh(point.problem.rows.inner_products(x))
    # The directions that so few rows miss curve about as much as the lesser ones that they find.
    rest = xp.maximum(1.5 * values[draws // 2], 1e-5 * values[0]) + point.floor * point.floor
    values, level = xp.maximum(values[: draws // 2], rest), rest + point.damped_penalty
    vectors = multiply(mixing[: draws // 2] * values[:, None] ** -0.5, x)
    gains = (values - rest + level) ** -0.5 - level**-0.5

    def times(rows: AnyArray) -> AnyArray:
        return rows * level**-0.5 + multiply(multiply(rows, vectors.T) * gains, vectors)

    return Root(times, times), rest / level


def _shared(point: Point, rung: Rung) -> tuple[Root, AnyArray]:
    """Corrects one matrix for each class by a scale, a centre and one direction.

    It needs no logits: with p for p (1 - p) on other classes' rows, the gradient has their sums.
    """
    xp, problem, floor, doubts = (
        namespace(point.parameters),
        point.problem,
        point.floor,
        point.doubts,
    )
    own = objective.class_sums(problem, doubts)
    totals = xp.maximum(own[:, -1:] + point.here.gradient[:, -1:], 0.1 * own[:, -1:]) + floor
    sums = (own + point.here.gradient - problem.penalty * point.parameters)[:, :-1]
    centres = sums / totals * problem.fit_intercept
    typical = totals.sum() / problem.present.sum(dtype=totals.dtype)
    by_row = doubts * (typical / (doubts.sum() + floor))
    if rung.kind is Kind.LOW_RANK:
        root, from_data = _low_rank(point, rung.draws or 0, by_row)
    else:
        matrix, _, from_data = _block(point, rung.draws, by_row)
        root = Root(*(functools.partial(_times, problem, m) for m in (matrix.T, matrix)))
    scales = (1 + _OWN_SCALE * from_data * (totals / typical - 1)) ** -0.5
    # A class's own rows lie to one side of its centre, and its rivals' to the other.
    chances = xp.exp(-point.here.losses)
    inside = objective.class_totals(problem.targets, len(own), doubts * chances / (1 + chances))
    odds = inside[:, None] / xp.maximum(totals - inside[:, None], 0.1 * totals)
    spikes = (own[:, :-1] / (own[:, -1:] + floor) - sums / totals) * xp.sqrt(totals * odds)
    spikes = scales * root.times(spikes)
    length = xp.sqrt(1 + _dots(spikes, spikes))
    shrunk = spikes / (length * (1 + length))

    def without_spikes(rows: AnyArray) -> AnyArray:
        """Multiplies each row by its scale, and by (I + spike spike')^(-1/2)."""
        return scales * (rows - shrunk * _dots(spikes, rows))

    corrected = Root(
        lambda v: without_spikes(root.times(v)), lambda v: root.transposed(without_spikes(v))
    )
    return _with_bias(corrected, totals), centres


def _times(problem: Problem, matrix: AnyArray, rows: AnyArray) -> AnyArray:
    return problem.rows.matmul(rows, matrix)


def _whole(point: Point, rung: Rung) -> tuple[Root, AnyArray]:
    xp, problem, doubts = namespace(point.parameters), point.problem, point.doubts
    classes, width = point.parameters.shape
    index, counts = portable.merged(*_drawn(point, doubts, rung.draws))
    x = problem.rows.take(index)
    centre = _centre(point, x, doubts[index] * counts)
    logits = objective.logits_of(problem, point.parameters, x)
    lowest = 0.45 * math.log(xp.finfo(x.dtype).tiny)  # Their products must not be subnormal.
    odds = portable.exp_from(lowest, logits - logits.max(axis=0))
    chances = odds * (xp.sqrt(problem.shares[index] * counts) / odds.sum(axis=0))
    columns = xp.concatenate([(x - centre).T, xp.full((1, len(x)), problem.fit_intercept, x.dtype)])
    lifted = (chances[:, None] * columns.copy()).reshape(classes * width, -1)
    # Block (k, l) sums -p_k p_l x x'. Each row of blocks sums to zero, which gives the diagonal.
    is_own = xp.eye(classes, dtype=x.dtype)[:, None, :, None]
    pulls = problem.rows.inner_products(lifted).reshape(2 * (classes, width)) * (1 - is_own)
    totals = pulls[:, -1, :, -1].sum(axis=1, keepdims=True) + point.floor
    hessian = is_own * pulls.sum(axis=2, keepdims=True) - pulls
    if problem.reference_class:
        is_free = xp.arange(classes) < classes - 1
        hessian *= is_free[:, None, None, None] & is_free[:, None]
    hessian = hessian.reshape(len(lifted), -1)
    diagonal = hessian.diagonal().reshape(classes, width)[:, :-1]
    diagonal = xp.maximum(diagonal, 0.1 * _least_diagonal(point, totals, rung.draws))
    diagonal = objective.joined(diagonal + problem.penalty, totals)
    matrix = factor.inverse_root(hessian, diagonal.ravel(), problem.rows.matmul)

    def times(matrix: AnyArray, vector: AnyArray) -> AnyArray:
        return problem.rows.matmul(vector.reshape(1, -1), matrix).reshape(vector.shape)

    return Root(functools.partial(times, matrix.T), functools.partial(times, matrix)), centre
