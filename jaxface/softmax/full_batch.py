"""The full-batch fit as a pure function."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxface._math import arrays, factor, moments
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import matmul
from jaxface._math.rows import DeviceRows, Rows
from jaxface.softmax import derivative, descent, ladder, objective, precondition, stopping, survey
from jaxface.softmax.blocks import Linear
from jaxface.softmax.curvature import Point
from jaxface.softmax.model import Info, Parameters
from jaxface.softmax.objective import Problem
from jaxface.softmax.space import Features
from jaxface.softmax.survey import Survey
from jaxface.status import Status

_FEW_ROWS = 31


class Form(NamedTuple):
    """Which model is fitted."""

    classes: int
    reference_class: bool
    fit_intercept: bool


class Plan(NamedTuple):
    """How it is fitted."""

    in_span: bool  # whether to work in the span of the rows, where the optimum lies
    descent: descent.Settings


def plan_for(
    shape: tuple[int, ...], classes: int, max_steps: int, floats: int, may_sample: bool
) -> Plan:
    """Plans a fit whose preconditioners hold at most `floats` numbers."""
    rows, features = shape
    # Finding the span costs about rows / classes steps, and shortens every later one.
    is_cheap = rows <= 16 * (classes + 16) and 5 * rows * features <= floats
    in_span = may_sample and features > 4 * rows and is_cheap
    order = rows if in_span else features
    rungs = ladder.for_shape(rows, order, classes, floats=floats, may_sample=may_sample)
    return Plan(in_span, descent.Settings(max_steps, rungs, may_sample))


def pose(rows: Rows, targets: AnyArray, weights: AnyArray, c: AnyArray, form: Form) -> Problem:
    """Returns the problem of minimising c * sum(weight * cross-entropy) + |W|^2 / 2."""
    total = weights.sum()
    shares = namespace(weights).where(weights < 0, float("nan"), weights / total)
    present = objective.class_totals(targets, form.classes, shares) != 0
    return Problem(rows, targets, shares, present, 1 / c / total, *form[1:])


def sample_of(rows: Rows, weights: AnyArray, may_sample: bool) -> AnyArray:
    """Returns enough rows for `moments.centre_and_spread`.

    Drawing by weight would gather sharded weights, so a few such rows are taken at even intervals.
    """
    if not may_sample:
        return rows.take(moments.draw(np.ones(len(weights)), _FEW_ROWS))
    return rows.take(moments.draw(weights, moments.sample_size(*rows.shape)))


class Prepared(NamedTuple):
    """A problem, and the rows in the coordinates that the descent works in. It serves for any C."""

    problem: Problem
    survey: Survey
    span: tuple[Rows, Survey, AnyArray] | None  # those rows, and their basis [N, D]

    def inside(self) -> Features:
        if self.span is None:
            return Features(self.problem, self.survey)
        return Features(dataclasses.replace(self.problem, rows=self.span[0]), self.span[1])

    def inward(self, parameters: AnyArray) -> AnyArray:
        return parameters if self.span is None else self._mapped(parameters, self.span[2].T)

    def outward(self, parameters: AnyArray) -> AnyArray:
        return parameters if self.span is None else self._mapped(parameters, self.span[2])

    def _mapped(self, parameters: AnyArray, matrix: AnyArray) -> AnyArray:
        weights = self.problem.rows.matmul(parameters[:, :-1], matrix)
        return objective.joined(weights, parameters[:, -1])


def prepare(problem: Problem, plan: Plan) -> Prepared:
    def surveyed(rows: Rows) -> Survey:
        spreads = moments.centre_and_spread(
            sample_of(rows, problem.shares, plan.descent.may_sample)
        )[1]
        return survey.of(rows, problem.shares, spreads)

    rows, span = problem.rows, None
    if plan.in_span:
        coordinates, basis = factor.row_space(rows.take(slice(None)), rows)
        span = (rows.like(coordinates), surveyed(rows.like(coordinates)), basis)
    return Prepared(problem, surveyed(rows), span)


def minimise(
    prepared: Prepared, start: AnyArray | None, tol: AnyArray, settings: descent.Settings
) -> tuple[AnyArray, Info, int]:
    """Returns the parameters, how the descent ended, and the index of its last rung."""
    space, start = prepared.inside(), None if start is None else prepared.inward(start)
    first = descent.begin(space, start, settings)
    last, rung = descent.run(space, first, tol, settings, is_cold=start is None)
    parameters, info = prepared.outward(last.parameters), stopping.info(last)
    if prepared.span is not None:
        # The span mixes the features, so a huge one can drown the others. Only the rows can tell.
        here = objective.evaluate(prepared.problem, parameters)
        is_drowned = ~(
            stopping.duality_gap(prepared.problem, prepared.survey, parameters, here) <= 10 * tol
        )
        info = _unless(is_drowned & info.converged, info)
    return parameters, info, rung


def _unless(is_blurred: AnyArray, info: Info) -> Info:
    status = namespace(info.status).where(is_blurred, Status.PRECISION_LIMIT.value, info.status)
    return dataclasses.replace(info, status=status.astype(info.status.dtype))


def about_centre(problem: Problem, start: Parameters, centre: AnyArray) -> AnyArray:
    """Returns a classifier's weights and bias as parameters for rows less `centre`."""
    (weights, bias), xp = start, namespace(problem.shares)
    bias = xp.where(bias > objective.ABSENT_LOGIT / 2, bias + matmul(centre, weights), 0)
    return objective.as_start(
        problem, objective.joined(weights.T, bias).astype(problem.shares.dtype)
    )


