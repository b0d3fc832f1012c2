"""Turns and scales a face so that its landmarks lie where the embedder expects them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.ndimage import map_coordinates

from jaxface._math.arrays import AnyArray

SIDE = 112
# ArcFace's places for the five landmarks, as x + iy.
_TEMPLATE = np.array(
    [
        38.2946 + 51.6963j,
        73.5318 + 51.5014j,
        56.0252 + 71.7366j,
        41.5493 + 92.3655j,
        70.7299 + 92.2041j,
    ],
    np.complex64,
)


def similarity(landmarks: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Returns the complex a and b whose a z + b best maps the template onto landmarks [5, 2]."""
    points, centred = landmarks[:, 0] + 1j * landmarks[:, 1], _TEMPLATE - _TEMPLATE.mean()
    a = (points * centred.conj()).sum() / (abs(centred) ** 2).sum()
    return a, points.mean() - a * _TEMPLATE.mean()


def align(image: Array, landmarks: Array) -> Array:
    """Returns the face [112, 112, C] with these landmarks [5, 2] in an image [H, W, C].

    It interpolates linearly, and is black beyond the image's edges.
    """
    a, b = similarity(jnp.asarray(landmarks))
    places = a * (jnp.arange(SIDE) + 1j * jnp.arange(SIDE)[:, None]) + b

    def sample(channel: Array) -> Array:
        return map_coordinates(channel, [places.imag, places.real], order=1)

    return jax.vmap(sample, 2, 2)(jnp.asarray(image, places.real.dtype))
