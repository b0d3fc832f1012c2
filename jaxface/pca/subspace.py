"""A few leading eigenpairs of a large semidefinite operator, by iterating on a block of vectors.

Each round multiplies the block by a Chebyshev polynomial in the operator, which is small
on the unwanted eigenvalues, and takes the best vectors in the block's span (Zhou and Saad 2007).
"""

from collections.abc import Callable
from typing import NamedTuple

from jaxface._math import factor, portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import matmul

Multiply = Callable[[AnyArray], AnyArray]  # rows -> rows @ A
Start = Callable[[tuple[int, int]], AnyArray]  # a shape -> random numbers

_MOST_ROUNDS = 40
_HIGHEST_DEGREE = 10
_LEAST_GAP = 0.02  # Without one, a cluster of eigenvalues wider than the block would stall it.


class _Ritz(NamedTuple):
    values: AnyArray  # [width] descending
    vectors: AnyArray  # [width, n] orthonormal
    images: AnyArray  # [width, n] the operator times each

    def residuals(self) -> AnyArray:
        """Returns |A v - value v| [width], relative to the largest value."""
        xp = namespace(self.values)
        top = xp.where(self.values[0] > 0, self.values[0], 1)
        return xp.linalg.norm((self.images - self.values[:, None] * self.vectors) / top, axis=1)


def width_for(count: int) -> int:
    """Returns the vectors in a block. The spare ones widen the gap to the unwanted eigenvalues."""
    return count + max(min(count, 50), count // 2, 20)


def _best_in_span(multiply: Multiply, block: AnyArray) -> _Ritz:
    span = factor.orthonormal(block)
    images = multiply(span)
    values, mixing = factor.eigh(matmul(images, span.T))
    return _Ritz(values, matmul(mixing, span), matmul(mixing, images))


def _excess(ritz: _Ritz) -> AnyArray:
    """Returns each residual [width] over what it may be once converged."""
    xp = namespace(ritz.values)
    eps, shares = xp.finfo(ritz.values.dtype).eps, ritz.values / ritz.values[0]
    allowed = 256 * eps * shares + xp.minimum(1e-3 * shares, 16 * eps)
    return ritz.residuals() / xp.maximum(allowed, eps**2)


def _filtered(multiply: Multiply, count: int, ritz: _Ritz) -> AnyArray:
    """Applies the polynomial to the unconverged vectors, keeping them apart from the others."""
    xp, (values, vectors, images) = namespace(ritz.values), ritz
    eps, settled = xp.finfo(values.dtype).eps, xp.cumsum(_excess(ritz) > 1) == 0
    locked, top = portable.kept(vectors, settled), xp.max(xp.where(settled, 0, values))
    cutoff = xp.minimum(values[-1], (1 - _LEAST_GAP) * values[count - 1])
    half = xp.maximum(cutoff, eps * (16 * top + values[0])) / 2
    # Rounding error along the top eigenvector must not outgrow the last vectors.
    growth = xp.arccosh(xp.maximum(top / half - 1, 1))
    degree = xp.clip(-xp.log(eps) / growth, 1, _HIGHEST_DEGREE)

    def shifted(images: AnyArray, vectors: AnyArray) -> AnyArray:
        return (images - matmul(matmul(images, locked.T), locked)) / half - vectors

    def raise_degree(terms: tuple[AnyArray, ...]) -> tuple[AnyArray, ...]:
        size = abs(terms[1]).max(axis=1, keepdims=True) + eps
        before, now = terms[0] / size, terms[1] / size
        return now, 2 * shifted(multiply(now), now) - before, terms[2] + 1

    first: tuple[AnyArray, ...] = (vectors, shifted(images, vectors), xp.ones_like(degree))
    raised = portable.while_loop(lambda terms: terms[2] + 1 <= degree, raise_degree, first)[1]
    return xp.where(settled[:, None], vectors, raised)


class _Round(NamedTuple):
    ritz: _Ritz
    count: AnyArray
    excess: AnyArray  # the worst of the wanted vectors'
    running: AnyArray


def leading(multiply: Multiply, count: int, order: int, start: Start) -> tuple[AnyArray, ...]:
    """Returns eigenvalues [count], vectors [count, order], and whether they have converged."""
    block = start((min(width_for(count), order), order))
    xp = namespace(block)

    def advance(last: _Round) -> _Round:
        ritz = last.ritz
        block = portable.cond(
            last.count > 0, lambda: _filtered(multiply, count, ritz), lambda: ritz.vectors
        )
        ritz = _best_in_span(multiply, block)
        excess = _excess(ritz)[:count].max()
        may_be_rounding = (ritz.residuals()[:count] <= 256 * xp.finfo(block.dtype).eps).all()
        running = (excess > 1) & ~(may_be_rounding & (excess > 0.9 * last.excess))
        return _Round(ritz, last.count + 1, excess, running)

    ritz = _Ritz(xp.zeros(len(block), block.dtype), block, block)
    first = _Round(ritz, xp.int32(0), xp.asarray(xp.inf, block.dtype), xp.bool_(True))
    last = portable.while_loop(lambda r: r.running & (r.count < _MOST_ROUNDS), advance, first)
    return last.ritz.values[:count], last.ritz.vectors[:count], ~last.running
