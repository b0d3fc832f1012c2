"""Which of a photo's several faces is the person that the photo is labelled with."""

import numpy as np

from jaxface.recognizer import similarity
from jaxface.recognizer.extractors import Samples

_SAME_PERSON = 0.35  # Two strangers' embeddings are this alike about once in a thousand.
_SURE = 0.5
_CLEAR_LEAD = 0.75  # A face with this share of the best support is as good, if more prominent.


def _support(faces: np.ndarray, owner: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Returns how well each of one person's faces matches their other photos and known faces."""
    # Known faces are sure to be theirs, so together they count as much as all the other photos.
    starts = np.flatnonzero(np.diff(owner, prepend=-1))
    support = len(starts) * np.maximum(similarity.nearest(faces, known)[1] - _SAME_PERSON, 0)
    for rows, block in similarity.products(faces, faces):
        block[owner[rows, None] == owner] = 0
        best_in_each_photo = np.maximum.reduceat(block, starts, axis=1)
        support[rows] += np.maximum(best_in_each_photo - _SAME_PERSON, 0).sum(axis=1)
    return support


def _best_in_each_photo(owner: np.ndarray, support: np.ndarray, is_free: np.ndarray) -> np.ndarray:
    """Prefers faces that are not somebody else's, then well-supported ones, then prominent ones."""
    most = np.zeros(owner.max() + 1)
    np.maximum.at(most, owner, support * is_free)
    order = np.lexsort((support < _CLEAR_LEAD * most[owner], ~is_free, owner))
    return order[np.unique(owner[order], return_index=True)[1]]


def choose(samples: Samples, known: dict[str, np.ndarray]) -> np.ndarray:
    """Returns one sample of each labelled input that has any.

    Args:
        samples: From labelled inputs.
        known: Embeddings that are known to be of a person, by name.
    """
    owner, faces, names = samples.owner, samples.values, samples.inputs.names
    y, is_alone = samples.inputs.y[owner], np.bincount(owner)[owner] == 1
    # A face that is known, or alone in its photo, is surely that person's. In a group photo it is
    # nobody else's, unless it is also like their own sure faces.
    is_free = similarity.nearest(faces, np.vstack([faces[is_alone], *known.values()]))[1] < _SURE
    support = np.zeros(len(owner))
    for name, own in zip(names, similarity.members(y), strict=False):
        theirs = known.get(name, faces[:0])
        support[own] = _support(faces[own], owner[own], theirs)
        sure = np.vstack([faces[own[is_alone[own]]], theirs])
        is_free[own] |= similarity.nearest(faces[own], sure)[1] > _SAME_PERSON
    return _best_in_each_photo(owner, support, is_free)
