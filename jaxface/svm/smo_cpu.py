"""The SMO loop for a CPU, where vmap becomes one native loop over the problems.

No lane then waits for a slower one, and kernel rows are read in place from a shared matrix.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxface.svm import dual, smo
from jaxface.svm import gram as grams

_FIRST_JAX_TO_COMPILE_LOOPS_WHOLE = (0, 12)
_LONGEST_FOLD = 512


def _folded_max(values: Array) -> Array:
    """Returns max(values). XLA's CPU back end does not vectorise reductions longer than 32."""
    if len(values) > _LONGEST_FOLD:

        def with_piece(i: Array, best: Array) -> Array:
            piece = lax.dynamic_slice_in_dim(values, i * 128, 128, allow_negative_indices=False)
            return jnp.maximum(best, piece)

        values = lax.fori_loop(0, len(values) // 128, with_piece, values[-128:])
    while len(values) > 32:
        half = (len(values) + 1) // 2
        values = jnp.maximum(values[:half], values[-half:])
    return jnp.max(values)


def _solve_one(matrices: Array, which: Array | None, problem: Any) -> tuple[Array, Array, Array]:
    ranges, diagonal, lower, upper, known, beta, tol, max_steps = problem
    row = functools.partial(grams.row_in_place, matrices, which, ranges, len(beta))

    def gradient_at(beta: Array) -> Array:
        change = beta - known[0]

        def subtract(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            # Kahan's summation: each class's terms pile up before the other's cancel them.
            def compensated() -> tuple[Array, Array]:
                term = state[1] - weight * row(i)
                total = state[0] + term
                return total, term - (total - state[0])

            weight = smo.element(change, i)
            return lax.cond(weight != 0, compensated, lambda: state)

        total, lost = lax.fori_loop(0, len(beta), subtract, (known[1], jnp.zeros_like(beta)))
        return total + lost

    block = smo.Block(smo.index_like(beta), diagonal, lower, upper, row, smo.element, _folded_max)
    beta, steps = smo.iterate(block, beta, gradient_at(beta), tol, max_steps)
    return beta, gradient_at(beta), steps


@jax.jit
def _in_turn(matrices: Array, which: Array | None, problems: Any) -> tuple[Array, Array, Array]:
    return lax.map(lambda one: _solve_one(matrices, *one), (which, problems))


@jax.custom_batching.custom_vmap
def _solve_batch(matrices: Array, which: Array, problems: Any) -> tuple[Array, Array, Array]:
    """Solves problems [B] on matrices [M, N, N], given which matrix [B] each one reads."""
    arguments = (matrices, which if len(matrices) > 1 else None, problems)
    if jax.__version_info__ >= _FIRST_JAX_TO_COMPILE_LOOPS_WHOLE:
        return _in_turn(*arguments)
    # Dispatching an operation costs more than a step's arithmetic, so the whole loop must become
    # one native function. Older versions of XLA must be asked. They abort if such a call
    # ignores an argument, so each must be needed, and the barrier keeps any from being folded away.
    result = _in_turn(*lax.optimization_barrier(arguments))
    return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")


@_solve_batch.def_vmap
def _join_batches(
    lanes: int, batched: list[Any], matrices: Array, *arguments: Any
) -> tuple[tuple[Array, ...], tuple[bool, ...]]:
    def join(leaf: Array, has_lanes: bool) -> Array:
        return lax.collapse(leaf if has_lanes else lax.broadcast(leaf, [lanes]), 0, 2)

    which, problems = jax.tree.map(join, arguments, tuple(batched[1:]))
    if batched[0]:
        lane = jnp.repeat(jnp.arange(lanes, dtype=jnp.int32), len(which) // lanes)
        which, matrices = which + lane * matrices.shape[1], lax.collapse(matrices, 0, 2)
    results = _solve_batch(matrices, which, problems)
    return tuple(leaf.reshape(lanes, -1, *leaf.shape[1:]) for leaf in results), (True,) * 3


def solve(
    gram: grams.Gram,
    box: dual.Box,
    known: tuple[Array, Array],
    beta: Array,
    tol: Array,
    max_steps: Array | int,
) -> tuple[Array, Array, Array]:
    """Does what `smo.solve` does."""
    if not (isinstance(gram, grams.Stored) and gram.reads_in_place()):
        gram = grams.Stored(gram.dense(), gram.scale)
    limits = (tol, jnp.int32(max_steps))
    problem = (gram.ranges, gram.diagonal(), box.lower, box.upper, known, beta, *limits)
    batch = jax.tree.map(lambda leaf: leaf[None], (gram.matrix, jnp.int32(0), problem))
    beta, gradient, steps = _solve_batch(*batch)
    return beta[0], gradient[0], steps[0]
