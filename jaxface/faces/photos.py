"""From photos to the faces in them: their boxes, landmarks and embeddings."""

import functools
import threading
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from jaxface._host import devices
from jaxface._math import arrays
from jaxface.faces import alignment, scanning, sface
from jaxface.faces.alignment import SIDE
from jaxface.faces.boxes import Detections
from jaxface.faces.networks import Networks, load_networks
from jaxface.io import Dataset, decoding
from jaxface.io.decoding import Picture
from jaxface.io.gathering import gather
from jaxface.io.streaming import Reader

_LEAST_SHARPNESS = 0.6  # A face is cut from an image with this many pixels for each of the crop's.
_CPU_BATCH, _ACCELERATOR_BATCH = 4, 64  # faces embedded in one call

_embed_in_turn = jax.jit(sface.embed_in_turn)
_embed_together = jax.jit(jax.vmap(sface.embed, (None, 0)))


class Faces(NamedTuple):
    """The F faces in some photos, in order. In each photo, the most prominent face is first."""

    sources: list[str]  # the photos that were read, with or without a face
    photo: np.ndarray  # [F] indices into `sources`
    boxes: np.ndarray  # [F, 4] left, top, right, bottom, in the upright photo's pixels
    landmarks: np.ndarray  # [F, 5, 2]
    embeddings: np.ndarray  # [F, 128] of unit length
    is_cut: np.ndarray  # [F] whether the photo's edge cuts the face, which blurs its embedding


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


def _cut_out(networks: Networks, picture: Picture) -> tuple[Detections, np.ndarray, list[Any]]:
    """Returns a photo's faces, whether its edge cuts each, and their aligned crops."""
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
    is_cut = np.any((found.boxes == 0) | (found.boxes == (width, height) * 2), axis=1)
    return found, is_cut, [_aligned(decoded, landmarks) for landmarks in found.landmarks]


class _Queue:
    """Gathers faces from all threads into full batches, which the thread that fills one embeds."""

    def __init__(self, embedder: sface.Embedder) -> None:
        on_cpu = devices.on_cpu()
        self._embed = functools.partial(_embed_in_turn if on_cpu else _embed_together, embedder)
        self._size = _CPU_BATCH if on_cpu else _ACCELERATOR_BATCH
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._lock = threading.Lock()

    def add(self, crops: list[np.ndarray]) -> np.ndarray:
        """Returns the array [F, 128] that will hold these faces' embeddings after `finish`."""
        embeddings = np.empty((len(crops), sface.SIZE), np.float32)
        with self._lock:
            self._waiting += zip(crops, embeddings, strict=True)
            full = len(self._waiting) // self._size * self._size
            ready, self._waiting = self._waiting[:full], self._waiting[full:]
        self._run(ready)
        return embeddings

    def finish(self) -> None:
        self._run(self._waiting)

    def _run(self, faces: list[tuple[np.ndarray, np.ndarray]]) -> None:
        for start in range(0, len(faces), self._size):
            crops, places = zip(*faces[start : start + self._size], strict=True)
            results = np.asarray(self._embed(arrays.pad_rows(np.stack(crops), self._size)))
            for place, embedding in zip(places, results, strict=False):
                place[:] = embedding


def faces_in(data: Dataset, reader: Reader) -> tuple[list[int], Faces]:
    """Returns the places in `data` of the photos that could be read, and the faces in those."""
    if data.x.ndim == 2:
        raise ValueError(
            f"faces are found in images, not in rows {list(data.x.shape)}; "
            "give the photos themselves, or --image_shape if these are flattened images"
        )
    networks = load_networks()
    queue = _Queue(networks.embedder)

    def faces_of(picture: Picture) -> tuple[np.ndarray, ...]:
        found, is_cut, crops = _cut_out(networks, picture)
        return found.boxes, found.landmarks, queue.add(crops), is_cut

    found = reader.each(faces_of, data, "Finding faces")
    queue.finish()
    none = np.zeros((0, 4)), np.zeros((0, 5, 2)), queue.add([]), np.zeros(0, bool)
    return list(found), Faces(
        [data.sources[i] for i in found],
        np.repeat(np.arange(len(found)), [len(boxes) for boxes, *_ in found.values()]),
        *map(np.concatenate, zip(none, *found.values(), strict=True)),
    )


def find(photos: Any, *, skip_unreadable: bool = False, progress: bool = False) -> Faces:
    """Finds, aligns and embeds every face in photos of any size, which are read a few at a time.

    Args:
        photos: A photo's path, a folder, a stack of images, or a list of paths and images.
        skip_unreadable: Whether damaged photos give a warning, and not an error.
        progress: Whether slow work draws a progress bar on stderr.
    """
    return faces_in(gather(photos, labelled=False), Reader(skip_unreadable, progress))[1]
