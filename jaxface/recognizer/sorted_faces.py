"""The hidden file in which `sort` records whose folder each one is.

A group photo in a folder does not say which of its faces the folder is for. The record does, for
training and for later sorts, and it moves with the folder when that is renamed.
"""

from pathlib import Path

import numpy as np

from jaxface.faces import sface
from jaxface.io import Dataset, arrays, writing
from jaxface.io.folders import SORT_RECORD


def read(folder: Path) -> np.ndarray:
    """Returns the embeddings [F, 128] of the faces that were sorted into a folder."""
    if not (folder / SORT_RECORD).is_file():
        return np.zeros((0, sface.SIZE), np.float32)
    with arrays.opened(folder / SORT_RECORD, "NumPy") as file:
        return np.load(file).reshape(-1, sface.SIZE)


def write(folder: Path, embeddings: np.ndarray) -> None:
    with writing.replacing(folder / SORT_RECORD) as file:
        np.save(file, embeddings)


def known_in(photos: Dataset) -> dict[str, np.ndarray]:
    """Returns the recorded faces by name, from the folders that hold one person's photos."""
    owners: dict[Path, set[str]] = {}
    for picture, name in zip(photos.x, photos.labels.tolist(), strict=True):
        if isinstance(picture, Path):
            owners.setdefault(picture.parent, set()).add(name)
    known: dict[str, np.ndarray] = {}
    for folder, (name, *others) in owners.items():
        if not others and len(faces := read(folder)):
            known[name] = np.vstack([known.get(name, faces[:0]), faces])
    return known
