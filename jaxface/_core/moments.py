"""Weighted means and scatter matrices of rows, always taken about the centre."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxface._core import chunks, inputs
from jaxface._core.inputs import AnyArray
from jaxface._core.linalg import matmul

_BLOCK = 192


def weighted_mean(x: Array, weights: Array) -> Array:
    """Returns the mean [D] of rows [N, D]. A second pass removes the first one's rounding."""
    shares = weights / jnp.sum(weights)
    rough = matmul(shares, x)
    return rough + matmul(shares, x - rough)


def symmetric_product(x: Array, weights: Array, centre: Array) -> Array:
    """Returns (x - centre)' diag(weights) (x - centre), computing only its upper blocks."""
    features = x.shape[1]
    blocks = min(max(round(features / _BLOCK), 1), 8)
    edges = [features * block // blocks // 16 * 16 for block in range(blocks)] + [features]
    centred, rows = x - centre, []
    for start, stop in itertools.pairwise(edges):
        left = centred[:, start:stop].T * weights
        rows.append(jnp.pad(matmul(left, centred[:, start:]), ((0, 0), (start, 0))))
    upper = jnp.concatenate(rows)
    return jnp.triu(upper) + jnp.triu(upper, 1).T


@jax.jit
def _scatter(x: Array, weights: Array) -> tuple[Array, Array]:
    weights = weights.astype(x.dtype)
    mean = weighted_mean(x, weights)
    return mean, symmetric_product(x, weights, mean)


@jax.jit
def _sums_about(x: Array, weights: Array, centre: Array) -> tuple[Array, Array]:
    weights = weights.astype(x.dtype)
    return matmul(weights, x - centre), symmetric_product(x, weights, centre)


def scatter(x: AnyArray, weights: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Returns the mean [D] and the scatter matrix [D, D]. Host rows are never copied whole."""
    rows, features = x.shape
    piece = max(chunks.power_of_two(2**21 // features), chunks.power_of_two(2 * features))
    on_host = isinstance(x, np.ndarray) and isinstance(weights, np.ndarray)
    if not on_host or rows <= 2 * piece or inputs.under_jit():
        return _scatter(x, weights)
    # A sample's mean is near enough to the true one that correcting for it cancels no digits.
    sample = np.searchsorted(np.cumsum(weights, dtype=float), weights.sum() * (np.arange(256) + 0.5) / 256)
    with np.errstate(all="ignore"):
        centre = x[sample].mean(axis=0, dtype=float).astype(inputs.working_dtype(x))

    def share(first: int) -> tuple[np.ndarray, np.ndarray]:
        linear, square = np.zeros(features), np.zeros((features, features))
        for start in range(first, rows, piece * chunks.cores()):
            part = (chunks.pad_rows(a[start : start + piece], piece) for a in (x, weights))
            sums = jax.device_get(_sums_about(*part, centre))
            linear += sums[0]
            square += sums[1]
        return linear, square

    shares = chunks.in_threads(share, range(0, piece * chunks.cores(), piece))
    linear, square = (sum(parts) for parts in zip(*shares, strict=True))
    shift = linear / weights.sum(dtype=float)
    return (centre + shift).astype(centre.dtype), (square - np.outer(shift, linear)).astype(centre.dtype)
