"""The Hessian's diagonal blocks, whose Cholesky factors make the problem nearly round.

Class k's block is the scatter of the rows, each weighted by p_k (1 - p_k), plus the penalty. It
is estimated from rows drawn by that weight. With many classes, those of similar size share a block.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface._core import chunks, moments
from jaxface._core.linalg import matmul
from jaxface.softmax import objective
from jaxface.softmax.objective import Problem

_LEAF = 256


class Size(NamedTuple):
    blocks: int
    draws: int | None  # rows drawn for each block; None for all


class Preconditioner(NamedTuple):
    roots: Array  # [blocks, D + 1, D + 1] the inverses of the Cholesky factors
    order: Array  # [K] the classes, block by block
    scales: Array  # [K, 1] corrects each class for its difference from its block

    def _solve(self, rows: Array, *, transpose: bool) -> Array:
        blocks, classes = len(self.roots), len(rows)
        grouped = chunks.pad_rows(rows[self.order], -(-classes // blocks) * blocks)
        grouped = grouped.reshape(blocks, -1, rows.shape[1])
        solved = matmul(grouped, self.roots.mT if transpose else self.roots)
        return jnp.zeros_like(rows).at[self.order].set(lax.collapse(solved, 0, 2)[:classes])

    def to_parameters(self, problem: Problem, step: Array) -> Array:
        return objective.constrain(problem, self.scales * self._solve(step, transpose=False))

    def from_gradient(self, problem: Problem, gradient: Array) -> Array:
        """The transpose of `to_parameters`."""
        return self._solve(self.scales * objective.constrain(problem, gradient), transpose=True)


def size_for(rows: int, features: int, classes: int, *, may_sample: bool) -> Size:
    """Returns as many blocks as cost about ten steps of the optimiser."""
    order = min(rows, features)
    draws = min(max(4 * order, 2048), rows) if may_sample else rows
    overhead = 1e7  # of any call, in floating-point operations
    step, block = overhead + 4 * rows * order * max(classes, 32), overhead + 2 * draws * order**2
    blocks = max(min(int(10 * step / block), classes, 16 if classes <= 16 else 4), 1)
    return Size(-(-classes // -(-classes // blocks)), draws if draws < rows else None)


def at(problem: Problem, parameters: Array, size: Size) -> Preconditioner:
    """Returns the preconditioner at some parameters."""
    x, classes = lax.collapse(problem.x, 0, 2), len(parameters)
    order = jnp.argsort(-problem.class_shares)
    block_of = jnp.argsort(order) // -(-classes // size.blocks)
    members = (block_of == jnp.arange(size.blocks)[:, None]).astype(x.dtype)
    averaging = members / jnp.sum(members, axis=1, keepdims=True)

    def curvatures(x: Array, shares: Array) -> tuple[Array, Array]:
        chances = jax.nn.softmax(objective.logits_of(problem, parameters, x), axis=0)
        variances = shares * (chances * (1 - chances) + jnp.finfo(x.dtype).eps)
        return jnp.sum(variances, axis=1), matmul(averaging, variances)

    if len(problem.x) == 1:
        by_class, by_row = curvatures(x, problem.shares[0])
    else:
        by_class, by_row = lax.map(lambda chunk: curvatures(*chunk), (problem.x, problem.shares))
        by_class, by_row = jnp.sum(by_class, axis=0), lax.collapse(by_row.swapaxes(0, 1), 1)
    roots, from_rows = lax.map(lambda weights: _root(problem, x, weights, size.draws), by_row)
    relative = by_class / jnp.sum(by_row, axis=1)[block_of]
    scales = lax.rsqrt(1 + from_rows[block_of] * (relative - 1) + 1e-6)
    return Preconditioner(roots, order, scales[:, None])


def _root(problem: Problem, x: Array, weights: Array, draws: int | None) -> tuple[Array, Array]:
    """Returns a block's inverse root, and the share of its diagonal that is not penalty."""
    total = jnp.sum(weights)
    if draws is not None:
        marks = total * (jnp.arange(draws, dtype=x.dtype) + 0.5) / draws
        drawn = jnp.minimum(jnp.searchsorted(jnp.cumsum(weights), marks), len(x) - 1)
        x, weights = x[drawn], jnp.full(draws, total / draws)
    cross = matmul(weights, x)
    scatter = moments.symmetric_product(x, weights, jnp.zeros_like(cross))
    block = jnp.block([[scatter, cross[:, None]], [cross, total]])
    # A rare feature that the draws missed still has curvature.
    diagonal = jnp.maximum(jnp.diagonal(block), 0.1 * total * jnp.append(problem.variances, 1))
    penalised = diagonal + jnp.append(jnp.full_like(cross, problem.penalty), 0)
    safe = jnp.where(penalised > 0, penalised * (1 + 4 * len(block) * jnp.finfo(x.dtype).eps), 1)
    block = jnp.where(jnp.eye(len(block), dtype=bool), safe, block)
    return _inverse_root(block), jnp.mean(diagonal / safe)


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
