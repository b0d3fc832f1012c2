"""Weighted means and scatter matrices of rows, always taken about the centre."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxface._core import chunks, inputs
from jaxface._core.inputs import AnyArray
from jaxface._core.linalg import matmul
from jaxface._core.threads import cores

_BLOCK = 192


def weighted_mean(x: Array, weights: Array) -> Array:
    """Returns the mean [D] of rows [N, D]. A second pass removes the first one's rounding."""
    shares = weights / jnp.sum(weights)
    rough = matmul(shares, x)
    return rough + matmul(shares, x - rough)


def symmetric_product(x: Array, weights: Array, centre: Array) -> Array:
    """Returns (x - centre)' diag(weights) (x - centre), computing only its upper blocks."""
    return _mirrored(_sums(x, weights, centre)[1])


def _sums(x: Array, weights: Array, centre: Array) -> tuple[Array, list[list[Array]]]:
    """Returns the weighted sum of x - centre, and the upper blocks of its scatter."""
    features = x.shape[1]
    count = min(max(round(features / _BLOCK), 1), 6)
    edges = [features * block // count // 16 * 16 for block in range(count)] + [features]
    # The barrier has each strip transposed once, and not once for each product that reads it.
    strips = lax.optimization_barrier(
        [(x[:, start:stop] - centre[start:stop]).T for start, stop in itertools.pairwise(edges)]
    )
    linear = jnp.concatenate([matmul(strip, weights) for strip in strips])
    return linear, [[matmul(a * weights, b.T) for b in strips[i:]] for i, a in enumerate(strips)]


def _mirrored(upper: list[list[Array]]) -> Array:
    return jnp.block([[upper[j][i - j].T for j in range(i)] + row for i, row in enumerate(upper)])


@jax.jit
def _scatter(x: Array, weights: Array) -> tuple[Array, Array]:
    weights = weights.astype(x.dtype)
    mean = weighted_mean(x, weights)
    return mean, symmetric_product(x, weights, mean)


@functools.partial(jax.jit, donate_argnames="sums")
def _add_sums(sums: Any, x: Array, weights: Array, centre: Array) -> Any:
    more = _sums(x, weights.astype(x.dtype), centre)
    return more if sums is None else jax.tree.map(jnp.add, sums, more)


@jax.jit
def _recentred(shares: list[Any], centre: Array, total: Array) -> tuple[Array, Array]:
    linear, upper = jax.tree.map(lambda *parts: sum(parts), *shares)
    shift = linear / total.astype(centre.dtype)
    return centre + shift, _mirrored(upper) - jnp.outer(shift, linear)


def scatter(x: AnyArray, weights: AnyArray) -> tuple[Array, Array]:
    """Returns the mean [D] and the scatter matrix [D, D]. Host rows are never copied whole."""
    rows, features = x.shape
    piece = max(chunks.power_of_two(2**18 // features), 512)
    on_host = isinstance(x, np.ndarray) and isinstance(weights, np.ndarray)
    if not on_host or rows <= 8 * piece or inputs.under_jit():
        return _scatter(x, weights)
    # A sample's mean is near enough to the true one that correcting for it cancels no digits.
    running = np.cumsum(weights, dtype=float)
    sample = np.searchsorted(running, running[-1] * (np.arange(256) + 0.5) / 256)
    with np.errstate(all="ignore"):
        centre = x[sample].mean(axis=0, dtype=float).astype(inputs.working_dtype(x))
    threads = min(cores(), rows // piece)

    def share(thread: int) -> Any:
        sums = None
        for start in range(thread * piece, rows, threads * piece):
            part = (chunks.pad_rows(leaf[start : start + piece], piece) for leaf in (x, weights))
            sums = jax.block_until_ready(_add_sums(sums, *part, centre))
        return sums

    return _recentred(chunks.in_threads(share, range(threads)), centre, running[-1])
