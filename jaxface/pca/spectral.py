"""Leading eigenpairs, with derivatives that survive repeated eigenvalues.

The `by_*` functions take centred rows [N, D] and weights [N]. They return the `count` largest
eigenvalues of the scatter matrix X' diag(weights) X, and its eigenvectors [count, D]. An eigenvalue
that is only rounding error comes back as exactly zero.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface._math.linalg import inner_products, matmul, solve_semidefinite
from jaxface.pca import subspace

# (what defines a symmetric matrix A, rows [count, n]) -> rows @ A
_Multiply = Callable[[Any, Array], Array]

_LARGEST_ALWAYS_WHOLE = 512
_MOST_DERIVATIVE_STEPS = 1000


def _without_noise(values: Array, size: Array) -> Array:
    return jnp.where(values <= 4 * jnp.finfo(values.dtype).eps * size, 0, values)


def is_few(count: int, order: int) -> bool:
    """Returns whether iterating finds `count` eigenvectors sooner than a whole decomposition."""
    return order > _LARGEST_ALWAYS_WHOLE and 8 * subspace.width_for(count) <= order


def top_eigh(matrix: Array, count: int, key: Array | None = None) -> tuple[Array, Array]:
    """Returns the largest eigenvalues [count] and vectors [count, n] of a semidefinite matrix."""
    if is_few(count, len(matrix)):
        values, vectors = _iterated(_matrix_times, count, len(matrix), matrix, key)
        return _without_noise(values, jnp.trace(matrix)), vectors
    values, vectors = _decomposed(matrix, count)
    return values, vectors.T


def _inverse_gaps(values: Array, count: int, resolution: Array) -> Array:
    """Returns [n, count]: 1 / (kept value - value), or 0 where no direction is preferred."""
    gaps = values[:count] - values[:, None]
    distinct = jnp.abs(gaps) > resolution
    return jnp.where(distinct, 1 / jnp.where(distinct, gaps, 1), 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _decomposed(matrix: Array, count: int) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(matrix, symmetrize_input=False)
    return _without_noise(values[::-1][:count], jnp.trace(matrix)), vectors[:, ::-1][:, :count]


@_decomposed.defjvp
def _decomposed_jvp(
    count: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    (matrix,), (tangent,) = primals, tangents
    values, vectors = _decomposed(matrix, len(matrix))
    mixing = matmul(vectors.T, matmul(tangent + tangent.T, vectors[:, :count])) / 2
    inverse_gaps = _inverse_gaps(values, count, 4 * jnp.finfo(values.dtype).eps * values[0])
    values_dot = jnp.where(values[:count] > 0, jnp.diagonal(mixing), 0)
    return (values[:count], vectors[:, :count]), (
        values_dot,
        matmul(vectors, inverse_gaps * mixing),
    )


def _matrix_times(matrix: Array, vectors: Array) -> Array:
    return matmul(vectors, matrix.T)


def _scatter_times(rows: tuple[Array, ...], vectors: Array) -> Array:
    centred, weights = rows
    return matmul(matmul(vectors, centred.T) * weights, centred)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _iterated(
    multiply: _Multiply, count: int, order: int, matrix: Any, key: Array | None
) -> tuple[Array, Array]:
    dtype, key = jax.tree.leaves(matrix)[0].dtype, jax.random.key(0) if key is None else key
    return subspace.leading(functools.partial(multiply, matrix), count, order, dtype, key)


@_iterated.defjvp
def _iterated_jvp(
    multiply: _Multiply, count: int, order: int, primals: Any, tangents: Any
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    values, vectors = _iterated(multiply, count, order, *primals)
    pushed = jax.jvp(lambda matrix: multiply(matrix, vectors), primals[:1], tangents[:1])[1]
    mixing, resolution = matmul(pushed, vectors.T), 4 * jnp.finfo(values.dtype).eps * values[0]
    inside = matmul(_inverse_gaps(values, count, resolution).T * mixing, vectors)
    real = values[:, None] > resolution
    inverses = real / jnp.where(real, values[:, None], 1)

    def beyond(rows: Array) -> Array:
        return rows - matmul(matmul(rows, vectors.T), vectors)

    # The other eigenvectors are unknown, so each kept one's move among them solves a system.
    outside = solve_semidefinite(
        lambda rows: rows - inverses * beyond(multiply(primals[0], beyond(rows))),
        inverses * beyond(pushed),
        max_steps=_MOST_DERIVATIVE_STEPS,
    )
    return (values, vectors), (jnp.diagonal(mixing), inside + outside)


def _safe_sqrt(values: Array) -> Array:
    return jnp.where(values > 0, jnp.sqrt(jnp.where(values > 0, values, 1)), 0)


def by_gram(centred: Array, weights: Array, count: int, key: Array | None) -> tuple[Array, Array]:
    """Decomposes the N x N matrix of inner products, and maps back by v = X'u / sigma."""
    roots = _safe_sqrt(weights)
    values, vectors = top_eigh(roots[:, None] * inner_products(centred) * roots, count, key)
    scales = lax.rsqrt(jnp.where(values > 0, values, 1))[:, None] * roots
    return values, matmul(vectors * scales, centred)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def by_svd(centred: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """Decomposes the rows themselves, which resolves smaller variances than their squares do."""
    _, singular, vectors = jnp.linalg.svd(jnp.sqrt(weights)[:, None] * centred, full_matrices=False)
    return _without_noise(singular[:count], 4 * jnp.linalg.norm(singular)) ** 2, vectors[:count]


@by_svd.defjvp
def _by_svd_jvp(
    count: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    values, vectors = by_svd(*primals, min(primals[0].shape))
    kept, real = vectors[:count], values[:count] > 0
    pushed = jax.jvp(lambda *rows: _scatter_times(rows, kept), primals, tangents)[1]
    mixing = matmul(pushed, vectors.T)
    resolution = 4 * jnp.finfo(values.dtype).eps * jnp.sqrt(values[0] * values[:count])
    inside = matmul(_inverse_gaps(values, count, resolution).T * mixing, vectors)
    # With N < D, the directions that no row spans have eigenvalue zero.
    outside = (pushed - matmul(mixing, vectors)) / jnp.where(real, values[:count], 1)[:, None]
    return (values[:count], kept), (real * jnp.diagonal(mixing), inside + outside)


def by_subspace(
    centred: Array, weights: Array, count: int, key: Array | None
) -> tuple[Array, Array]:
    """Iterates on the rows themselves, with no square matrix."""
    values, vectors = _iterated(_scatter_times, count, centred.shape[1], (centred, weights), key)
    return _without_noise(values, jnp.sum(values)), vectors
