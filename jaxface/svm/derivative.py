"""Derivatives of a dual solution, from its optimality conditions.

Variables at a bound move with that bound. The free ones move so that their gradients stay equal
and the equality still holds. That system may be singular, with a linear kernel or repeated rows;
margins then do not depend on which solution is taken.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxface._math.linalg import solve_semidefinite
from jaxface.svm import dual
from jaxface.svm import gram as grams
from jaxface.svm.dual import Box, DualSolution
from jaxface.svm.gram import Gram


def tangents(
    problem: tuple[Gram, Box], problem_dot: tuple[Gram, Box], solution: DualSolution, *, whole: bool
) -> tuple[Array, Array, Array]:
    """Returns the tangents of beta, the bias and the objective, given those of the problem."""
    (gram, box), (gram_dot, box_dot), beta = problem, problem_dot, solution.beta
    free = dual.is_free(box, beta)

    def gradient_at(gram: Gram) -> Array:
        return box.signs - grams.multiplier(gram, beta != 0, whole=whole)(beta)

    gradient, gradient_dot = jax.jvp(gradient_at, (gram,), (gram_dot,))
    # A row of zero weight sits on both bounds, and follows the one that its gradient pushes it to.
    on_upper = jnp.where(box.upper > box.lower, beta >= box.upper, gradient > solution.bias)
    bound_dot = jnp.where(free, 0, jnp.where(on_upper, box_dot.upper, box_dot.lower))
    multiply = grams.multiplier(gram, free | (on_upper == (box.signs > 0)), whole=whole)
    multiply_free = multiply if whole else grams.multiplier(gram, free, whole=False)
    share = free / jnp.maximum(jnp.sum(free, dtype=beta.dtype), 1)

    def project(vector: Array) -> Array:
        """Keeps the free variables, less their mean."""
        return jnp.where(free, vector - jnp.sum(share * vector), 0)

    feasible_dot = bound_dot - share * jnp.sum(bound_dot)
    free_dot = solve_semidefinite(
        lambda vector: project(multiply_free(project(vector))),
        project(gradient_dot - multiply(feasible_dot)),
        max_steps=10 * len(beta),
    )
    beta_dot = feasible_dot + project(free_dot)

    def outcomes(beta: Array, gradient: Array) -> tuple[Array, Array]:
        return dual.bias_of(box, beta, gradient), dual.objective_of(box, beta, gradient)

    total_dot = gradient_dot - multiply(beta_dot)
    bias_dot, objective_dot = jax.jvp(outcomes, (beta, gradient), (beta_dot, total_dot))[1]
    return beta_dot, bias_dot, objective_dot


def as_tangent(zero: DualSolution, beta: Array, bias: Array, objective: Array) -> DualSolution:
    """Puts the results of `tangents` in a solution's tangent, whose other fields stay zero."""
    info = dataclasses.replace(zero.info, dual_objective=objective)
    return dataclasses.replace(zero, beta=beta, bias=bias, info=info)
