"""Bounded memory and few compilations: budgets, rounded shapes and work in chunks."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxface._host import devices, inputs
from jaxface._host.threads import cores, map_in_threads, serial_blas
from jaxface._math.arrays import AnyArray, map_chunks, pad_rows, power_of_two

HOST_BUDGET = 2**30
# A CPU works fastest on chunks that stay in its cache, however much memory there is.
CACHE_BYTES = 2**22
_ALIGNMENT = 64
_LEAST_PIECE = 64
_ROWS_WORTH_A_THREAD = 1024

# Until glibc has seen a block this large freed, it gives each temporary's pages back to the system,
# and faulting them in again can double the time of a small call.
np.empty(2**24, np.uint8)


def memory_budget(requested: int | None = None, rows: Any = None) -> int:
    """Returns the bytes allowed for temporaries: 1 GiB, or a third of an accelerator's memory."""
    if requested is not None:
        if requested <= 0:
            raise ValueError(f"memory_budget must be a positive number of bytes, not {requested}")
        return int(requested)
    device = devices.device_of(rows)
    statistics = (not devices.is_cpu(device) and device.memory_stats()) or {}
    return statistics.get("bytes_limit", 3 * HOST_BUDGET) // 3


def round_up(size: int, at_least: int = 1, most_step: int = 2**30) -> int:
    """Rounds up by at most an eighth, to a multiple of `at_least`, so near sizes compile once.

    >>> [round_up(size) for size in (10, 200, 201, 1000)]
    [10, 208, 208, 1024]
    """
    step = max(at_least, min(1 << max(int(size).bit_length() - 4, 0), most_step))
    return -(-int(size) // step) * step


def rung(size: int, lowest: int, ratio: int = 2) -> int:
    """Rounds up to a rung of the ladder lowest, lowest * ratio, lowest * ratio^2, ...

    Eager programs take their shapes from a short ladder, so that a process compiles few of them.

    >>> [rung(size, 16, ratio=4) for size in (1, 16, 17, 1000)]
    [16, 16, 64, 1024]
    """
    while lowest < size:
        lowest *= ratio
    return lowest


def slices(length: int, count: int) -> list[slice]:
    """Cuts a range into `count` slices of about equal length."""
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def rows_per_chunk(bytes_per_row: int, budget: int | None = None, at_least: int = 1) -> int:
    """Returns a power of two of rows within the budget; on a CPU, near the cache's size too."""
    rows = memory_budget(budget) // bytes_per_row
    if devices.on_cpu():
        rows = min(rows // cores(), max(CACHE_BYTES // bytes_per_row, at_least))
    return 1 << max(rows.bit_length() - 1, 0)


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Returns a host array so aligned that XLA's CPU back end takes it with no copy.

    NumPy asks for huge pages, so its large arrays are also far quicker to touch than XLA's.
    """
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def empty_rows(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Returns a matrix whose rows, if they are long, are each an odd number of cache lines apart.

    At an even number, such as 1,024 floats give, a column crowds into a few of the cache's sets.
    """
    (rows, length), line = shape, _ALIGNMENT // dtype.itemsize
    stride = (-(-length // line) | 1) * line if length >= 8 * line else length
    return empty((rows, stride), dtype)[:, :length]


def map_rows(
    function: Callable[[Any, jax.Array], jax.Array],
    parameters: Any,
    x: AnyArray,
    chunk: int,
) -> AnyArray:
    """Returns `function(parameters, x)` for a module-level function that treats rows separately.

    Rows on the host go through in padded pieces on all cores, so a new batch size rarely compiles.
    Their result stays in NumPy.
    """
    inputs.require_finite(x)
    if not isinstance(x, np.ndarray) or inputs.is_traced(parameters) or inputs.under_jit():
        return map_on_device(function, parameters, x, len(x) if inputs.is_sharded(x) else chunk)
    size = min(chunk, max(power_of_two(len(x)), 4))
    size = min(size, max(power_of_two(len(x)) // cores(), _ROWS_WORTH_A_THREAD))
    if chunk < _LEAST_PIECE:  # Small chunks mean large temporaries, which a longer call reuses.
        size = max(size, min(_LEAST_PIECE, power_of_two(len(x)) // cores()))

    def run(rows: slice) -> jax.Array:
        return map_on_device(function, parameters, pad_rows(x[rows], size), min(size, chunk))

    return in_pieces(run, len(x), size)


@functools.partial(jax.jit, static_argnums=(0, 3))
def map_on_device(function: Callable[..., Any], parameters: Any, x: Any, chunk: int) -> jax.Array:
    """Does what `map_rows` does as one program. `x` may be several arrays of those rows."""
    with jax.default_matmul_precision("highest"):
        return map_chunks(functools.partial(function, parameters), x, chunk)


def in_threads[T](
    function: Callable[[Any], T], items: Sequence[Any], most: int | None = None
) -> list[T]:
    """Maps JAX work over items on all cores, under the calling thread's JAX settings."""
    x64, device = jax.enable_x64.value, jax.default_device.value

    def run(item: Any) -> T:
        with jax.enable_x64(x64), jax.default_device(device):
            return function(item)

    return map_in_threads(run, items, most)


def in_rounds[T](function: Callable[[Any], T], items: Sequence[Any], together: int) -> list[T]:
    """Maps over jobs that can each use threads, `together` at a time, and keeps every core busy.

    The jobs of a last, smaller round share all the cores between them.
    """
    whole = len(items) // together * together
    with serial_blas(together > 1):
        return in_threads(function, items[:whole], together) + in_threads(function, items[whole:])


def in_pieces(
    function: Callable[[slice], Any], count: int, length: int, most: int | None = None
) -> Any:
    """Runs a function on slices of `count` rows on all cores, and joins its pytrees in NumPy.

    The last slice may reach past the end. Results for such rows are dropped.
    """
    if count <= length:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[:count], function(slice(0, length)))
    joined, allocating = None, threading.Lock()

    def run(start: int) -> None:
        nonlocal joined
        rows = slice(start, start + length)
        piece = jax.tree.map(np.asarray, function(rows))
        with allocating:
            if joined is None:
                joined = jax.tree.map(lambda a: empty((count, *a.shape[1:]), a.dtype), piece)
        for whole, leaf in zip(*map(jax.tree.leaves, (joined, piece)), strict=True):
            whole[rows] = leaf[: count - start]

    in_threads(run, range(0, count, length), most)
    return joined
