"""Updates of a large problem's gradient, through a first-in first-out cache of kernel rows."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxface._math.linalg import matmul
from jaxface.svm import gram as grams
from jaxface.svm.gram import TILE, Gram
from jaxface.svm.schedule import Schedule

_ROWS_PER_PASS = 8


class Cache(NamedTuple):
    rows: Array  # [slots, n]
    owners: Array  # [slots] whose row each slot holds, or -1
    slots: Array  # [n] where a variable's row was last put
    cursor: Array  # the next slot to overwrite


def storage_shape(gram: Gram, size: int, schedule: Schedule) -> tuple[int, int]:
    """Returns the shape of a cache's rows. It has none where a row is as cheap to get again."""
    if isinstance(gram, grams.Stored) or grams.factor_of(gram) is not None:
        return 0, size
    rows = schedule.cache_rows(size, gram.floats_per_row(), gram.scale.dtype.itemsize)
    return rows // TILE * TILE, size


def empty(storage: Array) -> Cache:
    """Returns a cache on `storage`, whose contents do not matter if they are finite."""
    slots, size = storage.shape
    return Cache(storage, jnp.full(slots, -1, jnp.int32), jnp.zeros(size, jnp.int32), jnp.int32(0))


def subtract_rows(
    gram: Gram, cache: Cache, gradient: Array, index: Array, change: Array, schedule: Schedule
) -> tuple[Array, Cache]:
    """Returns gradient - change @ K[index, :]. A CPU visits only the variables that moved."""
    if (x := grams.factor_of(gram)) is not None:
        return gradient - matmul(x, matmul(change, x[index])), cache
    if not schedule.on_cpu:
        return gradient - matmul(change, gram.rows(index)), cache
    if isinstance(gram, grams.Stored):
        return _subtract_held(gram.row, gradient, index, change), cache
    held = jnp.zeros_like(index, bool)
    if len(cache.owners):
        slots = cache.slots[index]
        held = cache.owners[slots] == index
        gradient = _subtract_held(lambda slot: cache.rows[slot], gradient, slots, change * held)
    return _subtract_computed(gram, cache, gradient, index, jnp.where(held, 0, change), held)


def _subtract_held(
    row: Callable[[Array], Array], gradient: Array, index: Array, change: Array
) -> Array:
    """Subtracts rows that are in memory, a few to a pass, without copying them."""
    order = _descending(change != 0)
    index, change = index[order], change[order]

    def subtract(number: Array, gradient: Array) -> Array:
        positions = (number * _ROWS_PER_PASS + offset for offset in range(_ROWS_PER_PASS))
        return gradient - sum(change[position] * row(index[position]) for position in positions)

    return lax.fori_loop(0, _passes(change, _ROWS_PER_PASS), subtract, gradient)


def _subtract_computed(
    gram: Gram, cache: Cache, gradient: Array, index: Array, change: Array, held: Array
) -> tuple[Array, Cache]:
    """Computes rows a tile at a time. Rows that may move later fill up the last tile."""
    order = _descending(2 * (change != 0) + ~held)
    index, change = index[order].reshape(-1, TILE), change[order].reshape(-1, TILE)

    def subtract(tile: Array, state: tuple[Array, Cache]) -> tuple[Array, Cache]:
        gradient, cache = state
        rows = gram.rows(index[tile])
        if capacity := len(cache.owners):
            cache = Cache(
                lax.dynamic_update_slice_in_dim(cache.rows, rows, cache.cursor, 0),
                lax.dynamic_update_slice_in_dim(cache.owners, index[tile], cache.cursor, 0),
                cache.slots.at[index[tile]].set(cache.cursor + jnp.arange(TILE, dtype=jnp.int32)),
                (cache.cursor + TILE) % capacity,
            )
        return gradient - matmul(change[tile], rows), cache

    return lax.fori_loop(0, _passes(change, TILE), subtract, (gradient, cache))


def _descending(priority: Array) -> Array:
    # XLA's CPU back end has a fast top_k for float32 only, and a slow sort.
    return lax.top_k(priority.astype(jnp.float32), len(priority))[1]


def _passes(change: Array, rows_per_pass: int) -> Array:
    return -(-jnp.sum(change != 0, dtype=jnp.int32) // rows_per_pass)
