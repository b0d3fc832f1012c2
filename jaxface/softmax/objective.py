"""The cross-entropy and its closed-form gradient. Inside, classes are the first axis."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface._math.linalg import matmul


def cross_entropy(logits: Array, codes: Array) -> tuple[Array, Array]:
    """Returns each row's loss [N] and P - Y [K, N], from logits [K, N].

    Both are formed from the other classes' probabilities, so they stay accurate near zero.
    """
    is_own = codes == jnp.arange(len(logits))[:, None]
    shifted = logits - lax.stop_gradient(jnp.max(logits, axis=0))
    own = jnp.sum(jnp.where(is_own, shifted, 0), axis=0)
    odds = jnp.where(is_own, 0, jnp.exp(shifted))
    others = jnp.sum(odds, axis=0)
    losses = jnp.log1p(others + jnp.expm1(own)) - own
    return losses, jnp.where(is_own, -others, odds) / (others + jnp.exp(own))


def _terms(
    weights: Any, bias: Any, x: Any, y: Any, reference_class: bool, sample_weight: Any
) -> tuple[Array, Array]:
    """Returns the rows' shares of the mean loss [N], and of its gradient in the logits [K, N]."""
    y = jnp.asarray(y)
    logits = (matmul(jnp.asarray(x), jnp.asarray(weights)) + jnp.asarray(bias)).T
    if y.shape != logits.shape[1:]:
        raise ValueError(f"x has {logits.shape[1]} rows, but y has the shape {list(y.shape)}")
    losses, residuals = cross_entropy(jnp.pad(logits, ((0, int(reference_class)), (0, 0))), y)
    shares = jnp.ones_like(losses) if sample_weight is None else jnp.asarray(sample_weight)
    shares = jnp.where((y >= 0) & (y < len(residuals)), shares / jnp.sum(shares), jnp.nan)
    return shares * losses, shares * residuals[: len(logits)]


def loss(
    weights: Any,
    bias: Any,
    x: Any,
    y: Any,
    *,
    reference_class: bool = False,
    sample_weight: Any = None,
) -> Array:
    """Returns the mean cross-entropy in nats, or NaN if a label is out of range.

    >>> round(float(loss(jnp.zeros((1, 2)), jnp.zeros(2), [[1.0]], [0])), 4)
    0.6931

    Args:
        weights: [D, K], or [D, K - 1] with `reference_class`.
        bias: [K], or [K - 1] with `reference_class`.
        x: Rows [N, D].
        y: Labels [N] in 0..K-1.
        reference_class: Whether a last class, with logits of zero, is implied.
        sample_weight: [N], for a weighted mean.
    """
    return jnp.sum(_terms(weights, bias, x, y, reference_class, sample_weight)[0])


def gradient(
    weights: Any,
    bias: Any,
    x: Any,
    y: Any,
    *,
    reference_class: bool = False,
    sample_weight: Any = None,
) -> tuple[Array, Array]:
    """Returns the gradient of `loss` in the weights, X'(P - Y) / N, and in the bias."""
    residuals = _terms(weights, bias, x, y, reference_class, sample_weight)[1]
    return matmul(residuals, jnp.asarray(x)).T, jnp.sum(residuals, axis=1)


ABSENT_LOGIT = -1e30
_FEW_CLASSES = 32  # For which a product sums rows by class sooner than a scatter does.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    """A penalised fit. Its parameters are one matrix [K, D + 1], with the bias last."""

    x: Array  # [chunks, rows, D] roughly centred
    codes: Array  # [chunks, rows]
    shares: Array  # [chunks, rows] weights that sum to one
    variances: Array  # [D] of the features
    class_shares: Array  # [K] sums of `shares`
    penalty: Array  # 1 / (c * total weight)
    reference_class: bool = dataclasses.field(metadata={"static": True})

    @property
    def present(self) -> Array:
        return self.class_shares != 0


class Evaluation(NamedTuple):
    value: Array
    gradient: Array  # [K, D + 1]
    losses: Array  # [chunks, rows]


