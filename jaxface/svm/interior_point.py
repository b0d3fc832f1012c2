"""Mehrotra's predictor-corrector method, for the ill-conditioned problems on which SMO stalls.

Its work does not depend on the conditioning. Each step solves a system in K + a diagonal: by
Cholesky, or by the Woodbury identity where K = X X' has low rank.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxface._math.linalg import matmul
from jaxface.svm import dual
from jaxface.svm import gram as grams
from jaxface.svm.dual import Box
from jaxface.svm.gram import Gram

_MAX_STEPS = 100
_TO_BOUNDARY = 0.995
_SIDES: Any = np.array([[1], [-1]], np.int8)  # How the slack to each bound moves with beta.

Operator = Callable[[Array], Array]


class _Point(NamedTuple):
    slack: Array  # [2, n] beta - lower and upper - beta, held apart so each stays accurate
    price: Array  # [2, n] the multipliers of those bounds
    bias: Array  # the multiplier of the equality


def rank_of(gram: Gram, size: int) -> int:
    """Returns the order of the matrix that each step factors, for problems of `size` rows."""
    x = grams.factor_of(gram)
    return size if x is None else min(size, x.shape[1])


def _operators(gram: Gram, active: Array) -> tuple[Operator, Callable[[Array], Operator]]:
    """Returns v -> K v, and d -> (r -> the solution of (K + diag(d)) v = r)."""
    factor = grams.factor_of(gram)
    if factor is None or rank_of(gram, len(active)) == len(active):
        matrix = jnp.where(active[:, None] & active, gram.dense(), 0)

        def dense_solver(diagonal: Array) -> Operator:
            root = lax.linalg.cholesky(matrix + jnp.diag(diagonal), symmetrize_input=False)
            return lambda target: cho_solve((root, True), target)

        return lambda vector: matmul(vector, matrix), dense_solver

    x = jnp.where(active[:, None], factor, 0)
    columns = x.T

    def woodbury_solver(diagonal: Array) -> Operator:
        core = jnp.eye(len(columns), dtype=x.dtype) + matmul(columns / diagonal, x)
        root = lax.linalg.cholesky(core, symmetrize_input=False)

        def solve(target: Array) -> Array:
            weights = cho_solve((root, True), matmul(target / diagonal, x))
            return (target - matmul(weights, columns)) / diagonal

        return solve

    return lambda vector: matmul(matmul(vector, x), columns), woodbury_solver


def solve(gram: Gram, box: Box, tol: Array) -> Array:
    """Returns a feasible beta near the optimum, exactly on the bounds that it has reached."""
    active = box.upper > box.lower
    width = jnp.where(active, box.upper - box.lower, 1)
    multiply, solver_for = _operators(gram, active)
    curvature = gram.scale**2
    # The ridge keeps the factorisation defined, and rounding error from steering flat directions.
    ridge = float(jnp.finfo(width.dtype).eps) ** 0.8 * curvature

    def beta_of(point: _Point) -> Array:
        return active * jnp.where(box.signs > 0, point.slack[0], -point.slack[1])

    def mean_product(slack: Array, price: Array) -> Array:
        return jnp.sum(active * slack * price) / (2 * jnp.sum(active, dtype=slack.dtype))

    def snapped(point: _Point, solve_system: Callable[..., tuple[Array, Array]]) -> Array:
        """Puts variables on the bounds that they have reached; the others make up for it."""
        reached = point.slack * jnp.maximum(curvature, 2 / width) < point.price
        reached &= point.slack <= point.slack[::-1]
        beta = jnp.where(reached[0], box.lower, jnp.where(reached[1], box.upper, beta_of(point)))
        free = dual.is_free(box, beta)
        change, _ = solve_system(free * (box.signs - multiply(beta) - point.bias), jnp.sum(beta))
        return dual.make_feasible(box, beta + free * change)

    def newton_system(point: _Point) -> Callable[..., tuple[Array, Array]]:
        """Returns (residual, sum of beta) -> the changes of beta and the bias that remove both."""
        solve = solver_for(jnp.sum(point.price / point.slack, axis=0) + ridge)
        along_equality = solve(active.astype(width.dtype))

        def solve_system(residual: Array, excess: Array) -> tuple[Array, Array]:
            solved = solve(active * residual)
            bias_change = (jnp.sum(solved) + excess) / jnp.sum(along_equality)
            return solved - bias_change * along_equality, bias_change

        return solve_system

    def newton_step(point: _Point, solve_system: Callable[..., tuple[Array, Array]]) -> _Point:
        (slack, price, bias), beta = point, beta_of(point)
        residual = box.signs - multiply(beta) - bias

        def direction(products: Array | int) -> tuple[_Point, Array]:
            pull = jnp.sum(_SIDES * products / slack, axis=0)
            beta_change, bias_change = solve_system(residual + pull, jnp.sum(beta))
            slack_change = _SIDES * beta_change
            price_change = active * ((products - price * slack_change) / slack - price)
            steepest = jnp.max(jnp.maximum(-slack_change / slack, -price_change / price))
            length = _TO_BOUNDARY / jnp.maximum(steepest, _TO_BOUNDARY)
            return _Point(slack_change, price_change, bias_change), length

        guess, length = direction(0)
        now = mean_product(slack, price)
        reachable = mean_product(slack + length * guess.slack, price + length * guess.price)
        change, length = direction(
            now * (reachable / now) ** 3 - length * guess.slack * guess.price
        )
        return _Point(*(old + length * new for old, new in zip(point, change, strict=True)))

    def step(state: tuple[_Point, Array, Array, Array]) -> tuple[_Point, Array, Array, Array]:
        point, best, best_gap, steps = state
        solve_system = newton_system(point)
        beta = snapped(point, solve_system)
        gap = dual.kkt_gap(box, beta, box.signs - multiply(beta))
        improved = (gap < best_gap) & jnp.isfinite(jnp.sum(beta))
        best, best_gap = jnp.where(improved, beta, best), jnp.where(improved, gap, best_gap)
        return newton_step(point, solve_system), best, best_gap, steps + 1

    def unfinished(state: tuple[_Point, Array, Array, Array]) -> Array:
        point, _, best_gap, steps = state
        return (best_gap > tol / 2) & (steps < _MAX_STEPS) & jnp.isfinite(point.bias)

    middle = _Point(jnp.stack([width, width]) / 2, jnp.ones((2, 1)), jnp.zeros_like(tol))
    gradient = active * (box.signs - multiply(beta_of(middle)))
    price = jnp.maximum(-_SIDES * gradient, 0) + jnp.mean(jnp.abs(gradient)) + 1
    first = (middle._replace(price=price), jnp.zeros_like(width), tol + jnp.inf, jnp.int32(0))
    return lax.while_loop(unfinished, step, first)[1]
