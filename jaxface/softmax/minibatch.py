"""Any optax optimiser on shuffled minibatches. Host rows reach the device a few at a time."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxface._host import inputs
from jaxface._math import arrays, moments
from jaxface._math.arrays import AnyArray
from jaxface._math.rows import DeviceRows
from jaxface.softmax import eager, full_batch, objective, on_device
from jaxface.softmax.job import Fitted, Job, centre_of
from jaxface.softmax.model import Info, Parameters
from jaxface.softmax.objective import Problem
from jaxface.status import Status

_FLOATS_PER_CALL = 2**23


class Settings(NamedTuple):
    form: full_batch.Form
    optimizer: Any  # an optax.GradientTransformation
    batch_size: int
    epochs: int


def _as_matrix(problem: Problem, parameters: Parameters) -> Array:
    """The optimiser sees weights [D, K] and a bias [K], without the reference class."""
    matrix = objective.joined(parameters[0].T, parameters[1] * problem.fit_intercept)
    return jnp.pad(matrix, ((0, int(problem.reference_class)), (0, 0)))


def _value(problem: Problem, parameters: Parameters) -> Array:
    return objective.evaluate(problem, _as_matrix(problem, parameters)).value


def _descend(optimizer: Any, count: int, state: Any, batch: Problem) -> Any:
    import optax

    parameters, memory, total = state
    # Scaling the batch's shares gives an unbiased estimate of the whole objective.
    value_fn = functools.partial(_value, dataclasses.replace(batch, shares=batch.shares * count))
    value, gradient = jax.value_and_grad(value_fn)(parameters)
    with jax.default_matmul_precision("highest"):
        updates, memory = optax.with_extra_args_support(optimizer).update(
            gradient, memory, parameters, value=value, grad=gradient, value_fn=value_fn
        )
    return optax.apply_updates(parameters, updates), memory, total + value / count


def _measure(optimizer: Any, count: int, state: Any, batch: Problem) -> Any:
    parameters, totals = state
    share = dataclasses.replace(batch, penalty=batch.penalty / count)
    terms = jax.value_and_grad(_value, argnums=1)(share, parameters)
    return parameters, jax.tree.map(jnp.add, totals, terms)


def _part(problem: Problem, x: AnyArray, index: AnyArray) -> Problem:
    """Returns the problem on the rows x, which have this index. An index of -1 is padding."""
    xp = arrays.namespace(index)
    targets, shares = (xp.asarray(a)[..., index] for a in (problem.targets, problem.shares))
    return dataclasses.replace(
        problem, rows=DeviceRows(x), targets=targets, shares=shares * (index >= 0)
    )


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _scan(
    function: Any, optimizer: Any, count: int, state: Any, whole: Problem, index: Array
) -> Any:
    def one(state: Any, index: Array) -> tuple[Any, None]:
        return function(optimizer, count, state, _part(whole, whole.rows.take(index), index)), None

    return lax.scan(one, state, index)[0]


def _sweep(
    function: Any,
    settings: Settings,
    problem: Problem,
    centre: AnyArray,
    state: Any,
    order: AnyArray,
) -> Any:
    """Folds `function` over the batches of one epoch."""
    count = -(-len(order) // settings.batch_size)
    index = arrays.pad_rows(order, count * settings.batch_size, -1).reshape(count, -1)
    scan = functools.partial(_scan, function, settings.optimizer, count)
    if arrays.namespace(problem.rows, problem.targets, problem.shares, order) is not np:
        return scan(
            state,
            dataclasses.replace(problem, rows=DeviceRows(problem.rows.take(slice(None)) - centre)),
            index,
        )
    together = max(_FLOATS_PER_CALL // (settings.batch_size * len(centre)), 1)
    for first in range(0, count, together):
        batches = index[first : first + together]
        x = arrays.cast(problem.rows.take(batches.ravel()) - centre, problem.shares.dtype)
        local = np.arange(batches.size).reshape(batches.shape)
        state = jax.block_until_ready(scan(state, _part(problem, x, batches.ravel()), local))
    return state


def fit(job: Job, c: AnyArray, start: Parameters | None, settings: Settings, key: Any) -> Fitted:
    """Runs every epoch. It has converged if no entry of the full gradient then exceeds `tol`."""
    x, dtype, free = job.x, job.dtype, job.form.classes - job.form.reference_class
    targets = job.targets.astype(dtype) if job.targets.ndim == 2 else job.targets
    problem = full_batch.pose(
        DeviceRows(x), targets, job.weights.astype(dtype), c.astype(dtype), job.form
    )
    centre = _centre(job)
    matrix: AnyArray = np.zeros((job.form.classes, x.shape[1] + 1), dtype)
    matrix = matrix if start is None else full_batch.about_centre(problem, start, centre)
    parameters: Any = jax.device_put((matrix[:free, :-1].T, matrix[:free, -1]))
    key, zero = jax.random.key(0) if key is None else key, np.zeros((), dtype)

    def epoch(state: Any, key: Array) -> tuple[Any, Array]:
        order: AnyArray = jax.random.permutation(key, len(x))
        order = order if inputs.is_traced(order) else np.asarray(order)
        *state, value = _sweep(_descend, settings, problem, centre, (*state, zero), order)
        return tuple(state), value

    state = (parameters, settings.optimizer.init(parameters))
    keys = jax.random.split(key, settings.epochs)
    history: AnyArray
    if is_traced := inputs.is_traced(problem, parameters, keys):
        state, history = lax.scan(epoch, state, keys)
    else:
        history = np.empty(settings.epochs, dtype)
        for number, epoch_key in enumerate(keys):
            state, history[number] = epoch(state, epoch_key)
            if job.report:
                job.report(1, history[number])
    totals = (state[0], (zero, jax.tree.map(jnp.zeros_like, parameters)))
    value, gradient = _sweep(_measure, settings, problem, centre, totals, np.arange(len(x)))[1]
    norm = jnp.maximum(*(jnp.max(jnp.abs(leaf)) for leaf in gradient))
    status = jnp.where(norm <= job.tol, Status.CONVERGED.value, Status.STEP_LIMIT.value)
    status = jnp.where(jnp.isfinite(value + norm), status, Status.INVALID.value).astype(jnp.int8)
    info = Info(status, jnp.int32(settings.epochs), value, norm, jnp.append(history, value))
    matrix = _as_matrix(problem, state[0])
    if is_traced or not isinstance(centre, np.ndarray):
        return *full_batch.about_origin(problem, matrix, centre), info
    exact = full_batch.about_origin(problem, np.asarray(matrix), centre.astype(float))
    return on_device.placed((*eager.rounded(exact, centre**2, dtype), info))


def _centre(job: Job) -> AnyArray:
    """Returns what to subtract from the rows: zero, but for features that lie far from it."""
    if not job.form.fit_intercept:
        return np.zeros(job.x.shape[1], job.dtype)
    if isinstance(job.x, np.ndarray):
        weights = job.weights if isinstance(job.weights, np.ndarray) else np.ones(len(job.x))
        return centre_of(job.x, weights)
    sample = full_batch.sample_of(DeviceRows(job.x), job.weights, not inputs.is_sharded(job.x))
    return moments.centre_and_spread(lax.stop_gradient(sample))[0]
