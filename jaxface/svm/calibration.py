"""Platt scaling: the slope that turns margins into log odds, fitted on held-out rows.

All problems share one slope and have no intercept. A pair of classes with five rows each cannot
fit a sigmoid of its own, and an intercept would let a probability contradict a vote.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface._math import arrays
from jaxface._math.linalg import bisect
from jaxface.svm import margins
from jaxface.svm.margins import Evaluator

FOLDS = 5
_BISECTIONS = 20
_LOG_SLOPE_RANGE = (-7.0, 21.0)


@functools.partial(jax.jit, static_argnames="chunk")
def leads(evaluator: Evaluator, x: Array, codes: Array, chunk: int) -> Array:
    """Returns the margin [M, K] by which each row's own class leads each class."""

    def some(rows: tuple[Array, Array]) -> Array:
        x, codes = rows
        row = jnp.arange(len(x))
        if evaluator.model.strategy == "ovr":
            scores = margins.margins(evaluator, x).T
            return scores[row, codes][:, None] - scores
        rank = jnp.argsort(evaluator.order)
        return margins.duels(evaluator, x)[rank[codes], :, row][:, rank]

    return arrays.map_chunks(some, (x, codes), chunk)


@jax.jit
def fit_slope(lead: Array, codes: Array, weights: Array, rivals: Array) -> Array:
    """Returns the slope that maximises the likelihood of Platt's smoothed targets.

    Args:
        lead: [N, K] from `leads`, by models that did not see the row.
        codes: [N] each row's class.
        weights: [N]; zero where the model did not know the row's class.
        rivals: [N, K] whether that model knew the class.
    """
    # One imagined row on the margin decides the slope when no class has a row to spare.
    count = jnp.sum(weights > 0, dtype=lead.dtype)
    unit = jnp.where(count > 0, jnp.sum(weights) / jnp.maximum(count, 1), 1)
    known = jnp.any(rivals, axis=0)
    own = jnp.append(codes, jnp.argmax(known))[:, None] == jnp.arange(len(known))
    lead = jnp.where(own, 0, arrays.pad_rows(lead, len(own), 1))
    rivals, weights = jnp.vstack([rivals, known]) & ~own, jnp.append(weights, unit)
    mean_lead = jnp.sum(lead * rivals, axis=1) / jnp.maximum(jnp.sum(rivals, axis=1), 1)
    target = mean_lead / (count + 3)

    def loss_slope(log_slope: Array) -> Array:
        chances = jax.nn.softmax(-jnp.exp(log_slope) * lead, axis=1, where=rivals | own)
        return jnp.sum(weights * (target - jnp.sum(chances * lead, axis=1)))

    def solve(function: Callable[[Array], Array], guess: Array) -> Array:
        return bisect(function, jnp.array(_LOG_SLOPE_RANGE, guess.dtype), _BISECTIONS)

    def divide(linear: Callable[[Array], Array], value: Array) -> Array:
        curvature = linear(jnp.ones_like(value))
        return value / jnp.where(curvature > 0, curvature, jnp.inf)

    return jnp.exp(lax.custom_root(loss_slope, jnp.zeros((), lead.dtype), solve, divide))
