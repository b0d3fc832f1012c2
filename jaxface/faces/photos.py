"""From photos to the faces in them: their boxes, landmarks and embeddings."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from jaxface._host import chunks
from jaxface._math import arrays
from jaxface.faces import alignment, scanning, sface
from jaxface.faces.alignment import SIDE
from jaxface.faces.boxes import Detections
from jaxface.faces.networks import Networks, load_networks
from jaxface.io import Dataset, decoding
from jaxface.io.decoding import Picture
from jaxface.io.gathering import gather
from jaxface.io.streaming import Reader

_LEAST_SHARPNESS = 0.7  # A face is cut from an image with this many pixels for each of the crop's.
# Faces embedded in one call. A CPU is fastest when each core has a few that fit in its cache.
_CPU_BATCH, _ACCELERATOR_BATCH = 2, 64

_embed_batch = jax.jit(jax.vmap(sface.embed, (None, 0)))


class Faces(NamedTuple):
    """The F faces in some photos, in order. In each photo, the most prominent face is first."""

    sources: list[str]  # the photos that were read, with or without a face
    photo: np.ndarray  # [F] indices into `sources`
    boxes: np.ndarray  # [F, 4] left, top, right, bottom, in the upright photo's pixels
    landmarks: np.ndarray  # [F, 5, 2]
    embeddings: np.ndarray  # [F, 128] of unit length


def _aligned(decoded: scanning.Decoded, landmarks: np.ndarray) -> np.ndarray:
    """Does what `alignment.align` does, but smooths a large face so that it does not alias."""
    a, b = alignment.similarity(landmarks)
    image, scale = decoded(_LEAST_SHARPNESS / abs(a))
    a, b = complex(a * scale), complex(b * scale)
    fineness = max(round(abs(a)), 1)
    # Pillow puts a pixel's centre at a half, where the landmarks put it at a whole number.
    b += (0.5 + 0.5j) * (1 - a)
    a /= fineness
    matrix = (a.real, -a.imag, b.real, a.imag, a.real, b.imag)
    size = (SIDE * fineness,) * 2
    crop = image.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    return np.asarray(crop.reduce(fineness))


def _prominence(found: Detections, size: tuple[int, int]) -> np.ndarray:
    """Returns each face's size, discounted by its distance from the middle of the photo."""
    off_centre = (found.boxes[:, :2] + found.boxes[:, 2:]) / size - 1
    return found.sizes * np.exp(-np.sum(off_centre**2, axis=1))


def _cut_out(networks: Networks, picture: Picture) -> tuple[Detections, list[np.ndarray]]:
    height, width = decoding.upright_shape(picture)
    sharpest: tuple[Any, float] = (None, 0.0)

    def decoded(scale: float) -> tuple[Image.Image, float]:
        nonlocal sharpest
        if sharpest[1] < min(scale, 1):
            least_side = max(int(np.ceil(scale * min(height, width))), scanning.WIDE[1])
            image, has = decoding.decode(picture, least_side)
            sharpest = image if image.mode == "RGB" else image.convert("RGB"), has
        return sharpest

    found = scanning.scan(networks.detector, decoded, (width, height))
    found = found._replace(boxes=np.clip(found.boxes, 0, (width, height) * 2))
    found = found.take(found.sizes > 0)
    found = found.take(np.argsort(-_prominence(found, (width, height))))
    return found, [_aligned(decoded, landmarks) for landmarks in found.landmarks]


def _embedded(networks: Networks, crops: list[np.ndarray]) -> list[np.ndarray]:
    size = _CPU_BATCH if chunks.on_cpu() else _ACCELERATOR_BATCH

    def embed(start: int) -> np.ndarray:
        batch = np.stack(crops[start : start + size])
        return np.array(_embed_batch(networks.embedder, arrays.pad_rows(batch, size)))[: len(batch)]

    return chunks.in_threads(embed, range(0, len(crops), size))


def faces_in(data: Dataset, reader: Reader) -> tuple[list[int], Faces]:
    """Returns the places in `data` of the photos that could be read, and the faces in those."""
    if data.x.ndim == 2:
        raise ValueError(
            f"faces are found in images, not in rows {list(data.x.shape)}; "
            "if these are flattened images, give --image_shape"
        )
    networks = load_networks()
    found: dict[int, Detections] = {}
    embeddings = [np.zeros((0, sface.SIZE), np.float32)]
    for batch in reader.batches(functools.partial(_cut_out, networks), data, "Finding faces"):
        found |= {i: faces for i, (faces, _) in batch.items()}
        embeddings += _embedded(networks, [crop for _, crops in batch.values() for crop in crops])
    return list(found), Faces(
        [data.sources[i] for i in found],
        np.repeat(np.arange(len(found)), [len(faces.scores) for faces in found.values()]),
        np.concatenate([np.zeros((0, 4)), *(faces.boxes for faces in found.values())]),
        np.concatenate([np.zeros((0, 5, 2)), *(faces.landmarks for faces in found.values())]),
        np.concatenate(embeddings),
    )


def find(photos: Any, *, skip_unreadable: bool = False, progress: bool = False) -> Faces:
    """Finds, aligns and embeds every face in photos of any size, which are read a few at a time.

    Args:
        photos: A photo's path, a folder, a stack of images, or a list of paths and images.
        skip_unreadable: Whether damaged photos give a warning, and not an error.
        progress: Whether slow work draws a progress bar on stderr.
    """
    return faces_in(gather(photos, labelled=False), Reader(skip_unreadable, progress))[1]
