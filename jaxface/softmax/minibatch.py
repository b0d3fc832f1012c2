"""Any optax optimiser on shuffled minibatches. Host rows reach the device a few at a time."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxface._host import inputs
from jaxface._math import arrays
from jaxface._math.arrays import AnyArray
from jaxface._math.linalg import matmul
from jaxface.softmax import objective
from jaxface.softmax.model import Info, Parameters
from jaxface.status import Status

_FLOATS_PER_CALL = 2**23


class Settings(NamedTuple):
    classes: int
    reference_class: bool
    optimizer: Any  # an optax.GradientTransformation
    batch_size: int
    epochs: int


def _objective(parameters: Parameters, batch: Any, penalty: Array, reference_class: bool) -> Array:
    """Returns a batch's weighted sum of losses, plus the penalty."""
    (weights, bias), (x, codes, shares) = parameters, batch
    logits = jnp.pad((matmul(x, weights) + bias).T, ((0, int(reference_class)), (0, 0)))
    losses = objective.cross_entropy(logits, codes)[0]
    return matmul(shares.astype(x.dtype), losses) + penalty * jnp.sum(weights**2) / 2


def _descend(settings: Settings, penalty: Array, count: int, state: Any, batch: Any) -> Any:
    import optax

    parameters, memory, total = state
    scaled = (*batch[:2], batch[2] * count)  # An unbiased estimate of the whole objective.
    value_fn = functools.partial(
        _objective, batch=scaled, penalty=penalty, reference_class=settings.reference_class
    )
    value, gradient = jax.value_and_grad(value_fn)(parameters)
    with jax.default_matmul_precision("highest"):
        updates, memory = optax.with_extra_args_support(settings.optimizer).update(
            gradient, memory, parameters, value=value, grad=gradient, value_fn=value_fn
        )
    return optax.apply_updates(parameters, updates), memory, total + value / count


def _measure(settings: Settings, penalty: Array, count: int, state: Any, batch: Any) -> Any:
    parameters, totals = state
    terms = jax.value_and_grad(_objective)(
        parameters, batch, penalty / count, settings.reference_class
    )
    return parameters, jax.tree.map(jnp.add, totals, terms)


@functools.partial(jax.jit, static_argnums=(0, 1, 3))
def _scan(
    function: Any,
    settings: Settings,
    penalty: Array,
    count: int,
    state: Any,
    rows: Any,
    index: Array,
) -> Any:
    def one(state: Any, index: Array) -> tuple[Any, None]:
        x, codes, shares = jax.tree.map(lambda leaf: leaf[index], rows)
        return function(settings, penalty, count, state, (x, codes, shares * (index >= 0))), None

    return lax.scan(one, state, index)[0]


def _sweep(
    function: Any, settings: Settings, penalty: Array, state: Any, rows: Any, order: AnyArray
) -> Any:
    """Folds `function` over the batches of one epoch."""
    count = -(-len(order) // settings.batch_size)
    index = arrays.pad_rows(order, count * settings.batch_size, -1).reshape(count, -1)
    scan = functools.partial(_scan, function, settings, penalty, count)
    if not all(isinstance(leaf, np.ndarray) for leaf in (*rows, order)):
        return scan(state, rows, index)
    together = max(_FLOATS_PER_CALL // (settings.batch_size * rows[0].shape[1]), 1)
    for first in range(0, count, together):
        part = index[first : first + together]
        local = np.where(part >= 0, np.arange(part.size).reshape(part.shape), -1)
        state = jax.block_until_ready(
            scan(state, tuple(leaf[part.ravel()] for leaf in rows), local)
        )
    return state


def fit(
    x: AnyArray,
    codes: AnyArray,
    weights: AnyArray,
    c: AnyArray,
    tol: AnyArray,
    start: Parameters | None,
    settings: Settings,
    key: Array,
) -> tuple[Array, Array, Info]:
    """Runs every epoch. It has converged if no entry of the full gradient then exceeds `tol`."""
    dtype, free = arrays.working_dtype(x), settings.classes - settings.reference_class
    rows, penalty = (x, codes, weights / weights.sum()), (1 / c / weights.sum()).astype(dtype)
    parameters: Any = (jnp.zeros((x.shape[1], free), dtype), jnp.zeros(free, dtype))
    if start is not None:
        relative = (leaf - settings.reference_class * leaf[..., -1:] for leaf in start)
        parameters = tuple(leaf[..., :free].astype(dtype) for leaf in relative)
    zero = jnp.zeros((), dtype)

    def epoch(state: Any, key: Array) -> tuple[Any, Array]:
        order: AnyArray = jax.random.permutation(key, len(x))
        order = order if inputs.is_traced(order) else np.asarray(order)
        *state, value = _sweep(_descend, settings, penalty, (*state, zero), rows, order)
        return tuple(state), value

    state, keys = (
        (parameters, settings.optimizer.init(parameters)),
        jax.random.split(key, settings.epochs),
    )
    if inputs.is_traced(rows, penalty, parameters, key):
        state, history = lax.scan(epoch, state, keys)
    else:
        values = []
        for epoch_key in keys:
            state, value = epoch(state, epoch_key)
            values.append(value)
        history = jnp.stack(values)
    totals = (state[0], (zero, jax.tree.map(jnp.zeros_like, parameters)))
    value, gradient = _sweep(_measure, settings, penalty, totals, rows, np.arange(len(x)))[1]
    norm = jnp.maximum(*(jnp.max(jnp.abs(leaf)) for leaf in gradient))
    status = jnp.where(norm <= tol, Status.CONVERGED.value, Status.STEP_LIMIT.value)
    status = jnp.where(jnp.isfinite(value + norm), status, Status.INVALID.value).astype(jnp.int8)
    info = Info(status, jnp.int32(settings.epochs), value, norm, jnp.append(history, value))
    padding = (0, settings.classes - free)
    return jnp.pad(state[0][0], ((0, 0), padding)), jnp.pad(state[0][1], padding), info
