"""Applies a function of `votes` to any number of rows, in chunks: on the host, or as a program."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxface import kernels
from jaxface._host import chunks, devices, inputs, threads
from jaxface._math import arrays
from jaxface._math.arrays import AnyArray
from jaxface.svm import margins
from jaxface.svm._backend import host_kernels
from jaxface.svm.model import Machine
from jaxface.svm.votes import TALLIES, Voter

_MOST_FLOATS_KEPT = 2**24
_WORK_WORTH_THREADS = 2**23

# Arranging a model costs more than predicting a few rows, and a model never changes.
_arranged: weakref.WeakKeyDictionary[Machine, Voter] = weakref.WeakKeyDictionary()


def _voter(model: Machine, kernel: kernels.Kernel, vectors: AnyArray) -> Voter:
    vectors = model.support if isinstance(kernel, kernels.Precomputed) else vectors
    own = (getattr(model, name, None) for name in Voter._fields[1:])
    return Voter(margins.arrange(model, kernel, vectors), *own)


def _voter_on_host(model: Machine) -> Voter:
    if (voter := _arranged.get(model)) is not None:
        return voter
    on_host = jax.tree.map(np.asarray, model)
    kernel, vectors = on_host.kernel, on_host.centred_vectors
    if isinstance(kernel, kernels.RBF):
        vectors = host_kernels.centred(kernel, vectors, vectors.dtype.type(0), vectors.dtype)
    voter = _voter(on_host, host_kernels.on_host(kernel, vectors), vectors)
    if model.dual_coef.size + vectors.size <= _MOST_FLOATS_KEPT:
        for leaf in jax.tree.leaves(on_host):
            leaf.setflags(write=False)  # An edit in place would go unnoticed from now on.
        _arranged[model] = voter
    return voter


@jax.jit
def _voter_on_device(model: Machine) -> Voter:
    return _voter(model, model.kernel, model.centred_vectors)


def _floats_per_row(model: Machine) -> int:
    """Returns the floats that a row's margins take."""
    return 2 * len(model.centred_bias) + len(model.dual_coef)


def _on_host(
    function: Callable[..., Any], model: Machine, x: np.ndarray, more: Any, budget: int | None
) -> np.ndarray:
    voter, offset = _voter_on_host(model), np.asarray(model.offset)
    dtype = (model.dual_coef if model.weights is None else model.weights).dtype

    @np.errstate(all="ignore")
    def run(rows: slice) -> np.ndarray:
        centred = host_kernels.centred(voter.evaluator.kernel, x[rows], offset, dtype)
        return function(voter, centred, *(values[rows] for values in more))

    floats, stored = _floats_per_row(model), len(model.support) * (model.weights is None)
    work = len(x) * (64 * floats + (stored or floats) * (x.shape[1] + 64 * bool(stored)))
    if work < _WORK_WORTH_THREADS and budget is None:
        return run(slice(None))
    classes = len(model.dual_coef) + 1
    if voter.evaluator.groups and classes > margins.MOST_CLASSES_AT_ONCE and function in TALLIES:
        floats = stored + 2 * margins.STRIP * classes
    budget, bytes_a_row = chunks.memory_budget(budget), 3 * (floats + x.shape[1]) * dtype.itemsize
    # Narrow products are slow, but so are temporaries that outgrow the cache.
    in_cache = max(2**18 // stored, 1024) if stored else max(2**18 // (floats + x.shape[1]), 64)
    wanted = min(max(2**21 // floats, 32), in_cache)
    together = threads.running(len(x) // 4 + 1, 4 * bytes_a_row, budget)
    length = max(min(wanted, budget // (together * bytes_a_row)), 1)
    pieces = max(-(-len(x) // (length * together)), 1) * together
    with threads.serial_blas():
        return chunks.in_pieces(run, len(x), -(-len(x) // pieces) or 1, together)


def _centre_and_apply(function: Callable[..., Any], parameters: Any, rows: Any) -> AnyArray:
    (voter, offset), (x, *more) = parameters, rows if isinstance(rows, tuple) else (rows,)
    return function(voter, x - offset, *more)


@functools.cache
def _centring(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(_centre_and_apply, function)


def _on_device(
    function: Callable[..., Any], model: Machine, x: AnyArray, more: Any, budget: int | None
) -> AnyArray:
    dtype, offset = arrays.working_dtype(model.dual_coef), model.offset
    if (
        isinstance(x, np.ndarray)
        and x.dtype.itemsize > dtype.itemsize
        and model.kernel.allows_centring
    ):
        near = x[0].astype(dtype) if inputs.is_traced(offset) and len(x) else 0
        near = near if inputs.is_traced(offset) else np.asarray(offset)
        x, offset = x - near, offset - near  # Rows are centred before they are rounded.
    stored = len(model.support) * (model.weights is None)
    floats = 2 * (_floats_per_row(model) + stored * model.kernel.floats_per_value(x.shape[1]))
    # Narrow products are slow, but so are temporaries past 32 MB, which are faulted in afresh.
    at_least = min(max(7_000_000 // floats, 8), 256)
    chunk = chunks.rows_per_chunk((floats + x.shape[1]) * dtype.itemsize, budget, at_least)
    parameters, x = (_voter_on_device(model), arrays.cast(offset, dtype)), arrays.cast(x, dtype)
    if more:
        return chunks.map_on_device(_centring(function), parameters, (x, *more), chunk)
    return chunks.map_rows(_centring(function), parameters, x, chunk)


def evaluate(
    function: Callable[..., Any], model: Machine, x: Any, *more: Any, budget: int | None = None
) -> AnyArray:
    """Returns `function(voter, centred rows, *more)`, where `more` has a value for each row."""
    if model.centred_bias.ndim != 1:
        raise ValueError(
            f"this is a batch of {list(model.centred_bias.shape[:-1])} models; vmap the call too, "
            "as in jax.vmap(svm.predict, in_axes=(0, None))(models, x)"
        )
    x = inputs.as_rows(x, features=len(model.offset))
    inputs.require_finite(x)
    is_traced = inputs.is_traced(x, more) or (model not in _arranged and inputs.is_traced(model))
    only_on_host = isinstance(model.kernel, kernels.NumpyFunction) or (
        model.needs_float64 and not jax.enable_x64.value
    )
    is_wide = model.centred_bias.dtype != arrays.working_dtype(model.centred_bias)
    suits_host = isinstance(x, np.ndarray) and devices.on_cpu()
    if not is_traced and (suits_host or only_on_host or (is_wide and not inputs.is_sharded(x))):
        return _on_host(
            function, model, np.asarray(x), jax.device_get(more) if more else (), budget
        )
    if model.needs_float64 and only_on_host:
        raise ValueError(
            "this model's margins would be wrong in float32: call it outside jit, vmap and grad, "
            "set jax_enable_x64, or fit with a lower c"
        )
    return _on_device(function, model, x, more, budget)
