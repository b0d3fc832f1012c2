"""Finds faces of every size in a photo of any size, with a few compiled programs.

One pass over the shrunken photo finds most faces. A face that fills the photo gets a second pass
with a border around it. Where there are signs of faces too small for a pass, the next looks at
twice the size: at those places, or everywhere in a crowd or if nothing has been found.
"""

import functools
import itertools
from collections.abc import Callable

import jax
import numpy as np
from PIL import Image

from jaxface.faces import boxes, yunet
from jaxface.faces.boxes import Detections
from jaxface.faces.yunet import LEAST_SCORE, Detector

# Sizes are (width, height), as in Pillow.
WIDE = (640, 480)
_TILE = (192, 192)
_TILE_OVERLAP = 48
_LARGEST_SMALL_PHOTO = 288  # Up to this side, a photo is shrunk to one tile.
_FRAMED_SIDE = 128  # of a photo that is given a border within a tile
_HINT_SCORE = 0.3
_SMALL_FACE, _LARGE_FACE = 24, 240  # Between these sizes in pixels, landmarks are accurate.
_STRIP = 2.5  # A photo this many times longer than it is wide is shrunk too much by one pass.
_LEAST_SCALE = 0.15  # Below it, a face of 60 pixels may leave no sign.
_MOST_HINTS = 6  # With more, the photo may be of a crowd.

# A scale -> the photo at about that scale or larger, and its true scale.
Decoded = Callable[[float], tuple[Image.Image, float]]

_candidates = jax.jit(yunet.candidates)


def _joined(parts: list[Detections]) -> Detections:
    return Detections(*map(np.concatenate, zip(*parts, strict=True)))


def _resized(decoded: Decoded, scale: float) -> Image.Image:
    image, has = decoded(scale)
    size = [max(round(side * scale / has), 1) for side in image.size]
    method = Image.Resampling.BOX if 1.5 * scale < has else Image.Resampling.BILINEAR
    return image.resize((size[0], size[1]), method)


def _look(
    detector: Detector, image: Image.Image, scale: float, corner: np.ndarray, size: tuple[int, int]
) -> Detections:
    """Returns the faces and hints of faces in a window of an image, in the photo's own pixels."""
    left, top = corner.tolist()
    window = np.asarray(image.crop((left, top, left + size[0], top + size[1])))
    found = Detections(*map(np.asarray, _candidates(detector, window)))
    likely = np.flatnonzero(found.scores >= _HINT_SCORE)
    found = found.take(likely[np.argsort(-found.scores[likely])])
    found = boxes.merge_overlapping(found, _HINT_SCORE)
    # A face that the window cuts is whole in a neighbouring window.
    is_cut = (found.boxes[:, :2] < 2) & (corner > 0)
    is_cut |= (found.boxes[:, 2:] > np.subtract(size, 2)) & (corner + size < image.size)
    found = found.take((found.scores > 0) & ~is_cut.any(axis=1))
    return Detections(
        found.scores, (found.boxes + np.tile(corner, 2)) / scale, (found.landmarks + corner) / scale
    )


def _everywhere(size: tuple[int, int]) -> np.ndarray:
    """Returns the corners [T, 2] of overlapping tiles that cover an image."""
    beyond = np.maximum(np.subtract(size, _TILE), 0)
    counts = -(-beyond // np.subtract(_TILE, _TILE_OVERLAP)) + 1
    return np.array(
        list(itertools.product(*map(np.linspace, (0, 0), beyond, counts, strict=True))), int
    )


def _around(hints: Detections, scale: float) -> np.ndarray:
    centres = (hints.boxes[:, :2] + hints.boxes[:, 2:]) / 2 * scale
    return (centres - np.divide(_TILE, 2)).astype(int)


def _best_of(passes: list[tuple[float, Detections]]) -> Detections:
    """Keeps one detection of each face, from the pass that saw it at the best size."""
    found = _joined([faces for _, faces in passes])
    seen_at = np.concatenate([scale * faces.sizes for scale, faces in passes])
    misfit = np.abs(np.log(seen_at / np.clip(seen_at, 2 * _SMALL_FACE, _LARGE_FACE)))
    kept: list[int] = []
    order = np.argsort(misfit - found.scores)
    for i in order[found.scores[order] >= LEAST_SCORE].tolist():
        if not kept or boxes.overlaps(found.boxes[[i]], found.boxes[kept]).max() <= boxes.SAME_FACE:
            kept.append(i)
    return found.take(np.array(kept, int))


def _largest(passes: list[tuple[float, Detections]]) -> float:
    """Returns the size of the largest face found, or zero."""
    sizes = (faces.sizes[faces.scores >= LEAST_SCORE].max(initial=0) for _, faces in passes)
    return max(sizes, default=0)


def scan(detector: Detector, decoded: Decoded, size: tuple[int, int]) -> Detections:
    """Returns the faces in a photo of a size (width, height), in its own pixels."""
    passes: list[tuple[float, Detections]] = []
    if max(size) > _FRAMED_SIDE:
        canvas = (
            _TILE
            if max(size) <= _LARGEST_SMALL_PHOTO
            else WIDE
            if size[0] >= size[1]
            else WIDE[::-1]
        )
        scale = min(1, *np.divide(canvas, size))
        image = _resized(decoded, scale)
        passes.append((scale, _look(detector, image, scale, np.zeros(2, int), canvas)))
    if not 0 < _largest(passes) < 0.6 * min(size):
        scale = _FRAMED_SIDE / max(size)
        image = _resized(decoded, scale)
        corner = np.subtract(image.size, _TILE) // 2
        passes.append((scale, _look(detector, image, scale, corner, _TILE)))
    scale, latest = passes[0]
    for level in itertools.count():
        # A doubtful face may be a small one that is not yet seen well enough.
        is_doubtful = latest.scores < LEAST_SCORE
        small = latest.take(latest.sizes * scale < _SMALL_FACE * (1 + 0.5 * is_doubtful))
        is_crowd = len(small.scores) > _MOST_HINTS or np.sum(small.scores >= LEAST_SCORE) > 1
        is_strip = max(size) > _STRIP * min(size) and scale * min(size) < WIDE[1]
        is_empty = level == 0 and not _largest(passes)
        everywhere = is_crowd or is_strip or is_empty or scale < _LEAST_SCALE
        if scale >= 1 or not (everywhere or len(small.scores)):
            break
        scale = 2 * scale if scale < 0.4 else 1
        image = _resized(decoded, scale)
        look = functools.partial(_look, detector, image, scale, size=_TILE)
        if not everywhere:
            latest = _joined([look(corner) for corner in _around(small, scale)])
            # Where one face was too small to be found, others may have left no sign.
            everywhere = len(_best_of([*passes, (scale, latest)]).scores) > len(
                _best_of(passes).scores
            )
        if everywhere:
            latest = _joined([look(corner) for corner in _everywhere(image.size)])
        passes.append((scale, latest))
    return _best_of(passes)
