"""The type that every reader returns."""

import dataclasses
import math
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """Returns a path with ~ as the home folder. No shell expands it in --flag=~/name."""
    return Path(os.path.expanduser(path))


def natural_key(text: str) -> tuple[Any, ...]:
    """Orders s1, s2, s10 as people do."""
    parts = re.split(r"([0-9]+)", text.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], text


def canonical_name(label: Any) -> str:
    """Returns a label as text, the same for 3 and 3.0, and for both encodings of an accent."""
    if isinstance(label, bytes):
        label = label.decode()
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return unicodedata.normalize("NFC", str(label))


def person_name(text: str) -> str:
    """Checks a name that a user gives to somebody."""
    if not text.strip():
        raise ValueError("the name is empty")
    return canonical_name(text.strip())


def encode_names(labels: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns each label's index [N] into the distinct names, and those in natural order."""
    distinct, inverse = np.unique(np.asarray(labels), return_inverse=True)
    texts = [canonical_name(label) for label in distinct.tolist()]
    is_numeric = distinct.dtype.kind in "iuf"
    names = texts if is_numeric else sorted(set(texts), key=natural_key)
    index = {name: i for i, name in enumerate(names)}
    return np.array([index[text] for text in texts], np.int32)[inverse], tuple(names)


def as_objects(items: Sequence[Any]) -> np.ndarray:
    """Returns an array [N] of paths, or of images that may differ in size."""
    return np.fromiter(items, object, len(items))


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Images or rows of features, with their labels if they have any."""

    x: np.ndarray  # images [N, height, width], features [N, D], or [N] paths of photos not yet read
    y: Any  # [N] indices into `names`, or None
    names: tuple[str, ...]
    sources: Sequence[str]  # where each row came from
    skipped: tuple[str, ...] = ()  # unreadable files that were left out on request, with the cause
    first_index: int | None = None  # 0 or 1, if the rows came from LIBSVM text
    notes: tuple[str, ...] = ()  # what a user should know of how a folder was read
    is_named_by_files: bool = False  # whether the names are a guess, from files such as Ann.jpg

    @classmethod
    def of(
        cls, x: np.ndarray, labels: Any, sources: Sequence[str], skipped: Sequence[str] = ()
    ) -> Self:
        """Builds a data set from labels of any kind, or None."""
        y, names = (None, ()) if labels is None else encode_names(labels)
        return cls(x, y, names, sources, tuple(skipped))

    @property
    def rows(self) -> np.ndarray:
        """Each image flattened, [N, D]."""
        return self.x.reshape(len(self.x), math.prod(self.x.shape[1:]))

    @property
    def labels(self) -> np.ndarray:
        """Each row's name, [N]."""
        if self.y is None:
            raise ValueError(f"{self.sources[0].partition('#')[0]} has no labels")
        return np.array(self.names)[self.y]

    def named(self, name: str) -> Self:
        """Returns the same rows, all labelled as one person's."""
        y = np.zeros(len(self.x), np.int32)
        return dataclasses.replace(self, y=y, names=(person_name(name),), is_named_by_files=False)

    def take(self, index: Any) -> Self:
        """Returns the rows at an index or mask. The names stay the same."""
        index = np.arange(len(self.x))[index]
        y = None if self.y is None else self.y[index]
        return dataclasses.replace(
            self, x=self.x[index], y=y, sources=[self.sources[i] for i in index]
        )

    def split(self, per_class: int, seed: int | None = None) -> tuple[Self, Self]:
        """Returns `per_class` rows of each class, the first or at random, and then the others."""
        _, y = np.unique(self.labels, return_inverse=True)
        draw = (
            np.arange(len(y)) if seed is None else np.random.default_rng(seed).permutation(len(y))
        )
        counts = np.bincount(y)
        rank = np.argsort(np.lexsort((draw, y))) - (np.cumsum(counts) - counts)[y]
        return self.take(rank < per_class), self.take(rank >= per_class)
