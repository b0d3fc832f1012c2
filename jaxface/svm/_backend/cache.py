"""A traced problem's gradient updates, through a first-in first-out cache of kernel rows."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxface._math.arrays import top_k
from jaxface._math.linalg import matmul
from jaxface.svm._backend.schedule import Schedule
from jaxface.svm.dual import gram as grams
from jaxface.svm.dual.gram import TILE, Gram

_ROWS_PER_PASS = 8


class Cache(NamedTuple):
    rows: Array  # [slots, n]
    owners: Array  # [slots] whose row each slot holds, or -1
    slots: Array  # [n] where a variable's row was last put
    cursor: Array  # the next slot to overwrite


def _is_worth_caching(gram: Gram, schedule: Schedule) -> bool:
    return schedule.on_cpu and isinstance(gram, grams.Computed) and gram.low_rank_factor() is None


def empty(gram: Gram, schedule: Schedule) -> Cache:
    """Returns an empty cache. It has no room where a row is as cheap to get again."""
    size, dtype, slots = len(gram.scale), gram.scale.dtype, 0
    if _is_worth_caching(gram, schedule):
        # Touching fresh memory costs as much as a kernel row of few features, so those get fewer.
        slots = min(size, max(2048, 64 * gram.floats_per_row()))
        slots = min(slots, schedule.memory_budget // (size * dtype.itemsize)) // TILE * TILE
    owners = jnp.full(slots, -1, jnp.int32)
    return Cache(jnp.zeros((slots, size), dtype), owners, jnp.zeros(size, jnp.int32), jnp.int32(0))


def subtract_rows(
    gram: Gram, schedule: Schedule, gradient: Array, cache: Cache, index: Array, change: Array
) -> tuple[Array, Cache]:
    """Returns gradient - change @ K[index, :]. A CPU visits only the variables that moved."""
    if not _is_worth_caching(gram, schedule):
        return gradient - gram.product(change, index), cache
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
    order = top_k(change != 0, len(change))
    index, change = index[order], change[order]

    def subtract(number: Array, gradient: Array) -> Array:
        positions = (number * _ROWS_PER_PASS + offset for offset in range(_ROWS_PER_PASS))
        return gradient - sum(change[position] * row(index[position]) for position in positions)

    return lax.fori_loop(0, _passes(change, _ROWS_PER_PASS), subtract, gradient)


def _subtract_computed(
    gram: Gram, cache: Cache, gradient: Array, index: Array, change: Array, held: Array
) -> tuple[Array, Cache]:
    """Computes rows a tile at a time. Rows that may move later fill up the last tile."""
    order = top_k(2 * (change != 0) + ~held, len(change))
    index, change = index[order].reshape(-1, TILE), change[order].reshape(-1, TILE)

    def subtract(tile: Array, state: tuple[Array, Cache]) -> tuple[Array, Cache]:
        gradient, cache = state
        rows = gram.block(index[tile], slice(None))
        if capacity := len(cache.owners):
            cache = Cache(
                lax.dynamic_update_slice_in_dim(cache.rows, rows, cache.cursor, 0),
                lax.dynamic_update_slice_in_dim(cache.owners, index[tile], cache.cursor, 0),
                cache.slots.at[index[tile]].set(cache.cursor + jnp.arange(TILE, dtype=jnp.int32)),
                (cache.cursor + TILE) % capacity,
            )
        return gradient - matmul(change[tile], rows), cache

    return lax.fori_loop(0, _passes(change, TILE), subtract, (gradient, cache))


def _passes(change: Array, rows_per_pass: int) -> Array:
    return -(-jnp.sum(change != 0, dtype=jnp.int32) // rows_per_pass)
