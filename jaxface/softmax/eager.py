"""Runs the descent in NumPy: on all cores, with nothing to compile, and in float64 if it must."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxface._host import inputs, threads
from jaxface._host.rows import HostRows
from jaxface._math import arrays, moments
from jaxface._math.arrays import AnyArray
from jaxface.softmax import descent, full_batch, stopping
from jaxface.softmax.full_batch import Form, Plan, Prepared
from jaxface.softmax.model import Info, Parameters
from jaxface.status import Status

Fitted = tuple[AnyArray, AnyArray, Info]  # the weights, the bias and the info

_TIGHTEST_TOL_IN_FLOAT32 = 1e-6
_MOST_LOGIT_NOISE = 1e-4
_WORK_WORTH_LIMITING_BLAS = 10**5


class Job(NamedTuple):
    """A checked fit, but for its C."""

    x: AnyArray  # [N, D] of any number type
    targets: AnyArray  # [N] or [K, N]
    weights: AnyArray  # [N]
    form: Form
    dtype: np.dtype  # of the answer
    tol: AnyArray
    max_steps: int
    budget: int
    report: Callable[[int, float], None] | None  # told the steps just taken, and the objective


class _Ready(NamedTuple):
    prepared: Prepared  # for C = 1
    centre: np.ndarray  # [D] in float64
    plan: Plan


def centre_of(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns what to subtract from host rows before they are rounded."""
    sample = x[moments.draw(weights, moments.sample_size(*x.shape))]
    with np.errstate(all="ignore"):
        return moments.centre_and_spread(arrays.cast(sample, inputs.exact_float(x.dtype)))[0]


def _prepare(job: Job, dtype: np.dtype) -> _Ready:
    x, targets, weights, form = job[:4]
    if np.mean(weights == 0) > 0.1 and 4 * x.size * dtype.itemsize <= job.budget:
        inputs.require_finite(x[weights == 0])
        x, targets, weights = x[weights > 0], targets[..., weights > 0], weights[weights > 0]
    centre = centre_of(x, weights) if form.fit_intercept else np.zeros(x.shape[1])
    shift = centre.astype(np.result_type(centre, dtype)) if centre.any() else None
    rows = HostRows(x, dtype, shift, form.classes, job.budget).held()
    targets = targets if targets.ndim == 1 else np.ascontiguousarray(targets, dtype)
    problem = full_batch.pose(rows, targets, weights.astype(dtype), dtype.type(1), form)
    floats = job.budget // dtype.itemsize
    plan = full_batch.plan_for(x.shape, form.classes, job.max_steps, floats, may_sample=True)
    plan = plan._replace(descent=plan.descent._replace(report=job.report))
    return _Ready(full_batch.prepare(problem, plan), centre.astype(float), plan)


def _solve(
    ready: _Ready, c: float, tol: float, start: Parameters | None, settings: descent.Settings
) -> tuple[Fitted, int]:
    prepared, centre, _ = ready
    number = prepared.problem.shares.dtype.type
    problem = dataclasses.replace(prepared.problem, penalty=prepared.problem.penalty / number(c))
    first = start and full_batch.about_centre(problem, start, centre)
    solution, info, rung = full_batch.minimise(
        prepared._replace(problem=problem), first, number(tol), settings
    )
    return (*full_batch.about_origin(problem, solution, centre), info), rung


def path(job: Job, cs: Sequence[float], start: Parameters | None) -> Iterator[Fitted]:
    """Yields the fit for each C. Each starts from those before it, on the rung they reached."""
    ready, rung = None, 0
    earlier: list[tuple[float, Parameters]] = []
    for c in cs:
        is_large = job.x.size * job.form.classes > _WORK_WORTH_LIMITING_BLAS
        with np.errstate(all="ignore"), threads.serial_blas(is_large):
            ready = ready or _prepare(job, job.dtype)
            settings = ready.plan.descent._replace(rungs=ready.plan.descent.rungs[rung:])
            fitted, climbed = _solve(ready, c, job.tol, _guess(earlier, c) or start, settings)
            rung += max(climbed, 0)
            fitted = finished(job, c, fitted, ready.centre)
        earlier = [*earlier[-1:], (c, fitted[:2])]
        yield fitted