def constrain(problem: Problem, parameters: Array) -> Array:
    """Projects out absent classes, and the reference class or a shift common to all."""
    present = problem.present[:, None]
    if problem.reference_class:
        return jnp.where(present.at[-1].set(False), parameters, 0)
    return jnp.where(present, parameters - jnp.mean(parameters, axis=0, where=present), 0)


def as_start(problem: Problem, parameters: Array) -> Array:
    """Returns constrained parameters that give the same probabilities."""
    return constrain(problem, parameters - problem.reference_class * parameters[-1])


def logits_of(problem: Problem, parameters: Array, x: Array) -> Array:
    """Returns the logits [K, rows] of some of the problem's rows."""
    bias = jnp.where(problem.present, parameters[:, -1], ABSENT_LOGIT)
    return matmul(x, parameters[:, :-1].T).T + bias[:, None]


def scan_chunks(function: Callable[[Any, Any], Any], first: Any, chunks: Any) -> tuple[Any, Any]:
    """Does what `lax.scan` does, but spares a lone chunk its copy."""
    if len(jax.tree.leaves(chunks)[0]) > 1:
        return lax.scan(function, first, chunks)
    last, output = function(first, jax.tree.map(lambda leaf: leaf[0], chunks))
    return last, jax.tree.map(lambda leaf: leaf[None], output)


def evaluate(problem: Problem, parameters: Array) -> Evaluation:
    """Returns the penalised objective and its gradient, in one pass over the rows."""

    @jax.checkpoint
    def add_chunk(total: tuple[Array, Array], chunk: tuple[Array, ...]) -> tuple[Any, Array]:
        x, codes, shares = chunk
        losses, residuals = cross_entropy(logits_of(problem, parameters, x), codes)
        losses = jnp.where(problem.present[codes], losses, 0)
        return (total[0] + matmul(shares, losses), total[1] + _sums(residuals * shares, x)), losses

    weights = parameters.at[:, -1].set(0)
    first = (problem.penalty * jnp.sum(weights**2) / 2, problem.penalty * weights)
    rows = (problem.x, problem.codes, problem.shares)
    (value, gradient), losses = scan_chunks(add_chunk, first, rows)
    return Evaluation(value, gradient, losses)


def variances_of(x: Array, shares: Array) -> Array:
    """Returns `Problem.variances`."""

    def add_chunk(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
        return total + matmul(chunk[1], chunk[0] ** 2), None

    return scan_chunks(add_chunk, jnp.zeros_like(x[0, 0]), lax.stop_gradient((x, shares)))[0]


def _sums(weights: Array, x: Array) -> Array:
    """Returns [K, D + 1]: the rows summed under weights [K, rows], and then the weights' sums."""
    return jnp.hstack([matmul(weights, x), jnp.sum(weights, axis=1, keepdims=True)])


def class_sums(problem: Problem, weights: Array) -> Array:
    """Returns the `_sums` of each class's own rows, under weights [chunks, rows]."""
    classes = len(problem.class_shares)

    def add_chunk(total: Array, chunk: tuple[Array, ...]) -> tuple[Array, None]:
        x, codes, weights = chunk
        if classes <= _FEW_CLASSES or len(problem.x) == 1:
            return total + _sums(weights * (codes == jnp.arange(classes)[:, None]), x), None
        rows = jnp.hstack([x * weights[:, None], weights[:, None]])
        return total.at[codes].add(rows, mode="promise_in_bounds"), None

    zero = jnp.zeros((classes, problem.x.shape[2] + 1), weights.dtype)
    return scan_chunks(add_chunk, zero, (problem.x, problem.codes, weights))[0]


def at_prior(problem: Problem) -> tuple[Array, Evaluation]:
    """Returns the best parameters that have no weights, and their evaluation in closed form."""
    log_shares = jnp.log(jnp.where(problem.present, problem.class_shares, 1))
    sums, losses = class_sums(problem, problem.shares), -log_shares[problem.codes]
    gradient = problem.class_shares[:, None] * jnp.sum(sums, axis=0) - sums
    parameters = as_start(problem, jnp.zeros_like(sums).at[:, -1].set(log_shares))
    return parameters, Evaluation(-matmul(problem.class_shares, log_shares), gradient, losses)
