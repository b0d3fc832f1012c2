"""The margins of a chunk of M rows against every binary problem. M is the last axis throughout.

With few problems the margins are one product with a [P, S] matrix. With many, that matrix would
be mostly zeros, so each class's rows are multiplied by their own K coefficients instead.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface import kernels
from jaxface._host import chunks
from jaxface._math import arrays
from jaxface._math.linalg import matmul
from jaxface.svm import problems
from jaxface.svm.model import Model, class_of_rows

MOST_DENSE_PAIRS = 66
_DEAL = 32


class _Group(NamedTuple):
    rows: Array  # [classes, n] into the stored rows
    alpha: Array  # [classes, K, n] against each class; zero for padding


class _Dense(NamedTuple):
    rows: Array  # [S'] into the stored rows, with the classes mixed and then padding
    coef: Array  # [P, S']
    length: Array  # of the rows before the padding


class Evaluator(NamedTuple):
    """A model's coefficients, arranged once for all the chunks of one call."""

    model: Model
    order: Array  # [K] the order of the classes in `groups` and `duels`
    dense: _Dense | None
    groups: tuple[_Group, ...]
    duel_bias: Array | None  # [K, K]


def evaluator_of(model: Model) -> Evaluator:
    # Each array that a program takes slows its call.
    model = dataclasses.replace(model, classes=None, info=None)  # type: ignore[arg-type]
    return Evaluator(dataclasses.replace(model, dual_coef=None), *_arrange(model))  # type: ignore[arg-type]


