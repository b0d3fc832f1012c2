"""SFace (Zhong and others, 2021): a MobileNet that maps an aligned face to 128 numbers."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxface.faces import layers
from jaxface.faces.layers import Layer

SIZE = 128
_STRIDES = (1, 2, 1, 2, 1, 2, 1, 1, 1, 1, 1, 2, 1)


class Embedder(NamedTuple):
    """SFace's weights."""

    stem: Layer
    blocks: tuple[tuple[Layer, Layer], ...]  # a depthwise layer, then a pointwise one
    head: Layer  # from the flattened [7, 7, 1024]


def embed(embedder: Embedder, face: Array) -> Array:
    """Returns the unit embedding [128] of an aligned RGB face [112, 112, 3] with levels in 0..255.

    The inner product of two embeddings is their faces' similarity.
    """
    x = (jnp.asarray(face, embedder.stem.weights.dtype) - 127.5) / 128
    x = layers.prelu(embedder.stem, layers.convolution(embedder.stem, x, stride=1))
    for (spatial, mixing), stride in zip(embedder.blocks, _STRIDES, strict=True):
        x = layers.prelu(spatial, layers.depthwise(spatial, x, stride))
        x = layers.prelu(mixing, layers.pointwise(mixing, x))
    embedding = layers.pointwise(embedder.head, x.ravel())
    return embedding / jnp.linalg.norm(embedding)