def _guess(earlier: list[tuple[float, Parameters]], c: float) -> Parameters | None:
    """Extends the path through the last two solutions, as a straight line in log C."""
    if not earlier:
        return None
    (c_before, before), (c_last, last) = earlier[0], earlier[-1]
    reach = np.log(np.float64(c) / c_last) / np.log(np.float64(c_last) / c_before)
    if not 0 < reach < 2:
        return last
    weights, bias = (b + reach * (b - a) for a, b in zip(before, last, strict=True))
    return weights, bias


def needs_float64(job: Job, info: Info) -> bool:
    """Returns whether float32 overflowed, crawled, or stalled short of a usual tolerance."""
    if job.dtype != np.float32 or job.tol < _TIGHTEST_TOL_IN_FLOAT32 or info.steps >= job.max_steps:
        return False
    crawled = info.converged and info.steps > stopping.SLOW_DESCENT
    return bool(crawled or info.status in (Status.PRECISION_LIMIT, Status.INVALID))


def finished(job: Job, c: float, first: Fitted, centre: np.ndarray) -> Fitted:
    """Carries on in float64 if that is needed, and rounds the answer if it can bear it."""
    weights, bias, info = first
    if info.status == Status.INVALID:
        inputs.require_finite(job.x)
    squares = centre**2
    if needs_float64(job, info):
        ready = _prepare(job, np.dtype(np.float64))
        weights, bias, info = _in_float64(job, ready, c, first)
        squares = ready.centre**2 + ready.prepared.survey.squares
    return *rounded((weights, bias), squares, job.dtype), info


def rounded(parameters: Parameters, squares: np.ndarray, dtype: np.dtype) -> Parameters:
    """Returns the parameters in `dtype`, or in float64 if rounding would blur the logits."""
    weights, bias = parameters
    if not full_batch.logit_noise(weights, squares, dtype) <= _MOST_LOGIT_NOISE:
        dtype = np.dtype(np.float64)
    return np.ascontiguousarray(weights, dtype), bias.astype(dtype)


def as_rounded(job: Job, c: float, fitted: Fitted) -> Fitted:
    """Rounds a fit that was kept in float64, and reports it if that costs more than `tol`."""
    *exact, info = fitted
    if exact[0].dtype == job.dtype:
        return fitted
    weights, bias = (leaf.astype(job.dtype) for leaf in exact)
    ready = _prepare(job._replace(x=np.asarray(job.x)), np.dtype(np.float64))
    with np.errstate(all="ignore"):
        reached = _solve(
            ready, c, job.tol, (weights, bias), ready.plan.descent._replace(max_steps=0)
        )
    if reached[0][2].objective > (1 + job.tol / 2) * info.objective:
        info = dataclasses.replace(info, status=np.int8(Status.PRECISION_LIMIT))
    return weights, bias, info


def _in_float64(job: Job, ready: _Ready, c: float, first: Fitted) -> Fitted:
    before = first[2]
    start = None if before.status == Status.INVALID else first[:2]
    steps_left = job.max_steps - int(before.steps)
    settings = ready.plan.descent._replace(max_steps=steps_left, known_slow=True)
    (weights, bias, info), _ = _solve(ready, c, job.tol / stopping.MOST_CAUTION, start, settings)
    if info.gradient_norm <= job.tol:
        info = dataclasses.replace(info, status=np.int8(Status.CONVERGED))
    return weights, bias, continued(before, info, job.max_steps)


def continued(before: Info | None, latest: Info, max_steps: int) -> Info:
    """Returns the info of a descent that went on from an earlier one, in the earlier's type."""
    steps, first = (before.steps, before) if before else (0, latest)
    history = np.append(first.loss_history[:steps], latest.loss_history)
    history = arrays.pad_rows(history, max_steps + 1, latest.objective)
    numbers = (latest.objective, latest.gradient_norm, history)
    return Info(
        latest.status, steps + latest.steps, *(a.astype(first.objective.dtype) for a in numbers)
    )
