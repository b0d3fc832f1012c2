"""The kernel matrix of a problem: stored, or computed from the rows when it is needed."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxface import kernels
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import matmul

TILE = 64


class Runs(NamedTuple):
    """Where a problem's variables lie among the rows: in two runs, followed by padding."""

    first: AnyArray  # Variable v is row first + v, up to `split`,
    second: AnyArray  # and row second + v from there,
    split: AnyArray
    count: AnyArray  # up to this many.

    def row_at(self, variable: AnyArray) -> AnyArray:
        xp = namespace(self, variable)
        return xp.where(variable < self.split, self.first, self.second) + variable


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stored:
    """Some rows and columns of a matrix that all problems share."""

    matrix: AnyArray  # [N, N]
    scale: AnyArray  # [n] see `Kernel.rounding_scale`
    factor: AnyArray | None = None  # [N, D] the rows, if the matrix is their inner products
    index: AnyArray | None = None  # [n] into the matrix; None is all of it
    runs: Runs | None = None  # the same rows as `index`, but for padding

    def take(self, index: AnyArray, runs: Runs | None = None) -> Stored:
        return Stored(self.matrix, self.scale[index], self.factor, self._outer(index), runs)

    def _outer(self, index: Any) -> Any:
        return index if self.index is None else self.index[index]

    def block(self, rows: Any, columns: Any) -> AnyArray:
        """Returns K[rows, columns]. Each is an array of indices, or a slice."""
        rows, columns = self._outer(rows), self._outer(columns)
        if isinstance(rows, slice) or isinstance(columns, slice):
            return self.matrix[rows, columns]
        return _elements(self.matrix, rows, columns)

    def dense(self) -> AnyArray:
        return self.matrix if self.index is None else _elements(self.matrix, self.index, self.index)

    def product(self, vector: AnyArray, rows: AnyArray) -> AnyArray:
        """Returns vector @ K[rows, :], from whole rows of the matrix, which are contiguous."""
        return matmul(vector, self.matrix[self._outer(rows)])[self._outer(slice(None))]

    def diagonal(self) -> AnyArray:
        return self.matrix.diagonal()[self._outer(slice(None))]

    def low_rank_factor(self) -> AnyArray | None:
        """Returns X [n, D] with D < n and K = X X', if there is one."""
        if self.factor is None or self.factor.shape[-1] >= self.scale.shape[-1]:
            return None
        return self.factor[self._outer(slice(None))]

    def floats_per_row(self) -> int:
        return 0

    def floats_per_value(self) -> int:
        return 1


def _elements(matrix: AnyArray, rows: AnyArray, columns: AnyArray) -> AnyArray:
    rows, columns = rows[..., :, None], columns[..., None, :]
    if namespace(matrix, rows) is np:
        return matrix.take(rows * np.intp(len(matrix)) + columns)
    return matrix.at[rows, columns].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Computed:
    """The rows and the kernel from which any part of the matrix follows. See `Stored`."""

    kernel: kernels.Kernel
    x: AnyArray  # [n, D]
    norms: AnyArray  # [n] squared
    scale: AnyArray  # [n]

    def take(self, index: AnyArray, runs: Runs | None = None) -> Computed:
        return Computed(self.kernel, self.x[index], self.norms[index], self.scale[index])

    def block(self, rows: Any, columns: Any) -> AnyArray:
        return self.kernel(self.x[rows], self.x[columns], self.norms[columns])

    def dense(self) -> AnyArray:
        return self.kernel(self.x, self.x, self.norms)

    def product(self, vector: AnyArray, rows: AnyArray) -> AnyArray:
        if isinstance(self.kernel, kernels.Linear):
            return matmul(self.x, matmul(vector, self.x[rows]))
        return matmul(vector, self.block(rows, slice(None)))

    def low_rank_factor(self) -> AnyArray | None:
        is_tall = self.x.shape[-1] < self.x.shape[-2]
        return self.x if is_tall and isinstance(self.kernel, kernels.Linear) else None

    def floats_per_row(self) -> int:
        return self.x.shape[-1]

    def floats_per_value(self) -> int:
        return self.kernel.floats_per_value(self.x.shape[-1])


Gram = Stored | Computed


def from_matrix(matrix: AnyArray) -> Stored:
    return Stored(matrix, namespace(matrix).sqrt(abs(matrix.diagonal())))


def rank_of(gram: Gram, size: int) -> int:
    """Returns a bound on the rank of the kernel matrix of `size` of these rows."""
    if isinstance(gram, Stored):
        return size if gram.factor is None else min(size, gram.factor.shape[-1])
    return min(size, gram.x.shape[-1]) if isinstance(gram.kernel, kernels.Linear) else size


def multiplier(gram: Gram, support: Array, *, whole: bool) -> Callable[[Array], Array]:
    """Returns the differentiable map v -> K v, for vectors that are zero outside `support` [n].

    Unless the matrix may be formed `whole`, it takes the supporting rows a tile at a time.
    """
    if (x := gram.low_rank_factor()) is not None:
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
                lambda: gram.product(jnp.where(used, vector[index], 0), index),
                lambda: jnp.zeros_like(vector),
            )

        zero = jnp.zeros_like(vector)
        return lax.scan(lambda total, tile: (total + part(*tile), None), zero, (tiles, in_use))[0]

    return multiply
