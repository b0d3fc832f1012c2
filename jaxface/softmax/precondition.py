"""The Hessian's diagonal blocks, whose Cholesky factors make the problem nearly round.

Class k's block weights each row by p_k (1 - p_k). Measuring the rows from their mean under those
weights parts the bias from the weights, and leaves a scatter matrix plus the penalty. That is
estimated from drawn rows: for each class where it is affordable, and otherwise once for all.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface._math import moments
from jaxface._math.linalg import matmul
from jaxface.softmax import objective
from jaxface.softmax.objective import Evaluation, Problem

_LEAF = 256


class Size(NamedTuple):
    shared: bool  # whether all classes have one scatter matrix
    draws: int | None  # rows drawn for each matrix; None for all
    cost: int  # in steps of the optimiser


class Preconditioner(NamedTuple):
    roots: Array  # [K or 1, D, D] the inverses of the Cholesky factors
    centres: Array  # [K, D]
    bias_scales: Array  # [K, 1]
    # How each class differs from a matrix that it shares: overall, and in one whitened direction.
    scales: Array  # [K, 1]
    spikes: Array | None = None  # [K, D]

    def _times(self, rows: Array, matrices: Array) -> Array:
        grouped = rows.reshape(len(matrices), -1, rows.shape[1])
        return self.scales * matmul(grouped, matrices).reshape(rows.shape)

    def _without_spikes(self, rows: Array) -> Array:
        """Multiplies each row by (I + spike spike')^(-1/2)."""
        if self.spikes is None:
            return rows
        root = jnp.sqrt(1 + _dots(self.spikes, self.spikes))
        return rows - self.spikes * _dots(self.spikes, rows) / (root * (1 + root))

    def to_parameters(self, problem: Problem, step: Array) -> Array:
        weights = self._times(self._without_spikes(step[:, :-1]), self.roots)
        bias = self.bias_scales * step[:, -1:] - _dots(weights, self.centres)
        return objective.constrain(problem, jnp.hstack([weights, bias]))

    def from_gradient(self, problem: Problem, gradient: Array) -> Array:
        """The transpose of `to_parameters`."""
        gradient = objective.constrain(problem, gradient)
        weights, bias = gradient[:, :-1], gradient[:, -1:]
        weights = self._times(weights - bias * self.centres, self.roots.mT)
        return jnp.hstack([self._without_spikes(weights), self.bias_scales * bias])


def _dots(a: Array, b: Array) -> Array:
    return jnp.sum(a * b, axis=1, keepdims=True)


def size_for(rows: int, features: int, classes: int, *, may_sample: bool) -> Size:
    """Gives each class its own matrix if they cost at most fifteen steps, and fit beside x."""
    order = min(rows, features)
    draws = min(max(4 * order, 2048), rows) if may_sample else rows
    overhead = 1e7  # of any call, in floating-point operations
    step = overhead + 4 * rows * order * max(classes, 32)
    block = overhead + 2 * draws * order**2 + 400 * rows
    shared = classes * block > 15 * step or classes > max(order, 16)
    cost = round((1 if shared else classes) * block / step)
    return Size(shared, draws if draws < rows else None, cost)


def at(problem: Problem, parameters: Array, here: Evaluation, size: Size) -> Preconditioner:
    """Returns the preconditioner at some parameters, given their evaluation."""
    floor = jnp.finfo(parameters.dtype).eps * here.value  # of any curvature
    if size.shared:
        return _shared(problem, parameters, here, floor, size.draws)
    return _for_each_class(problem, parameters, floor, size.draws)


def _for_each_class(
    problem: Problem, parameters: Array, floor: Array, draws: int | None
) -> Preconditioner:
    def curvatures(_: None, chunk: tuple[Array, Array]) -> tuple[None, Array]:
        chances = jax.nn.softmax(objective.logits_of(problem, parameters, chunk[0]), axis=0)
        return None, chunk[1] * (chances * (1 - chances) + floor)

    by_row = objective.scan_chunks(curvatures, None, (problem.x, problem.shares))[1]
    by_row = lax.collapse(by_row.swapaxes(0, 1), 1)
    totals = jnp.sum(by_row, axis=1, keepdims=True)
    # With no weights yet, all classes weight the rows alike, and one root serves.
    alike = ~jnp.any(parameters[:, :-1])
    by_row = jnp.where(alike, jnp.mean(by_row, axis=0), by_row)
    root = functools.partial(_root, problem, draws)

    def next_root(last: Any, k: Array) -> tuple[Any, Any]:
        return (lax.cond(alike & (k > 0), lambda: last, lambda: root(by_row[k])),) * 2

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(root, by_row[0]))
    roots, centres, from_data = lax.scan(next_root, blank, jnp.arange(len(by_row)))[1]
    scales = _scales(from_data[:, None], totals / jnp.sum(by_row, axis=1, keepdims=True))
    return Preconditioner(roots, centres, lax.rsqrt(totals), scales)


