"""The kernel matrix of a problem: stored, or computed from the rows when it is needed."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxface import kernels
from jaxface._math.linalg import matmul

TILE = 64


class Ranges(NamedTuple):
    """Two runs of rows: position p is row first + p before `split`, and second + p from there."""

    first: Array
    second: Array
    split: Array

    def row_at(self, position: Array) -> Array:
        return jnp.where(position < self.split, self.first, self.second) + position


def row_in_place(
    matrices: Array, which: Array | None, ranges: Ranges | None, size: int, position: Array
) -> Array:
    """Returns a row [size] of a block of `matrices[which]`, as slices and with no gather.

    A slice may run on into the next row. Such values fall on padding, and the last row is spare.
    """
    flat, width = lax.collapse(matrices, 1), matrices.shape[-1]
    which = jnp.int32(0) if which is None else which

    def read(start: Array) -> Array:
        corner = (which, start.astype(which.dtype))
        return lax.dynamic_slice(flat, corner, (1, size), allow_negative_indices=False)[0]

    if ranges is None:
        corner = (which, position.astype(which.dtype), jnp.zeros_like(which))
        return lax.dynamic_slice(matrices, corner, (1, 1, size), allow_negative_indices=False)[0, 0]
    start = ranges.row_at(position) * width
    is_first = jnp.arange(size, dtype=jnp.int32) < ranges.split
    return jnp.where(is_first, read(start + ranges.first), read(start + ranges.second))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stored:
    """Some rows and columns of a matrix that all problems share."""

    matrix: Array  # [N, N]
    scale: Array  # [n] see `Kernel.rounding_scale`
    index: Array | None = None  # [n] into the matrix; None is all of it
    ranges: Ranges | None = None  # the same rows as `index`, but for padding

    def take(self, index: Array, ranges: Ranges | None = None) -> "Stored":
        outer = index if self.index is None else self.index[index]
        addressable = self.matrix.size < 2**31
        return Stored(self.matrix, self.scale[index], outer, ranges if addressable else None)

    def reads_in_place(self) -> bool:
        return self.index is None or self.ranges is not None

    def row(self, position: Array) -> Array:
        if not self.reads_in_place():
            return self.rows(position)
        return row_in_place(self.matrix[None], None, self.ranges, len(self.scale), position)

    def rows(self, index: Array) -> Array:
        """Returns K[index, :]."""
        if self.index is None:
            return self.matrix[index]
        return self.matrix.at[self.index[index][..., None], self.index].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )

    def dense(self) -> Array:
        return self.matrix if self.index is None else self.rows(jnp.arange(len(self.index)))

    def diagonal(self) -> Array:
        index = jnp.arange(len(self.scale)) if self.index is None else self.index
        return self.matrix[index, index]

    def floats_per_row(self) -> int:
        return 0

    def floats_per_value(self) -> int:
        return 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Computed:
    """The rows and the kernel from which any part of the matrix follows."""

    kernel: kernels.Kernel
    x: Array  # [n, D]
    norms: Array  # [n] squared
    scale: Array  # [n] see `Kernel.rounding_scale`

    def take(self, index: Array, ranges: Ranges | None = None) -> "Computed":
        return Computed(self.kernel, self.x[index], self.norms[index], self.scale[index])

    def rows(self, index: Array) -> Array:
        """Returns K[index, :]."""
        return self.kernel(self.x[index], self.x, self.norms)

    def dense(self) -> Array:
        return self.kernel(self.x, self.x, self.norms)

    def floats_per_row(self) -> int:
        return self.x.shape[1]

    def floats_per_value(self) -> int:
        return kernels.floats_per_value(self.kernel, self.x.shape[1])


Gram = Stored | Computed


def from_matrix(matrix: Array) -> Stored:
    matrix = jnp.asarray(matrix)
    return Stored(matrix, jnp.sqrt(jnp.abs(lax.stop_gradient(jnp.diagonal(matrix)))))


def from_rows(kernel: kernels.Kernel, x: Array, store: bool, products: Array | None) -> Gram:
    """Returns the kernel matrix of rows [N, D]. `products` is x x', where that is at hand."""
    scale = lax.stop_gradient(kernel).rounding_scale(lax.stop_gradient(x))
    gram = Computed(kernel, x, kernels.squared_norms(x), scale)
    if products is not None:
        return Stored(kernel.from_products(products, gram.norms[:, None], gram.norms), scale)
    return Stored(gram.dense(), scale) if store else gram


def factor_of(gram: Gram) -> Array | None:
    """Returns X [n, D] where the matrix is X X', and None where it has no such form."""
    is_linear = isinstance(gram, Computed) and isinstance(gram.kernel, kernels.Linear)
    return gram.x if is_linear else None  # type: ignore[union-attr]


def multiplier(gram: Gram, support: Array, *, whole: bool) -> Callable[[Array], Array]:
    """Returns the differentiable map v -> K v, for vectors that are zero outside `support` [n].

    Unless the matrix may be formed `whole`, it takes the supporting rows a tile at a time.
    """
    if (x := factor_of(gram)) is not None:
        return lambda vector: matmul(x, matmul(vector, x))
    if whole:
        matrix = gram.dense()
        return lambda vector: matmul(vector, matrix)
    size = len(support)
    padded = -(-size // TILE) * TILE
    tiles = jnp.nonzero(support, size=padded)[0].reshape(-1, TILE)
    in_use = (jnp.arange(padded) < jnp.sum(support)).reshape(-1, TILE)

    def multiply(vector: Array) -> Array:
        @jax.checkpoint
        def part(index: Array, used: Array) -> Array:
            return lax.cond(
                used[0],
                lambda: matmul(jnp.where(used, vector[index], 0), gram.rows(index)),
                lambda: jnp.zeros_like(vector),
            )

        zero = jnp.zeros_like(vector)
        return lax.scan(lambda total, tile: (total + part(*tile), None), zero, (tiles, in_use))[0]

    return multiply
