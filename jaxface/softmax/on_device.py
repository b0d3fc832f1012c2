"""Hands a fit to the jitted `full_batch.fit`: under a trace, or eagerly on an accelerator."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxface._host import chunks, inputs
from jaxface.softmax import eager, full_batch
from jaxface.softmax.job import Fitted, Job, centre_of
from jaxface.softmax.model import Parameters
from jaxface.status import Status

_STEPS_A_CALL = 500  # Ctrl-C and progress wait for the end of a call.
_PRECONDITIONER_FLOATS = 2**23  # These are allowed however small the rows are.


def placed(fitted: Fitted) -> Fitted:
    """Returns a host fit as JAX arrays, but for weights that JAX would round."""
    weights, bias, info = fitted
    return inputs.placed_unless_rounded(weights), inputs.placed_unless_rounded(bias), info


def centred(job: Job) -> tuple[Any, np.ndarray]:
    """Returns the rows in the working type, less an origin [D] that spares them its rounding."""
    x, origin = inputs.as_floats(job.x, "x"), np.zeros(job.x.shape[1])
    if isinstance(x, np.ndarray) and x.dtype != job.dtype and job.form.fit_intercept:
        origin = centre_of(x, np.ones(len(x)))
        with np.errstate(all="ignore"):
            x = (x - origin).astype(job.dtype)
    return x, origin


def fit(job: Job, c: Any, start: Parameters | None, *, top_rung: bool = False) -> Fitted:
    (x, origin), classes = centred(job), job.form.classes
    sharded = inputs.is_sharded(x)  # Slicing or sampling such rows would move them between devices.
    chunk = chunks.rows_per_chunk(16 * classes + 2 * min(x.shape), job.budget, at_least=2048)
    # A program reserves memory for every rung, even one that is never reached.
    floats = min(job.floats, max(6 * x.size, _PRECONDITIONER_FLOATS))
    plan = full_batch.plan_for(x.shape, classes, job.max_steps, floats, may_sample=not sharded)
    if top_rung:
        plan = plan._replace(descent=plan.descent._replace(rungs=plan.descent.rungs[-1:]))
    pieces = 1 if sharded else -(-len(x) // chunk)
    problem = (x, origin.astype(job.dtype), job.targets, job.weights, c, job.tol, start)
    return full_batch.fit(*problem, job.form, plan, pieces)


def fit_eagerly(job: Job, c: Any, start: Parameters | None) -> Fitted:
    """Fits in calls that are short enough to interrupt, and finishes on the host if it must."""
    x, origin = centred(job)
    shifted = job._replace(x=jax.device_put(x) if isinstance(x, np.ndarray) else x)
    start = start and (start[0], start[1] + origin @ np.asarray(start[0]))
    info = None
    while info is None or (info.status == Status.STEP_LIMIT and info.steps < job.max_steps):
        steps = min(job.max_steps - (int(info.steps) if info else 0), _STEPS_A_CALL)
        leg = fit(shifted._replace(max_steps=steps), c, start, top_rung=info is not None)
        start, latest = leg[:2], jax.device_get(leg[2])
        info = eager.continued(info, latest, job.max_steps)
        if job.report:
            job.report(int(latest.steps), float(latest.objective))
    assert start is not None
    if inputs.is_sharded(x) or not (origin.any() or eager.needs_float64(job, info)):
        return *start, info
    weights, bias = jax.device_get(start)
    first = (weights, bias - origin @ weights, info)
    on_host = job._replace(x=np.asarray(job.x), tol=np.asarray(job.tol))
    with np.errstate(all="ignore"):
        return placed(eager.finished(on_host, float(c), first, origin))


def with_derivative(job: Job, c: Any, answer: Fitted) -> Fitted:
    """Returns a fit that is already known, as a function of the traced job."""
    weights, bias, info = fit(job._replace(max_steps=0), c, answer[:2])
    known = (*answer[:2], answer[2].objective)
    weights, bias, value = (
        traced - lax.stop_gradient(traced) + exact
        for traced, exact in zip((weights, bias, info.objective), known, strict=True)
    )
    return weights, bias, dataclasses.replace(answer[2], objective=value)
