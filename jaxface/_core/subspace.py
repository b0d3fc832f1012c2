"""A few leading eigenpairs of a large semidefinite operator, iterated until they converge.

Each round multiplies a block of vectors by a Chebyshev polynomial in the operator, which is small
on the unwanted eigenvalues, and takes the best vectors in the block's span (Zhou and Saad 2007).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface._core.linalg import matmul

_MOST_ROUNDS = 40
_HIGHEST_DEGREE = 10
_LEAST_GAP = 0.02  # Without one, a cluster of eigenvalues wider than the block would stall it.


class _Ritz(NamedTuple):
    values: Array  # [width] descending
    vectors: Array  # [width, n] orthonormal
    images: Array  # [width, n] the operator times each


def width_for(count: int) -> int:
    """Returns the vectors in a block. The spare ones widen the gap to the unwanted eigenvalues."""
    return count + max(min(count, 50), count // 2, 20)


def leading(
    multiply: Callable[[Array], Array], like: jax.ShapeDtypeStruct, key: Array
) -> tuple[Array, Array]:
    """Returns eigenvalues [count] and vectors [count, n], `like` which `multiply` takes rows."""
    (count, order), eps = like.shape, float(jnp.finfo(like.dtype).eps)

    def best_in_span(block: Array) -> _Ritz:
        with jax.default_matmul_precision("highest"):
            span = jnp.linalg.qr(block.T)[0].T
        images = multiply(span)
        values, mixing = jnp.linalg.eigh(matmul(images, span.T))
        mixing = mixing.T[::-1]
        return _Ritz(values[::-1], matmul(mixing, span), matmul(mixing, images))

    def filtered(ritz: _Ritz) -> Array:
        top, last = ritz.values[0], (1 - _LEAST_GAP) * ritz.values[count - 1]
        half = jnp.maximum(jnp.minimum(ritz.values[-1], last), 16 * eps * top) / 2
        # Rounding error along the top eigenvector must not outgrow the last vectors.
        growth = jnp.arccosh(jnp.maximum(top / half - 1, 1))
        degree = jnp.clip(-jnp.log(eps) / growth, 1, _HIGHEST_DEGREE).astype(jnp.int32)

        def raise_degree(_: Array, terms: tuple[Array, Array]) -> tuple[Array, Array]:
            before, now = terms
            return now, 2 * (multiply(now) / half - now) - before

        first = (ritz.vectors, ritz.images / half - ritz.vectors)
        return lax.fori_loop(1, degree, raise_degree, first)[1]

    def one_round(state: tuple[_Ritz, Array]) -> tuple[_Ritz, Array]:
        ritz, rounds = state
        return best_in_span(lax.cond(rounds > 0, filtered, lambda r: r.vectors, ritz)), rounds + 1

    def unfinished(state: tuple[_Ritz, Array]) -> Array:
        (values, vectors, images), rounds = jax.tree.map(lambda a: a[:count], state[0]), state[1]
        residuals = jnp.linalg.norm((images - values[:, None] * vectors) / values[0], axis=1)
        unconverged = jnp.any(residuals > eps * (256 * values / values[0] + 16))
        return (rounds == 0) | (unconverged & (rounds < _MOST_ROUNDS))

    start = jax.random.normal(key, (min(width_for(count), order), order), like.dtype)
    first = _Ritz(jnp.zeros(len(start), like.dtype), start, start)
    ritz, _ = lax.while_loop(unfinished, one_round, (first, jnp.int32(0)))
    return ritz.values[:count], ritz.vectors[:count]
