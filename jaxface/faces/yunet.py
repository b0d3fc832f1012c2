"""YuNet (Wu, Peng and Yu, 2023): finds faces of about 10 to 300 pixels, with five landmarks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxface.faces import boxes, layers
from jaxface.faces.boxes import Detections
from jaxface.faces.layers import Layer

STRIDES = (8, 16, 32)
LEAST_SCORE = 0.7
_CANDIDATES_PER_FACE = 16

Unit = tuple[Layer, Layer]  # a pointwise layer, then a depthwise one


class Detector(NamedTuple):
    """YuNet's weights."""

    stem: Layer
    stages: tuple[tuple[Unit, ...], ...]  # with the image halved between one and the next
    necks: tuple[Unit, ...]  # one for each stride, like `heads`
    heads: tuple[Unit, ...]  # each cell's two logits, its box [4] and its landmarks [10]


def _unit(unit: Unit, x: Array) -> Array:
    return layers.depthwise(unit[1], layers.pointwise(unit[0], x))


def _heads(detector: Detector, image: Array) -> list[Array]:
    """Returns a grid [H / stride, W / stride, 16] for each stride."""
    x = jax.nn.relu(layers.convolution(detector.stem, image, stride=2))
    pyramid: list[Array] = []
    for stage in detector.stages:
        x = layers.max_pool(x) if pyramid else x
        for unit in stage:
            x = jax.nn.relu(_unit(unit, x))
        pyramid.append(x)
    grids: list[Array] = []
    for neck, head in zip(detector.necks[::-1], detector.heads[::-1], strict=True):
        x = pyramid.pop() + layers.upsample(x) if grids else pyramid.pop()
        x = jax.nn.relu(_unit(neck, x))
        grids.append(_unit(head, x))
    return grids[::-1]


def candidates(detector: Detector, image: Array) -> Detections:
    """Returns every cell's guess at a face, in an RGB image [H, W, 3] with levels in 0..255."""
    image = jnp.asarray(image, detector.stem.weights.dtype)
    image = jnp.pad(image, [(0, -side % STRIDES[-1]) for side in image.shape[:2]] + [(0, 0)])
    grids = _heads(detector, image)
    outputs = jnp.concatenate([lax.collapse(grid, 0, 2) for grid in grids])
    cells = np.concatenate([np.indices(grid.shape[:2])[::-1].reshape(2, -1).T for grid in grids])
    strides = np.repeat(STRIDES, [grid[..., 0].size for grid in grids])[:, None]
    cells, strides = cells.astype(image.dtype), strides.astype(image.dtype)
    scores = jnp.exp(jnp.mean(jax.nn.log_sigmoid(outputs[:, :2]), axis=1))
    centres, sides = (cells + outputs[:, 2:4]) * strides, jnp.exp(outputs[:, 4:6]) * strides
    landmarks = (cells[:, None] + outputs[:, 6:].reshape(-1, 5, 2)) * strides[:, None]
    return Detections(scores, jnp.hstack([centres - sides / 2, centres + sides / 2]), landmarks)


def detect(
    detector: Detector, image: Array, *, most_faces: int = 32, least_score: float = LEAST_SCORE
) -> Detections:
    """Finds the faces in an RGB image [H, W, 3] with levels in 0..255.

    Returns:
        `most_faces` detections, the surest first. Those beyond the faces found have a score of 0.
    """
    everywhere = candidates(detector, image)
    count = min(_CANDIDATES_PER_FACE * most_faces, len(everywhere.scores))
    best = everywhere.take(lax.top_k(everywhere.scores, count)[1])
    merged = boxes.merge_overlapping(best, least_score)
    return merged.take(jnp.argsort(-merged.scores)[:most_faces])
