"""The public softmax fit."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxface import status
from jaxface._core import chunks, inputs, labels, threads
from jaxface.softmax import full_batch, minibatch, precondition
from jaxface.softmax.model import Classifier

if TYPE_CHECKING:
    import optax

_DEFAULT_TOL = {np.dtype(np.float32): 2e-4, np.dtype(np.float64): 1e-9}


def fit(
    x: Any,
    y: Any,
    *,
    c: Any = 1.0,
    reference_class: bool = False,
    sample_weight: Any = None,
    class_weight: Any = None,
    tol: Any = None,
    max_steps: int | None = None,
    warm_start: Classifier | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    batch_size: int = 256,
    epochs: int = 10,
    key: jax.Array | None = None,
    memory_budget: int | None = None,
) -> Classifier:
    """Minimises c * sum(cross-entropy) + |W|^2 / 2. It composes with jit, vmap and grad.

    Args:
        x: Rows [N, D], which need no scaling and may be sharded by row.
        y: Integer labels [N], or their `class_layout` where they would be traced.
        c: The inverse strength of the penalty; infinity for none. The bias is not penalised.
        reference_class: Whether the last class's parameters stay at zero.
        sample_weight: [N].
        class_weight: "balanced", a mapping from label to weight, or [K].
        tol: Stops when the objective is expected to fall by less than tol^2 of itself. The default
            is 2e-4 in float32 and 1e-9 in float64.
        max_steps: The limit on L-BFGS steps: by default 1,000, or 20,000 where steps are cheap.
        warm_start: A classifier of the same shape to start from.
        optimizer: Any optax optimiser, to run on minibatches in place of L-BFGS. It runs all its
            epochs and does not warn; `info` tells whether the gradient ended within `tol`.
        batch_size: Rows in a minibatch.
        epochs: Passes of minibatches over the rows.
        key: Shuffles the minibatches. The default is a fixed key.
        memory_budget: Bytes for the logits that are held at once.

    Raises:
        ValueError: If the input is malformed or not finite.
    """
    x = inputs.as_rows(x)
    layout, sample_weight, class_weight = labels.weighted_layout(
        y, len(x), sample_weight, class_weight
    )
    classes = len(layout.counts)
    if max_steps is None:
        max_steps = 20_000 if x.size * classes < 2**23 else 1000
    if min(max_steps, batch_size, epochs) < 1:
        raise ValueError("max_steps, batch_size and epochs must be positive")
    start = None if warm_start is None else (warm_start.weights, warm_start.bias)
    if start is not None and start[0].shape != (x.shape[1], classes):
        raise ValueError(f"warm_start has weights {start[0].shape}, not {(x.shape[1], classes)}")
    c = inputs.as_positive(c, "c", allow_infinite=True)
    tol = inputs.as_positive(_DEFAULT_TOL[inputs.working_dtype(x)] if tol is None else tol, "tol")
    rows = (x, layout.codes, sample_weight * inputs.take(class_weight, layout.codes))
    if optimizer is None:
        if isinstance(x, np.ndarray):
            rows = tuple(chunks.pad_rows(leaf, chunks.padded_length(x)) for leaf in rows)
        settings = _settings(rows[0], classes, reference_class, max_steps, memory_budget)
        with threads.serial_blas(chunks.on_cpu() and min(x.shape) > 64):
            fitted = jax.block_until_ready(full_batch.fit(*rows, c, tol, start, settings))
    else:
        plan = minibatch.Settings(
            classes, reference_class, optimizer, min(batch_size, len(x)), epochs
        )
        fitted = minibatch.fit(
            *rows, c, tol, start, plan, jax.random.key(0) if key is None else key
        )
    classifier = Classifier(layout.classes, *fitted)
    if not inputs.is_traced(classifier):
        invalid = np.asarray(classifier.info.status) == status.Status.INVALID
        if invalid:
            inputs.require_finite(x)
        if invalid or optimizer is None:
            status.check(classifier)
    return classifier


def _settings(
    x: Any, classes: int, reference_class: bool, max_steps: int, memory_budget: int | None
) -> full_batch.Settings:
    rows, features = x.shape
    sharded = inputs.is_sharded(x)  # Slicing or sampling such rows would move them between devices.
    chunk = chunks.rows_per_chunk(16 * classes, memory_budget, at_least=1024)
    if sharded or 16 * rows * classes <= min(chunks.memory_budget(memory_budget), 2**26):
        chunk = rows
    size = precondition.size_for(rows, features, classes, may_sample=not sharded)
    in_span = features > rows and not sharded
    return full_batch.Settings(classes, reference_class, max_steps, chunk, size, in_span)
