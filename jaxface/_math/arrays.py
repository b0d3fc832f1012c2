"""Small operations on NumPy arrays, JAX arrays and tracers alike."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# A NumPy array, a JAX array or a tracer.
AnyArray = Any
# Testing for these first saves flattening pytrees, which is much of the time of a small call.
PLAIN = (np.ndarray, np.generic, int, float, type(None))


def namespace(*trees: Any) -> Any:
    """Returns NumPy if no leaf is JAX's, and otherwise `jax.numpy`.

    A function written against it runs on the host with nothing to compile, and also under a trace.
    """
    for tree in trees:
        if not isinstance(tree, PLAIN):
            for leaf in jax.tree_util.tree_leaves(tree):
                if not isinstance(leaf, PLAIN) and isinstance(leaf, jax.Array):
                    return jnp
    return np


def working_dtype(x: AnyArray) -> np.dtype:
    """Returns the dtype that JAX computes `x` in."""
    return jax.dtypes.canonicalize_dtype(x.dtype)


def cast(values: AnyArray, dtype: np.dtype) -> AnyArray:
    return values if values.dtype == dtype else values.astype(dtype)


def take(values: AnyArray, index: AnyArray) -> AnyArray:
    """Returns `values[index]`, in NumPy if both are."""
    return (values if isinstance(index, np.ndarray) else jnp.asarray(values))[index]


def top_k(values: AnyArray, count: int) -> AnyArray:
    """Returns the positions of the `count` largest values. JAX's are in order; NumPy's are not."""
    if isinstance(values, np.ndarray):
        return np.argpartition(values, -count)[..., -count:]
    # XLA's CPU back end has a fast top_k for float32 only, and a slow sort.
    return lax.top_k(values.astype(jnp.float32), count)[1]


def power_of_two(size: int) -> int:
    """Returns the smallest power of two that is at least `size`."""
    return 1 << max(int(size) - 1, 0).bit_length()


def pad_rows(x: AnyArray, rows: int, fill: Any = 0) -> AnyArray:
    """Lengthens the first axis to `rows`."""
    if len(x) == rows:
        return x
    xp: Any = np if isinstance(x, np.ndarray) else jnp
    return xp.concatenate([x, xp.full((rows - len(x), *x.shape[1:]), fill, x.dtype)])


def map_chunks(function: Callable[[Any], Any], rows: Any, chunk: int) -> Any:
    """Applies a function of a batch of rows (any pytree) to `chunk` rows at a time, on device."""
    count = jax.tree.leaves(rows)[0].shape[0]
    if jax.export.is_symbolic_dim(count) or count <= chunk:
        return function(rows)
    chunks = -(-count // chunk)
    chunk = -(-count // chunks)

    def split(leaf: AnyArray) -> jax.Array:
        # Padding repeats a real row, on which the function and its derivative are well behaved.
        padding = [(0, chunks * chunk - count)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding, mode="edge").reshape(chunks, chunk, *leaf.shape[1:])

    results = lax.map(jax.checkpoint(function), jax.tree.map(split, rows))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)
