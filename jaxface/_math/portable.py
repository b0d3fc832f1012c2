"""Control flow and indexing that NumPy runs at once, and that JAX can trace.

With these and `arrays.namespace`, a solver is written once. On NumPy arrays it compiles nothing.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxface._math import thin
from jaxface._math.arrays import AnyArray, namespace

_FEW_CODES = 48  # For which a dense product sums rows by code sooner than a sparse one does.


def while_loop[T](unfinished: Callable[[T], Any], advance: Callable[[T], T], state: T) -> T:
    if namespace(state) is not np:
        return lax.while_loop(unfinished, advance, state)
    while unfinished(state):
        state = advance(state)
    return state


def cond[T](condition: AnyArray, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    if namespace(condition) is not np:
        return lax.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()


def stop_gradient[T](tree: T) -> T:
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


def entries(codes: AnyArray, count: int) -> AnyArray:
    """Locates the entry (codes[i], i) in each column i of a matrix, for `pick` and `place`."""
    if namespace(codes) is np:
        return codes * np.intp(len(codes)) + np.arange(len(codes))
    return one_hot(codes, count)


def pick(matrix: AnyArray, where: AnyArray) -> AnyArray:
    """Returns the `entries` of a matrix."""
    return matrix.take(where) if where.ndim == 1 else jnp.sum(jnp.where(where, matrix, 0), axis=0)


def place(matrix: AnyArray, where: AnyArray, values: Any) -> AnyArray:
    """Sets the `entries` of a matrix. As with `put`, it must not be reused."""
    if where.ndim == 1:
        return put(matrix.reshape(-1), where, values).reshape(matrix.shape)
    return jnp.where(where, values, matrix)


def exp_from(lowest: float, values: AnyArray) -> AnyArray:
    """Returns exp(max(lowest, values)) of values up to zero, which must not be reused."""
    if namespace(values) is np:
        return np.exp(values.clip(lowest, 0, out=values), out=values)
    return jnp.exp(jnp.maximum(values, lowest))


def merged(index: AnyArray, weights: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Adds up the weights of a sorted index's repeats, where the shapes are free to shrink."""
    if namespace(index) is not np or isinstance(index, slice):
        return index, weights
    firsts = np.flatnonzero(np.diff(index, prepend=-1))
    return index[firsts], np.add.reduceat(weights, firsts)


def distinct(index: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Returns a vector of an index's values, and their places in it. NumPy's has no repeats."""
    if namespace(index) is np:
        return np.unique(index, return_inverse=True)
    return index.ravel(), jnp.arange(index.size).reshape(index.shape)


def sum_by_code(codes: AnyArray, count: int, weights: AnyArray, x: AnyArray) -> AnyArray:
    """Returns [count, D], the weighted sum of each code's rows. Scatters are slow on GPUs."""
    if count <= _FEW_CODES or namespace(codes, weights, x) is not np:
        return thin.matmul(weights * one_hot(codes, count), x)
    import scipy.sparse

    return scipy.sparse.csc_array((weights, codes, np.arange(len(x) + 1)), (count, len(x))) @ x
