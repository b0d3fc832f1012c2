"""Weighted means and scatter matrices of rows, always taken about the centre."""

import functools
import itertools
from typing import Any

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
    return _mirrored(_upper_blocks(x, weights, centre))


def _upper_blocks(x: Array, weights: Array, centre: Array) -> list[list[Array]]:
    features = x.shape[1]
    count = min(max(round(features / _BLOCK), 1), 6)
    edges = [features * block // count // 16 * 16 for block in range(count)] + [features]
    strips = [x[:, start:stop] - centre[start:stop] for start, stop in itertools.pairwise(edges)]
    lefts = [(strip * weights[:, None]).T for strip in strips]
    return [[matmul(left, strip) for strip in strips[i:]] for i, left in enumerate(lefts)]


def _mirrored(upper: list[list[Array]]) -> Array:
    return jnp.block([[upper[j][i - j].T for j in range(i)] + row for i, row in enumerate(upper)])


@jax.jit
def _scatter(x: Array, weights: Array) -> tuple[Array, Array]:
    weights = weights.astype(x.dtype)
    mean = weighted_mean(x, weights)
    return mean, symmetric_product(x, weights, mean)


@functools.partial(jax.jit, donate_argnames="sums")
def _add_sums(sums: Any, x: Array, weights: Array, centre: Array) -> Any:
    weights = weights.astype(x.dtype)
    more = matmul(weights, x - centre), _upper_blocks(x, weights, centre)
    return more if sums is None else jax.tree.map(jnp.add, sums, more)


@jax.jit
def _recentred(shares: list[Any], centre: Array, total: Array) -> tuple[Array, Array]:
    linear, upper = jax.tree.map(lambda *parts: sum(parts), *shares)
    shift = linear / total.astype(centre.dtype)
    return centre + shift, _mirrored(upper) - jnp.outer(shift, linear)


def scatter(x: AnyArray, weights: AnyArray) -> tuple[Array, Array]:
    """Returns the mean [D] and the scatter matrix [D, D]. Host rows are never copied whole."""
    rows, features = x.shape
    piece = max(chunks.power_of_two(2**20 // features), 1024)
    on_host = isinstance(x, np.ndarray) and isinstance(weights, np.ndarray)
    if not on_host or rows <= 2 * piece or inputs.under_jit():
        return _scatter(x, weights)
    # A sample's mean is near enough to the true one that correcting for it cancels no digits.
    running = np.cumsum(weights, dtype=float)
    sample = np.searchsorted(running, running[-1] * (np.arange(256) + 0.5) / 256)
    with np.errstate(all="ignore"):
        centre = x[sample].mean(axis=0, dtype=float).astype(inputs.working_dtype(x))
    threads = min(chunks.cores(), rows // piece)

    def share(thread: int) -> Any:
        sums = None
        for start in range(thread * piece, rows, threads * piece):
            part = (chunks.pad_rows(leaf[start : start + piece], piece) for leaf in (x, weights))
            sums = jax.block_until_ready(_add_sums(sums, *part, centre))
        return sums

    return _recentred(chunks.in_threads(share, range(threads)), centre, running[-1])
