"""SFace (Zhong and others, 2021): a MobileNet that maps an aligned face to 128 numbers."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface.faces import layers
from jaxface.faces.layers import Layer

SIZE = 128
_STRIDES = (1, 2, 1, 2, 1, 2, 1, 1, 1, 1, 1, 2, 1)
_HALF = 6  # blocks


class Embedder(NamedTuple):
    """SFace's weights."""

    stem: Layer
    blocks: tuple[tuple[Layer, Layer], ...]  # a depthwise layer, then a pointwise one
    head: Layer  # from the flattened [7, 7, 1024]


def _blocks(embedder: Embedder, x: Array, start: int, stop: int) -> Array:
    for i, (spatial, mixing) in enumerate(embedder.blocks[start:stop], start):
        x = layers.prelu(spatial, layers.depthwise(spatial, x, _STRIDES[i]))
        x = layers.prelu(mixing, layers.pointwise(mixing, x))
    return x


def _first_half(embedder: Embedder, face: Array) -> Array:
    x = (jnp.asarray(face, embedder.stem.weights.dtype) - 127.5) / 128
    x = layers.prelu(embedder.stem, layers.convolution(embedder.stem, x, stride=1))
    return _blocks(embedder, x, 0, _HALF)


def _second_half(embedder: Embedder, x: Array) -> Array:
    embedding = layers.pointwise(embedder.head, _blocks(embedder, x, _HALF, len(_STRIDES)).ravel())
    return embedding / jnp.linalg.norm(embedding)


def embed(embedder: Embedder, face: Array) -> Array:
    """Returns the unit embedding [128] of an aligned RGB face [112, 112, 3] with levels in 0..255.

    The inner product of two embeddings is their faces' similarity.
    """
    return _second_half(embedder, _first_half(embedder, face))


def embed_in_turn(embedder: Embedder, faces: Array) -> Array:
    """Does what a vmap of `embed` does, but faster on a CPU.

    The first half's large images stay in the cache if faces take turns. The second half's large
    weights are read once if they go together.
    """
    halfway = lax.map(functools.partial(_first_half, embedder), faces)
    return jax.vmap(_second_half, (None, 0))(embedder, halfway)
