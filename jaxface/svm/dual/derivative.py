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
from jaxface.svm.dual import gram as grams
from jaxface.svm.dual import problem as duals
from jaxface.svm.dual.gram import Gram
from jaxface.svm.dual.problem import DualSolution, Problem


def tangents(
    posed: tuple[Gram, Problem],
    posed_dot: tuple[Gram, Problem],
    solution: DualSolution,
    *,
    whole: bool,
) -> tuple[Array, Array, Array]:
    """Returns the tangents of beta, the bias and the objective, given those of the problem."""
    (gram, problem), problem_dot, beta = posed, posed_dot[1], solution.beta
    free = duals.is_free(problem, beta)

    def gradient_at(gram: Gram, problem: Problem) -> Array:
        return problem.linear - grams.multiplier(gram, beta != 0, whole=whole)(beta)

    gradient, gradient_dot = jax.jvp(gradient_at, posed, posed_dot)
    # A row of zero weight sits on both bounds, and follows the one that its gradient pushes it to.
    on_upper = jnp.where(
        problem.upper > problem.lower, beta >= problem.upper, gradient > solution.bias
    )
    bound_dot = jnp.where(free, 0, jnp.where(on_upper, problem_dot.upper, problem_dot.lower))
    multiply = grams.multiplier(
        gram, free | (beta != 0) | (problem.upper == problem.lower), whole=whole
    )
    multiply_free = multiply if whole else grams.multiplier(gram, free, whole=False)
    share = free / jnp.maximum(jnp.sum(free, dtype=beta.dtype), 1)

    def project(vector: Array) -> Array:
        """Keeps the free variables, less their mean."""
        return jnp.where(free, vector - jnp.sum(share * vector), 0)

    feasible_dot = bound_dot - share * (jnp.sum(bound_dot) - problem_dot.total)
    free_dot = solve_semidefinite(
        lambda vector: project(multiply_free(project(vector))),
        project(gradient_dot - multiply(feasible_dot)),
        max_steps=10 * len(beta),
    )
    beta_dot = feasible_dot + project(free_dot)

    def outcomes(problem: Problem, beta: Array, gradient: Array) -> tuple[Array, Array]:
        bias = duals.bias_of(free, gradient, *duals.extremes(problem, beta, gradient))
        return bias, duals.objective_of(problem, beta, gradient)

    dots = problem_dot, beta_dot, gradient_dot - multiply(beta_dot)
    return beta_dot, *jax.jvp(outcomes, (problem, beta, gradient), dots)[1]


def as_tangent(zero: DualSolution, beta: Array, bias: Array, objective: Array) -> DualSolution:
    """Puts the results of `tangents` in a solution's tangent, whose other fields stay zero."""
    info = dataclasses.replace(zero.info, dual_objective=objective)
    return dataclasses.replace(zero, beta=beta, bias=bias, info=info)
