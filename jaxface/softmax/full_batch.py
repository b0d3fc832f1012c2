"""The full-batch fit as a pure function, and its derivative from the optimality condition."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface._math.linalg import matmul, solve_semidefinite
from jaxface.softmax import lbfgs, objective, precondition
from jaxface.softmax.model import Info, Parameters
from jaxface.softmax.objective import Problem


class Settings(NamedTuple):
    """What changes the program."""

    classes: int
    reference_class: bool
    chunks: int  # of rows, which are evaluated in turn
    in_span: bool  # whether to work in the span of the rows, for D > N
    descent: lbfgs.Settings


def _in_span(problem: Problem) -> tuple[Problem, Array]:
    """Returns the problem in an orthonormal basis [N, D] of its rows, where the optimum lies."""
    basis, coordinates = jnp.linalg.qr(lax.collapse(problem.x, 0, 2).T)
    x = coordinates.T.reshape(*problem.codes.shape, -1)
    variances = objective.variances_of(x, problem.shares)
    return dataclasses.replace(problem, x=x, variances=variances), basis.T


def _map_weights(parameters: Array, matrix: Array) -> Array:
    return jnp.hstack([matmul(parameters[:, :-1], matrix), parameters[:, -1:]])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _minimise(
    settings: Settings, problem: Problem, start: Array | None, tol: Array
) -> tuple[Array, Info]:
    if not settings.in_span:
        return lbfgs.solve(problem, start, tol, settings.descent)
    reduced, basis = _in_span(problem)
    start = None if start is None else _map_weights(start, basis.T)
    parameters, info = lbfgs.solve(reduced, start, tol, settings.descent)
    return _map_weights(parameters, basis), info


@_minimise.defjvp
def _minimise_jvp(settings: Settings, primals: Any, tangents: Any) -> tuple[Any, Any]:
    problem, problem_dot = primals[0], tangents[0]
    parameters, info = _minimise(settings, *primals)
    constrain = functools.partial(objective.constrain, problem)

    def curvature_times(vector: Array) -> Array:
        at = functools.partial(objective.evaluate, problem)
        return constrain(jax.jvp(at, (parameters,), (constrain(vector),))[1].gradient)

    moved = jax.jvp(lambda p: objective.evaluate(p, parameters), (problem,), (problem_dot,))[1]
    parameters_dot = solve_semidefinite(
        curvature_times,
        -constrain(moved.gradient),
        max_steps=settings.descent.max_steps,
        precondition=_inverse_curvature(settings, *lax.stop_gradient((problem, parameters))),
    )
    zero = jax.jvp(lambda _: info, (moved.value,), (moved.value,))[1]
    info_dot = dataclasses.replace(jax.tree.map(_zero_like, zero), objective=moved.value)
    return (parameters, info), (constrain(parameters_dot), info_dot)


def _zero_like(tangent: Array) -> Array:
    return tangent if tangent.dtype == jax.dtypes.float0 else jnp.zeros_like(tangent)


def _inverse_curvature(settings: Settings, problem: Problem, parameters: Array) -> Any:
    """Returns the preconditioner's guess at the inverse Hessian, as a function."""
    if settings.in_span:
        reduced, basis = _in_span(problem)
        inner = settings._replace(in_span=False)
        inside = _inverse_curvature(inner, reduced, _map_weights(parameters, basis.T))
        outside = jnp.where(problem.penalty > 0, 1 / problem.penalty, 0)

        def everywhere(vector: Array) -> Array:
            within = _map_weights(vector, basis.T)
            return outside * vector + _map_weights(inside(within) - outside * within, basis)

        return everywhere
    here = objective.evaluate(problem, parameters)
    coordinates = precondition.at(problem, parameters, here, settings.descent.preconditioner)
    return lambda v: coordinates.to_parameters(problem, coordinates.from_gradient(problem, v))


@functools.partial(jax.jit, static_argnames="settings")
def fit(
    x: Array,
    mean: Array,
    codes: Array,
    weights: Array,
    c: Array,
    tol: Array,
    start: Parameters | None,
    settings: Settings,
) -> tuple[Array, Array, Info]:
    """Returns the weights [D, K], the bias [K] and the info, from rows less a rough `mean`."""
    total = jnp.sum(weights, dtype=x.dtype)
    shares = weights.astype(x.dtype) / total
    class_shares = jnp.zeros(settings.classes, x.dtype).at[codes].add(shares)
    penalty = 1 / c.astype(x.dtype) / total
    x, codes, shares = (a.reshape(settings.chunks, -1, *a.shape[1:]) for a in (x, codes, shares))
    variances = objective.variances_of(x, shares)
    problem = Problem(x, codes, shares, variances, class_shares, penalty, settings.reference_class)
    first = None
    if start is not None:
        is_present = start[1] > objective.ABSENT_LOGIT / 2
        bias = jnp.where(is_present, start[1] + matmul(mean, start[0].astype(x.dtype)), 0)
        first = objective.as_start(problem, jnp.vstack([start[0], bias]).T.astype(x.dtype))
    parameters, info = _minimise(settings, problem, first, tol.astype(x.dtype))
    bias = parameters[:, -1] - matmul(parameters[:, :-1], mean)
    return parameters[:, :-1].T, jnp.where(problem.present, bias, objective.ABSENT_LOGIT), info
