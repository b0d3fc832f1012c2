"""The rows of a fit, which solvers reach only through sums over chunks."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import lax

from jaxface._math import linalg
from jaxface._math.arrays import AnyArray

# (a chunk of rows, its part of each column) -> (terms to add up, an output for each row or None)
ChunkFunction = Callable[..., tuple[Any, Any]]


class Rows(Protocol):
    """A matrix [N, D], and the machine that computes on it.

    In columns and outputs, which have an entry for each row, the rows are the last axis.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    def sum(
        self, function: ChunkFunction, *columns: AnyArray, is_square: bool = False
    ) -> tuple[Any, Any]:
        """Returns the sum of the function's terms over all chunks, and its outputs joined.

        Terms that are square, D x D, are worth longer chunks.
        """

    def take(self, index: AnyArray | slice) -> AnyArray:
        """Returns some rows as an array."""

    def like(self, x: AnyArray) -> Rows:
        """Returns other rows, on the same machine."""

    def in_batches(self, function: Callable[[AnyArray], Any], count: int, floats: int) -> Any:
        """Joins a function's results for batches of arange(count). Each item takes `floats`."""

    def matmul(self, a: AnyArray, b: AnyArray) -> AnyArray:
        """Multiplies any two large matrices."""

    def inner_products(self, a: AnyArray) -> AnyArray:
        """Returns a @ a.mT for any large matrix, or a batch, with half the arithmetic."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DeviceRows:
    """`Rows` in a JAX array. Chunks are taken in turn, which bounds the temporaries."""

    x: jax.Array  # [N, D]
    chunks: int = dataclasses.field(default=1, metadata={"static": True})  # a divisor of N

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x.shape

    def sum(
        self, function: ChunkFunction, *columns: AnyArray, is_square: bool = False
    ) -> tuple[Any, Any]:
        if self.chunks == 1:
            return function(self.x, *columns)
        split = (jnp.moveaxis(a.reshape(*a.shape[:-1], self.chunks, -1), -2, 0) for a in columns)
        chunks = (self.x.reshape(self.chunks, -1, self.x.shape[1]), *split)

        @jax.checkpoint
        def add(total: Any, chunk: Any) -> tuple[Any, Any]:
            terms, outputs = function(*chunk)
            return jax.tree.map(jnp.add, total, terms), outputs

        shapes = jax.eval_shape(function, *(leaf[0] for leaf in chunks))[0]
        total, outputs = lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), chunks)
        return total, jax.tree.map(lambda a: lax.collapse(jnp.moveaxis(a, 0, -2), -2), outputs)

    def take(self, index: AnyArray | slice) -> AnyArray:
        return self.x[index]

    def like(self, x: AnyArray) -> DeviceRows:
        return DeviceRows(x)

    def in_batches(self, function: Callable[[AnyArray], Any], count: int, floats: int) -> Any:
        return jax.tree.map(lambda leaf: leaf[:, 0], lax.map(function, jnp.arange(count)[:, None]))

    def matmul(self, a: AnyArray, b: AnyArray) -> AnyArray:
        return linalg.matmul(a, b)

    def inner_products(self, a: AnyArray) -> AnyArray:
        return jnp.vectorize(linalg.inner_products, signature="(n,d)->(n,n)")(a)
