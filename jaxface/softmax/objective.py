"""The one softmax objective, which the fit, the minibatches and the public `loss` share.

    sum_i share_i * cross_entropy(x_i @ W + b, y_i) + penalty * |W|^2 / 2

Inside, classes are the first axis, and the parameters are one matrix [K, D + 1] with the bias last.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import numpy as np

from jaxface._math import portable, thin
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import dots, matmul
from jaxface._math.rows import Rows

ABSENT_LOGIT = -1e30  # of a class with no weight


def cross_entropy(
    logits: AnyArray, targets: AnyArray, shares: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """Returns each row's loss [N], and the gradient of their weighted sum, shares * (P - Y) [K, N].

    Args:
        logits: [K, N]. NumPy overwrites them.
        targets: Class codes [N], or probabilities [K, N].
        shares: [N].
    """
    xp = namespace(logits)
    lowest = 0.7 * math.log(np.finfo(logits.dtype).tiny)  # Subnormal numbers are slow.
    logits -= portable.stop_gradient(logits.max(axis=0))
    if targets.ndim == 2:
        own, mass = (targets * logits).sum(axis=0), targets.sum(axis=0)
        odds = portable.exp_from(lowest, logits)
        total = odds.sum(axis=0)
        return mass * xp.log(total) - own, shares * (odds * (mass / total) - targets)
    # Both results are formed from the rival classes' odds, so they stay accurate near zero.
    is_own = portable.entries(xp.asarray(targets), len(logits))
    own = portable.pick(logits, is_own)
    odds = portable.place(portable.exp_from(lowest, logits), is_own, 0)
    rivals, bounded = odds.sum(axis=0), xp.maximum(own, lowest)
    residuals = portable.place(odds, is_own, -rivals)
    residuals *= shares / (rivals + xp.exp(bounded))
    return xp.log1p(rivals * xp.exp(-bounded)) + (bounded - own), residuals


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    rows: Rows  # [N, D]
    targets: AnyArray  # [N] class codes, or [K, N] probabilities
    shares: AnyArray  # [N] the rows' weights, which sum to one
    present: AnyArray  # [K] whether a class has any weight
    penalty: AnyArray  # 1 / (c * total weight)
    reference_class: bool = dataclasses.field(default=False, metadata={"static": True})
    fit_intercept: bool = dataclasses.field(default=True, metadata={"static": True})

    def at(self, c: float) -> Problem:
        """Returns the problem with `c` times the C."""
        return dataclasses.replace(self, penalty=self.penalty / self.shares.dtype.type(c))


class Evaluation(NamedTuple):
    value: AnyArray
    gradient: AnyArray  # [K, D + 1]
    losses: AnyArray  # [N]
    size: AnyArray  # |W|^2
    mixture: AnyArray = None  # [K, N + 1] the gradient as a mixture of the rows, if `gram` made it


def logits_of(problem: Problem, parameters: AnyArray, x: AnyArray) -> AnyArray:
    """Returns the logits [K, rows] of some of the problem's rows."""
    xp, weights = namespace(parameters), parameters[:, :-1]
    if len(weights) == 2:  # Only the difference counts, and one vector multiplies far faster.
        margins = matmul(x, weights[0] - weights[1])
        logits = xp.stack([margins, xp.zeros_like(margins)])
    else:
        logits = thin.matmul(weights, x.T)
    logits += xp.where(problem.present, parameters[:, -1], ABSENT_LOGIT)[:, None]
    return logits


