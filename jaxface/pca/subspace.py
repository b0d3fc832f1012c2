"""A few leading eigenpairs of a large semidefinite operator, by iterating on a block of vectors.

Each round multiplies the block by a Chebyshev polynomial in the operator, which is small
on the unwanted eigenvalues, and takes the best vectors in the block's span (Zhou and Saad 2007).
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxface._math.linalg import matmul

_MOST_ROUNDS = 40
_HIGHEST_DEGREE = 10
_LEAST_GAP = 0.02  # Without one, a cluster of eigenvalues wider than the block would stall it.


class _Ritz(NamedTuple):
    values: Array  # [width] descending
    vectors: Array  # [width, n] orthonormal
    images: Array  # [width, n] the operator times each

    def residuals(self) -> Array:
        """Returns |A v - value v| [width], relative to the largest value."""
        top = jnp.where(self.values[0] > 0, self.values[0], 1)
        return jnp.linalg.norm((self.images - self.values[:, None] * self.vectors) / top, axis=1)


def width_for(count: int) -> int:
    """Returns the vectors in a block. The spare ones widen the gap to the unwanted eigenvalues."""
    return count + max(min(count, 50), count // 2, 20)


def _best_in_span(multiply: Callable[[Array], Array], block: Array) -> _Ritz:
    with jax.default_matmul_precision("highest"):
        span = jnp.linalg.qr(block.T)[0].T
    images = multiply(span)
    values, mixing = jnp.linalg.eigh(matmul(images, span.T))
    mixing = mixing.T[::-1]
    return _Ritz(values[::-1], matmul(mixing, span), matmul(mixing, images))


def _excess(ritz: _Ritz) -> Array:
    """Returns each residual [width] over what it may be once converged."""
    eps, shares = jnp.finfo(ritz.values.dtype).eps, ritz.values / ritz.values[0]
    allowed = 256 * eps * shares + jnp.minimum(1e-3 * shares, 16 * eps)
    return ritz.residuals() / jnp.maximum(allowed, eps**2)


def _filtered(multiply: Callable[[Array], Array], count: int, ritz: _Ritz) -> Array:
    """Applies the polynomial to the unconverged vectors, keeping them apart from the others."""
    values, vectors, images = ritz
    eps, settled = jnp.finfo(values.dtype).eps, jnp.cumsum(_excess(ritz) > 1) == 0
    locked, top = vectors * settled[:, None], jnp.max(jnp.where(settled, 0, values))
    cutoff = jnp.minimum(values[-1], (1 - _LEAST_GAP) * values[count - 1])
    half = jnp.maximum(cutoff, eps * (16 * top + values[0])) / 2
    # Rounding error along the top eigenvector must not outgrow the last vectors.
    growth = jnp.arccosh(jnp.maximum(top / half - 1, 1))
    degree = jnp.clip(-jnp.log(eps) / growth, 1, _HIGHEST_DEGREE).astype(jnp.int32)

    def shifted(images: Array, vectors: Array) -> Array:
        return (images - matmul(matmul(images, locked.T), locked)) / half - vectors

    def raise_degree(_: Array, terms: tuple[Array, Array]) -> tuple[Array, Array]:
        size = jnp.max(jnp.abs(terms[1]), axis=1, keepdims=True) + eps
        before, now = terms[0] / size, terms[1] / size
        return now, 2 * shifted(multiply(now), now) - before

    raised = lax.fori_loop(1, degree, raise_degree, (vectors, shifted(images, vectors)))[1]
    return jnp.where(settled[:, None], vectors, raised)


def leading(
    multiply: Callable[[Array], Array], count: int, order: int, dtype: np.dtype, key: Array
) -> tuple[Array, Array]:
    """Returns eigenvalues [count] and vectors [count, order], given the map rows -> rows @ A."""
    eps = jnp.finfo(dtype).eps

    def one_round(state: tuple[_Ritz, Array, Array, Array]) -> tuple[_Ritz, Array, Array, Array]:
        ritz, rounds, before, _ = state
        filtered = functools.partial(_filtered, multiply, count)
        ritz = _best_in_span(multiply, lax.cond(rounds > 0, filtered, lambda r: r.vectors, ritz))
        excess = jnp.max(_excess(ritz)[:count])
        may_be_rounding = jnp.all(ritz.residuals()[:count] <= 256 * eps)
        running = (excess > 1) & ~(may_be_rounding & (excess > 0.9 * before))
        return ritz, rounds + 1, excess, running & (rounds < _MOST_ROUNDS)

    start = jax.random.normal(key, (min(width_for(count), order), order), dtype)
    ritz = _Ritz(jnp.zeros(len(start), dtype), start, start)
    first = (ritz, jnp.int32(0), jnp.array(jnp.inf, dtype), jnp.bool_(True))
    ritz = lax.while_loop(lambda state: state[-1], one_round, first)[0]
    return ritz.values[:count], ritz.vectors[:count]
