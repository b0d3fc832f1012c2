"""The cross-entropy and its closed-form gradient. Inside, classes are the first axis."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface._core.linalg import matmul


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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    """A penalised fit. Its parameters are one matrix [K, D + 1], with the bias last."""

    x: Array  # [chunks, rows, D] centred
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
    worst_loss: Array  # of any row that has weight


def constrain(problem: Problem, parameters: Array) -> Array:
    """Projects out absent classes, and the reference class or a shift common to all."""
    present = problem.present[:, None]
    if problem.reference_class:
        return jnp.where(present.at[-1].set(False), parameters, 0)
    return jnp.where(present, parameters - jnp.mean(parameters, axis=0, where=present), 0)


def logits_of(problem: Problem, parameters: Array, x: Array) -> Array:
    """Returns the logits [K, rows] of centred rows."""
    bias = jnp.where(problem.present, parameters[:, -1], ABSENT_LOGIT)
    return matmul(x, parameters[:, :-1].T).T + bias[:, None]


def evaluate(problem: Problem, parameters: Array) -> Evaluation:
    """Returns the penalised objective and its gradient, in one pass over the rows."""

    @jax.checkpoint
    def add_chunk(total: Evaluation, chunk: tuple[Array, ...]) -> tuple[Evaluation, None]:
        x, codes, shares = chunk
        losses, residuals = cross_entropy(logits_of(problem, parameters, x), codes)
        losses, residuals = jnp.where(problem.present[codes], losses, 0), residuals * shares
        gradient = jnp.hstack([matmul(residuals, x), jnp.sum(residuals, axis=1, keepdims=True)])
        worst = jnp.maximum(total.worst_loss, jnp.max(jnp.where(shares > 0, losses, 0)))
        return Evaluation(
            total.value + matmul(shares, losses), total.gradient + gradient, worst
        ), None

    weights = parameters.at[:, -1].set(0)
    value = problem.penalty * jnp.sum(weights**2) / 2
    total = Evaluation(value, problem.penalty * weights, jnp.zeros_like(value))
    rows = (problem.x, problem.codes, problem.shares)
    if len(problem.x) == 1:  # A scan would copy the rows.
        return add_chunk(total, tuple(leaf[0] for leaf in rows))[0]
    return lax.scan(add_chunk, total, rows)[0]
