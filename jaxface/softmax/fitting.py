"""The public softmax fit. It checks its input, and decides once where the work runs."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxface import status
from jaxface._host import chunks, inputs, rows
from jaxface._math import arrays
from jaxface.softmax import eager, minibatch, on_device, targets
from jaxface.softmax.full_batch import Form
from jaxface.softmax.job import Fitted, Job
from jaxface.softmax.model import Classifier, Parameters

if TYPE_CHECKING:
    import optax

_DEFAULT_TOL = {np.dtype(np.float32): 2e-4, np.dtype(np.float64): 1e-9}


def fit(
    x: Any,
    y: Any,
    *,
    c: Any = 1.0,
    num_classes: int | None = None,
    fit_intercept: bool = True,
    reference_class: bool = False,
    sample_weight: Any = None,
    class_weight: Any = None,
    tol: Any = None,
    max_steps: int | None = None,
    warm_start: Classifier | None = None,
    # Quoted, since jit evaluates the annotations and optax is loaded only when it is used.
    optimizer: "optax.GradientTransformation | None" = None,  # noqa: UP037
    batch_size: int = 256,
    epochs: int = 10,
    key: jax.Array | None = None,
    memory_budget: int | None = None,
    progress: bool = False,
) -> Classifier:
    """Minimises c * sum(cross-entropy) + |W|^2 / 2. It composes with jit, vmap and grad.

    Called eagerly, it finishes in float64 a problem that is too ill-conditioned for float32.

    Args:
        x: Rows [N, D], which need no scaling. They may be sharded by row, or be a memory map.
        y: Integer labels [N], their `class_layout`, or soft labels: probabilities [N, K].
        c: The inverse strength of the penalty; infinity for none. The bias is not penalised.
        num_classes: K, if the labels are 0..K-1. They may then be traced, and may lack a class.
        fit_intercept: Whether there is a bias.
        reference_class: Whether the last class's parameters stay at zero.
        sample_weight: [N].
        class_weight: "balanced", a mapping from label to weight, or [K].
        tol: Stops when the objective is expected to fall by less than tol^2 of itself, and the
            duality gap is under `tol` of it. The default is 2e-4 in float32 and 1e-9 in float64.
        max_steps: The limit on L-BFGS steps: by default 20,000, or 1,000 for a large problem
            with no penalty.
        warm_start: A classifier of the same shape to start from. For several C, `path` is faster.
        optimizer: Any optax optimiser, to run on minibatches in place of L-BFGS. It runs all its
            epochs and does not warn; `info` tells whether the gradient ended within `tol`.
        batch_size: Rows in a minibatch.
        epochs: Passes of minibatches over the rows.
        key: Shuffles the minibatches. The default is a fixed key.
        memory_budget: Bytes for chunks, preconditioners and a converted copy of the rows.
        progress: Whether an eager fit shows its steps and objective on stderr.

    Raises:
        ValueError: If the input is malformed or not finite.
    """
    c = inputs.as_positive(c, "c", allow_infinite=True)
    if min(batch_size, epochs) < 1:
        raise ValueError("batch_size and epochs must be positive")
    classes, job = _job(
        x,
        y,
        [c],
        num_classes=num_classes,
        fit_intercept=fit_intercept,
        reference_class=reference_class,
        sample_weight=sample_weight,
        class_weight=class_weight,
        tol=tol,
        max_steps=max_steps,
        memory_budget=memory_budget,
    )
    start = _start(job, warm_start)
    with _reporter(progress) as report:
        job = job._replace(report=report)
        if optimizer is None:
            fitted = next(_fits(job, [c], start))
        else:
            settings = minibatch.Settings(job.form, optimizer, min(batch_size, len(job.x)), epochs)
            fitted = minibatch.fit(job, c, start, settings, key)
    classifier = Classifier(classes, *fitted)
    ending = inputs.concrete(classifier.info.status)
    if ending is not None and (optimizer is None or np.asarray(ending) == status.Status.INVALID):
        if np.asarray(ending) == status.Status.INVALID:
            inputs.require_finite(job.x)
        status.check(Classifier(classes, None, None, dataclasses.replace(fitted[2], status=ending)))
    return classifier


def path(x: Any, y: Any, cs: Sequence[float], **options: Any) -> Iterator[Classifier]:
    """Yields `fit(x, y, c=c, **options)` for each C, far sooner than separate fits would.

    The fits share their preparation, and each starts where the two before it point. Give the
    values in ascending order. It takes `fit`'s options for the model and for L-BFGS.

    >>> fits = path([[0.0], [1.0], [2.0]], [0, 1, 1], [0.1, 1.0, 10.0])
    >>> [round(float(model.info.objective), 2) for model in fits]
    [0.61, 0.46, 0.21]
    """
    checked = [inputs.as_positive(c, "c", allow_infinite=True) for c in cs]
    classes, job = _job(x, y, checked, **options)
    for fitted in _fits(job, checked, None):
        classifier = Classifier(classes, *fitted)
        if not inputs.is_traced(classifier.info.status):
            status.check(classifier)
        yield classifier


def _fits(job: Job, cs: Sequence[Any], start: Parameters | None) -> Iterator[Fitted]:
    values = (job.x, job.targets, job.weights, job.tol, cs, start)
    if rows.runs_here(values[:-1]) and not inputs.is_traced(start):
        yield from map(on_device.placed, eager.path(job, cs, jax.tree.map(np.asarray, start)))
    elif not (inputs.is_traced(values) or inputs.under_jit()):
        yield from (on_device.fit_eagerly(job, c, start) for c in cs)
    elif inputs.under_jit() or (known := inputs.concrete(values)) is None:
        yield from (on_device.fit(job, c, start) for c in cs)
    else:  # Under a plain `jax.grad` the values are known, so the answer is the eager one.
        labels, weights, tol, known_cs = jax.device_get(known[1:5])
        x = inputs.as_numbers(known[0], "x")
        plain = job._replace(x=x, targets=labels, weights=weights, tol=tol)
        for c, known_c, answer in zip(cs, known_cs, _fits(plain, known_cs, known[5]), strict=True):
            yield on_device.with_derivative(job, c, eager.as_rounded(plain, known_c, answer))


def _job(
    x: Any,
    y: Any,
    cs: Sequence[Any],
    *,
    num_classes: int | None = None,
    fit_intercept: bool = True,
    reference_class: bool = False,
    sample_weight: Any = None,
    class_weight: Any = None,
    tol: Any = None,
    max_steps: int | None = None,
    memory_budget: int | None = None,
) -> tuple[Any, Job]:
    """Returns the classes, and the checked fit."""
    x = inputs.as_rows(x, convert=False)
    classes, values, weights = targets.read(y, len(x), num_classes, sample_weight, class_weight)
    form = Form(len(classes), bool(reference_class), bool(fit_intercept))
    dtype = inputs.working_float(x)
    tol = inputs.as_positive(_DEFAULT_TOL[dtype] if tol is None else tol, "tol")
    if max_steps is None:
        may_diverge = any(arrays.namespace(c) is np and c == np.inf for c in cs)
        max_steps = 1000 if may_diverge and x.size * form.classes >= 2**23 else 20_000
    if max_steps < 1:
        raise ValueError("max_steps must be positive")
    budget = chunks.memory_budget(memory_budget, x)
    return classes, Job(x, values, weights, form, dtype, tol, max_steps, budget, None)


def _start(job: Job, model: Classifier | None) -> Parameters | None:
    if model is None:
        return None
    if model.weights.shape != (shape := (job.x.shape[1], job.form.classes)):
        raise ValueError(f"warm_start has weights {model.weights.shape}, not {shape}")
    return model.weights, model.bias


@contextlib.contextmanager
def _reporter(wanted: bool) -> Iterator[Callable[[int, float], None] | None]:
    if not wanted:
        yield None
        return
    import tqdm

    with tqdm.tqdm(desc="Softmax", unit=" steps") as bar:

        def report(steps: int, objective: float) -> None:
            bar.set_postfix_str(f"objective {objective:.6g}", refresh=False)
            bar.update(steps)

        yield report