def _pairs(classes: int) -> tuple[Array, Array]:
    first = class_of_rows(jnp.cumsum(jnp.arange(classes - 1, 0, -1)), classes * (classes - 1) // 2)
    return first, jnp.arange(len(first), dtype=jnp.int32) - problems.pair_number(first, 0, classes)


def _antisymmetric(values: Array, order: Array) -> Array:
    """Returns [K, K, ...] from [P, ...]: each pair's value, seen from the row's class."""
    a, b = order[:, None], order
    number = problems.pair_number(jnp.minimum(a, b), jnp.maximum(a, b), len(order))
    sign = jnp.sign(b - a).astype(values.dtype).reshape(number.shape + (1,) * (values.ndim - 1))
    return sign * values.at[number].get(mode="clip", wrap_negative_indices=False)


def _mixed(coef: Array, count: Array) -> _Dense:
    """Deals the rows out evenly, so that the classes' terms cancel before rounding can matter."""
    position = jnp.arange(-(-coef.shape[1] // _DEAL) * _DEAL, dtype=jnp.int32)
    rounds = -(-count // _DEAL)
    rows = position % _DEAL * rounds + position // _DEAL
    real = (rows < count) & (position < rounds * _DEAL)
    rows = jnp.where(real, rows, 0)
    return _Dense(rows, real * coef[:, rows], rounds * _DEAL)


@jax.jit
def _arrange(model: Model) -> tuple[Array, _Dense | None, tuple[_Group, ...], Array | None]:
    counts, coef = model.support_counts, model.dual_coef
    classes = len(counts)
    order = jnp.arange(classes, dtype=jnp.int32)
    if model.weights is not None:
        return order, None, (), None
    if model.strategy == "ovr":
        return order, _mixed(coef, jnp.sum(counts)), (), None
    if not model.groups:
        first, second = _pairs(classes)
        row_class = class_of_rows(jnp.cumsum(counts), coef.shape[1])
        dense = jnp.where(row_class == first[:, None], coef[second - 1], 0)
        dense = jnp.where(row_class == second[:, None], coef[first], dense)
        return order, _mixed(dense, jnp.sum(counts)), (), None
    if len(model.groups) > 1:
        order = jnp.argsort(-counts).astype(jnp.int32)
    starts, groups, taken = jnp.cumsum(counts) - counts, [], 0
    for members, size in model.groups:
        own, taken = order[taken : taken + members, None], taken + members
        real = jnp.arange(size) < counts[own]
        rows = jnp.where(real, starts[own] + jnp.arange(size, dtype=jnp.int32), 0)
        beta = coef.at[(order - (order > own))[:, :, None], rows[:, None]].get(mode="clip")
        groups.append(_Group(rows, jnp.sign(order - own)[:, :, None] * real[:, None] * beta))
    return order, None, tuple(groups), _antisymmetric(model.bias, order)


def _kernel_against(model: Model, x: Array) -> Callable[[Any], Array]:
    """Returns the map from an index into the stored rows to their kernel values [rows, M]."""
    if isinstance(model.kernel, kernels.Precomputed):
        return lambda rows: x.T[model.support[rows]]
    x -= model.offset
    norms = kernels.squared_norms(x)
    return lambda rows: model.kernel(model.support_vectors[rows], x, norms)


def _grouped_sums(groups: tuple[_Group, ...], values: Array) -> Array:
    """Returns [K, K, M]: sum_i beta_i values_i for each duel, from values [S, M]."""
    if groups[0].rows.shape[1] > _DEAL:
        # Beta sums to zero, so a common level drops out. Left in, it would cost long sums digits.
        values -= jnp.mean(values[groups[0].rows[0, :_DEAL]], axis=0)
    sums = jnp.concatenate([matmul(group.alpha, values[group.rows]) for group in groups])
    return sums - sums.swapaxes(0, 1)


def _by_pair(evaluator: Evaluator, duels: Array) -> Array:
    rank = jnp.argsort(evaluator.order)
    first, second = _pairs(len(rank))
    return duels[rank[first], rank[second]]


def _support_tile(model: Model) -> int:
    """Returns how many stored rows a CPU takes at once. The last tile is partly padding."""
    stored, features = model.support_vectors.shape
    return 512 if stored > 2048 else 128 if features > 8 else 64


def margins(evaluator: Evaluator, x: Array) -> Array:
    """Returns each problem's margin [P, M] for rows [M, D]."""
    model, dense = evaluator.model, evaluator.dense
    if model.weights is not None:
        return matmul(model.weights, (x - model.offset).T) + model.bias[:, None]
    if dense is None:
        return _by_pair(evaluator, duels(evaluator, x))

    tile, kernel_values = _support_tile(model), _kernel_against(model, x)

    def part(start: Array | int, size: int) -> Array:
        values = kernel_values(lax.dynamic_slice_in_dim(dense.rows, start, size))
        return matmul(lax.dynamic_slice_in_dim(dense.coef, start, size, axis=1), values)

    def add_tile(total: Array, start: Array) -> tuple[Array, None]:
        is_padding = start >= dense.length
        return lax.cond(is_padding, lambda: total, lambda: total + part(start, tile)), None

    tiled = len(dense.rows) // tile * tile if chunks.on_cpu() else 0
    total = part(tiled, len(dense.rows) - tiled) + model.bias[:, None]
    return lax.scan(add_tile, total, jnp.arange(0, tiled, tile))[0] if tiled else total


def duels(evaluator: Evaluator, x: Array) -> Array:
    """Returns the one-vs-one margin [K, K, M] of each class over each, in `evaluator.order`."""
    if evaluator.duel_bias is None:
        return _antisymmetric(margins(evaluator, x), evaluator.order)
    values = _kernel_against(evaluator.model, x)(slice(None))
    return _grouped_sums(evaluator.groups, values) + evaluator.duel_bias[:, :, None]


def chunk_rows(model: Model, memory_budget: int | None) -> int:
    """Returns how many rows to evaluate at once."""
    classes, (stored, features) = len(model.present), model.support_vectors.shape
    duel_floats = classes if model.strategy == "ovr" else 2 * classes**2
    if model.weights is not None:
        stored = 0
    elif not model.groups and chunks.on_cpu():
        stored = min(stored, _support_tile(model))
    kernel_floats = 2 * stored * kernels.floats_per_value(model.kernel, features)
    floats = duel_floats + kernel_floats + len(model.offset)
    # Narrow products are slow, but so are temporaries past 32 MB, which are faulted in afresh.
    at_least = 256 if duel_floats < 2**15 else min(max(7_000_000 // duel_floats, 8), 32)
    return chunks.rows_per_chunk(floats * model.bias.dtype.itemsize, memory_budget, at_least)


def linear_weights(model: Model, memory_budget: int | None = None) -> Array:
    """Returns a linear model's weights [P, D]: margins are (x - offset) @ weights' + bias."""
    if not isinstance(model.kernel, kernels.Linear):
        raise ValueError("only a model with a linear kernel has weights")
    if model.weights is not None:
        return model.weights
    return _linear_weights(evaluator_of(model), chunk_rows(model, memory_budget))


@jax.jit(static_argnums=1)
def _linear_weights(evaluator: Evaluator, chunk: int) -> Array:
    vectors = evaluator.model.support_vectors
    if evaluator.dense is not None:
        return matmul(evaluator.dense.coef, vectors[evaluator.dense.rows])

    def some_features(columns: Array) -> Array:
        return _by_pair(evaluator, _grouped_sums(evaluator.groups, columns.T)).T

    return arrays.map_chunks(some_features, vectors.T, chunk).T