def _shared(
    problem: Problem, parameters: Array, here: Evaluation, floor: Array, draws: int | None
) -> Preconditioner:
    """Needs no logits: with p for p (1 - p) on other classes' rows, the gradient has their sums."""
    chances = jnp.exp(-here.losses)
    by_row = problem.shares * (floor - jnp.expm1(-2 * here.losses))  # 1 - p^2
    own = objective.class_sums(problem, by_row)
    sums = own + here.gradient - problem.penalty * parameters.at[:, -1].set(0)
    totals = jnp.maximum(sums[:, -1:], 0) + floor
    centres, typical = sums[:, :-1] / totals, jnp.mean(totals, where=problem.present[:, None])
    root, _, from_data = _root(problem, draws, by_row.ravel() * typical / jnp.sum(by_row))
    scales = _scales(from_data, totals / typical)
    # A class's own rows lie to one side of its centre, and its rivals' to the other.
    inside = jnp.zeros_like(totals).at[problem.codes, 0].add(by_row * chances / (1 + chances))
    odds = inside / jnp.maximum(totals - inside, 0.1 * totals)
    spikes = (own[:, :-1] / (own[:, -1:] + floor) - centres) * jnp.sqrt(totals * odds)
    spikes = scales * matmul(spikes, root.T)
    return Preconditioner(root[None], centres, lax.rsqrt(totals), scales, spikes)


def _scales(from_data: Array, relative: Array) -> Array:
    """Corrects a root for `relative` times the curvature in the data, and the same penalty."""
    return lax.rsqrt(1 + from_data * (relative - 1) + 1e-6)


def _root(problem: Problem, draws: int | None, weights: Array) -> tuple[Array, ...]:
    """Returns a block's inverse root, its mean, and the share of its diagonal that is data's."""
    x, total = lax.collapse(problem.x, 0, 2), jnp.sum(weights)
    if draws is not None:
        marks = total * (jnp.arange(draws, dtype=x.dtype) + 0.5) / draws
        drawn = jnp.minimum(jnp.searchsorted(jnp.cumsum(weights), marks), len(x) - 1)
        x, weights = x[drawn], jnp.full(draws, total / draws)
    mean = matmul(weights / total, x)
    block = moments.symmetric_product(x, weights, mean)
    # A rare feature that the draws missed still has curvature.
    diagonal = jnp.maximum(jnp.diagonal(block), 0.1 * total * problem.variances)
    penalised = diagonal + problem.penalty
    safe = jnp.where(penalised > 0, penalised * (1 + 4 * len(block) * jnp.finfo(x.dtype).eps), 1)
    block = jnp.where(jnp.eye(len(block), dtype=bool), safe, block)
    return _inverse_root(block), mean, jnp.mean(diagonal / safe)


def _inverse_root(matrix: Array) -> Array:
    """Returns the inverse of the Cholesky factor, by halves.

    That leaves most of the work to XLA. LAPACK's threads spin after a large call, and slow it.
    """
    if len(matrix) <= _LEAF:
        root = lax.linalg.cholesky(matrix, symmetrize_input=False)
        return lax.linalg.triangular_solve(root, jnp.eye(len(root), dtype=root.dtype), lower=True)
    half = len(matrix) // 2
    first = _inverse_root(matrix[:half, :half])
    below = matmul(matrix[half:, :half], first.T)
    second = _inverse_root(matrix[half:, half:] - matmul(below, below.T))
    corner = -matmul(second, matmul(below, first))
    return jnp.block([[first, jnp.zeros_like(corner.T)], [corner, second]])
