"""Derivatives of the scatter matrix's eigenpairs. They survive repeated eigenvalues."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxface._math.linalg import matmul, solve_semidefinite
from jaxface._math.rows import DeviceRows
from jaxface.pca.spectral import Spectrum, scatter_times

_MOST_STEPS = 1000


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def eigenpairs(count: int, centred: Array, weights: Array, found: Spectrum) -> tuple[Array, Array]:
    """Returns the first `count` of the pairs that were found, as functions of the rows."""
    return found.values[:count], found.vectors[:count]


@eigenpairs.defjvp
def _eigenpairs_jvp(count: int, primals: Any, tangents: Any) -> tuple[Any, Any]:
    centred, weights, found = primals
    values, vectors = eigenpairs(len(found.values), *primals)
    kept, is_real = vectors[:count], values[:count, None] > 0

    def times(centred: Array, weights: Array, vectors: Array = kept) -> Array:
        return scatter_times(DeviceRows(centred), weights, vectors)

    def beyond(rows: Array) -> Array:
        return rows - matmul(matmul(rows, vectors.T), vectors)

    # Each kept vector turns toward each known one by their coupling over their gap. Where the two
    # eigenvalues are equal but for rounding, no direction is preferred.
    pushed = jax.jvp(times, primals[:2], tangents[:2])[1]
    coupling, gaps = matmul(pushed, vectors.T), values[:count, None] - values
    error = 4 * jnp.finfo(values.dtype).eps * jnp.sqrt(values[0] * values[:count, None])
    is_distinct = abs(gaps) > jnp.maximum(error, found.noise * values[0] / found.trace)
    inside = matmul(is_distinct * coupling / jnp.where(is_distinct, gaps, 1), vectors)
    inverses = is_real / jnp.where(is_real, values[:count, None], 1)
    # With every pair known, the directions that are left have eigenvalue zero. Otherwise the
    # turn toward the unknown ones solves a linear system.
    outside = inverses * beyond(pushed)
    if len(values) == centred.shape[1]:
        outside = jnp.zeros_like(outside)
    elif len(values) < len(centred):
        outside = solve_semidefinite(
            lambda rows: rows - inverses * beyond(times(centred, weights, beyond(rows))),
            outside,
            max_steps=_MOST_STEPS,
        )
    return (values[:count], kept), (is_real[:, 0] * jnp.diagonal(coupling), inside + outside)
