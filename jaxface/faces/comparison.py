"""Whether two photos show the same person."""

import dataclasses
from typing import Any

import numpy as np

from jaxface.faces import photos, strangers

FALSE_ACCEPT_RATE = 0.001


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The two most alike faces of two photos."""

    same: bool
    similarity: float  # the cosine of their embeddings
    stranger_rate: float  # how often the faces of two strangers' photos are at least this alike
    boxes: tuple[list[int], list[int]]  # left, top, right and bottom of each
    faces: tuple[int, int]  # how many each photo holds

    @property
    def is_off_the_scale(self) -> bool:
        """Whether strangers are this alike too rarely to measure, so that the rate is a bound."""
        return bool(self.similarity > strangers.population().pair_levels[-1])


def compare(a: Any, b: Any, *, false_accept_rate: float = FALSE_ACCEPT_RATE) -> Comparison:
    """Says whether somebody is in both photos, each a path or an image.

    Args:
        a: One photo.
        b: The other.
        false_accept_rate: How often photos of strangers may be called the same, however many faces
            they hold. Faces far more alike than any strangers measured are always the same.

    Raises:
        ValueError: If a photo has no face.
    """
    lowest = float(strangers.population().pair_rates[-1])
    if not lowest <= false_accept_rate <= 1:
        raise ValueError(f"false_accept_rate must be from {lowest:g} to 1, not {false_accept_rate}")
    one, other = (photos.find([photo]) for photo in (a, b))
    for photo, found in ((a, one), (b, other)):
        place = "an image" if hasattr(photo, "shape") else photo
        if len(found.sources) > 1:
            raise ValueError(f"{place} holds {len(found.sources)} photos, not one")
        if not len(found.photo):
            raise ValueError(f"there is no face in {place}")
    similarities = one.embeddings @ other.embeddings.T
    i, j = np.unravel_index(similarities.argmax(), similarities.shape)
    similarity = min(float(similarities[i, j]), 1.0)
    # Each further pair of faces is one more chance for strangers to look alike.
    rate = 1 - (1 - strangers.chance_of_strangers(similarity)) ** similarities.size
    boxes = tuple(box.round().astype(int).tolist() for box in (one.boxes[i], other.boxes[j]))
    counts = len(one.photo), len(other.photo)
    same = rate <= false_accept_rate or similarity > strangers.SURELY_ONE_PERSON
    return Comparison(same, similarity, rate, (boxes[0], boxes[1]), counts)
