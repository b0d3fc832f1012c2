"""The layers of both networks, for one image [H, W, C]. Batch them with vmap."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface._math.arrays import AnyArray
from jaxface._math.linalg import matmul


class Layer(NamedTuple):
    """A linear map with any batch normalisation folded into it, and its activation's slopes."""

    weights: AnyArray  # [inputs, outputs], or [3, 3, channels] for a depthwise layer
    bias: AnyArray  # [outputs]
    slopes: AnyArray = None  # [outputs] of a PReLU, below zero


def _neighbours(x: Array, stride: int) -> list[Array]:
    """Returns the nine shifted copies of an image that a padded 3 x 3 window reads."""
    height, width = x.shape[:2]
    # Without the barrier, XLA computes the layer before again for each of the nine copies.
    padded = lax.optimization_barrier(lax.pad(x, x.dtype.type(0), [(1, 1, 0)] * 2 + [(0, 0, 0)]))
    shifts = [(i, j) for i in range(3) for j in range(3)]
    steps = (stride, stride, 1)
    return [
        lax.slice(padded, (i, j, 0), (i + height, j + width, x.shape[2]), steps) for i, j in shifts
    ]


def pointwise(layer: Layer, x: Array) -> Array:
    """A 1 x 1 convolution."""
    return matmul(x, layer.weights) + layer.bias


def convolution(layer: Layer, x: Array, stride: int) -> Array:
    """A 3 x 3 convolution, whose weights are [9 x inputs, outputs]."""
    return pointwise(layer, jnp.concatenate(_neighbours(x, stride), axis=-1))


@jax.jit(static_argnames="stride")  # Layers of one shape are then traced only once.
def depthwise(layer: Layer, x: Array, stride: int = 1) -> Array:
    """A 3 x 3 convolution of each channel alone. XLA's own is five times slower on a CPU."""
    taps = lax.split(lax.reshape(layer.weights, (9, 1, x.shape[2])), [1] * 9)
    return (
        functools.reduce(lax.add, map(lax.mul, _neighbours(x, stride), taps, strict=True))
        + layer.bias
    )


def prelu(layer: Layer, x: Array) -> Array:
    return jnp.where(x > 0, x, x * layer.slopes)


def max_pool(x: Array) -> Array:
    """Halves the image, keeping the largest value of each 2 x 2 block."""
    rows = jnp.maximum(x[::2], x[1::2])
    return jnp.maximum(rows[:, ::2], rows[:, 1::2])


def upsample(x: Array) -> Array:
    """Doubles the image by repeating its pixels."""
    return x.repeat(2, axis=0).repeat(2, axis=1)
