"""The objective without its penalty, for users' own optimisers."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface._math.rows import DeviceRows
from jaxface.softmax import objective


@functools.partial(jax.jit, static_argnames="reference_class")
def _evaluate(
    weights: Array, bias: Array, x: Array, y: Array, sample_weight: Any, reference_class: bool
) -> tuple[Array, Array]:
    """Returns the mean loss, and its gradient in the given classes' parameters."""
    dtype, given = jnp.result_type(weights, x, float), weights.shape[1]
    parameters = objective.joined(weights.T, jnp.broadcast_to(bias, given))
    present, is_fixed = jnp.ones(given, bool), jnp.zeros((given, 1), bool)
    if reference_class:
        is_included = _includes_reference(parameters, y)
        is_fixed = is_fixed.at[-1].set(is_included)
        parameters = jnp.where(is_fixed, lax.stop_gradient(parameters), parameters)
        if y.shape[1:] != (given,):
            parameters = jnp.pad(parameters, ((0, 1), (0, 0)))
            present = jnp.append(present, ~is_included)
    if y.shape not in ((len(x),), (len(x), len(present))):
        raise ValueError(f"x has {len(x)} rows, but y has the shape {list(y.shape)}")
    shares = jnp.ones(len(x), dtype) if sample_weight is None else sample_weight
    shares /= jnp.sum(shares)
    if y.ndim == 1:
        shares = jnp.where((y >= 0) & (y < len(present)), shares, jnp.nan)
    targets = y.T.astype(dtype if y.ndim == 2 else jnp.int32)
    problem = objective.Problem(DeviceRows(x), targets, shares, present, jnp.zeros((), dtype))
    value, slopes, *_ = objective.evaluate(problem, parameters.astype(dtype))
    return value, jnp.where(is_fixed, 0, slopes[:given])


def _as_array(values: Any) -> Array | None:
    return None if values is None else jnp.asarray(values)


def _includes_reference(parameters: Array, y: Array) -> Array:
    """Returns whether the last class given is the reference class, as in a fitted model."""
    if y.ndim == 2:
        return jnp.bool_(y.shape[1] == len(parameters))
    bias = parameters[-1, -1]
    is_blank = ~jnp.any(parameters[-1, :-1]) & ((bias == 0) | (bias < objective.ABSENT_LOGIT / 2))
    return is_blank & jnp.any(parameters[:-1]) & jnp.all(y < len(parameters))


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
        weights: [D, K].
        bias: [K].
        x: Rows [N, D].
        y: Labels [N] in 0..K-1, or probabilities [N, K].
        reference_class: Whether the last class has logits of zero. Its parameters may be left
            out, giving K - 1 columns, or be the zeros that `fit` returns. Parameters that are all
            zero are read as K - 1 columns.
        sample_weight: [N], for a weighted mean.
    """
    return _evaluate(*map(_as_array, (weights, bias, x, y, sample_weight)), reference_class)[0]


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
    slopes = _evaluate(*map(_as_array, (weights, bias, x, y, sample_weight)), reference_class)[1]
    return slopes[:, :-1].T, slopes[:, -1]
