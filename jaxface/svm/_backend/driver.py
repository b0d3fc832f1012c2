"""From sorted rows and a family of problems to a model. This decides where a fit runs."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxface import kernels
from jaxface._host import chunks, inputs, precision
from jaxface._math import arrays
from jaxface._math.arrays import AnyArray, namespace
from jaxface.svm._backend import device, host, refinement
from jaxface.svm._backend.sorted_rows import SortedRows
from jaxface.svm.families import Family
from jaxface.svm.model import Machine, linear_weights
from jaxface.svm.pairs import Solved, Task

_HARMLESS_MARGIN_ERROR = 2e-3


class Request(NamedTuple):
    """What to solve on some sorted rows. Its floats may be of any precision."""

    family: Family
    tol: AnyArray
    max_steps: AnyArray
    start: AnyArray | None = None  # a table of coefficients
    unit: AnyArray = np.float32(1)  # the size of a margin that matters


# The fields of a `Machine`, and which sorted rows they hold, or None for all -> the model
Build = Callable[[dict[str, Any], Any], Any]


def _task(rows: SortedRows, request: Request) -> Task:
    def cast(leaf: AnyArray) -> AnyArray:
        leaf = np.asarray(leaf) if rows.on_host else leaf
        return arrays.cast(leaf, rows.dtype) if leaf.dtype.kind == "f" else leaf

    family, tol = jax.tree.map(cast, (request.family, request.tol))
    return Task(rows.gram, family, tol, request.max_steps, rows.plan.schedule.memory_budget)


def _on_device(rows: SortedRows, request: Request, *, finishes: bool, report: Any = None) -> Solved:
    start, plan = request.start, rows.plan
    start = start if start is None else arrays.cast(start, rows.dtype)
    task = _task(rows, request)
    return device.solve(task, start, plan.schedule, plan.mesh, finishes=finishes, report=report)


def _runner(rows: SortedRows, request: Request, report: Any = None) -> host.Runner:
    return host.Runner(_task(rows, request), rows.buffer, rows.plan.schedule, report)


def _eagerly(rows: SortedRows, request: Request, report: Any) -> tuple[SortedRows, Solved]:
    """Also returns the rows that were solved last, which are in float64 if it had to help."""
    with np.errstate(all="ignore"):
        if rows.on_host:
            start = None if request.start is None else np.asarray(request.start, rows.dtype)
            solved = _runner(rows, request, report).solve(start)
        else:
            solved = _on_device(rows, request, finishes=False, report=report)
        status, steps = np.asarray(solved.info.status), solved.info.steps
        if not status.any() or not status[np.asarray(steps) < request.max_steps].any():
            return rows, solved
        wide = rows if rows.on_host and rows.dtype == np.float64 else rows.in_float64()
        return wide, refinement.refine(_runner(wide, request), solved, rows.dtype == np.float32)


def _is_traced(rows: SortedRows, request: Request) -> bool:
    return inputs.is_traced(request) or (
        not rows.on_host and (inputs.is_traced(rows.gram) or inputs.under_jit())
    )


def _under_trace(rows: SortedRows, request: Request, finish: Any) -> tuple[Any, Any]:
    """Returns `finish(rows, solved, refined)`, and the margins' rounding if float64 had to help.

    That it can do under a plain grad, which knows its values.
    """
    rows = SortedRows.of(rows.source, rows.plan, traced=True) if rows.on_host else rows
    solved = _on_device(rows, request, finishes=True)
    status = inputs.concrete(solved.info.status)
    if status is None or rows.dtype == np.float64 or not np.asarray(status).any():
        return finish(rows, solved, refined=False), None

    def in_float64(source: Any, request: Request, finish: Any) -> Any:
        wide = SortedRows.of(source, rows.plan, traced=True)
        solved = _on_device(wide, request, finishes=True)
        return finish(wide, solved, refined=True), solved.rounding / request.unit

    from jaxface._host import float64_derivative  # It loads parts of JAX that nothing else needs.

    return float64_derivative.call(in_float64, rows.source, request, finish)


def solve(rows: SortedRows, request: Request) -> Solved:
    """Returns the solutions alone, in the rows' precision."""
    if _is_traced(rows, request):
        return _under_trace(rows, request, jax.tree_util.Partial(lambda _, s, refined: s))[0]
    return precision.to_numpy(_eagerly(rows, request, None)[1], rows.dtype)


