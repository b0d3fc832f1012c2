"""Runs the descent in NumPy: on all cores, with nothing to compile, and in float64 if it must."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxface._host import inputs, threads
from jaxface._math import arrays
from jaxface.softmax import descent, full_batch, head_start, ladder, stopping, wide
from jaxface.softmax.full_batch import Plan, Prepared
from jaxface.softmax.job import Fitted, Job, centre_of
from jaxface.softmax.model import Info, Parameters
from jaxface.softmax.space import Features
from jaxface.status import Status

_TIGHTEST_TOL_IN_FLOAT32 = 1e-6
_MOST_STEPS_IN_FLOAT32 = 2000
_MOST_LOGIT_NOISE = 1e-4
_HEADWAY = 0.9  # A fit that gave up above this share of its first objective had gone astray.
_WORK_WORTH_LIMITING_BLAS = 10**5


class _Ready(NamedTuple):
    prepared: Prepared  # for C = 1
    centre: np.ndarray  # [D] in float64
    plan: Plan


def _prepare(job: Job, dtype: np.dtype) -> _Ready:
    job, classes = job.without_idle_rows(), job.form.classes
    centre = centre_of(job.x, job.weights) if job.form.fit_intercept else np.zeros(job.x.shape[1])
    problem = job.posed(dtype, centre, aligned=classes > 2)[1]
    floats = job.budget // dtype.itemsize
    plan = full_batch.plan_for(job.x.shape, classes, job.max_steps, floats, may_sample=True)
    plan = plan._replace(descent=plan.descent._replace(report=job.report))
    return _Ready(full_batch.prepare(problem, plan), centre.astype(float), plan)


def _solve(
    ready: _Ready, c: float, tol: float, start: Parameters | None, settings: descent.Settings
) -> tuple[Fitted, int]:
    prepared, centre, _ = ready
    problem = prepared.problem.at(c)
    first = start and full_batch.about_centre(problem, start, centre)
    solution, info, rung = full_batch.minimise(
        prepared._replace(problem=problem), first, problem.shares.dtype.type(tol), settings
    )
    return (*full_batch.about_origin(problem, solution, centre), info), rung


def _head_start(job: Job, ready: _Ready, c: float) -> Parameters | None:
    space = Features(ready.prepared.problem.at(c), ready.prepared.survey)
    found = head_start.find(space, job.tol, job.max_steps, job.floats)
    return None if found is None else full_batch.about_origin(space.problem, found, ready.centre)


class _Solver:
    """Fits one job for several C. What one fit has learnt of the methods, the next begins with."""

    def __init__(self, job: Job, cs: Sequence[float], has_start: bool) -> None:
        self._job, self._rung = job.without_idle_rows(), 0
        self._wide = wide.Solver(self._job) if wide.pays(self._job, cs, has_start) else None

    @functools.cached_property
    def _ready(self) -> _Ready:
        return _prepare(self._job, self._job.dtype)

    def fit(self, c: float, start: Parameters | None) -> Fitted:
        job, before = self._job, None
        if self._wide and c < np.inf:
            weights, bias, info = self._wide.fit(c, start)
            before = continued(None, info, job.max_steps)
            if before.converged or before.steps == job.max_steps:
                return finished(job, c, (weights, bias, before), self._wide.centre)
            self._wide = None
            if before.objective < _HEADWAY * before.loss_history[0]:
                start = weights, bias
        start, settings = start or _head_start(job, self._ready, c), self._ready.plan.descent
        steps_left = job.max_steps - (int(before.steps) if before else 0)
        if _may_retry(job):
            steps_left = min(steps_left, _MOST_STEPS_IN_FLOAT32)
        settings = settings._replace(max_steps=steps_left, rungs=settings.rungs[self._rung :])
        (weights, bias, info), climbed = _solve(self._ready, c, job.tol, start, settings)
        self._rung += ladder.for_next_fit(settings.rungs, climbed, int(info.steps))
        fitted = weights, bias, continued(before, info, job.max_steps)
        return finished(job, c, fitted, self._ready.centre)


def path(job: Job, cs: Sequence[float], start: Parameters | None) -> Iterator[Fitted]:
    """Yields the fit for each C. Each starts from those before it."""
    solver = None
    earlier: list[tuple[float, Parameters]] = []
    for c in cs:
        is_large = job.x.size * job.form.classes > _WORK_WORTH_LIMITING_BLAS
        with np.errstate(all="ignore"), threads.serial_blas(is_large):
            solver = solver or _Solver(job, cs, start is not None)
            fitted = solver.fit(c, _guess(earlier, c) or start)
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


def _may_retry(job: Job) -> bool:
    return bool(job.dtype == np.float32 and job.tol >= _TIGHTEST_TOL_IN_FLOAT32)


def needs_float64(job: Job, info: Info) -> bool:
    """Returns whether float32 overflowed, crawled, or stalled short of a usual tolerance."""
    if not _may_retry(job) or info.steps >= job.max_steps:
        return False
    if info.converged:
        return bool(info.steps > stopping.SLOW_DESCENT)
    return bool(info.status != Status.SEPARABLE)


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
