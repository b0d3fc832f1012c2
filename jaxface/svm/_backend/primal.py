"""A head start for a large linear problem, from Newton's method in its few weights.

SMO needs tens of thousands of steps here, as the kernel matrix has a low rank. This is the proximal
point method: each round maximises the dual less a penalty on moving beta, and that problem's primal
is smooth. Its answer is only a start, which SMO checks and finishes.
"""

import numpy as np

from jaxface._host import threads
from jaxface.svm.dual import problem as duals
from jaxface.svm.dual.problem import Problem

_MOST_FEATURES = 192
_MOST_ROUNDS, _MOST_NEWTON_STEPS, _MOST_TRIALS = 16, 25, 20
_NARROWING = 0.2  # of the smoothing, from round to round
_FASTEST = 20
_ROUGH_ABOVE = 20  # Rounds need not be exact while the gap is this many times the tolerance.


def patience(x: np.ndarray) -> float:
    """Returns the steps of SMO to try first, which are plenty for an easy problem."""
    return 300 + x.shape[1] ** 2 // 8 if x.shape[1] <= _MOST_FEATURES else np.inf


def head_start(x: np.ndarray, problem: Problem, beta: np.ndarray, tol: float) -> np.ndarray:
    """Returns a feasible beta, no worse than the one given, for the kernel matrix x x'."""
    rows = np.concatenate([x, np.ones_like(x[:, :1])], axis=1)  # The last weight is the bias.
    width, start = problem.upper - problem.lower, beta
    beta, weights = beta.astype(float), np.append(beta @ x, np.zeros(1))
    gradient = problem.linear - rows @ weights.astype(x.dtype)
    first_objective = duals.objective_of(problem, beta, gradient)
    smoothing, near = float(duals.kkt_gap(problem, beta, gradient)), np.flatnonzero(width)
    # A huge bound says nothing of how far beta will move, so the rows' lengths cap the pace.
    pace = np.minimum(width, _FASTEST * smoothing / np.vecdot(x, x).mean(dtype=float))
    slack = 0.0
    for _ in range(_MOST_ROUNDS):
        gap = duals.kkt_gap(problem, beta, gradient)
        if not (gap > tol / 2 or slack):
            break
        slack = smoothing / 2 if gap > _ROUGH_ABOVE * tol else 0.0
        threads.stop_if_abandoned()
        own, reach = problem.take(near), pace[near] / smoothing
        aim = beta[near] + reach * gradient[near]
        beta[near] = 0
        pull = beta[beta != 0] @ rows[beta != 0] - np.append(np.zeros(x.shape[1]), problem.total)
        # The first rounds are rough and take most rows, so they can do without float64.
        some = rows[near].astype(x.dtype if 2 * len(near) > len(x) else float, copy=False)
        beta[near], weights = _round(some, own, aim, reach, pull, weights, slack)
        gradient = problem.linear - rows @ weights.astype(x.dtype)
        smoothing = max(_NARROWING * smoothing, tol * (pace.max() / width.max()))
        near = _near_the_margin(problem, beta, gradient, len(weights))
    beta = duals.make_feasible(problem, beta.astype(x.dtype))
    objective = duals.objective_of(problem, beta, problem.linear - x @ (beta @ x))
    return beta if objective > first_objective else start


def _near_the_margin(
    problem: Problem, beta: np.ndarray, gradient: np.ndarray, order: int
) -> np.ndarray:
    """Returns the variables that are free or want to move, and several times as many near them."""
    wish = np.maximum(
        np.where(beta < problem.upper, gradient, -np.inf),
        np.where(beta > problem.lower, -gradient, -np.inf),
    )
    count = min(3 * np.count_nonzero(wish >= 0) + 6 * order, np.count_nonzero(wish != -np.inf))
    return np.sort(np.argpartition(wish, -count)[-count:])


def _round(
    rows: np.ndarray,
    problem: Problem,
    aim: np.ndarray,
    reach: np.ndarray,
    pull: np.ndarray,
    weights: np.ndarray,
    slack: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns beta and the weights that agree with it.

    Beta is `aim` clipped to its bounds, and `aim` falls by `reach` times any rise in the margin.
    `pull` is what the other variables add to the weights. It ends with the exact answer, or once
    a step moves the free variables' margins by less than `slack`.
    """
    lower, upper = problem.lower.astype(float), problem.upper.astype(float)
    penalty, roots = np.append(np.ones(len(weights) - 1), 0), np.sqrt(reach, dtype=rows.dtype)
    # With no free variable, the bias would have no curvature.
    least = penalty + 1e-3 * reach.mean() * (1 - penalty)
    ridge = 10 * np.finfo(rows.dtype).eps
    for _ in range(_MOST_NEWTON_STEPS):
        beta = np.minimum(np.maximum(aim, lower), upper)
        free = np.flatnonzero(beta == aim)
        scaled = rows[free] * roots[free, None]
        hessian = (scaled.T @ scaled).astype(float)
        residual = beta.astype(rows.dtype) @ rows + pull - penalty * weights
        step = np.linalg.solve(hessian + np.diag(least + ridge * hessian.diagonal()), residual)
        if not (decrease := residual @ step) > 0:
            break
        rise = (rows @ step.astype(rows.dtype)).astype(float)
        fall, curvature, level = reach * rise, (penalty * step) @ step, decrease - beta @ rise
        # The slope along the step is piecewise linear. Secants find where it is nearly zero.
        short, long, length = (0.0, decrease), (1.0, 0.0), 1.0
        for _ in range(_MOST_TRIALS):
            moved = np.minimum(np.maximum(aim - length * fall, lower), upper)
            slope = level - length * curvature + moved @ rise
            if abs(slope) < 0.2 * decrease or (slope > 0 and length == 1):
                break
            short, long = ((length, slope), long) if slope > 0 else (short, (length, slope))
            share = min(max(short[1] / (short[1] - long[1]), 0.2), 0.8)
            length = short[0] + share * (long[0] - short[0])
        weights, aim = weights + length * step, aim - length * fall
        is_exact = np.array_equal(np.flatnonzero(moved == aim), free)
        if length == 1 and (is_exact or abs(rise[free]).max(initial=0) < slack):
            break
    return np.minimum(np.maximum(aim, lower), upper), weights