def fit(rows: SortedRows, request: Request, build: Build, report: Any = None) -> Any:
    """Returns the model. Unless it is under jit or vmap, float64 takes over where float32 fails."""
    if _is_traced(rows, request):
        model, rounding = _under_trace(rows, request, jax.tree_util.Partial(_assemble, build))
        is_exact = rounding is None or model.weights is not None
        if is_exact or not _is_fragile(inputs.concrete(rounding)):
            return model
        return dataclasses.replace(model, needs_float64=True)
    used, solved = _eagerly(rows, request, report)
    model = _assemble(build, used, solved, refined=used is not rows, compact=True)
    if used.dtype == rows.dtype:
        return model
    return narrowed(model, solved.rounding / request.unit, rows.dtype, used.centred)


def _assemble(
    build: Build, rows: SortedRows, solved: Solved, *, refined: bool, compact: bool = False
) -> Any:
    coef, vectors, kept = solved.table, rows.centred, None
    support = arrays.pad_rows(rows.source.order, len(vectors), -1)
    if compact:
        kept = np.flatnonzero(np.asarray(coef.any(axis=0)))
        if not rows.on_host:  # The spare row pads it, so that a device meets few shapes.
            kept = arrays.pad_rows(
                kept, min(chunks.rung(len(kept), 256), len(vectors)), len(vectors) - 1
            )
        support, vectors, coef = support[kept], vectors[kept], coef[:, kept]
    fields = {"kernel": rows.kernel, "offset": rows.offset, "support": support, "info": solved.info}
    model = build(
        fields | {"centred_vectors": vectors, "dual_coef": coef, "centred_bias": solved.bias}, kept
    )
    if not isinstance(rows.kernel, kernels.Linear):
        return model
    floats = len(solved.bias) * vectors.shape[1]
    affordable = refined and 8 * floats <= max(rows.plan.schedule.memory_budget, 2**30)
    if not (affordable or solved.weights is not None or floats <= coef.size + vectors.size):
        return model
    weights = linear_weights(model)
    if solved.weights is not None:
        weights = namespace(weights).where(np.isnan(solved.weights), weights, solved.weights)
    return dataclasses.replace(model, weights=weights)


def _is_fragile(rounding: Any) -> bool:
    """Returns whether margins with this rounding error in float64 would be wrong in float32."""
    return (
        not np.max(rounding) * np.finfo(np.float32).eps / np.finfo(float).eps
        < _HARMLESS_MARGIN_ERROR
    )


def _has_far_vectors(model: Machine) -> bool:
    """Float64 takes an RBF of such rows from their differences, which float32 would not."""
    if not isinstance(model.kernel, kernels.RBF):
        return False
    terms = model.kernel.rounding_scale(model.centred_vectors) ** 2 * abs(model.dual_coef)
    return _is_fragile(np.finfo(float).eps * terms.max(initial=0))


def narrowed(model: Machine, rounding: Any, dtype: np.dtype, centred: np.ndarray) -> Machine:
    """Rounds a model that float64 finished to `dtype`, if its margins survive that."""
    if model.weights is not None:
        terms = abs(model.weights) @ abs(centred).max(axis=0, initial=0)
        if _is_fragile(10 * np.finfo(float).eps * terms):
            return model  # The host predicts in float64, and a trace as well as it can.
    elif _is_fragile(rounding) or _has_far_vectors(model):
        return dataclasses.replace(model, needs_float64=True)
    narrow = precision.to_numpy(model, dtype)
    # These two hold the size of the rows and the targets, and were left wide only if they must be.
    keeps_bias = np.abs(narrow.centred_bias - model.centred_bias).max() > _HARMLESS_MARGIN_ERROR
    bias = model.centred_bias if keeps_bias else narrow.centred_bias
    return dataclasses.replace(narrow, offset=model.offset, centred_bias=bias)
