"""Second-order SMO (Fan, Chen and Lin 2005) on a problem whose kernel matrix is at hand."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxface._math.linalg import matmul
from jaxface.svm.dual.gram import Gram
from jaxface.svm.dual.problem import Problem

MOST_VARIABLES = 2**14
AIM = 0.9  # Aiming below the tolerance leaves room for the drift of the running gradient.

_FAR = 1e30
_LEAST_CURVATURE = 1e-12  # As in LIBSVM: a flat or concave direction is followed to its bound.


class Variables(NamedTuple):
    """All of a problem's variables, or a stretch of them, or just one."""

    position: Array
    beta: Array
    gradient: Array
    lower: Array
    upper: Array
    diagonal: Array  # of the kernel matrix
    kernel: Callable[[Array], Array]  # i -> K[i, position]


class Access(NamedTuple):
    """How a back end applies an elementwise function f of `Variables` to its state."""

    largest: Callable[..., Array]  # state, f -> max(f)
    at: Callable[..., tuple[Array, ...]]  # state, f, i -> each of f's results at variable i
    update: Callable[..., Any]  # state, f -> the state whose beta and gradient are f's results


def _near_argmax(access: Access, state: Any, merit: Callable[[Variables], Array]) -> Array:
    """Returns the argmax of mostly positive values as one integer max, blurring near ties.

    Positive floats order as their bits do, and the position takes the place of the lowest bits.
    """

    def keys(v: Variables) -> Array:
        bits = lax.bitcast_convert_type(merit(v), f"int{8 * v.beta.dtype.itemsize}")
        return (bits & -MOST_VARIABLES) | v.position.astype(bits.dtype)

    return (access.largest(state, keys) & (MOST_VARIABLES - 1)).astype(jnp.int32)


def step(access: Access, state: Any, level: Array) -> Any:
    """Raises the worst violator i, and lowers the partner j that gains most with it.

    Gradients are compared relative to `level`, so that a large bias does not blur them.
    """
    i = _near_argmax(access, state, lambda v: jnp.where(v.beta < v.upper, v.gradient - level, -1.0))
    gradient, diagonal, beta_i, upper = access.at(
        state, lambda v: (v.gradient, v.diagonal, v.beta, v.upper), i
    )

    def best_length(v: Variables) -> Array:
        slope = gradient - v.gradient
        curvature = jnp.maximum(diagonal + v.diagonal - 2 * v.kernel(i), _LEAST_CURVATURE)
        return jnp.where((v.beta > v.lower) & (slope > 0), slope / curvature, 0.0)

    def gain(v: Variables) -> Array:
        length = best_length(v)  # Padding may hold NaN, which a product alone would let through.
        return jnp.where(length > 0, length * (gradient - v.gradient), 0.0)

    j = _near_argmax(access, state, gain)
    length, beta_j, lower = access.at(state, lambda v: (best_length(v), v.beta, v.lower), j)
    length = jnp.minimum(length, jnp.minimum(upper - beta_i, beta_j - lower))
    raised = jnp.where(length >= upper - beta_i, upper, beta_i + length)
    lowered = jnp.where(length >= beta_j - lower, lower, beta_j - length)

    def moved(v: Variables) -> tuple[Array, Array]:
        beta = jnp.where(v.position == i, raised, jnp.where(v.position == j, lowered, v.beta))
        return beta, v.gradient - length * (v.kernel(i) - v.kernel(j))

    return access.update(state, moved)


def iterate(
    access: Access, state: Any, tol: Array, max_steps: Array, steps_per_check: Array | int
) -> tuple[Any, Array]:
    """Steps until the KKT gap is within `tol`. Returns the state and the number of steps."""

    def measured(state: Any, steps: Array) -> tuple[Any, Array, Array, Array]:
        highest = access.largest(state, lambda v: jnp.where(v.beta < v.upper, v.gradient, -_FAR))
        gap = access.largest(
            state, lambda v: jnp.where(v.beta > v.lower, highest - v.gradient, -_FAR)
        )
        return state, steps, gap, highest - gap

    def advance(loop: tuple[Any, Array, Array, Array]) -> tuple[Any, Array, Array, Array]:
        state, steps, gap, lowest = loop
        burst = steps_per_check  # A fixed number keeps vmapped lanes in one plain loop.
        burst = burst if isinstance(burst, int) else jnp.minimum(burst, max_steps - steps)
        state = lax.fori_loop(0, burst, lambda _, s: step(access, s, lowest - gap), state)
        return measured(state, steps + burst)

    start = measured(state, jnp.int32(0))
    return lax.while_loop(lambda loop: (loop[2] > tol) & (loop[1] < max_steps), advance, start)[:2]


def element(values: Array, i: Array) -> Array:
    return lax.dynamic_index_in_dim(values, i, keepdims=False, allow_negative_indices=False)


def whole_vectors(
    fixed: Variables,
    at: Callable[[Array, Array], Array] = element,
    largest: Callable[[Array], Array] = jnp.max,
) -> Access:
    """Returns the access to a state that is just (beta, gradient). `fixed` has all the rest."""

    def apply(state: tuple[Array, Array], function: Callable[[Variables], Any]) -> Any:
        return function(fixed._replace(beta=state[0], gradient=state[1]))

    return Access(
        lambda state, function: largest(apply(state, function)),
        lambda state, function, i: tuple(at(values, i) for values in apply(state, function)),
        apply,
    )


def solve(
    gram: Gram, problem: Problem, origin: Array, beta: Array, tol: Array, max_steps: Array | int
) -> tuple[Array, Array, Array]:
    """Runs SMO from a feasible beta. Under vmap, all lanes step together.

    `problem.linear` is the gradient at `origin`, which is zero unless the problem is part of a
    larger one. Returns the new beta, its gradient computed afresh, and the number of steps.
    """
    matrix, position = gram.dense(), jnp.arange(len(beta), dtype=jnp.int32)

    def gradient_at(beta: Array) -> Array:
        return problem.linear - matmul(beta - origin, matrix)

    state, row = (beta, gradient_at(beta)), functools.partial(element, matrix)
    fixed = Variables(position, *state, problem.lower, problem.upper, matrix.diagonal(), row)
    steps_per_check = min(16, max(len(beta) // 2, 2))
    (beta, _), steps = iterate(
        whole_vectors(fixed), state, AIM * tol, jnp.int32(max_steps), steps_per_check
    )
    return beta, gradient_at(beta), steps
