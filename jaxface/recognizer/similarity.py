"""Means and nearest neighbours of rows, in bounded memory."""

import hashlib
from collections.abc import Iterator

import numpy as np

_PRODUCTS_AT_ONCE = 2**22


def unit(rows: np.ndarray) -> np.ndarray:
    """Scales rows to unit length. A row of zeros stays so."""
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)


def members(y: np.ndarray) -> list[np.ndarray]:
    """Returns the indices of each class's rows."""
    return np.split(np.argsort(y, kind="stable"), np.cumsum(np.bincount(y))[:-1])


def class_sums(rows: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.array([rows[own].sum(axis=0) for own in members(y)])


def products(a: np.ndarray, b: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yields a @ b.T, a slice of a's rows at a time."""
    step = max(_PRODUCTS_AT_ONCE // max(len(b), 1), 1)
    for start in range(0, len(a), step):
        yield slice(start, start + step), a[start : start + step] @ b.T


def nearest(
    a: np.ndarray, b: np.ndarray, excluded: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the row of b [A] with the largest product with each of a's, and that product [A].

    `excluded` [A] is a row of b that each may not take. With none to take, the product is -inf.
    """
    index, best = np.zeros(len(a), int), np.full(len(a), -np.inf, np.float32)
    for rows, block in products(a, b) if len(b) else ():
        each = np.arange(len(block))
        if excluded is not None:
            block[each, excluded[rows]] = -np.inf
        index[rows] = block.argmax(axis=1)
        best[rows] = block[each, index[rows]]
    return index, best


def first_alike(a: np.ndarray, b: np.ndarray, least: float) -> np.ndarray:
    """Returns, for each i, the first j < i at which a[i] . b[j] reaches `least`, or else i."""
    first = np.arange(len(a))
    for rows, block in products(a, b):
        alike = block >= least
        first[rows] = np.minimum(first[rows], np.where(alike.any(1), alike.argmax(1), len(a)))
    return first


def digests(rows: np.ndarray) -> list[bytes]:
    return [hashlib.sha1(row.tobytes()).digest() for row in rows]


def first_equal(rows: np.ndarray) -> np.ndarray:
    """Returns, for each row, the first one that has the same values."""
    firsts: dict[bytes, int] = {}
    return np.array([firsts.setdefault(key, i) for i, key in enumerate(digests(rows))], int)
