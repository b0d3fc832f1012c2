"""Groups embeddings by person, with no labels."""

import numpy as np

from jaxface.recognizer import similarity

# Groups are one person if their faces' mean cosine passes this. Among more faces than the usual
# number, everybody has closer lookalikes, and it rises with the logarithm.
_JOINING_LEVEL, _USUAL_FACES, _RISE = 0.48, 2000, 0.02
_FACES_AT_ONCE = 8000  # SciPy holds all their distances twice, which is half a gigabyte.


def _average_linkage(faces: np.ndarray, least: float) -> np.ndarray:
    from scipy.cluster import hierarchy

    if len(faces) < 2:
        return np.zeros(len(faces), int)
    rows = (
        row[i + 1 :]
        for some, block in similarity.products(faces, faces)
        for i, row in enumerate(block, some.start)
    )
    distances = np.concatenate([np.maximum(1 - row, 0) for row in rows], dtype=float)
    tree = hierarchy.linkage(distances, "average")
    return hierarchy.fcluster(tree, 1 - least, "distance") - 1


def cluster(faces: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """Returns each face's group [F]: one of the given groups of faces, or a new one after them."""
    sums, counts = [group.sum(axis=0) for group in groups], [len(group) for group in groups]
    labels = np.zeros(len(faces), int)
    least = _JOINING_LEVEL + _RISE * np.log(max((len(faces) + sum(counts)) / _USUAL_FACES, 1))
    for batch in np.array_split(np.arange(len(faces)), max(-(-len(faces) // _FACES_AT_ONCE), 1)):
        found = [
            batch[own]
            for own in similarity.members(_average_linkage(faces[batch], least))
            if len(own)
        ]
        # The product of two groups' means is the mean cosine of their faces.
        means = np.reshape([faces[own].mean(axis=0) for own in found], (-1, faces.shape[1]))
        earlier = np.reshape(sums, (-1, faces.shape[1])) / np.maximum(counts, 1)[:, None]
        for own, k, likeness in zip(found, *similarity.nearest(means, earlier), strict=True):
            if likeness < least:
                k = len(sums)
                sums.append(np.zeros_like(faces[0]))
                counts.append(0)
            sums[k], counts[k], labels[own] = (
                sums[k] + faces[own].sum(axis=0),
                counts[k] + len(own),
                k,
            )
    return labels
