"""PCA four ways: by eigh of the covariance or of the Gram matrix, by svd, and by iteration.

Each takes centred rows X [N, D] and weights [N], and finds the largest eigenvalues of the scatter
matrix X' diag(weights) X, with its eigenvectors. NumPy runs this eagerly, and JAX under a trace.
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxface._math import factor, moments
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import matmul
from jaxface._math.rows import Rows
from jaxface.pca import subspace
from jaxface.pca.subspace import Start

# An iteration pays above this order, if that is so many times its block's width. NumPy's eigh is
# the slower, as it works in float64.
_IN_NUMPY, _IN_JAX = (256, 5), (512, 8)


class Spectrum(NamedTuple):
    """At least the `count` largest eigenpairs."""

    values: AnyArray  # [M] descending
    vectors: AnyArray  # [M, D]
    trace: AnyArray  # the sum of all the eigenvalues
    noise: AnyArray  # the rounding error in each of them
    converged: AnyArray

    def without_noise(self) -> Spectrum:
        """Sets to zero the eigenvalues that are only rounding error."""
        return self._replace(
            values=namespace(self).where(self.values <= self.noise, 0, self.values)
        )


def by_covariance(rows: Rows, scatter: AnyArray, count: int, start: Start) -> Spectrum:
    """Decomposes the D x D scatter matrix, which `moments.scatter` gives."""
    return _top_eigh(rows, scatter, count, start)


def by_gram(rows: Rows, weights: AnyArray, count: int, start: Start) -> Spectrum:
    """Decomposes the N x N matrix of inner products, and maps back by v = X'u / sigma."""
    x, roots = rows.take(slice(None)), weights**0.5
    found = _top_eigh(rows, roots[:, None] * rows.inner_products(x) * roots, count, start)
    values, left = found.values[:count], found.vectors[:count]
    scales = (values > 0) * (values + (values == 0)) ** -0.5
    return found._replace(values=values, vectors=rows.matmul(scales[:, None] * left * roots, x))


def by_svd(rows: Rows, weights: AnyArray) -> Spectrum:
    """Decomposes the rows themselves, which resolves smaller variances than their squares do."""
    xp = namespace(weights)
    singular, vectors = factor.svd(weights[:, None] ** 0.5 * rows.take(slice(None)))
    trace = (singular**2).sum()
    noise = (16 * xp.finfo(trace.dtype).eps) ** 2 * trace
    return Spectrum(singular**2, vectors, trace, noise, xp.bool_(True)).without_noise()


def by_subspace(rows: Rows, weights: AnyArray, count: int, start: Start) -> Spectrum:
    """Iterates on the rows themselves, with no square matrix."""
    multiply = functools.partial(scatter_times, rows, weights)
    values, vectors, converged = subspace.leading(multiply, count, rows.shape[1], start)
    trace = moments.squares(rows, weights).sum()
    return Spectrum(values, vectors, trace, _noise(values.sum()), converged).without_noise()


def scatter_times(rows: Rows, weights: AnyArray, vectors: AnyArray) -> AnyArray:
    """Returns vectors [M, D] times the scatter matrix, without forming it."""

    def terms(x: AnyArray, weights: AnyArray) -> tuple[AnyArray, None]:
        return matmul(matmul(vectors, x.T) * weights, x), None

    return rows.sum(terms, weights)[0]


def is_few(count: int, order: int, *, in_numpy: bool) -> bool:
    """Returns whether iterating finds `count` eigenvectors sooner than a whole decomposition."""
    largest_always_whole, widths = _IN_NUMPY if in_numpy else _IN_JAX
    return order > largest_always_whole and widths * subspace.width_for(count) <= order


def _top_eigh(rows: Rows, matrix: AnyArray, count: int, start: Start) -> Spectrum:
    if is_few(count, len(matrix), in_numpy=namespace(matrix) is np):
        multiply = functools.partial(rows.matmul, b=matrix.T)
        values, vectors, converged = subspace.leading(multiply, count, len(matrix), start)
    else:
        (values, vectors), converged = factor.eigh(matrix), namespace(matrix).bool_(True)
    trace = matrix.trace()
    return Spectrum(values, vectors, trace, _noise(trace), converged).without_noise()


def _noise(size: AnyArray) -> AnyArray:
    return 4 * namespace(size).finfo(size.dtype).eps * size


def is_blurred(found: Spectrum, count: int, rank: AnyArray) -> AnyArray:
    """Returns whether one of the first `count` eigenvalues is too near its rounding error to trust.

    Those beyond `rank`, the most that the rows could have, are known to be zero.
    """
    xp, values = namespace(found), found.values[:count]
    margin = 20 if values.dtype == xp.float32 else 1e6
    least = xp.maximum(margin * found.noise, 10 * margin * found.noise * (values[0] / found.trace))
    return ((values < least) & (xp.arange(len(values)) < rank)).any()
