"""Mehrotra's predictor-corrector method, for the ill-conditioned problems on which SMO stalls.

Its work does not depend on the conditioning. Each step solves a system in K + a diagonal. Where
K = X X' has low rank, the weights X'beta are variables of their own and the system is in those.
Long columns of X then cost no digits, since no margin is summed from beta.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxface._math import portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import definite_solver, matmul, matvec
from jaxface.svm.dual import problem as duals
from jaxface.svm.dual.gram import Gram
from jaxface.svm.dual.problem import Problem

_MAX_STEPS = 100
_TO_BOUNDARY = 0.995

# residual [n], the weights' drift from beta -> the changes of beta and of the weights
Solver = Callable[[AnyArray, AnyArray], tuple[AnyArray, AnyArray]]


class Answer(NamedTuple):
    beta: AnyArray  # [n] feasible, and exactly on the bounds that it has reached
    weights: AnyArray  # [D] for a kernel of low rank, and otherwise beta again
    gradient: AnyArray  # [n] from the weights
    gap: AnyArray  # [1] the KKT gap, plus a measure of how far the weights are from beta's own


class _Point(NamedTuple):
    slack: AnyArray  # [2, n] beta - lower and upper - beta, held apart so each stays accurate
    price: AnyArray  # [2, n] the multipliers of those bounds
    bias: AnyArray  # [1] the multiplier of the equality
    weights: AnyArray


class _Algebra(NamedTuple):
    weights_of: Callable[[AnyArray], AnyArray]  # of beta
    margins_of: Callable[[AnyArray], AnyArray]  # of weights
    solver_for: Callable[[AnyArray], Solver]  # the diagonal [n] that is added to K
    keeps_weights: bool


def _algebra(gram: Gram, active: AnyArray, width: AnyArray) -> _Algebra:
    xp, factor = namespace(width), gram.low_rank_factor()
    # A ridge keeps the factorisation defined, and rounding error from steering flat directions.
    ridge = float(np.finfo(width.dtype).eps) ** 0.8
    if factor is None:
        matrix = xp.where(active[..., :, None] & active[..., None, :], gram.dense(), 0)

        def in_beta(diagonal: AnyArray) -> Solver:
            solve = definite_solver(matrix, diagonal + ridge * gram.scale**2)
            return lambda residual, drift: (solve(residual),) * 2

        return _Algebra(lambda beta: beta, lambda beta: matvec(matrix, beta), in_beta, False)

    x = xp.where(active[..., None], factor, 0)
    columns = x.mT.copy()

    def in_weights(diagonal: AnyArray) -> Solver:
        diagonal = diagonal + ridge**0.5 / width
        scaled = columns / diagonal[..., None, :]
        solve = definite_solver(matmul(scaled, x), xp.ones_like(x[..., 0, :]))

        def changes(residual: AnyArray, drift: AnyArray) -> tuple[AnyArray, AnyArray]:
            weights = solve(matvec(scaled, residual) - drift)
            return (residual - matvec(x, weights)) / diagonal, weights

        return changes

    return _Algebra(lambda beta: matvec(columns, beta), lambda w: matvec(x, w), in_weights, True)


def _sum(values: AnyArray) -> AnyArray:
    return values.sum(axis=-1, keepdims=True)


def solve(gram: Gram, problem: Problem, tol: AnyArray) -> Answer:
    """Returns the best point found. NumPy may give a batch of problems, on leading axes."""
    xp, (linear, lower, upper, total) = namespace(problem), problem
    active = upper > lower
    width, ones = xp.where(active, upper - lower, 1), active.astype(linear.dtype)
    sides = np.array([1, -1], linear.dtype).reshape(2, *[1] * width.ndim)  # d slack / d beta
    algebra = _algebra(gram, active, width)

    def beta_of(slack: AnyArray) -> AnyArray:
        return ones * xp.where(abs(lower) < abs(upper), lower + slack[0], upper - slack[1])

    def mean_product(slack: AnyArray, price: AnyArray) -> AnyArray:
        return _sum(ones * (slack * price).sum(axis=0)) / (2 * _sum(ones))

    def weights_at(point: _Point, beta: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Returns the weights to take margins from, and their drift from beta's own."""
        weights = point.weights if algebra.keeps_weights else beta
        return weights, weights - algebra.weights_of(beta)

    def newton_system(point: _Point) -> Callable[..., tuple[AnyArray, ...]]:
        """Returns (residual, beta, drift) -> the changes of beta, the bias and the weights."""
        solver = algebra.solver_for((point.price / point.slack).sum(axis=0))
        beta_per_bias, weights_per_bias = solver(ones, 0)

        def changes(residual: AnyArray, beta: AnyArray, drift: AnyArray) -> tuple[AnyArray, ...]:
            of_beta, of_weights = solver(ones * residual, drift)
            of_bias = (_sum(of_beta) + _sum(beta) - total) / _sum(beta_per_bias)
            return (
                of_beta - of_bias * beta_per_bias,
                of_bias,
                of_weights - of_bias * weights_per_bias,
            )

        return changes

    def snapped(point: _Point, changes: Callable[..., tuple[AnyArray, ...]]) -> Answer:
        """Puts variables on the bounds that they have reached; the others make up for it."""
        stiffness = 2 / width if algebra.keeps_weights else xp.maximum(gram.scale**2, 2 / width)
        reached = (point.slack * stiffness < point.price) & (point.slack <= point.slack[::-1])
        beta = xp.where(reached[0], lower, xp.where(reached[1], upper, beta_of(point.slack)))
        free, (weights, drift) = duals.is_free(problem, beta), weights_at(point, beta)
        residual = free * (linear - algebra.margins_of(weights) - point.bias)
        of_beta, _, of_weights = changes(residual, beta, drift)
        beta = duals.make_feasible(problem, beta + free * of_beta)
        weights, drift = weights_at(point._replace(weights=weights + of_weights), beta)
        gradient = linear - algebra.margins_of(weights)
        # The drift adds half its square to the duality gap, which must not notice it.
        objective = xp.maximum(abs(_sum(beta * (linear + gradient))), 1e-30)
        gap = duals.kkt_gap(problem, beta, gradient)[..., None]
        return Answer(beta, weights, gradient, gap + 10 * xp.sqrt(_sum(drift**2) / objective))

    def newton_step(point: _Point, changes: Callable[..., tuple[AnyArray, ...]]) -> _Point:
        slack, price, beta = point.slack, point.price, beta_of(point.slack)
        weights, drift = weights_at(point, beta)
        residual = linear - algebra.margins_of(weights) - point.bias

        def direction(products: AnyArray) -> tuple[_Point, AnyArray]:
            pull = (sides * products / slack).sum(axis=0)
            of_beta, of_bias, of_weights = changes(residual + pull, beta, drift)
            of_slack = sides * of_beta
            of_price = ones * ((products - price * of_slack) / slack - price)
            steepest = -xp.minimum(of_slack / slack, of_price / price).min(axis=(0, -1))[..., None]
            length = _TO_BOUNDARY / xp.maximum(steepest, _TO_BOUNDARY)
            return _Point(of_slack, of_price, of_bias, of_weights), length

        guess, length = direction(0)
        now = mean_product(slack, price)
        reachable = mean_product(slack + length * guess.slack, price + length * guess.price)
        change, length = direction(
            now * (reachable / now) ** 3 - length * guess.slack * guess.price
        )
        return _Point(*(old + length * new for old, new in zip(point, change, strict=True)))

    def is_open(point: _Point, best: Answer) -> AnyArray:
        return (best.gap > tol / 2) & xp.isfinite(point.bias)

    def step(state: tuple[_Point, Answer, AnyArray]) -> tuple[_Point, Answer, AnyArray]:
        point, best, steps = state
        changes = newton_system(point)
        new = snapped(point, changes)
        improved = is_open(point, best) & (new.gap <= best.gap) & xp.isfinite(_sum(new.beta))
        best = Answer(*(xp.where(improved, a, b) for a, b in zip(new, best, strict=True)))
        return newton_step(point, changes), best, steps + 1

    slack, zero = xp.stack([width, width]) / 2, 0 * _sum(ones)
    weights = algebra.weights_of(beta_of(slack)) * (not algebra.keeps_weights)
    gradient = ones * (linear - algebra.margins_of(weights))
    price = xp.maximum(-sides * gradient, 0) + _sum(abs(gradient)) / width.shape[-1] + 1
    first = (
        _Point(slack, price, zero, weights),
        Answer(0 * ones, 0 * weights, linear, zero + np.inf),
    )
    return portable.while_loop(
        lambda state: is_open(*state[:2]).any() & (state[2] < _MAX_STEPS), step, (*first, 0)
    )[1]
