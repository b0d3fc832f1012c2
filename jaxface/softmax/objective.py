"""The one softmax objective, which the fit, the minibatches and the public `loss` share.

    sum_i share_i * cross_entropy(x_i @ W + b, y_i) + penalty * |W|^2 / 2

Inside, classes are the first axis, and the parameters are one matrix [K, D + 1] with the bias last.
"""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from jaxface._math import portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import matmul
from jaxface._math.rows import Rows

ABSENT_LOGIT = -1e30  # of a class with no weight


def cross_entropy(logits: AnyArray, targets: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Returns each row's loss [N], and its gradient in the logits, P - Y [K, N].

    Args:
        logits: [K, N].
        targets: Class codes [N], or probabilities [K, N].
    """
    xp = namespace(logits, targets)
    shifted = logits - portable.stop_gradient(logits.max(axis=0))
    lowest = 0.7 * float(np.log(np.finfo(logits.dtype).tiny))  # Subnormal numbers are slow.
    odds = xp.exp(shifted.clip(lowest, 1))
    if targets.ndim == 2:
        total, mass = odds.sum(axis=0), targets.sum(axis=0)
        return (targets * (xp.log(total) - shifted)).sum(axis=0), odds * (mass / total) - targets
    # Both results are formed from the rival classes' odds, so they stay accurate near zero.
    own = portable.pick(shifted, targets)
    odds, bounded = portable.place(odds, targets, 0), own.clip(lowest, 1)
    rivals = odds.sum(axis=0)
    residuals = portable.place(odds, targets, -rivals)
    residuals *= 1 / (rivals + xp.exp(bounded))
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


class Evaluation(NamedTuple):
    value: AnyArray
    gradient: AnyArray  # [K, D + 1]
    losses: AnyArray  # [N]


def logits_of(problem: Problem, parameters: AnyArray, x: AnyArray) -> AnyArray:
    """Returns the logits [K, rows] of some of the problem's rows."""
    logits = matmul(parameters[:, :-1], x.T)
    logits += namespace(logits).where(problem.present, parameters[:, -1], ABSENT_LOGIT)[:, None]
    return logits


def evaluate(problem: Problem, parameters: AnyArray) -> Evaluation:
    """Returns the objective and its gradient, X'(P - Y) + penalty * W, in one pass."""
    xp = namespace(parameters)

    def terms(x: AnyArray, targets: AnyArray, shares: AnyArray) -> tuple[tuple, AnyArray]:
        losses, residuals = cross_entropy(logits_of(problem, parameters, x), targets)
        losses = xp.where((shares == 0) & (losses > -ABSENT_LOGIT * 1e-9), 0, losses)
        residuals *= shares
        return ((shares * losses).sum(), matmul(residuals, x), residuals.sum(axis=1)), losses

    (loss, slopes, bias_slopes), losses = problem.rows.sum(terms, problem.targets, problem.shares)
    pull = problem.penalty * parameters[:, :-1]
    value = loss + (pull * parameters[:, :-1]).sum() / 2
    return Evaluation(value, joined(slopes + pull, bias_slopes), losses)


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
        return matmul(targets * weights, x)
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


def at_prior(problem: Problem) -> tuple[AnyArray, Evaluation]:
    """Returns the best parameters that have no weights, and their evaluation in closed form."""
    xp, sums = namespace(problem.shares), class_sums(problem, problem.shares)
    odds = sums[:, -1] if problem.fit_intercept else problem.present.astype(sums.dtype)
    chances = odds / odds.sum()
    surprises = -xp.log(xp.where(problem.present, chances, 1))
    targets = problem.targets
    losses = surprises[targets] if targets.ndim == 1 else matmul(surprises, targets)
    gradient = chances[:, None] * sums.sum(axis=0) - sums
    parameters = as_start(problem, joined(xp.zeros_like(sums[:, :-1]), -surprises))
    return parameters, Evaluation((sums[:, -1] * surprises).sum(), gradient, losses)
