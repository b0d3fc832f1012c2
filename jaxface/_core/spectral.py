"""Leading eigenpairs, with derivatives that survive repeated eigenvalues.

The `by_*` functions take centred rows [N, D] and weights [N]. They return the `count` largest
eigenvalues of the scatter matrix X' diag(weights) X, and its eigenvectors [count, D]. An eigenvalue
that is only rounding error comes back as exactly zero.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface._core.linalg import matmul

_OVERSAMPLING = 20
_POWER_STEPS = 7


def _without_noise(values: Array, noise: Array) -> Array:
    return jnp.where(values <= noise, 0, values)


def _spectrum(matrix: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(matrix, symmetrize_input=False)
    noise = 4 * jnp.finfo(matrix.dtype).eps * jnp.trace(matrix)
    return _without_noise(values[::-1], noise), vectors[:, ::-1]


def _inverse_gaps(values: Array, count: int, resolution: Array) -> Array:
    """Returns [n, count]: 1 / (kept value - value), or 0 where no direction is preferred."""
    gaps = values[:count] - values[:, None]
    distinct = jnp.abs(gaps) > resolution
    return jnp.where(distinct, 1 / jnp.where(distinct, gaps, 1), 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def top_eigh(matrix: Array, count: int) -> tuple[Array, Array]:
    """Returns the largest eigenvalues [count] and vectors [n, count] of a semidefinite matrix."""
    values, vectors = _spectrum(matrix)
    return values[:count], vectors[:, :count]


@top_eigh.defjvp
def _top_eigh_jvp(
    count: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    (matrix,), (tangent,) = primals, tangents
    values, vectors = top_eigh(matrix, len(matrix))
    mixing = matmul(vectors.T, matmul(tangent + tangent.T, vectors[:, :count])) / 2
    inverse_gaps = _inverse_gaps(values, count, 4 * jnp.finfo(values.dtype).eps * values[0])
    values_dot = jnp.where(values[:count] > 0, jnp.diagonal(mixing), 0)
    return (values[:count], vectors[:, :count]), (
        values_dot,
        matmul(vectors, inverse_gaps * mixing),
    )


def _safe_sqrt(values: Array) -> Array:
    return jnp.where(values > 0, jnp.sqrt(jnp.where(values > 0, values, 1)), 0)


def by_gram(centred: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """Decomposes the N x N matrix of inner products, and maps back by v = X'u / sigma."""
    roots = _safe_sqrt(weights)
    values, vectors = top_eigh(roots[:, None] * matmul(centred, centred.T) * roots, count)
    return values, matmul(
        (vectors * lax.rsqrt(jnp.where(values > 0, values, 1))).T * roots, centred
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def by_svd(centred: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """Decomposes the rows themselves, which resolves smaller variances than their squares do."""
    _, singular, vectors = jnp.linalg.svd(jnp.sqrt(weights)[:, None] * centred, full_matrices=False)
    noise = 16 * jnp.finfo(centred.dtype).eps * jnp.linalg.norm(singular)
    return _without_noise(singular[:count], noise) ** 2, vectors[:count]


@by_svd.defjvp
def _by_svd_jvp(
    count: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    values, vectors = by_svd(*primals, min(primals[0].shape))
    kept, real = vectors[:count], values[:count] > 0

    def scatter_times_kept(centred: Array, weights: Array) -> Array:
        return matmul(matmul(kept, centred.T) * weights, centred)

    pushed = jax.jvp(scatter_times_kept, primals, tangents)[1]
    mixing = matmul(pushed, vectors.T)
    resolution = 4 * jnp.finfo(values.dtype).eps * jnp.sqrt(values[0] * values[:count])
    inside = matmul(_inverse_gaps(values, count, resolution).T * mixing, vectors)
    # With N < D, the directions that no row spans have eigenvalue zero.
    outside = (pushed - matmul(mixing, vectors)) / jnp.where(real, values[:count], 1)[:, None]
    return (values[:count], kept), (real * jnp.diagonal(mixing), inside + outside)


def by_subspace(centred: Array, weights: Array, count: int, key: Array) -> tuple[Array, Array]:
    """Approximates, by iterating on a random subspace (Halko, Martinsson and Tropp 2011)."""
    features = centred.shape[1]
    width = min(count + max(_OVERSAMPLING, count // 2), features)

    def refine(_: Array, span: Array) -> Array:
        image = matmul(matmul(span, centred.T) * weights, centred)
        # A trace of the old span keeps the rank full, and with it the derivative of QR finite.
        size = lax.stop_gradient(jnp.max(jnp.abs(image)))
        shift = jnp.where(size > 0, 64 * jnp.finfo(size.dtype).eps * size, 1)
        return jnp.linalg.qr((image + shift * span).T)[0].T

    start = jax.random.normal(key, (width, features), centred.dtype)
    with jax.default_matmul_precision("highest"):
        span = lax.fori_loop(0, _POWER_STEPS, refine, start)
    projected = matmul(span, centred.T)
    values, vectors = top_eigh(matmul(projected * weights, projected.T), count)
    return values, matmul(vectors.T, span)
