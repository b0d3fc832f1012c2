"""The derivative of the optimum, from the condition that the gradient stays zero."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax

from jaxface._math.linalg import solve_semidefinite
from jaxface.softmax import objective
from jaxface.softmax.objective import Problem

_MOST_STEPS = 20_000


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def at_optimum(
    inverse_curvature: Callable[[Any], Callable[[Array], Array]],
    problem: Problem,
    parameters: Array,
    value: Array,
    solved: Any,
) -> tuple[Array, Array]:
    """Returns the optimal `parameters` and `value`, as functions of the problem.

    `inverse_curvature(solved)` preconditions the linear system, and is built only for a derivative.
    """
    return parameters, value


@at_optimum.defjvp
def _at_optimum_jvp(inverse_curvature: Any, primals: Any, tangents: Any) -> tuple[Any, Any]:
    problem, solved = primals[0], lax.stop_gradient(primals[3])
    parameters, value = at_optimum(inverse_curvature, *primals)
    constrain = functools.partial(objective.constrain, problem)

    def curvature_times(vector: Array) -> Array:
        at = functools.partial(objective.evaluate, problem)
        return constrain(jax.jvp(at, (parameters,), (constrain(vector),))[1].gradient)

    moved = jax.jvp(lambda p: objective.evaluate(p, parameters), (problem,), tangents[:1])[1]
    parameters_dot = solve_semidefinite(
        curvature_times,
        -constrain(moved.gradient),
        max_steps=_MOST_STEPS,
        precondition=inverse_curvature(solved),
    )
    return (parameters, value), (constrain(parameters_dot), moved.value)
