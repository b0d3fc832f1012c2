"""Which of a photo's several faces is the person that the photo is labelled with."""

import numpy as np

from jaxface.faces.strangers import SURELY_ONE_PERSON
from jaxface.recognizer import similarity
from jaxface.recognizer.extractors import Samples

_MATCH = 0.35  # Two strangers' embeddings are this alike about once in a thousand.


def _support(faces: np.ndarray, owner: np.ndarray, sure: np.ndarray) -> np.ndarray:
    """Ranks one person's faces by their likeness to the `sure` ones, then by how often they recur.

    Of two people who are always together, the one who is more often prominent comes first.
    """
    starts = np.flatnonzero(is_first := np.diff(owner, prepend=-1) != 0)
    recurrence = np.zeros(len(faces))
    for rows, block in similarity.products(faces, faces):
        matches = block > _MATCH
        photos = np.logical_or.reduceat(matches, starts, axis=1).sum(axis=1)
        recurrence[rows] = photos + (matches & is_first).sum(axis=1) / (photos + 1)
    likeness = similarity.nearest(faces, sure)[1]
    return np.where(likeness > _MATCH, 1 + likeness, recurrence / (len(starts) + 1))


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
    is_free = (
        similarity.nearest(faces, np.vstack([faces[is_alone], *known.values()]))[1]
        < SURELY_ONE_PERSON
    )
    support = np.zeros(len(owner))
    for name, own in zip(names, similarity.members(y), strict=False):
        sure = np.vstack([faces[own[is_alone[own]]], known.get(name, faces[:0])])
        support[own] = _support(faces[own], owner[own], sure)
    is_free |= support > 1
    order = np.lexsort((-support, ~is_free, owner))
    return order[np.unique(owner[order], return_index=True)[1]]
