"""Rows on the host, which NumPy works through in chunks on all cores, with nothing to compile."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxface._host import chunks, devices, threads
from jaxface._math import arrays, thin
from jaxface._math.arrays import AnyArray
from jaxface._math.rows import ChunkFunction

_WORK_WORTH_A_THREAD = 10**7  # in multiplications
_CHUNK_FLOATS, _OUTPUT_FLOATS = 2**20, 2**17  # These stay in the cache.
_FLOATS_READ_IN_PLACE = 2**22  # Longer chunks make threads wait less for the interpreter's lock.
_SHORTEST_CHUNK, _SHORTEST_FOR_A_SQUARE = 512, 4096
_CROWDING_STRIDE, _MOST_MOVED = 1024, 2**26  # in bytes
_BATCH_FLOATS = 2**22
_LONG_SUM = 8  # A product with this many times more terms than rows or columns is split by terms.


def runs_here(*values: Any) -> bool:
    """Returns whether NumPy should do the work on these concrete, checked inputs."""
    return arrays.namespace(*values) is np and devices.on_cpu()


def _in_threads(function: Callable[[Any], Any], items: Any, most: int | None = None) -> list[Any]:
    # Overflow and NaN show in the results, and each thread has its own setting for the warnings.
    return threads.map_in_threads(np.errstate(all="ignore")(function), items, most)


@dataclasses.dataclass(frozen=True)
class HostRows:
    """`Rows` that are centred and converted a chunk at a time, so `x` may be a memory map."""

    x: np.ndarray  # [N, D] of any number type
    dtype: np.dtype  # of the work
    centre: np.ndarray | None  # [D] subtracted before any rounding
    width: int  # how many numbers the work makes of each row, such as its logits
    budget: int  # in bytes
    is_threaded: bool = True
    shortest_chunk: int = _SHORTEST_CHUNK

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x.shape

    def _threads_for(self, work: int) -> int:
        wanted = work // _WORK_WORTH_A_THREAD
        return min(threads.workers(), wanted) if wanted > 1 and self.is_threaded else 1

    @functools.cached_property
    def _shares(self) -> list[list[slice]]:
        """The chunks of each thread."""
        rows, features = self.shape
        bytes_a_row = self.dtype.itemsize * (2 * features + 4 * self.width)
        floats = _FLOATS_READ_IN_PLACE if self._is_ready else _CHUNK_FLOATS
        length = max(
            min(floats // max(features, 1), _OUTPUT_FLOATS // max(self.width, 1)),
            self.shortest_chunk,
        )
        length = max(min(max(length, self.width), 2**14, self.budget // bytes_a_row), 1)
        cost = thin.cost(self.width) if self._is_ready else self.width + thin.PACKING
        count = min(self._threads_for(rows * (features + thin.PACKING) * cost), rows)
        bytes_each = length * bytes_a_row + 2 * self.dtype.itemsize * self.width * features
        count = threads.running(count, bytes_each, self.budget) if count > 1 else 1
        each = -(-rows // (length * count))
        pieces = chunks.slices(rows, min(max(each, 1) * count, max(rows, 1)))
        return [pieces[share] for share in chunks.slices(len(pieces), count)]

    @property
    def is_small(self) -> bool:
        """Whether all the rows are one chunk."""
        return len(self._shares) == len(self._shares[0]) == 1

    @property
    def _is_ready(self) -> bool:
        near, far = sorted(self.x.strides)
        suits_blas = self.x.flags.forc or (near == self.x.itemsize < far and self.x.flags.aligned)
        return self.centre is None and self.x.dtype == self.dtype and suits_blas

    def take(self, index: Any, out: np.ndarray | None = None) -> np.ndarray:
        x = self.x[index]
        if self.centre is None and out is None:
            return arrays.cast(x, self.dtype)
        out = np.empty(x.shape, self.dtype) if out is None else out
        if self.centre is None:
            out[...] = x
            return out
        return np.subtract(x, self.centre, out=out)

    def for_chunks(self, function: Callable[[slice], Any]) -> None:
        def run(share: list[slice]) -> None:
            for chunk in share:
                threads.stop_if_abandoned()
                function(chunk)

        _in_threads(run, self._shares)

    def held(self, aligned: bool = False) -> HostRows:
        """Returns the rows converted once and for all, if that takes at most half the budget.

        `aligned` spaces them for products with a few vectors, which at some strides repays a copy.
        """
        size, is_crowded = (
            self.x.size * self.dtype.itemsize,
            self.x.strides[0] % _CROWDING_STRIDE == 0,
        )
        is_worth_moving = aligned and is_crowded and size <= _MOST_MOVED
        if (self._is_ready and not is_worth_moving) or 2 * size > self.budget:
            return self
        x = (chunks.empty_rows if aligned else np.empty)(self.shape, self.dtype)
        self.for_chunks(lambda chunk: self.take(chunk, out=x[chunk]))
        return self.like(x)

    def sum(
        self, function: ChunkFunction, *columns: AnyArray, is_square: bool = False
    ) -> tuple[Any, Any]:
        if is_square:
            square = {"width": self.shape[1], "shortest_chunk": _SHORTEST_FOR_A_SQUARE}
            return dataclasses.replace(self, **square).sum(function, *columns)  # type: ignore[arg-type]
        if self.is_small:
            return function(self.take(slice(None)), *columns)

        def add_up(share: list[slice]) -> tuple[Any, list[Any]]:
            total, outputs = None, []
            longest = max(chunk.stop - chunk.start for chunk in share)
            space = np.empty((0 if self._is_ready else longest, self.shape[1]), self.dtype)
            for chunk in share:
                threads.stop_if_abandoned()
                x = self.take(chunk, None if self._is_ready else space[: chunk.stop - chunk.start])
                terms, output = function(x, *(a[..., chunk] for a in columns))
                total = terms if total is None else _add(total, terms)
                outputs.append(output)
            return total, outputs

        totals, outputs = zip(*_in_threads(add_up, self._shares), strict=True)
        parts = list(itertools.chain(*outputs))
        joined = None if parts[0] is None else np.concatenate(parts, axis=-1)
        return functools.reduce(_add, totals), joined

    def like(self, x: AnyArray) -> HostRows:
        return dataclasses.replace(self, x=x, centre=None)

    def in_batches(self, function: Callable[[AnyArray], Any], count: int, floats: int) -> Any:
        threaded = threads.running(count, floats * self.dtype.itemsize, self.budget)
        at_once = min(threaded * _BATCH_FLOATS, self.budget // (2 * self.dtype.itemsize) + 1)
        rounds = count * floats // at_once
        batches = np.array_split(np.arange(count), min(max(threaded * rounds, 1), count))
        results = _in_threads(function, batches, threaded)
        return (
            results[0]
            if len(results) == 1
            else jax.tree.map(lambda *a: np.concatenate(a), *results)
        )

    def matmul(self, a: AnyArray, b: AnyArray) -> AnyArray:
        count = self._threads_for(
            max(a.size * thin.cost(b.shape[-1]), b.size * thin.cost(a.shape[-2]))
        )
        if count == 1:
            return thin.matmul(a, b)
        if a.ndim == 2 and len(b) > _LONG_SUM * max(len(a), b.shape[1]):
            terms = chunks.slices(len(b), count)  # Neither factor is then read twice.
            return functools.reduce(_add, _in_threads(lambda s: thin.matmul(a[:, s], b[s]), terms))
        result = np.empty((*a.shape[:-1], b.shape[-1]), np.result_type(a, b))
        if a.ndim == 3:
            parts = [(a[s], b[s], result[s]) for s in chunks.slices(len(a), count)]
        elif len(a) > b.shape[1]:
            parts = [(a[s], b, result[s]) for s in chunks.slices(len(a), count)]
        else:
            parts = [(a, b[:, s], result[:, s]) for s in chunks.slices(b.shape[1], count)]
        _in_threads(lambda part: thin.matmul(*part), parts)
        return result

    def inner_products(self, a: AnyArray) -> AnyArray:
        # Each thread takes some columns, and holds a whole product until they are added up.
        (order, length), size = a.shape[-2:], a.size // a.shape[-1] * a.shape[-2]
        wanted = min(self._threads_for(a.size * order // 2), -(-length // _SHORTEST_CHUNK))
        count = threads.running(wanted, 4 * size * a.itemsize, self.budget)
        parts = _in_threads(lambda s: a[..., s] @ a[..., s].mT, chunks.slices(length, count))
        return functools.reduce(_add, parts)


def _add(total: Any, terms: Any) -> Any:
    if isinstance(total, tuple):
        return tuple(map(_add, total, terms, strict=True))
    if total is not None:
        total += terms
    return total
