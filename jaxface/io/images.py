"""Photos as arrays: whole, or in grey and cropped to a shape."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from jaxface.io import decoding
from jaxface.io.dataset import PathLike, as_path
from jaxface.io.decoding import Picture, Shape


def cropped(picture: Picture, shape: Shape | None, mode: str = "L") -> np.ndarray:
    """Returns uint8 levels of a shape: the photo's middle, scaled without stretching."""
    return _fitted(decoding.decode(picture, shape and 2 * max(shape))[0].convert(mode), shape)


def crop_and_box(picture: Picture, shape: Shape) -> tuple[np.ndarray, tuple[float, ...]]:
    """Returns `cropped` in grey, and its `crop_box`."""
    image, scale = decoding.decode(picture, 2 * max(shape))
    # Opening a small file again takes as long as decoding it.
    whole = image.size[::-1] if scale == 1 else decoding.upright_shape(picture)
    return _fitted(image.convert("L"), shape), crop_box(whole, shape)


def _fitted(image: Image.Image, shape: Shape | None) -> np.ndarray:
    if shape is not None and image.size != shape[::-1]:
        image = ImageOps.fit(image, shape[::-1], Image.Resampling.BICUBIC)
    return np.asarray(image)


def crop_box(whole: Shape, shape: Shape) -> tuple[float, float, float, float]:
    """Returns the left, top, right and bottom of what `cropped` keeps of a photo."""
    scale = min(whole[0] / shape[0], whole[1] / shape[1])
    top, left = (whole[0] - scale * shape[0]) / 2, (whole[1] - scale * shape[1]) / 2
    return left, top, whole[1] - left, whole[0] - top


def typical_shape(shapes: Sequence[Shape]) -> Shape:
    """Returns the shape of median proportions and height."""
    height = sorted(height for height, _ in shapes)[len(shapes) // 2]
    width = height * sorted(width / height for height, width in shapes)[len(shapes) // 2]
    return height, max(round(width), 1)


def reduced_shape(shape: Shape, longest_side: int) -> Shape:
    scale = min(1, longest_side / max(shape))
    return max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1)


def read_image(path: PathLike, shape: Shape | None = None, *, colour: bool = False) -> np.ndarray:
    """Returns an upright photo as uint8 [height, width], or [height, width, 3] in `colour`.

    Given a `shape`, it is scaled and centre-cropped to that.
    """
    with decoding.quiet_pillow():
        return cropped(as_path(path), shape, "RGB" if colour else "L")
