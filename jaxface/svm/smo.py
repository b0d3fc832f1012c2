"""Second-order SMO (Fan, Chen and Lin 2005) on a block whose kernel matrix is at hand."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxface._math.linalg import matmul
from jaxface.svm import dual
from jaxface.svm.gram import Gram

_FAR = 1e30
_LEAST_CURVATURE = 1e-12  # As in LIBSVM: a flat or concave direction is followed to its bound.


class Block(NamedTuple):
    """A block of n variables, and the ways to read it that differ between XLA and a GPU kernel."""

    position: Array  # [n] 0, 1, ...
    diagonal: Array  # [n]
    lower: Array  # [n]
    upper: Array  # [n]
    row: Callable[[Array], Array]  # i -> K[i]
    at: Callable[[Array, Array], Array]  # vector, i -> vector[i]
    largest: Callable[[Array], Array]  # vector -> max(vector)


def _near_argmax(block: Block, values: Array) -> Array:
    """Returns the argmax of mostly positive values as one integer max, blurring near ties.

    Positive floats order as their bits do, and the index takes the place of the lowest bits.
    """
    low_bits = (1 << (values.shape[0] - 1).bit_length()) - 1
    bits = lax.bitcast_convert_type(values, block.position.dtype)
    return block.largest((bits & ~low_bits) | block.position) & low_bits


def step(block: Block, beta: Array, gradient: Array, level: Array) -> tuple[Array, Array]:
    """Raises the worst violator and lowers the partner that gains most with it.

    Gradients are compared relative to `level`, so that a large bias does not blur them.
    """
    at, headroom, legroom = block.at, block.upper - beta, beta - block.lower
    i = _near_argmax(block, jnp.where(beta < block.upper, gradient - level, -1.0))
    row = block.row(i)
    slope = jnp.where(beta > block.lower, at(gradient, i) - gradient, 0.0)
    curvature = jnp.maximum(at(block.diagonal, i) + block.diagonal - 2 * row, _LEAST_CURVATURE)
    j = _near_argmax(block, jnp.where(slope > 0, slope * slope / curvature, 0.0))
    length = jnp.minimum(at(jnp.minimum(slope / curvature, legroom), j), at(headroom, i))
    length = jnp.maximum(length, 0.0)
    raised = jnp.where(length >= headroom, block.upper, beta + length)
    lowered = jnp.where(length >= legroom, block.lower, beta - length)
    beta = jnp.where(block.position == i, raised, jnp.where(block.position == j, lowered, beta))
    return beta, gradient - length * (row - block.row(j))


def iterate(
    block: Block, beta: Array, gradient: Array, tol: Array, max_steps: Array
) -> tuple[Array, Array]:
    """Steps until the block's KKT gap is within `tol`. Returns beta and the number of steps."""
    steps_per_check = min(16, max(beta.shape[0] // 2, 2))

    def measured(beta: Array, gradient: Array, steps: Array) -> tuple[Array, ...]:
        highest = block.largest(jnp.where(beta < block.upper, gradient, -_FAR))
        lowest = -block.largest(jnp.where(beta > block.lower, -gradient, -_FAR))
        return beta, gradient, steps, highest - lowest, lowest

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        beta, gradient, steps, gap, lowest = state
        level = lowest - gap
        beta, gradient = lax.fori_loop(
            0,
            steps_per_check,
            lambda _, pair: step(block, pair[0], pair[1], level),
            (beta, gradient),
        )
        return measured(beta, gradient, steps + steps_per_check)

    start = measured(beta, gradient, jnp.int32(0))
    end = lax.while_loop(lambda state: (state[3] > tol) & (state[2] < max_steps), advance, start)
    return end[0], end[2]


def element(values: Array, i: Array) -> Array:
    return lax.dynamic_index_in_dim(values, i, keepdims=False, allow_negative_indices=False)


def index_like(values: Array) -> Array:
    """Returns 0, 1, ... in integers as wide as the values."""
    return jnp.arange(len(values), dtype=f"int{8 * values.dtype.itemsize}")


def solve(
    gram: Gram,
    box: dual.Box,
    known: tuple[Array, Array],
    beta: Array,
    tol: Array,
    max_steps: Array | int,
) -> tuple[Array, Array, Array]:
    """Runs SMO from a feasible beta. Under vmap, all lanes step together.

    `known` is any beta with its gradient. Returns the new beta, its gradient computed afresh from
    that one, and the number of steps.
    """
    matrix = gram.dense()

    def gradient_at(beta: Array) -> Array:
        return known[1] - matmul(beta - known[0], matrix)

    row = functools.partial(element, matrix)
    block = Block(index_like(beta), matrix.diagonal(), box.lower, box.upper, row, element, jnp.max)
    beta, steps = iterate(block, beta, gradient_at(beta), tol, jnp.int32(max_steps))
    return beta, gradient_at(beta), steps
