"""Products of a large matrix with a few vectors.

BLAS repacks the large matrix for each product, which takes longer than the arithmetic. With
AVX-512, OpenBLAS skips that for small products, so NumPy is given a stack of those. They run on one
core, so this is for work that has threads of its own, or is too small for any.
"""

import numpy as np

from jaxface._math import linalg
from jaxface._math.arrays import AnyArray

# In multiplications, the cost of fetching a number: if BLAS repacks it, and if not.
PACKING, _READING = 16, 5

_MOST_VECTORS = 20
_MOST_TURNED, _TURNED_FROM = 128, 512  # BLAS repacks long rows sooner as its left factor.
_SMALL_PRODUCT, _FEW_DOTS = 10**6, 1200  # OpenBLAS's limits, in multiplications and in results
_STRIP = 96  # in rows of the large matrix
_LONG_ROW = 192  # From here, dot products along the rows are the faster kernel.


def cost(vectors: int) -> int:
    """Returns the cost, in multiplications, of each number of the large matrix."""
    return vectors + (_READING if vectors <= _MOST_VECTORS else PACKING)


def matmul(a: AnyArray, b: AnyArray, out: np.ndarray | None = None) -> AnyArray:
    """Returns a @ b, sooner if `a` has few rows or `b` has few columns."""
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return linalg.matmul(a, b)
    if out is None and a.ndim == 1:
        return linalg.matmul(a, b)
    if not a.ndim == b.ndim == 2 or len(a) * b.size <= _SMALL_PRODUCT:
        return np.matmul(a, b, out=out)
    is_turned = len(a) <= _MOST_TURNED < b.shape[1] and len(b) >= _TURNED_FROM
    is_turned &= b.strides[0] < b.strides[1]
    if not 1 < min(len(a), b.shape[1]) <= (_MOST_TURNED if is_turned else _MOST_VECTORS):
        return np.matmul(a, b, out=out)
    if len(a) > b.shape[1]:
        product = _by_rows(a, b) if a.strides[0] > a.strides[1] else _by_terms(b.T, a.T).T
    else:
        product = _by_terms(a, b) if b.strides[0] > b.strides[1] else _by_rows(b.T, a.T).T
    if out is None:
        return np.ascontiguousarray(product)
    out[:] = product
    return out


def _by_rows(large: np.ndarray, few: np.ndarray) -> np.ndarray:
    """Returns large @ few, a strip of rows at a time."""
    vectors, is_long = few.shape[1], len(few) >= _LONG_ROW
    strip = min(_SMALL_PRODUCT // few.size, _FEW_DOTS // vectors if is_long else _STRIP, _STRIP)
    strip = strip // 8 * 8
    if strip < 0.4 * vectors:  # Without AVX-512, each strip repacks the vectors.
        return large @ few
    few = np.asarray(few, order="F" if is_long else "C")
    product = np.empty((len(large), few.shape[1]), np.result_type(large, few))
    whole = len(large) // strip * strip
    np.matmul(_strips(large, strip), few, out=_strips(product, strip))
    np.matmul(large[whole:], few, out=product[whole:])
    return product


def _by_terms(few: np.ndarray, large: np.ndarray) -> np.ndarray:
    """Returns few @ large, as a sum over strips of the large matrix's rows."""
    whole, width = len(large) // _STRIP * _STRIP, _SMALL_PRODUCT // (len(few) * _STRIP) // 64 * 64
    factors, strips = _strips(few.T, _STRIP).mT, _strips(large, _STRIP)
    product = few[:, whole:] @ large[whole:]
    for start in range(0, large.shape[1], width):
        columns = np.s_[..., start : start + width]
        product[columns] += (factors @ strips[columns]).sum(axis=0)
    return product


def _strips(rows: np.ndarray, length: int) -> np.ndarray:
    """Returns a view [strips, length, D], without the rows that are left over."""
    return rows[: len(rows) // length * length].reshape(-1, length, rows.shape[1])
