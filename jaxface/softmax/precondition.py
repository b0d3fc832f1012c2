"""A Kronecker model of the Hessian, whose inverse square root makes the problem nearly round.

Class k's block is taken as a_k C + penalty, where C is the rows' covariance weighted by how
uncertain each row is, and a_k is the class's share of that uncertainty.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxface._core import moments
from jaxface._core.linalg import matmul
from jaxface.softmax import objective
from jaxface.softmax.objective import Problem


class Preconditioner(NamedTuple):
    axes: Array  # [D, D] columns are directions in feature space
    centre: Array  # [D] where the bias is uncorrelated with the weights
    scales: Array  # [K, D + 1] the inverse square root of the curvature along each

    def to_parameters(self, problem: Problem, step: Array) -> Array:
        scaled = step * self.scales
        weights = matmul(scaled[:, :-1], self.axes.T)
        bias = scaled[:, -1] - matmul(weights, self.centre)
        return objective.constrain(problem, jnp.hstack([weights, bias[:, None]]))

    def from_gradient(self, problem: Problem, gradient: Array) -> Array:
        """The transpose of `to_parameters`."""
        gradient = objective.constrain(problem, gradient)
        weights, bias = gradient[:, :-1], gradient[:, -1:]
        return self.scales * jnp.hstack([matmul(weights - bias * self.centre, self.axes), bias])


def at(problem: Problem, parameters: Array, sample_rows: int | None) -> Preconditioner:
    """Returns the preconditioner at some parameters, from all rows or from `sample_rows` draws."""

    def uncertainty(chunk: tuple[Array, Array]) -> tuple[Array, Array]:
        x, shares = chunk
        chances = jax.nn.softmax(objective.logits_of(problem, parameters, x), axis=0)
        variances = shares * (chances * (1 - chances) + eps)
        return jnp.sum(variances, axis=0), jnp.sum(variances, axis=1)

    eps = jnp.finfo(parameters.dtype).eps
    if len(problem.x) == 1:
        by_row, by_class = uncertainty((problem.x[0], problem.shares[0]))
    else:
        by_row, by_class = jax.lax.map(uncertainty, (problem.x, problem.shares))
        by_row, by_class = by_row.ravel(), jnp.sum(by_class, axis=0)
    x, weights = problem.x.reshape(len(by_row), -1), by_row / jnp.sum(by_row)
    if sample_rows is not None and sample_rows < len(x):
        marks = (jnp.arange(sample_rows, dtype=x.dtype) + 0.5) / sample_rows
        drawn = jnp.minimum(jnp.searchsorted(jnp.cumsum(weights), marks), len(x) - 1)
        x, weights = x[drawn], jnp.full(sample_rows, 1 / sample_rows, x.dtype)
    centre = matmul(weights, x)
    covariance = moments.symmetric_product(x, weights, centre)
    # Decomposing at unit diagonal resolves features whose scales differ by more than float32 spans.
    typical = jnp.sum(by_class) / jnp.sum(problem.present)
    regularised = typical * covariance + problem.penalty * jnp.eye(len(centre), dtype=x.dtype)
    diagonal = jnp.diagonal(regularised)
    unit = jnp.where(diagonal > 0, jax.lax.rsqrt(diagonal), 0)
    values, vectors = jnp.linalg.eigh(unit[:, None] * regularised * unit, symmetrize_input=False)
    axes = unit[:, None] * vectors
    from_penalty = problem.penalty * jnp.sum(axes**2, axis=0)
    from_rows = jnp.maximum(values - from_penalty, 0) * (by_class / typical)[:, None]
    curvature = jnp.hstack([from_rows + from_penalty + 16 * eps * values[-1], by_class[:, None]])
    return Preconditioner(axes, centre, jnp.where(curvature > 0, jax.lax.rsqrt(curvature), 0))
