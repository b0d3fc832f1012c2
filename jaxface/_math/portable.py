"""Control flow and indexing that NumPy runs at once, and that JAX can trace.

With these and `arrays.namespace`, a solver is written once. On NumPy arrays it compiles nothing.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import matmul

T = TypeVar("T")

_FEW_CODES = 48  # For which a dense product sums rows by code sooner than a sparse one does.


def while_loop(unfinished: Callable[[T], Any], advance: Callable[[T], T], state: T) -> T:
    if namespace(state) is not np:
        return lax.while_loop(unfinished, advance, state)
    while unfinished(state):
        state = advance(state)
    return state


def cond(condition: AnyArray, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    if namespace(condition) is not np:
        return lax.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()


def stop_gradient(tree: T) -> T:
    return tree if namespace(tree) is np else lax.stop_gradient(tree)


def put(array: AnyArray, index: Any, values: Any) -> AnyArray:
    """Returns `array` with `values` at `index`. NumPy overwrites it, so it must not be reused."""
    if namespace(array) is not np:
        return array.at[index].set(values)
    array[index] = values
    return array


def kept(rows: AnyArray, is_kept: AnyArray) -> AnyArray:
    """Returns the kept rows for use in sums: JAX keeps the shape, with zeros for the others."""
    return rows[is_kept] if namespace(rows) is np else rows * is_kept[:, None]


def one_hot(codes: AnyArray, count: int) -> AnyArray:
    """Returns a mask [count, N] of codes [N]."""
    return codes == namespace(codes).arange(count, dtype=codes.dtype)[:, None]


def _positions(codes: np.ndarray) -> np.ndarray:
    return codes * np.intp(len(codes)) + np.arange(len(codes))


def pick(matrix: AnyArray, codes: AnyArray) -> AnyArray:
    """Returns `matrix[codes[i], i]` for each column i."""
    if namespace(matrix, codes) is np:
        return matrix.take(_positions(codes))
    return jnp.sum(jnp.where(one_hot(codes, len(matrix)), matrix, 0), axis=0)


def place(matrix: AnyArray, codes: AnyArray, values: Any) -> AnyArray:
    """Sets the entries that `pick` reads. As with `put`, the matrix must not be reused."""
    if namespace(matrix, codes) is np:
        return put(matrix.reshape(-1), _positions(codes), values).reshape(matrix.shape)
    return jnp.where(one_hot(codes, len(matrix)), values, matrix)


def sum_by_code(codes: AnyArray, count: int, weights: AnyArray, x: AnyArray) -> AnyArray:
    """Returns [count, D], the weighted sum of each code's rows. Scatters are slow on GPUs."""
    if count <= _FEW_CODES or namespace(codes, weights, x) is not np:
        return matmul(weights * one_hot(codes, count), x)
    import scipy.sparse

    return scipy.sparse.csc_array((weights, codes, np.arange(len(x) + 1)), (count, len(x))) @ x
