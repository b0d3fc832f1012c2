"""Detections and their overlaps. These functions take NumPy and JAX arrays alike."""

from typing import Any, NamedTuple

from jaxface._math.arrays import AnyArray

SAME_FACE = 0.3  # Boxes that overlap by more than this are of one face.
_SAME_GUESS = 0.5


class Detections(NamedTuple):
    """F faces. Positions are (x, y) in pixels, from the image's top left corner."""

    scores: AnyArray  # [F] from 0 to 1
    boxes: AnyArray  # [F, 4] left, top, right, bottom
    landmarks: AnyArray  # [F, 5, 2] the eyes, the nose and the mouth's corners, left before right

    @property
    def sizes(self) -> AnyArray:
        """The root of each box's area, [F]."""
        return (self.boxes[:, 2:] - self.boxes[:, :2]).prod(axis=1) ** 0.5

    def take(self, index: Any) -> Detections:
        return Detections(*(values[index] for values in self))


def overlaps(a: AnyArray, b: AnyArray) -> AnyArray:
    """Returns the intersection over the union [A, B] of boxes [A, 4] and [B, 4]."""
    xp, a = a.__array_namespace__(), a[:, None]
    sides = xp.minimum(a[..., 2:], b[:, 2:]) - xp.maximum(a[..., :2], b[:, :2])
    shared = xp.maximum(sides, 0).prod(axis=-1)
    areas = [(boxes[..., 2:] - boxes[..., :2]).prod(axis=-1) for boxes in (a, b)]
    return shared / (areas[0] + areas[1] - shared)


def merge_overlapping(found: Detections, least_score: float) -> Detections:
    """Leaves one detection of each face, given the surest first. The others get a score of 0.

    The one that stays is the mean of those close to it, which steadies its landmarks.
    """
    xp, overlap = found.boxes.__array_namespace__(), overlaps(found.boxes, found.boxes)
    stays = (found.scores >= least_score) & ~xp.tril(overlap > SAME_FACE, -1).any(axis=1)
    shares = (overlap > _SAME_GUESS) * found.scores**4
    shares = shares / xp.maximum(shares.sum(axis=1, keepdims=True), 1e-30)
    return Detections(
        stays * found.scores,
        (shares[..., None] * found.boxes).sum(axis=1),
        (shares[..., None, None] * found.landmarks).sum(axis=1),
    )
