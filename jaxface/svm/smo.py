"""Second-order SMO (Fan, Chen and Lin 2005) on a block whose kernel matrix is at hand."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxface.svm import dual

_FAR = 1e30
_LEAST_CURVATURE = 1e-12  # As in LIBSVM: a flat or concave direction is followed to its bound.


class Block(NamedTuple):
    """A block of n variables, and the ways to read it that differ between XLA and a GPU kernel."""

    index: Array  # [n] 0, 1, ...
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
    bits = lax.bitcast_convert_type(values, block.index.dtype)
    return block.largest((bits & ~low_bits) | block.index) & low_bits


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
    beta = jnp.where(block.index == i, raised, jnp.where(block.index == j, lowered, beta))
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
            0, steps_per_check, lambda _, pair: step(block, *pair, level), (beta, gradient)
        )
        return measured(beta, gradient, steps + steps_per_check)

    start = measured(beta, gradient, jnp.int32(0))
    end = lax.while_loop(lambda state: (state[3] > tol) & (state[2] < max_steps), advance, start)
    return end[0], end[2]


def _element(values: Array, i: Array) -> Array:
    return lax.dynamic_index_in_dim(values, i, keepdims=False, allow_negative_indices=False)


def _iterate_in_xla(
    largest: Callable[[Array], Array], matrix: Array, vectors: tuple[Array, ...], *state: Array
) -> tuple[Array, Array]:
    index = jnp.arange(len(matrix), dtype=f"int{8 * matrix.dtype.itemsize}")
    diagonal, lower, upper = vectors
    row = functools.partial(_element, matrix)
    return iterate(Block(index, diagonal, lower, upper, row, _element, largest), *state)


def _folded_max(values: Array) -> Array:
    """Returns max(values). XLA's CPU back end does not vectorise reductions longer than 32."""
    while len(values) > 32:
        half = (len(values) + 1) // 2
        values = jnp.maximum(values[:half], values[-half:])
    return jnp.max(values)


@jax.jit
def _in_turn(blocks: Any) -> tuple[Array, Array]:
    return lax.map(lambda block: _iterate_in_xla(_folded_max, *block), blocks)


@jax.custom_batching.custom_vmap
def _iterate_on_cpu(blocks: Any) -> tuple[Array, Array]:
    """Solves a batch of blocks in turn, so that under vmap no lane waits for a slower one."""
    if jax.__version_info__ >= (0, 12):
        return _in_turn(blocks)
    # Dispatching an operation costs more than a step's arithmetic, so the whole loop must become
    # one native function. Older versions of XLA do that only when asked. They abort if such a call
    # ignores an argument, so the barrier keeps any from being folded away.
    result = _in_turn(lax.optimization_barrier(blocks))
    return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")


@_iterate_on_cpu.def_vmap
def _join_batches(lanes: int, batched: list[Any], blocks: Any) -> tuple[Any, Any]:
    def join(leaf: Array, has_lanes: bool) -> Array:
        return lax.collapse(leaf if has_lanes else lax.broadcast(leaf, [lanes]), 0, 2)

    results = _iterate_on_cpu(jax.tree.map(join, blocks, batched[0]))
    return tuple(leaf.reshape(lanes, -1, *leaf.shape[1:]) for leaf in results), (True, True)


def solve(
    matrix: Array,
    box: dual.Box,
    beta: Array,
    gradient: Array,
    tol: Array,
    max_steps: Array | int,
    *,
    on_cpu: bool,
) -> tuple[Array, Array]:
    """Runs SMO in XLA from a feasible beta. Returns the new beta and the number of steps."""
    index = jnp.arange(len(matrix))
    vectors = (matrix[index, index], box.lower, box.upper)
    block = (matrix, vectors, beta, gradient, tol, jnp.int32(max_steps))
    if not on_cpu:
        return _iterate_in_xla(jnp.max, *block)
    beta, steps = _iterate_on_cpu(jax.tree.map(lambda leaf: leaf[None], block))
    return beta[0], steps[0]
