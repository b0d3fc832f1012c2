"""Weighted means and scatter matrices of rows, always taken about the centre."""

import jax.numpy as jnp
from jax import Array, lax

from jaxface._math import linalg
from jaxface._math.linalg import matmul

_BLOCK = 192


def weighted_mean(x: Array, weights: Array) -> Array:
    """Returns the mean [D] of rows [N, D]. A second pass removes the first one's rounding."""
    shares = weights / jnp.sum(weights)
    rough = matmul(shares, x)
    return rough + matmul(shares, x - rough)


def symmetric_product(x: Array, weights: Array, centre: Array) -> Array:
    """Returns (x - centre)' diag(weights) (x - centre), computing only its upper blocks."""
    # The barrier has each strip transposed once, and not once for each product that reads it.
    strips = lax.optimization_barrier(
        [(x[:, a:b] - centre[a:b]).T for a, b in linalg.strip_edges(x.shape[1], _BLOCK)]
    )
    return linalg.mirrored([strip * weights for strip in strips], strips)
