"""The public softmax fit."""

import functools
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxface import status
from jaxface._host import chunks, inputs, labels, moments, precision, threads
from jaxface._math import arrays
from jaxface._math.arrays import AnyArray
from jaxface.softmax import full_batch, lbfgs, minibatch, precondition
from jaxface.softmax.model import Classifier, Info, Parameters

if TYPE_CHECKING:
    import optax

_DEFAULT_TOL = {np.dtype(np.float32): 2e-4, np.dtype(np.float64): 1e-9}
_TIGHTEST_TOL_IN_FLOAT32 = 1e-6
_Fitted = tuple[jax.Array, jax.Array, Info]  # weights, bias, info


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

    Called eagerly, it finishes in float64 a problem that is too ill-conditioned for float32.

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
    tol = inputs.as_positive(_DEFAULT_TOL[arrays.working_dtype(x)] if tol is None else tol, "tol")
    rows = (x, layout.codes, sample_weight * arrays.take(class_weight, layout.codes))
    if optimizer is None:
        solve = functools.partial(_solve, classes, reference_class, memory_budget, *rows[1:], c)
        fitted = solve(x, tol, start, max_steps)
        on_one_device = not (inputs.is_traced(fitted) or inputs.is_sharded(x))
        if on_one_device and _is_doubtful(fitted[2], tol, max_steps):
            fitted = _finish_in_float64(solve, x, tol, fitted, max_steps)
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


def _solve(
    classes: int,
    reference_class: bool,
    memory_budget: int | None,
    codes: AnyArray,
    weights: AnyArray,
    c: AnyArray,
    x: AnyArray,
    tol: AnyArray,
    start: Parameters | None,
    max_steps: int,
    known_slow: bool = False,
) -> _Fitted:
    """Pads and centres the rows for `full_batch.fit`."""
    rows = chunks.padded_length(x)
    sharded = inputs.is_sharded(x)  # Slicing or sampling such rows would move them between devices.
    chunk = chunks.rows_per_chunk(16 * classes + 2 * min(x.shape), memory_budget, at_least=2048)
    pieces = 1 if sharded else -(-rows // chunk)
    size = precondition.size_for(rows, x.shape[1], classes, may_sample=not sharded)
    in_span = x.shape[1] > rows and not sharded
    descent = lbfgs.Settings(max_steps, size, known_slow)
    settings = full_batch.Settings(classes, reference_class, pieces, in_span, descent)
    rows = -(-rows // pieces) * pieces
    padded = (arrays.pad_rows(leaf, rows) for leaf in (codes, weights))
    factors_large = in_span and rows > threads.LARGEST_SERIAL
    with threads.serial_blas(chunks.on_cpu() and min(x.shape) > 64 and not factors_large):
        centred = moments.centred(x, weights, rows, exactly=False)
        return jax.block_until_ready(full_batch.fit(*centred, *padded, c, tol, start, settings))


def _is_doubtful(info: Info, tol: AnyArray, max_steps: int) -> bool:
    """Returns whether float32 stalled short of a tolerance that it usually meets, or crawled."""
    if info.objective.dtype != np.float32 or tol < _TIGHTEST_TOL_IN_FLOAT32:
        return False
    ending, steps = jax.device_get((info.status, info.steps))
    crawled = ending == status.Status.CONVERGED and steps > lbfgs.SLOW_DESCENT
    return bool(steps < max_steps and (crawled or ending == status.Status.PRECISION_LIMIT))


def _finish_in_float64(
    solve: functools.partial[_Fitted], x: AnyArray, tol: AnyArray, first: _Fitted, max_steps: int
) -> _Fitted:
    """Carries on, on the host, and judges the answer as it is once rounded to float32."""
    tol, (*start, before) = jax.device_get((tol, first))
    steps_left = arrays.power_of_two(max_steps - before.steps + 1) // 2  # Each value compiles.
    problem = (*jax.device_get(solve.args), np.asarray(x, np.float64))
    solve = functools.partial(solve.func, *problem, max_steps=steps_left, known_slow=True)
    with precision.float64_on_host():
        *exact, info = jax.device_get(solve(tol / lbfgs.MOST_CAUTION, tuple(start)))
        weights, bias = (leaf.astype(np.float32) for leaf in exact)
        objective = float(solve(np.full_like(tol, np.inf), (weights, bias))[2].objective)
    ending = status.Status.CONVERGED if info.gradient_norm <= tol else info.status
    if objective > info.objective * (1 + tol / 4):
        ending = status.Status.PRECISION_LIMIT
    history = np.append(before.loss_history[: before.steps], info.loss_history)
    history = arrays.pad_rows(history, max_steps + 1, history[-1])
    steps = before.steps + info.steps
    fields: Any = (np.int8(ending), steps, np.float32(objective), info.gradient_norm, history)
    return inputs.cast_floats((weights, bias, Info(*fields)), np.dtype(np.float32))