def evaluate(problem: Problem, parameters: AnyArray) -> Evaluation:
    """Returns the objective and its gradient, X'(P - Y) + penalty * W, in one pass."""
    xp, is_binary = namespace(parameters), len(parameters) == 2

    def terms(x: AnyArray, targets: AnyArray, shares: AnyArray) -> tuple[tuple, AnyArray]:
        losses, residuals = cross_entropy(logits_of(problem, parameters, x), targets, shares)
        slopes = thin.matmul(residuals[0] if is_binary else residuals, x)
        return (slopes, residuals.sum(axis=1)), losses

    (slopes, bias_slopes), losses = problem.rows.sum(terms, problem.targets, problem.shares)
    slopes = xp.stack([slopes, -slopes]) if is_binary else slopes
    # The rows of an absent class have no weight, and their huge losses would spoil derivatives.
    losses = portable.cond(
        problem.present.all(),
        lambda: losses,
        lambda: xp.where((problem.shares == 0) & (losses > -ABSENT_LOGIT * 1e-9), 0, losses),
    )
    weights = parameters[:, :-1]
    pull = problem.penalty * weights  # With no penalty, the size itself may overflow.
    value = (problem.shares * losses).sum() + dots(pull, weights).sum() / 2
    return Evaluation(
        value, joined(slopes + pull, bias_slopes), losses, dots(weights, weights).sum()
    )


def joined(weights: AnyArray, bias: AnyArray) -> AnyArray:
    """Returns the parameters [K, D + 1] of weights [K, D] and a bias [K]."""
    return namespace(weights, bias).concatenate([weights, bias.reshape(-1, 1)], axis=1)


def constrain(problem: Problem, parameters: AnyArray) -> AnyArray:
    """Projects out what is fixed: absent classes, and the reference class or a common shift."""
    xp, free = namespace(parameters), problem.present.astype(parameters.dtype)
    if problem.reference_class:
        free = portable.put(free, -1, 0)
    else:
        parameters = parameters - matmul(free / free.sum(), parameters)
    parameters = xp.asarray(parameters * free[:, None])
    return parameters if problem.fit_intercept else portable.put(parameters, np.s_[:, -1], 0)


def as_start(problem: Problem, parameters: AnyArray) -> AnyArray:
    """Returns constrained parameters that give the same probabilities."""
    return constrain(
        problem, parameters - parameters[-1] if problem.reference_class else parameters
    )


def sum_by_class(targets: AnyArray, classes: int, weights: AnyArray, x: AnyArray) -> AnyArray:
    """Returns [K, D], the weighted sum of each class's own rows."""
    if targets.ndim == 2:
        return thin.matmul(targets * weights, x)
    return portable.sum_by_code(targets, classes, weights, x)


def class_totals(targets: AnyArray, classes: int, weights: AnyArray) -> AnyArray:
    """Returns [K], the weight of each class's own rows."""
    if targets.ndim == 1 and namespace(targets, weights) is np:
        return np.bincount(targets, weights, classes).astype(weights.dtype)
    return sum_by_class(targets, classes, weights, namespace(weights).ones_like(weights))


def class_sums(problem: Problem, weights: AnyArray) -> AnyArray:
    """Returns `sum_by_class` of all the rows, joined to `class_totals`."""
    classes = len(problem.present)

    def terms(x: AnyArray, targets: AnyArray, weights: AnyArray) -> tuple[tuple, None]:
        sums = sum_by_class(targets, classes, weights, x)
        return (sums, class_totals(targets, classes, weights)), None

    return joined(*problem.rows.sum(terms, problem.targets, weights)[0])


def prior(problem: Problem) -> AnyArray:
    """Returns the best parameters that have no weights."""
    xp, classes = namespace(problem.shares), len(problem.present)
    totals = class_totals(problem.targets, classes, problem.shares)
    bias = xp.log(xp.where(problem.present, totals, 1))
    return as_start(problem, joined(xp.zeros((classes, problem.rows.shape[1]), bias.dtype), bias))


def at_prior(problem: Problem) -> tuple[AnyArray, Evaluation]:
    """Returns those parameters, and their evaluation in closed form."""
    xp, sums = namespace(problem.shares), class_sums(problem, problem.shares)
    odds = sums[:, -1] if problem.fit_intercept else problem.present.astype(sums.dtype)
    chances = odds / odds.sum()
    surprises = -xp.log(xp.where(problem.present, chances, 1))
    targets = problem.targets
    losses = surprises[targets] if targets.ndim == 1 else matmul(surprises, targets)
    value = (sums[:, -1] * surprises).sum()
    gradient = chances[:, None] * sums.sum(axis=0) - sums
    return prior(problem), Evaluation(value, gradient, losses, 0 * value)