def about_origin(problem: Problem, parameters: AnyArray, centre: AnyArray) -> Parameters:
    """The inverse of `about_centre`."""
    weights = parameters[:, :-1].T
    bias = parameters[:, -1] - matmul(centre, weights)
    return weights, namespace(bias).where(problem.present, bias, objective.ABSENT_LOGIT)


def logit_noise(weights: AnyArray, squares: AnyArray, dtype: AnyArray) -> AnyArray:
    """Returns the error in logits that rounding causes, given the features' mean squares [D]."""
    return float(jnp.finfo(dtype).eps) * matmul(squares, weights**2).max() ** 0.5


@functools.partial(jax.jit, static_argnames=("form", "plan", "chunks"))
def fit(
    x: Array,
    origin: Array,
    targets: Array,
    weights: Array,
    c: Array,
    tol: Array,
    start: Parameters | None,
    form: Form,
    plan: Plan,
    chunks: int,
) -> tuple[Array, Array, Info]:
    """Returns the weights [D, K], the bias [K] and the info, for the rows x + origin."""
    import chex  # Loading it takes longer than most eager fits, which do not come here.

    chex.assert_shape([origin, weights, targets], [x.shape[1:], x.shape[:1], (..., len(x))])
    weights, c, tol = (leaf.astype(x.dtype) for leaf in (weights, c, tol))
    sample = lax.stop_gradient(sample_of(DeviceRows(x), weights, plan.descent.may_sample))
    centre = moments.centre_and_spread(sample)[0] * form.fit_intercept
    length = -(-len(x) // chunks) * chunks
    x, weights = arrays.pad_rows(x - centre, length), arrays.pad_rows(weights, length)
    targets = arrays.pad_rows(targets.T, length).T.astype(x.dtype if targets.ndim == 2 else "int32")
    problem, centre = pose(DeviceRows(x, chunks), targets, weights, c, form), centre + origin

    fixed, start, tol = lax.stop_gradient((problem, start, tol))
    prepared = prepare(fixed, plan)
    first = None if start is None else about_centre(fixed, start, centre)
    solution, info, _ = minimise(prepared, first, tol, plan.descent)
    inverse = functools.partial(_inverse_curvature, ladder.for_derivative(plan.descent.rungs))
    parameters, value = derivative.at_optimum(
        inverse, problem, solution, info.objective, (prepared, solution)
    )
    fitted = about_origin(problem, parameters, centre)
    is_blurred = logit_noise(fitted[0], centre**2, x.dtype) ** 2 > tol * info.objective
    info = _unless(is_blurred & info.converged, info)
    return *fitted, dataclasses.replace(info, objective=value)


def _inverse_curvature(rung: ladder.Rung, solved: tuple[Prepared, Array]) -> Linear:
    """Returns the preconditioner's guess at the inverse Hessian, as a function."""
    prepared, solution = solved[0], solved[0].inward(solved[1])
    here = prepared.inside().evaluate(solution)
    estimate = precondition.at(Point(*prepared.inside(), solution, here), rung)

    def inverse(vector: Array) -> Array:
        return estimate(objective.constrain(prepared.problem, vector))

    if prepared.span is None:
        return inverse
    penalty = prepared.problem.penalty
    outside = jnp.where(penalty > 0, 1 / penalty, 0)

    def everywhere(vector: Array) -> Array:
        within = prepared.inward(vector)
        return outside * vector + prepared.outward(inverse(within) - outside * within)

    return everywhere
